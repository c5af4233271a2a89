// Activation functions: derivatives, values against their formulas, and corners.
#include <cmath>
#include <numbers>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

struct Known {
    std::string name;
    std::function<Tensor(Tensor)> op;
    std::function<double(double)> formula;
};

double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }
double soft(double x) { return std::log1p(std::exp(x)); }
double ramp(double x) { return std::clamp(x / 6 + 0.5, 0.0, 1.0); }

const std::vector<Known> functions{
    {"gelu", [](Tensor x) { return gelu(x); }, [](double x) { return x * normal_cdf(x); }},
    {"gelu by tanh", [](Tensor x) { return gelu(x, GeluApproximation::tanh); },
     [](double x) { return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))); }},
    {"silu", silu, [](double x) { return x / (1 + std::exp(-x)); }},
    {"mish", mish, [](double x) { return x * std::tanh(soft(x)); }},
    {"leaky_relu", [](Tensor x) { return leaky_relu(x, 0.2); }, [](double x) { return x > 0 ? x : 0.2 * x; }},
    {"elu", [](Tensor x) { return elu(x, 1.5); }, [](double x) { return x > 0 ? x : 1.5 * std::expm1(x); }},
    {"celu", [](Tensor x) { return celu(x, 2); }, [](double x) { return x > 0 ? x : 2 * std::expm1(x / 2); }},
    {"selu", selu, [](double x) { return x > 0 ? 1.0507009873554805 * x : 1.7580993408473766 * std::expm1(x); }},
    {"softplus", [](Tensor x) { return softplus(x, 2, 5); }, [](double x) { return 2 * x > 5 ? x : soft(2 * x) / 2; }},
    {"log_sigmoid", log_sigmoid, [](double x) { return -soft(-x); }},
    {"softsign", softsign, [](double x) { return x / (1 + std::abs(x)); }},
    {"hardtanh", [](Tensor x) { return hardtanh(x, -2, 1); }, [](double x) { return std::clamp(x, -2.0, 1.0); }},
    {"relu6", relu6, [](double x) { return std::clamp(x, 0.0, 6.0); }},
    {"hardsigmoid", hardsigmoid, ramp},
    {"hardswish", hardswish, [](double x) { return x * ramp(x); }},
    {"threshold", [](Tensor x) { return threshold(x, 1, -7); }, [](double x) { return x > 1 ? x : -7; }},
    {"hardshrink", [](Tensor x) { return hardshrink(x, 1); }, [](double x) { return std::abs(x) > 1 ? x : 0; }},
    {"softshrink", [](Tensor x) { return softshrink(x, 1); }, [](double x) { return x - std::clamp(x, -1.0, 1.0); }},
    {"tanhshrink", tanhshrink, [](double x) { return x - std::tanh(x); }},
};

Tensor applied(const std::function<double(double)>& formula, const Tensor& x) {
    std::vector<double> values = x.to_vector<double>();
    std::ranges::transform(values, values.begin(), formula);
    return tensor(values, x.shape());
}

Tensor slope(const std::function<Tensor(Tensor)>& op, const Tensor& at, bool create_graph = false) {
    const Tensor x = variable(at);
    return grad(sum(op(x)), {x}, {.create_graph = create_graph})[0];
}

}  // namespace

TEST_CASE("activations have their derivatives") {
    for (const Known& each : functions)
        check_ops({{each.name, {sample({3, 4}, -7, 7)}, [&](In in) { return each.op(in[0]); }}});
    check_ops({
        {"prelu", {sample({2, 3, 2}), sample({3})}, [](In in) { return prelu(in[0], in[1]); }},
        {"prelu with one slope", {sample({4}), sample({})}, [](In in) { return prelu(in[0], in[1]); }},
        {"glu", {sample({4, 3})}, [](In in) { return glu(in[0], 0); }},
    });
}

TEST_CASE("activations match their formulas and their plain derivatives on each instruction set") {
    for (const Known& each : functions) {
        INFO(each.name);
        for (const DType dtype : {DType::f32, DType::f64}) {
            const Tensor x = cat({sample({301}, -8, 8), sample({30}, -200, 200), arange(-6, 7)}).to(dtype);
            const double tolerance = dtype == DType::f32 ? 1e-6 : 1e-14;
            on_each_instruction_set([&] {
                CHECK(allclose(each.op(x), applied(each.formula, x), {.rtol = tolerance, .atol = tolerance}));
                CHECK(close(slope(each.op, x), slope(each.op, x, true), tolerance));
                CHECK(std::isnan(each.op(full({1}, std::nan(""), dtype)).item()));
            });
        }
        CHECK(each.op(zeros({2, 0})).shape() == Shape{2, 0});
        CHECK(each.op(arange(3)).dtype() == DType::f32);
    }
}

TEST_CASE("gelu keeps its relative accuracy far into the tail") {
    const auto exact = [](double x) { return x * normal_cdf(x); };
    const Tensor wide = linspace(-37, 0, 2001, DType::f64);
    CHECK(allclose(gelu(wide), applied(exact, wide), {.rtol = 1e-12, .atol = 0}));
    const Tensor narrow = linspace(-12, 0, 2001);
    CHECK(allclose(gelu(narrow), applied(exact, narrow), {.rtol = 1e-5, .atol = 0}));
}

TEST_CASE("activations at infinity and at their corners") {
    CHECK(silu(scalar(infinity)).item() == infinity);
    CHECK(gelu(scalar(infinity)).item() == infinity);
    CHECK(equal(softplus(tensor({-infinity, 1000.0})), tensor({0.0, 1000.0})));
    CHECK(equal(log_sigmoid(tensor({-1000.0, infinity})), tensor({-1000.0, 0.0})));
    CHECK(elu(scalar(-infinity), 2).item() == -2);
    CHECK(celu(scalar(-100.0), -1).item() == doctest::Approx(-std::expm1(100)));
    CHECK(equal(slope(relu6, tensor({0.0, 1.0, 6.0})), tensor({0.0, 1.0, 0.0})));
    CHECK(equal(slope(hardswish, tensor({-3.0, 3.0})), tensor({0.0, 1.0})));
    CHECK(slope([](Tensor x) { return leaky_relu(x, 0.25); }, scalar(0.0)).item() == 0.25);
}

TEST_CASE("prelu has a slope for each channel, and glu gates one half by the other") {
    CHECK(equal(prelu(tensor({-1.0, -1.0, 2.0, -4.0}, {2, 2}), tensor({0.5, 0.25})),
                tensor({-0.5, -0.25, 2.0, -1.0}, {2, 2})));
    CHECK(close(glu(tensor({4.0, 6.0, 0.0, 100.0})), tensor({2.0, 6.0})));
}

TEST_CASE("activations are reproducible") {
    const Tensor x = sample({70001}, -6, 6).to(DType::f32);
    const auto op = [](Tensor v) { return gelu(v) + silu(v) + softplus(v) + elu(v); };
    check_reproducible([&] { return joined({op(x), slope(op, x)}); });
}

TEST_CASE("activations name what is wrong") {
    CHECK(fails_with([] { prelu(ones({2, 3}), ones({2})); }, {"prelu", "[2]", "[2, 3]"}));
    CHECK(fails_with([] { glu(ones({2, 3})); }, {"glu", "[2, 3]"}));
    CHECK(fails_with([] { celu(ones({2}), 0); }, {"celu", "alpha"}));
    CHECK(fails_with([] { hardtanh(ones({2}), 2, 1); }, {"hardtanh", "min_val"}));
    CHECK(fails_with([] { softshrink(ones({2}), -1); }, {"softshrink", "-1"}));
}
