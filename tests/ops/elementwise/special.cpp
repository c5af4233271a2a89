// Special functions, against known values and the identities that define them.
#include <cmath>
#include <numbers>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using std::numbers::pi;

TEST_CASE("special functions have their derivatives") {
    const Tensor off_poles = tensor({-2.5, -0.4, 0.3, 1.0, 4.2, 30.0});
    check_ops({
        {"erf", {sample({5})}, [](In in) { return erf(in[0]); }},
        {"erfc", {sample({5})}, [](In in) { return erfc(in[0]); }},
        {"erfinv", {sample({5}, -0.95, 0.95)}, [](In in) { return erfinv(in[0]); }},
        {"ndtr", {sample({5})}, [](In in) { return ndtr(in[0]); }},
        {"lgamma", {off_poles}, [](In in) { return lgamma(in[0]); }},
        {"digamma", {off_poles}, [](In in) { return digamma(in[0]); }},
        {"polygamma", {off_poles}, [](In in) { return polygamma(2, in[0]); }},
        {"logit", {sample({5}, 0.1, 0.9)}, [](In in) { return logit(in[0]); }},
        {"logit with eps", {tensor({0.1, 0.5, 0.9})}, [](In in) { return logit(in[0], 0.2); }},
        {"xlogy", {tensor({0.0, 1.5, -2.0}), sample({2, 1}, 0.5, 2)}, [](In in) { return xlogy(in[0], in[1]); }},
    });
}

TEST_CASE("special functions have their known values") {
    CHECK(close(erf(scalar(1.0)), scalar(0.8427007929497149), 1e-15));
    CHECK(close(ndtr(scalar(1.959963984540054)), scalar(0.975), 1e-15));
    CHECK(close(lgamma(tensor({0.5, 5.0})), log(tensor({std::sqrt(pi), 24.0})), 1e-15));
    CHECK(close(digamma(scalar(1.0)), scalar(-std::numbers::egamma), 1e-14));
    CHECK(close(polygamma(1, tensor({1.0, 0.5})), tensor({pi * pi / 6, pi * pi / 2}), 1e-14));
    CHECK(close(polygamma(3, scalar(1.0)), scalar(std::pow(pi, 4) / 15), 1e-14));
    CHECK(close(logit(tensor({0.0, 0.5, 0.75}), 0.1), log(tensor({1.0 / 9, 1.0, 3.0}))));
}

TEST_CASE("polygamma obeys its recurrence on both sides of zero") {
    const Tensor x = tensor({-1e6 - 0.25, -7.3, -0.6, 0.01, 2.5, 11.9, 40.0});
    for (const int n : {0, 1, 2, 5, 12}) {
        const Tensor step = pow(x, -n - 1) * (std::tgamma(n + 1) * (n % 2 == 0 ? 1 : -1));
        CHECK(allclose(polygamma(n, x + 1) - step, polygamma(n, x), {.rtol = 1e-11, .atol = 0}));
    }
}

TEST_CASE("erfinv inverts erf up to the last number below 1") {
    const Tensor y = linspace(-0.999, 0.999, 401, DType::f64);
    CHECK(close(erf(erfinv(y)), y, 1e-15));
    const Tensor gap = pow(2, -arange(1, 54, 1, DType::f64));
    CHECK(allclose(erfc(erfinv(1 - gap)), gap, {.rtol = 1e-13, .atol = 0}));
    CHECK(erfinv(scalar(1e-300)).item() * 1e300 == doctest::Approx(std::sqrt(pi) / 2));
}

TEST_CASE("special functions at poles and outside their domains") {
    CHECK(close(erfinv(tensor({-1.0, 1.0, 1.5})), tensor({-infinity, infinity, not_a_number})));
    CHECK(close(digamma(tensor({0.0, -0.0, -2.0, infinity})), tensor({-infinity, infinity, not_a_number, infinity})));
    CHECK(close(lgamma(tensor({0.0, -3.0})), tensor({infinity, infinity})));
    CHECK(close(xlogy(0, tensor({0.0, -1.0, infinity, not_a_number})), tensor({0.0, 0.0, 0.0, not_a_number})));
    CHECK(fails_with([] { polygamma(-1, ones({2})); }, {"polygamma", "-1"}));
    CHECK(fails_with([] { polygamma(std::int64_t{1} << 60, ones({2})); }, {"polygamma", "170"}));
}
