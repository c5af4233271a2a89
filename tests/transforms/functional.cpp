// Jacobians, Hessians and their products, against closed forms.
#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

/// ½ xᵀ A y + Σ x³, whose third input is unused.
Tensor bilinear(const Tensor& a, In in) { return dot(in[0], matmul(a, in[1])) / 2 + sum(pow(in[0], 3)); }

}  // namespace

TEST_CASE("jacobian has the output's dimensions, then the input's") {
    const Tensor a = sample({2, 3});
    const Tensor j = jacobian([&](const Tensor& x) { return matmul(a, x); }, sample({3, 4}));
    CHECK(close(j, reshape(a, {2, 1, 3, 1}) * reshape(eye(4, DType::f64), {1, 4, 1, 4})));
    CHECK_FALSE(j.requires_grad());

    const auto twice = [](const Tensor& x) { return x * 2; };
    CHECK(close(jacobian(twice, scalar(1.0)), scalar(2.0)));
    CHECK(jacobian(twice, zeros({0, 2})).shape() == Shape{0, 2, 0, 2});
    CHECK(jacobian(twice, ones({2})).dtype() == DType::f32);
}

TEST_CASE("derivatives of several inputs, with zeros for an unused one, also under NoGrad") {
    const Tensor a = sample({2, 3});
    const Tensors at{sample({2}), sample({3}), sample({4})};
    const Tensors along{sample({2}), sample({3}), sample({4})};
    const auto f = [&](In in) { return bilinear(a, in); };
    const Tensors slopes{matmul(a, at[1]) / 2 + 3 * square(at[0]), matmul(at[0], a) / 2, zeros({4})};
    const NoGrad no_grad;

    const auto [value, grads] = value_and_grad(f, at);
    CHECK(close(value, f(at)));
    CHECK_FALSE(value.requires_grad());
    CHECK(close(joined(grads), joined(slopes)));
    CHECK(close(joined(jacobian(f, at)), joined(slopes)));
    CHECK(close(joined(vjp(f, at, scalar(3.0))), 3 * joined(slopes)));
    CHECK(close(jvp(f, at, along), dot(joined(slopes), joined(along))));

    const auto blocks = hessian(f, at);
    CHECK(close(blocks[0][0], eye(2) * 6 * at[0]));
    CHECK(close(blocks[0][1], a / 2));
    CHECK(close(blocks[1][0], transpose(a) / 2));
    CHECK(equal(blocks[1][1], zeros({3, 3})));
    CHECK(equal(blocks[2][0], zeros({4, 2})));
    CHECK(close(joined(hvp(f, at, along)),
                joined({6 * at[0] * along[0] + matmul(a, along[1]) / 2, matmul(along[0], a) / 2, zeros({4})})));
    CHECK_FALSE(grad_enabled());
}

TEST_CASE("a constant has zero derivatives, and a linear function a zero Hessian") {
    const Tensor x = sample({3});
    const auto constant = [](const Tensor&) { return scalar(4.0); };
    const auto total = [](const Tensor& v) { return sum(v); };
    CHECK(equal(value_and_grad(constant, x).grad, zeros({3})));
    CHECK(equal(jacobian(constant, x), zeros({3})));
    CHECK(equal(jvp(constant, x, x), scalar(0.0)));
    CHECK(equal(hessian(total, x), zeros({3, 3})));
    CHECK(equal(hvp(total, x, x), zeros({3})));
}

TEST_CASE("an input is told apart from other uses of the same tensor, whose cell and history stay") {
    const Tensor leaf = variable(tensor({2.0, 3.0}));
    const Tensor x = exp(leaf);
    for (const bool create_graph : {false, true}) {
        const Tensors parts =
            vjp([&](In in) { return in[0] * square(in[1]) + x; }, {x, x}, ones({2}), {.create_graph = create_graph});
        CHECK(close(parts[0], square(x)));
        CHECK(close(parts[1], 2 * square(x)));
        CHECK(parts[0].requires_grad() == create_graph);
    }
    CHECK_FALSE(leaf.has_grad());
    CHECK(close(grad(sum(x), leaf), x));
}

TEST_CASE("with create_graph each result is differentiable in inputs, directions and captured weights") {
    const DerivativeOptions again{.create_graph = true};
    const auto wave = [](const Tensor& w) { return [w](const Tensor& x) { return sin(matmul(w, x)); }; };
    const auto energy = [](const Tensor& w) { return [w](const Tensor& x) { return sum(sin(matmul(w, x))); }; };
    const Tensors two{sample({2, 3}), sample({3})};
    const Tensors three{two[0], two[1], sample({3})};
    check_ops({
        {"value_and_grad", two,
         [&](In in) {
             const auto [value, slope] = value_and_grad(energy(in[0]), in[1], again);
             return value * slope;
         }},
        {"jacobian", two, [&](In in) { return jacobian(wave(in[0]), in[1], again); }},
        {"hessian", two, [&](In in) { return hessian(energy(in[0]), in[1], again); }},
        {"jvp", three, [&](In in) { return jvp(wave(in[0]), in[1], in[2], again); }},
        {"vjp", {two[0], two[1], sample({2})}, [&](In in) { return vjp(wave(in[0]), in[1], in[2], again); }},
        {"hvp", three, [&](In in) { return hvp(energy(in[0]), in[1], in[2], again); }},
    });
}

TEST_CASE("derivatives of functions name what is wrong") {
    const Tensor x = sample({3});
    const auto same = [](const Tensor& v) { return v; };
    CHECK(fails_with([&] { value_and_grad(same, x); }, {"value_and_grad:", "one element", "[3]"}));
    CHECK(fails_with([&] { hessian(same, x); }, {"hessian:", "one element", "[3]"}));
    CHECK(fails_with([&] { jacobian(same, arange(3)); }, {"jacobian:", "i64"}));
    CHECK(fails_with([&] { jacobian([](const Tensor& v) { return v > 0; }, x); }, {"jacobian:", "output"}));
    CHECK(fails_with([&] { jvp(same, x, ones({2})); }, {"jvp:", "[2]", "[3]"}));
    CHECK(fails_with([&] { vjp(same, x, ones({2})); }, {"vjp:", "[2]", "[3]"}));
    CHECK(fails_with([&] { hvp([](In in) { return sum(in[0]); }, {x}, {x, x}); }, {"hvp:", "2 directions"}));

    const auto first_order = [](const Tensor& v) {
        return record({.name = "once"}, v.detach(), wrt(v, [](const Tensor& g) { return g; }));
    };
    CHECK(close(jacobian(first_order, x), eye(3)));
    CHECK(fails_with([&] { jvp(first_order, x, x); }, {"once:", "first derivative only"}));
}
