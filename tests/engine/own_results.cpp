// Where a gradient could be lost or counted twice without a word.
#include <spool/nn.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

TEST_CASE("an op that has nothing to do still gives a result of its own") {
    nn::Dropout resting(0.5);
    resting.eval();
    nn::Identity identity;
    nn::Sequential empty;
    const std::vector<UnaryFunction> idle{
        [](const Tensor& x) { return x.to(DType::f64); },
        [](const Tensor& x) { return contiguous(x); },
        [](const Tensor& x) { return sum_to(x, x.shape()); },
        [](const Tensor& x) { return broadcast_to(x, x.shape()); },
        [](const Tensor& x) { return reshape(x, x.shape()); },
        [](const Tensor& x) { return flatten(x, 1, 1); },
        [](const Tensor& x) { return squeeze(x, 2); },
        [](const Tensor& x) { return transpose(x, 1, 1); },
        [](const Tensor& x) { return permute(x, {0, 1, 2}); },
        [](const Tensor& x) { return slice(x, 2); },
        [](const Tensor& x) { return flip(x, 0); },
        [](const Tensor& x) { return roll(x, 2, 2); },
        [](const Tensor& x) { return repeat(x, {1, 1, 1}); },
        [](const Tensor& x) { return pad(x, {0, 0}); },
        [](const Tensor& x) { return pad(x, {0, 0}, {.mode = PadMode::reflect}); },
        [](const Tensor& x) { return cat({x}); },
        [](const Tensor& x) { return chunk(x, 1)[0]; },
        [](const Tensor& x) { return pow(x, 1); },
        [](const Tensor& x) { return sum(x, 0, keepdim); },
        [](const Tensor& x) { return prod(x, 0, keepdim); },
        [](const Tensor& x) { return amax(x, 0, keepdim); },
        [](const Tensor& x) { return cumprod(x, 0); },
        [](const Tensor& x) { return einsum("ijk->ijk", {x}); },
        [](const Tensor& x) { return dropout(x, 0); },
        [](const Tensor& x) { return clip_norm(x, 99); },
        [](const Tensor& x) { return avg_pool1d(x, 1); },
        [](const Tensor& x) { return adaptive_avg_pool1d(x, 2); },
        [](const Tensor& x) { return interpolate(x, {.size = {2}}); },
        [](const Tensor& x) { return recompute([](const Tensor& v) { return v; }, x); },
        [](const Tensor& x) { return OpScope("custom").result(x); },
        std::ref(resting),
        std::ref(identity),
        std::ref(empty)};
    const Tensor x = variable(sample({1, 1, 2}));
    for (std::size_t i = 0; i < idle.size(); ++i) {
        INFO("case ", i);
        const Tensor y = idle[i](x);
        CHECK(close(y, x));
        CHECK(close(grad(sum(y + x * x), y), ones_like(x)));
        CHECK(close(grad(sum(idle[i](x)), x), ones_like(x)));
        const NoGrad no_grad;
        CHECK_FALSE(idle[i](x).requires_grad());
    }
}

TEST_CASE("a custom op may not drop the history of a tensor that is none of its inputs") {
    const Tensor x = variable(sample({2})), w = variable(sample({2}));
    const auto scaled = [](const Tensor& v, const Tensor& by) {
        return record({.name = "scaled"}, sin(v) * by, wrt(v, [v, by](const Tensor& g) { return g * cos(v) * by; }));
    };
    CHECK(fails_with([&] { scaled(x, exp(w)); }, {"scaled:", "[2]", "wrt", "detach"}));
    CHECK(fails_with([&] { scaled(x.detach(), w); }, {"scaled:", "none of its inputs"}));
    CHECK(close(grad(sum(scaled(x * 2, w.detach())), x), 2 * cos(2 * x) * w));
    const NoGrad no_grad;
    CHECK_FALSE(scaled(x, w).requires_grad());
}

TEST_CASE("a custom gradient may have only those leading axes that the op explains") {
    const Tensor x = variable(sample({3}));
    const auto through = [&](const Shape& output, const Shape& other, const Shape& gradient, bool trusted = false) {
        const auto derivative = [gradient](const Tensor&) { return ones(gradient); };
        const Tensor y = record({.name = "odd", .sums_any_axes = trusted}, zeros(output), wrt(x, derivative),
                                wrt(zeros(other), derivative));
        return grad(sum(y), x).at({0});
    };
    CHECK(through({4, 3}, {}, {4, 3}) == 4);
    CHECK(through({4, 5}, {}, {4, 3}) == 4);
    CHECK(through({}, {4, 3}, {4, 3}) == 4);
    CHECK(through({3}, {}, {2, 3}, true) == 2);
    CHECK(fails_with([&] { through({3}, {}, {2, 3}); }, {"odd:", "[2, 3]", "no broadcast"}));
    CHECK(fails_with([&] { through({3}, {3}, {3, 3}); }, {"odd:", "[3, 3]"}));
    CHECK(fails_with([&] { through({4, 3}, {4, 3}, {5, 3}); }, {"odd:", "[5, 3]"}));
    CHECK(fails_with([&] { through({4, 3}, {}, {2, 4, 3}); }, {"odd:", "[2, 4, 3]"}));
}

TEST_CASE("a parameter keeps its hooks and its shape through every change") {
    const Parameter w(ones({2}));
    const Shape& shape = w.shape();
    HookHandle hook = register_hook(w, [](const Tensor& g) { return g * 3; });
    const auto gradient = [&] { return grad(sum(w.value()), w).at({0}); };
    w.freeze();
    w.freeze();
    w.convert_to(DType::f64);
    w.unfreeze();
    w.unfreeze();
    CHECK(gradient() == 3);
    w.convert_to(DType::f32);
    w.set_value(zeros({2}));
    CHECK(gradient() == 3);
    w.freeze();
    hook.remove();
    w.unfreeze();
    CHECK(gradient() == 1);
    CHECK(&shape == &w.shape());
    CHECK(shape == Shape{2});
}
