// Clippers, the accumulator and statistics.
#include <spool/spool.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using namespace spool::optim;
using doctest::Approx;

namespace {

/// Parameters of zeros, named "0.w", "1.w" and so on.
ParameterRegistry with_gradients(const Tensors& gradients) {
    ParameterRegistry parameters;
    for (const Tensor& gradient : gradients) {
        const Parameter w(zeros_like(gradient));
        w.set_grad(gradient);
        parameters.add(std::to_string(parameters.size()) + ".w", w);
    }
    return parameters;
}

struct HalveLarge : Clipper {
    HalveLarge() : Clipper("HalveLarge") {}
    void adjust(std::span<ClipItem> items, double /*global_norm*/) override {
        for (ClipItem& item : items) item.factor = item.norm > 10 ? 0.5 : 1;
    }
};

void check_clipping(Clipper&& clipper, const Tensor& expected, std::int64_t clipped) {
    INFO(clipper.kind());
    const Tensors gradients{tensor({3.0, -4.0}), tensor({12.0})};
    const NamedTensors state = clipper.state();
    const ParameterRegistry parameters = with_gradients(gradients);
    parameters.from_flat(tensor({6.0, 8.0, 1.0}));
    const ClipStats stats = clipper.clip(parameters);
    CHECK(close(parameters.flat_grad(), expected, 1e-12));
    CHECK(stats.was_clipped == (clipped > 0));
    CHECK(stats.num_clipped == clipped);
    CHECK(stats.num_tensors == 2);
    CHECK(stats.original_norm == 13);
    CHECK(stats.clipped_norm == Approx(vector_norm(expected).item()));
    CHECK(clipper.last_stats().factor == Approx(stats.clipped_norm / 13));

    clipper.load_state(state);
    CHECK(close(joined(clipper.clip(gradients, parameters.values())), expected, 1e-12));
    CHECK(gradients[1].item() == 12);
}

}  // namespace

TEST_CASE("each clipper does and reports the same over a registry and over a list") {
    check_clipping(ClipByValue(-1, 20), tensor({3.0, -1.0, 12.0}), 1);
    check_clipping(extreme_prevention_clipper(), tensor({3.0, -4.0, 10.0}), 1);
    check_clipping(ClipByNorm(6), tensor({3.0, -4.0, 6.0}), 1);
    check_clipping(ClipByGlobalNorm(6.5), tensor({1.5, -2.0, 6.0}), 2);
    check_clipping(ClipByGlobalNorm(13), tensor({3.0, -4.0, 12.0}), 0);
    check_clipping(ClipRelative(0.25), tensor({1.5, -2.0, 0.25}), 2);
    check_clipping(AdaptiveClipByNorm(2.5, 0.5), tensor({1.5, -2.0, 2.5}), 2);
    check_clipping(HalveLarge(), tensor({3.0, -4.0, 6.0}), 1);
}

TEST_CASE("norms neither overflow nor underflow") {
    for (const Tensor& huge : {tensor({3e19F, 4e19F}), tensor({3e300, 4e300})}) {
        const ParameterRegistry parameters = with_gradients({huge});
        CHECK(standard_clipper().clip(parameters).finite);
        CHECK(close(parameters.flat_grad(), tensor({0.6, 0.8}), 1e-6));
    }
    CHECK(gradient_norm(with_gradients({tensor({3e-300, 4e-300})})) * 1e300 == Approx(5));
    const ParameterRegistry large = with_gradients({randn({200'001})});
    check_reproducible([&] { return scalar(gradient_norm(large)); });
}

TEST_CASE("a gradient that is not finite is reported, and nothing is touched") {
    const ParameterRegistry parameters = with_gradients({tensor({50.F}), tensor({INFINITY, 1.F})});
    AdaptiveClipByNorm adaptive(1, 0.5);
    CHECK_FALSE(adaptive.clip(parameters).finite);
    CHECK_FALSE(ClipByValue(1).clip(parameters).was_clipped);
    CHECK(equal(parameters.flat_grad(), tensor({50.F, INFINITY, 1.F})));
    CHECK(adaptive.threshold() == 1);
}

TEST_CASE("a parameter of zeros still trains under relative clipping") {
    const ParameterRegistry parameters = with_gradients({tensor({5.0})});
    ClipRelative(0.1).clip(parameters);
    CHECK(parameters.flat_grad().item() * 1e4 == Approx(1));
}

TEST_CASE("one spike moves an adaptive threshold no more than twice its value would") {
    AdaptiveClipByNorm clipper(1, 0.25);
    clipper.clip(with_gradients({tensor({1e9})}));
    CHECK(clipper.threshold() == 1.25);
}

TEST_CASE("bad limits are refused") {
    ClipByNorm clipper(2);
    for (const double bad : {0.0, -1.0, double{NAN}}) CHECK_THROWS_AS(clipper.set_threshold(bad), Error);
    CHECK(clipper.threshold() == 2);
    CHECK_THROWS_AS(AdaptiveClipByNorm(1, 1.5), Error);
    CHECK_THROWS_AS(ClipByValue(NAN), Error);
    CHECK_THROWS_AS(GradientAccumulator({}, {.steps = 0}), Error);
}

TEST_CASE("four accumulated quarter batches equal one whole batch") {
    nn::Sequential net{nn::Linear(3, 8), nn::Tanh(), nn::Linear(8, 2)};
    net.to(DType::f64);
    const ParameterRegistry parameters = net.parameters();
    parameters.at("0.bias").freeze();
    const Tensor x = sample({16, 3});
    mean(square(net(x))).backward();
    const Tensor whole = parameters.flat_grad();
    parameters.zero_grad();

    for (const bool average : {true, false}) {
        GradientAccumulator accumulator(parameters, {.steps = 4, .average = average});
        for (const Tensor& quarter : chunk(x, 4)) {
            CHECK_FALSE(accumulator.ready());
            mean(square(net(quarter))).backward();
            accumulator.add();
        }
        CHECK(accumulator.ready());
        CHECK(accumulator.gradients().names() == parameters.trainable_names());
        accumulator.flush();
        CHECK(accumulator.count() == 0);
        CHECK(close(parameters.flat_grad(), whole * (average ? 1 : 4), 1e-14));
        parameters.zero_grad();
    }
}

TEST_CASE("statistics, in total and by layer") {
    const ParameterRegistry parameters = with_gradients({tensor({1.F, 3.F}), tensor({-4.0})});
    const GradientStatistics total = gradient_statistics(parameters);
    CHECK(total.count == 3);
    CHECK(total.mean == Approx(0));
    CHECK(total.stddev == Approx(std::sqrt(26.0 / 3)));
    CHECK(total.min == -4);
    CHECK(total.max == 3);
    CHECK(total.norm == Approx(std::sqrt(26)));
    CHECK(gradient_statistics_by_layer(parameters)[0].second.stddev == Approx(1));
    CHECK(gradient_norm_by_layer(parameters)[1] == std::pair<std::string, double>{"1", 4});
    parameters.zero_grad();
    CHECK(gradient_statistics(parameters).max == 0);
}

TEST_CASE("norms, statistics and clipping hold at the ends of the number range") {
    for (const Tensor& unit : {scalar(1e-40F), scalar(8e37F), scalar(1e-310), scalar(4e307)}) {
        INFO(unit.item());
        const Parameter w(zeros({2}, unit.dtype()));
        w.set_grad(tensor({3, 3}) * unit);
        CHECK(gradient_norm({w}) / unit.item() == Approx(3 * std::sqrt(2)));
        CHECK(gradient_statistics({w}).mean / unit.item() == Approx(3));
        w.set_grad(tensor({3, -3}) * unit);
        CHECK(gradient_statistics({w}).stddev / unit.item() == Approx(3));
        if (unit.item() < 1) continue;
        CHECK(ClipByGlobalNorm(1e-30).clip({w}).was_clipped);
        CHECK(w.grad().at({0}) * 1e30 == Approx(std::sqrt(0.5)));
    }
}
