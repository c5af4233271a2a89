// Forward mode: its rules, its memory, and what it refuses. The table of ops checks it on each op.
#include <thread>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

/// 2x, of first order, with a forward rule that multiplies by `slope`.
Tensor doubled(const Tensor& x, double slope = 2) {
    return record({.name = "doubled"}, x.detach() * 2,
                  wrt(x, [](const Tensor& g) { return g * 2; }, [slope](const Tensor& t) { return t * slope; }));
}

Tensor backward_only(const Tensor& x) {
    return record({.name = "backward_only"}, x.detach(), wrt(x, [](const Tensor& g) { return g; }));
}

/// The sum and the difference, in class form.
struct Butterfly final : BackwardOp {
    void backward(BackwardContext& context) override {
        context.set_input_grad(0, context.output_grad(0) + context.output_grad(1));
        context.set_input_grad(1, context.output_grad(0) - context.output_grad(1));
    }
    Tensors push_tangents(const Tensors& tangents, const Tensors& outputs) override {
        const auto of = [&](std::size_t i) { return tangents[i].defined() ? tangents[i] : zeros_like(outputs[0]); };
        return {of(0) + of(1), of(0) - of(1)};
    }
};

}  // namespace

TEST_CASE("forward mode calls its function once, and keeps no tape for a module's weights") {
    const Parameter w(sample({100, 100}, -0.1, 0.1));
    const Tensor x = sample({10, 100});
    const auto before = memory_stats().live_bytes;
    std::int64_t held = 0;
    int calls = 0;
    const auto deep = [&](Tensor y) {
        ++calls;
        for (int i = 0; i < 100; ++i) y = softmax(layer_norm(linear(y, w), {100}), -1);
        held = memory_stats().live_bytes - before;
        return y;
    };
    const auto [value, tangent] = value_and_jvp(deep, x, x);
    CHECK(calls == 1);
    CHECK(held < 10 * x.nbytes());
    CHECK_FALSE(value.requires_grad());
    CHECK_FALSE(tangent.requires_grad());
    CHECK_FALSE(w.has_grad());
}

TEST_CASE("detach and NoGrad drop a tangent") {
    const Tensor x = sample({3});
    CHECK(close(jvp([](const Tensor& v) { return v * v.detach(); }, x, ones_like(x)), x));
    const auto stopped = [](const Tensor& v) {
        const Tensor constant = [&] {
            const NoGrad no_grad;
            return reshape(v, {3});
        }();
        return v * constant;
    };
    CHECK(close(jvp(stopped, x, ones_like(x)), x));
}

TEST_CASE("a custom op's forward rule is used, and checked") {
    const Tensor x = sample({3});
    CHECK(close(jvp([](const Tensor& v) { return doubled(sin(v)); }, x, x), 2 * cos(x) * x));
    CHECK(gradcheck([](In in) { return doubled(in[0]); }, {x}).passed);
    const GradcheckReport wrong = gradcheck([](In in) { return doubled(in[0], 3); }, {x});
    CHECK_FALSE(wrong.passed);
    CHECK(wrong.worst.forward);

    const auto product = [](In in) {
        const Tensor a = in[0].detach(), b = in[1].detach();
        const Tensors out = record({.name = "butterfly"}, {a + b, a - b}, in, std::make_unique<Butterfly>());
        return out[0] * out[1];
    };
    CHECK(close(jvp(product, {x, 2 * x}, {x, x}), -2 * x * x));

    const auto misshapen = [](const Tensor& v) {
        const auto same = [](const Tensor& g) { return g; };
        return record({.name = "odd"}, v.detach(), wrt(v, same, [](const Tensor& t) { return stack({t, t}); }));
    };
    CHECK(fails_with([&] { jvp(misshapen, x, x); }, {"odd:", "tangent", "[2, 3]"}));
}

TEST_CASE("a missing derivative throws in forward mode only if the output needs it") {
    const Tensor x = sample({3});
    CHECK(fails_with([&] { jvp(backward_only, x, x); }, {"backward_only:", "first derivative only"}));
    CHECK(close(jvp([](const Tensor& v) { return backward_only(v).detach() * v; }, x, x), x * x));

    const auto slope = [&](const Tensor& v) { return jvp([](const Tensor& u) { return doubled(u * u); }, v, x); };
    CHECK(fails_with([&] { jvp(slope, x, x); }, {"doubled:", "first derivative only"}));
    CHECK(fails_with([&] { vjp(slope, x, x); }, {"doubled:", "first derivative only"}));

    const Tensor a = sample({3, 2});
    const auto basis = [](const Tensor& m) { return svd(m).u; };
    const auto leading = [&](const Tensor& m) { return narrow(basis(m), 1, 0, 2); };
    const auto thin = [](const Tensor& m) { return svd(m, {.full_matrices = false}).u; };
    CHECK(fails_with([&] { jvp(basis, a, a); }, {"svd:", "have a derivative"}));
    CHECK(fails_with([&] { jacobian(basis, a); }, {"svd:", "have a derivative"}));
    CHECK(close(jvp(leading, a, cos(a)), jvp(thin, a, cos(a))));
}

TEST_CASE("a function that takes a gradient itself works, and moves its side effects once") {
    const Tensor x = sample({3});
    const Parameter calls = Parameter::buffer(scalar(0));
    Tensor noise;
    const auto slope = [&](const Tensor& v) {
        calls += 1;
        noise = rand_like(v);
        return grad(sum(pow(v, 3) * noise), v);
    };
    manual_seed(5);
    const Tensor tangent = jvp(slope, x, ones_like(x));
    CHECK(close(tangent, 6 * x * noise));
    CHECK(calls.item() == 1);
    manual_seed(5);
    CHECK(equal(noise, rand_like(x)));
}

TEST_CASE("forward mode leaves nothing behind, also after a throw, and stays on its thread") {
    const Tensor x = sample({50});
    const auto before = memory_stats().live_bytes;
    const auto energy = [](const Tensor& v) { return sum(exp(tanh(v))); };
    (void)jvp([&](const Tensor& v) { return value_and_grad(energy, v).grad; }, x, x);
    (void)jvp(energy, variable(x), x, {.create_graph = true});
    const auto by_transposing = [](const Tensor& v) { return softmax(v, 0); };
    (void)jacobian(by_transposing, x, {.mode = JacobianMode::forward});
    (void)jvp([&](const Tensor& v) { return jvp(by_transposing, v, x); }, x, x);
    CHECK_THROWS_AS(jvp([](const Tensor& v) { return matmul(exp(v), ones({2})); }, x, x), ShapeError);
    CHECK(memory_stats().live_bytes == before);

    Tensor elsewhere;
    const auto beside = [&](const Tensor& v) {
        std::thread([&] {
            const Tensor w = variable(x);
            elsewhere = grad(sum(w * w), w);
        }).join();
        return v;
    };
    CHECK(equal(jvp(beside, x, x), x));
    CHECK(close(elsewhere, 2 * x));
}
