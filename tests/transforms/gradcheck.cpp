// `gradcheck` finds wrong derivatives, says where, and leaves everything as it was.
#include <cmath>
#include <sstream>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using doctest::Approx;

namespace {

/// The identity, with a derivative that is `slope` in place of 1.
Tensor with_slope(const Tensor& x, const Tensor& slope) {
    return record({.name = "with_slope", .order = Order::any}, x.detach(),
                  wrt(x, [slope](const Tensor& g) { return g * slope; }));
}

bool prints(const GradcheckReport& report, const std::string& words) {
    std::ostringstream out;
    out << report;
    return out.str().find(words) != std::string::npos;
}

}  // namespace

TEST_CASE("a gradient passes within atol, or within rtol of the numerical value") {
    CHECK(compare_gradients(0.9e-5, 0).passed);
    CHECK_FALSE(compare_gradients(1.1e-5, 0).passed);
    CHECK(compare_gradients(1000.9, 1000).passed);
    CHECK_FALSE(compare_gradients(1001.0005, 1000).passed);
    CHECK(compare_gradients(1000, 1001.0005).passed);
    CHECK(compare_gradients(3, 2, {.rtol = 0.5}).passed);
    CHECK(compare_gradients(3, 2, {.atol = 1}).passed);
    CHECK(compare_gradients(3, 2).absolute_error == 1);
    CHECK(compare_gradients(3, 2).relative_error == 0.5);
    CHECK_FALSE(compare_gradients(NAN, 1).passed);
    CHECK_FALSE(compare_gradients(INFINITY, INFINITY).passed);
}

TEST_CASE("the numerical gradient is a central difference") {
    const auto cubes = [](In in) { return sum(pow(in[1], 3)); };
    const Tensors at{arange(2), strided(tensor({1.0, 2.0, 3.0, 4.0}, {2, 2}))};
    CHECK(numerical_gradient(cubes, at, 1, 2) == Approx(27).epsilon(1e-9));
    CHECK(numerical_gradient(cubes, at, 1, 2, 0.5) == 27.25);
    CHECK(fails_with([&] { numerical_gradient(cubes, at, 2, 0); }, {"numerical_gradient:", "no input 2"}));
    CHECK(fails_with([&] { numerical_gradient(cubes, at, 1, 4); }, {"no element 4", "[2, 2]"}));
    CHECK(fails_with([&] { numerical_gradient(cubes, at, 0, 0); }, {"i64"}));
    CHECK(fails_with([&] { numerical_gradient([](In in) { return in[1]; }, at, 1, 0); }, {"one output element"}));
}

TEST_CASE("gradcheck reports the worst input and element, with both values and both errors") {
    const auto wrong = [](In in) { return in[0] + 2 * with_slope(in[1], tensor({1.1, 1.0, 1.5})); };
    const Tensors at{sample({3}), sample({3})};
    const GradcheckReport report = gradcheck(wrong, at);
    CHECK_FALSE(report.passed);
    CHECK_FALSE(report.too_coarse);
    CHECK(report.checked == 18);
    CHECK(report.failed == 2);
    CHECK(report.worst.input == 1);
    CHECK(report.worst.element == 2);
    CHECK(report.worst.output_element == 2);
    CHECK(report.worst.analytical == 3);
    CHECK(report.worst.numerical == Approx(2));
    CHECK(report.worst.absolute_error == Approx(1));
    CHECK(report.worst.relative_error == Approx(0.5));
    for (const char* words : {"2 of 18", "input 1, element 2", "analytical: 3", "1 absolute, 0.5 relative"}) {
        CHECK_MESSAGE(prints(report, words), report);
    }
    CHECK(gradcheck(wrong, at, {.atol = 1.1}).passed);
    CHECK(gradcheck(wrong, at, {.rtol = 0.6}).passed);
    CHECK_FALSE(gradcheck([](In in) { return exp(in[0]); }, {at[0]}, {.step = 0.5}).passed);
}

TEST_CASE("gradcheck catches a cut, a NaN and a wrong second derivative") {
    const Tensors at{sample({2})};
    CHECK_FALSE(gradcheck([](In in) { return in[0].detach(); }, at).passed);
    CHECK(
        std::isnan(gradcheck([](In in) { return with_slope(in[0], tensor({2.0, 0.0 * NAN})); }, at).worst.analytical));

    const auto flat_slope = [](In in) {
        const Tensor x = in[0].detach();
        return record({.order = Order::any}, square(x), wrt(in[0], [x](const Tensor& g) { return g * 2 * x; }));
    };
    CHECK(gradcheck(flat_slope, at).passed);
    const GradcheckReport second = gradcheck(flat_slope, at, {.order = 2});
    CHECK_FALSE(second.passed);
    CHECK(second.worst.order == 2);
}

TEST_CASE("gradcheck says when f32 is too coarse, but not for a derivative that is plainly wrong") {
    const GradcheckReport coarse = gradcheck([](In in) { return exp(in[0]); }, {sample({8}).to(DType::f32)});
    CHECK(coarse.too_coarse);
    CHECK(prints(coarse, "Use f64"));
    const GradcheckReport wrong = gradcheck([](In in) { return with_slope(in[0], scalar(2.F)); }, {ones({2})});
    CHECK_FALSE(wrong.passed);
    CHECK_FALSE(wrong.too_coarse);
}

TEST_CASE("gradcheck over parameters restores every value, also when the loss throws") {
    const Parameter weight(sample({3}));
    const Parameter frozen(sample({3}));
    const Parameter calls = Parameter::buffer(scalar(0));
    ParameterRegistry parameters;
    parameters.add("frozen", frozen);
    parameters.add("weight", weight);
    frozen.freeze();
    weight.set_grad(ones({3}));
    const Tensor before = weight;

    const auto loss = [&] {
        calls += 1;
        return sum(recompute([&] { return sin(weight * frozen) * rand({3}); }));
    };
    const GradcheckReport report = gradcheck(loss, parameters, {.order = 2});
    CHECK_MESSAGE(report.passed, report);
    CHECK(gradcheck([&] { return sum(with_slope(weight, scalar(2.0))); }, parameters).worst.name == "weight");
    int left = 3;
    const auto failing = [&] { return left-- > 0 ? loss() : throw Error("enough"); };
    CHECK(error_of([&] { gradcheck(failing, parameters); }) == "enough");

    CHECK(equal(weight, before));
    CHECK(weight.value().cell() == before.cell());
    CHECK(equal(weight.grad(), ones({3})));
    CHECK(calls.value().item() == 0);
}

TEST_CASE("gradcheck works under NoGrad, and rejects what it cannot check") {
    const auto sine = [](In in) { return sin(in[0]); };
    const NoGrad no_grad;
    CHECK(gradcheck(sine, {sample({2})}, {.order = 2}).checked == 12);
    CHECK(fails_with([&] { gradcheck(sine, {arange(2)}); }, {"gradcheck:", "no floating input"}));
    CHECK(fails_with([&] { gradcheck(sine, {sample({2})}, {.order = 3}); }, {"gradcheck:", "order"}));
    CHECK(fails_with([&] { gradcheck(sine, {sample({2})}, {.step = 0}); }, {"gradcheck:", "step"}));
}
