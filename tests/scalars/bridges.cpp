// Code on numbers as ops on tensors.
#include <spool/scalars.hpp>
#include <spool/vmap.hpp>
#include <thread>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using scalars::Real;

namespace {

using Numbers = std::vector<Real>;

Tensor wave(const Tensor& x, double rate = 2) {
    return elementwise("wave", [rate](auto v) { return v > 0 ? sin(rate * v) : 0; }, x);
}

Tensor blend(In in) {
    return elementwise(
        "blend", [](auto a, auto b, auto c, auto d) { return a * exp(b * c) / (2 + d * d); }, in[0], in[1], in[2],
        in[3]);
}
Tensor blend_by_ops(In in) { return in[0] * exp(in[1] * in[2]) / (2 + square(in[3])); }

/// Which operations it records depends on the values.
Tensor folded(const Tensor& x) {
    const auto fold = [](const Numbers& v) {
        Numbers out(2, 1);
        for (const Real& number : v) out[number > 0 ? 0 : 1] *= 1 + sin(number) * v[0];
        return out;
    };
    return scalars::apply(fold, x);
}
Tensor folded_by_ops(const Tensor& x) {
    const Tensor flat = reshape(x, {-1}), factors = 1 + sin(flat) * select(flat, 0, 0);
    return stack({prod(where(flat > 0, factors, 1)), prod(where(flat > 0, 1, factors))});
}

}  // namespace

TEST_CASE("elementwise ops are rows of the table") {
    const Tensors four{sample({3, 1, 2}), sample({4, 1}, -1, 1), sample({}), sample({2})};
    check_ops({
        {"wave", {sample({2, 5})}, [](In in) { return wave(in[0]); }},
        {"blend", four, blend},
        {"blend of one", {sample({3}, -1, 1)}, [](In in) { return blend({in[0], in[0], in[0], in[0]}); }},
    });
    CHECK(close(blend(four), blend_by_ops(four)));
}

TEST_CASE("elementwise promotes, checks shapes, and has no third derivative") {
    CHECK(wave(arange(3)).dtype() == DType::f32);
    CHECK(blend({ones({2}), arange(2), scalar(1.0), ones({1})}).dtype() == DType::f64);
    CHECK(wave(zeros({0, 3})).shape() == Shape{0, 3});
    CHECK(fails_with([] { blend({ones({2}), ones({3}), ones({1}), ones({1})}); }, {"blend", "[2]", "[3]"}));

    const Tensor x = variable(scalar(1.0));
    const Tensor second = grad(grad(wave(x), x, {.create_graph = true}), x, {.create_graph = true});
    CHECK(close(second, -4 * sin(2 * x)));
    CHECK(fails_with([&] { (void)grad(second, x); }, {"wave", "third"}));
}

TEST_CASE("elementwise runs on threads, with the same bits, and passes on what its function throws") {
    const Tensor x = sample({100'000});
    check_reproducible([&] { return value_and_grad([](const Tensor& v) { return sum(wave(v)); }, x).grad; });
    const auto picky = [](auto v) { return v < 1.99 ? v : throw Error("too large"); };
    CHECK(fails_with([&] { elementwise("picky", picky, x); }, {"too large"}));
}

TEST_CASE("apply gives the gradient of the same code on tensors") {
    const Tensor x = sample({2, 3});
    for (const Tensor& at : {x, strided(x)}) CHECK(close(jacobian(folded, at), jacobian(folded_by_ops, x)));
    CHECK(close(folded(x), folded_by_ops(x)));
    CHECK(close(jacobian(folded, x.to(DType::f32)), jacobian(folded_by_ops, x).to(DType::f32), 1e-5));
    CHECK(scalars::apply([](const Numbers& v) { return v[0] * v[1]; }, arange(2, 4)).shape() == Shape{});
    CHECK(
        fails_with([&] { hessian([](const Tensor& v) { return sum(folded(v)); }, x); }, {"apply", "first derivative"}));
}

TEST_CASE("apply calls its function once, and its graph moves between threads") {
    int calls = 0;
    const Tensor x = variable(tensor({2.0, 3.0}));
    const Tensor y = scalars::apply([&](const Numbers& v) { return v[0] * v[1] * ++calls; }, x);
    y.backward({.retain_graph = true});
    std::thread([&] { y.backward(); }).join();
    CHECK(calls == 1);
    CHECK(close(x.grad(), tensor({6.0, 4.0})));
}

TEST_CASE("both bridges work under recompute") {
    const auto block = [](const Tensor& v) { return folded(wave(v) - 0.5); };
    const Tensor x = sample({5});
    CHECK(close(jacobian([&](const Tensor& v) { return recompute(block, v); }, x), jacobian(block, x)));
}

TEST_CASE("apply works in forward mode and under vmap") {
    const Tensor xs = sample({5, 3}), x = select(xs, 0, 0), direction = sample({3});
    CHECK(close(jvp(folded, x, direction), jvp(folded_by_ops, x, direction)));

    const auto results = [&](const UnaryFunction& f) {
        const auto total = [&](const Tensor& v) { return sum(square(f(v))); };
        const auto mapped = [&](const Tensor& all) { return vmap(f, all); };
        return joined({mapped(xs), jacobian(mapped, xs, {.mode = JacobianMode::reverse}),
                       jacobian(mapped, xs, {.mode = JacobianMode::forward}),
                       vmap([&](const Tensor& v) { return value_and_grad(total, v).grad; }, xs),
                       vmap([&](const Tensor& v) { return jvp(f, v, direction); }, xs)});
    };
    CHECK(close(results(folded), results(folded_by_ops)));
}

TEST_CASE("vmap runs an elementwise op on the whole batch, whatever its name") {
    const Tensor xs = sample({5, 3});
    int calls = 0;
    const auto f = [&](const Tensor& v) {
        ++calls;
        return sum(elementwise("sum", [](auto a) { return a * a * a; }, v));
    };
    Profiler profiler;
    const Tensor slopes = vmap([&](const Tensor& v) { return value_and_grad(f, v).grad; }, xs);
    CHECK(close(slopes, 3 * square(xs)));
    CHECK(calls == 1);
    CHECK(detail::text(profiler).find("vmap loop") == std::string::npos);
}
