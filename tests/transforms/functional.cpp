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

TEST_CASE("the columns of an elementwise model are its rows, through views, losses and other ops") {
    manual_seed(1);
    const Tensor t = sample({40});
    const Tensor weight = variable(sample({40, 40}));
    const Tensor earlier = exp(variable(t));
    const TensorFunction models[] = {
        [&](In p) { return select(p[0], 0, 0) * exp(select(p[0], 0, 1) * t) - sin(t + p[1]) / select(p[0], 0, 3); },
        [&](In p) {
            const Tensors parts = unbind(flatten(transpose(reshape(p[0], {2, 2}))));
            return maximum(parts[1] * t, parts[2]) * parts[1] + matmul(weight, earlier) * p[1];
        },
        [&](In p) { return broadcast_to(unsqueeze(square(p[0]) * p[1], 1), {4, 10}); },
        [&](In p) { return t * mse_loss(p[1], t) + select(p[0], 0, 2); },
        [&](In p) { return t * mse_loss(p[0], narrow(t, 0, 0, 4)) * p[1]; },
        [&](In p) { return t * sum(p[0]) + cumsum(t * p[1], 0); },
        [&](In p) { return (t * select(p[0], 0, 1)).to(DType::f32) * p[1]; },
        [&](In p) { return t * p[1]; },
    };
    const Tensors at{sample({4}, 1, 2), sample({})};
    for (const TensorFunction& model : models) {
        INFO("model ", &model - models);
        const Tensors rows = jacobian(model, at, {.mode = JacobianMode::reverse});
        const Tensors columns = jacobian(model, at);
        for (std::size_t i = 0; i < at.size(); ++i) CHECK(close(columns[i], rows[i], 1e-6));
    }
}

TEST_CASE("a Jacobian that starts or ends in a matrix is that matrix's product, in any chunks and with history") {
    manual_seed(1);
    const Tensor first = variable(sample({5, 7}));
    const Tensor last = variable(sample({6, 5}));
    const Tensor x = sample({7});
    const Tensor expected = matmul(last * (1 - square(tanh(matmul(first, x)))), first);
    const UnaryFunction networks[] = {
        [&](const Tensor& v) { return linear(tanh(linear(v, first)), last); },
        [&](const Tensor& v) { return matmul(last, tanh(matmul(first, v))); },
        [&](const Tensor& v) { return matmul(tanh(matmul(v, transpose(first))), transpose(last)); },
    };
    for (const UnaryFunction& network : networks) {
        for (const JacobianMode mode : {JacobianMode::reverse, JacobianMode::forward}) {
            const Tensor found = jacobian(network, x, {.create_graph = true, .mode = mode, .chunk_size = 4});
            CHECK(close(found, expected));
            CHECK(close(grad(sum(square(found)), last), grad(sum(square(expected)), last, {.retain_graph = true})));
        }
    }
    Tensor own = jacobian([&](const Tensor& v) { return linear(v, first); }, x);
    CHECK_FALSE(own.requires_grad());
    own *= 2;
    CHECK(close(own, first * 2));
}
