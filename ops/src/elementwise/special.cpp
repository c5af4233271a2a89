#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/math.hpp>
#include <spool/ops/special.hpp>

#include "elementwise/unary.hpp"

namespace spool {

using namespace detail;

namespace {

using std::numbers::pi;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr double erf_slope_at_zero = 2 * std::numbers::inv_sqrtpi;
/// The last `n` whose factorial is finite.
constexpr std::int64_t max_polygamma_order = 170;

double inverse_erf(double y) {
    const double size = std::abs(y);
    if (!(size < 1)) return size == 1 ? y * infinity : not_a_number;
    // Halley's method, from a first guess that is within a few percent.
    double x = std::sqrt(-std::log1p(-size * size) * (size < 0.9 ? 0.8 : 0.9));
    for (int step = 0; step < 12; ++step) {
        const double excess = size < 0.5 ? std::erf(x) - size : (1 - size) - std::erfc(x);
        const double newton = excess / (erf_slope_at_zero * std::exp(-x * x));
        x -= newton / std::max(1 + x * newton, 0.25);
        if (std::abs(newton) <= 1e-7 * x) break;
    }
    return std::copysign(x, y);
}

/// `std::lgamma` writes a global, so threads may not call it.
double log_gamma(double x) {
    int sign = 0;
    return ::lgamma_r(x, &sign);
}

/// `-ψ(x)` for `n = 0`, and otherwise the sum of `(x + k)^-(n + 1)` over all `k >= 0`. `x` is positive.
double polygamma_series(std::int64_t n, double x) {
    const auto order = static_cast<double>(n);
    double sum = 0;
    for (; x < 12 + 2 * order; x += 1) sum += n == 0 ? 1 / x : std::pow(x, -order - 1);

    // The Euler-Maclaurin formula gives the rest.
    constexpr std::array bernoulli{1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
    const double power = std::pow(x, -order);
    sum += (n == 0 ? -std::log(x) : power / order) + power / (2 * x);
    double factor = power * (order + 1) / (2 * x * x);
    double k = 2;
    for (const double number : bernoulli) {
        sum += number * factor;
        factor *= (order + k) * (order + k + 1) / ((k + 1) * (k + 2) * x * x);
        k += 2;
    }
    return sum;
}

double polygamma_of(std::int64_t n, double x) {
    const double sign = n % 2 == 0 ? -1 : 1;
    const double scale = n < 2 ? sign : sign * std::tgamma(static_cast<double>(n + 1));
    if (x > 0) return scale * polygamma_series(n, x);
    if (!std::isfinite(x)) return not_a_number;
    const double fraction = x - std::floor(x);
    if (fraction == 0 && n > 0) return sign * infinity;
    if (fraction == 0) return x == 0 ? std::copysign(infinity, -x) : not_a_number;
    if (n == 0) return -polygamma_series(0, 1 - x) - pi / std::tan(pi * (x - std::round(x)));
    // The terms left of zero mirror those from 1 - fraction up to 1 - x, which takes the same time for any `x`.
    const double mirrored = polygamma_series(n, std::ceil(x) - x) - polygamma_series(n, 1 - x);
    return scale * (polygamma_series(n, fraction) + sign * mirrored);
}

template <class... Attributes>
Tensor record_polygamma(OpName name, std::int64_t n, Tensor x, const Attributes&... attributes) {
    return unary_by_input(
        name, std::move(x), [n](double v) { return polygamma_of(n, v); },
        [n](const Tensor& g, const Tensor& v) { return g * polygamma(n + 1, v); }, attributes...);
}

}  // namespace

Tensor erf(Tensor x) {
    return unary_by_input(
        "erf", std::move(x), [](auto v) { return std::erf(v); },
        [](const Tensor& g, const Tensor& v) { return g * (exp(-square(v)) * erf_slope_at_zero); });
}

Tensor erfc(Tensor x) {
    return unary_by_input(
        "erfc", std::move(x), [](auto v) { return std::erfc(v); },
        [](const Tensor& g, const Tensor& v) { return g * (exp(-square(v)) * -erf_slope_at_zero); });
}

Tensor erfinv(Tensor x) {
    return unary_by_output(
        "erfinv", std::move(x), [](double v) { return inverse_erf(v); },
        [](const Tensor& g, const Tensor& y) { return g * (exp(square(y)) / erf_slope_at_zero); });
}

Tensor ndtr(Tensor x) {
    Op op("ndtr", x);
    return op.result(erfc(std::move(x) * (-1 / std::numbers::sqrt2)) * 0.5);
}

Tensor lgamma(Tensor x) {
    return unary_by_input(
        "lgamma", std::move(x), [](double v) { return log_gamma(v); },
        [](const Tensor& g, const Tensor& v) { return g * digamma(v); });
}

Tensor digamma(Tensor x) { return record_polygamma("digamma", 0, std::move(x)); }

Tensor polygamma(std::int64_t n, Tensor x) {
    if (n < 0 || n > max_polygamma_order) fail("polygamma: n must be from 0 to ", max_polygamma_order, ", not ", n);
    return record_polygamma("polygamma", n, std::move(x), attribute("n", n));
}

Tensor logit(Tensor x, std::optional<double> eps) {
    Op op("logit", x, attribute("eps", eps));
    x = as_floating(std::move(x));
    if (eps) x = where(x < *eps, *eps, where(x > 1 - *eps, 1 - *eps, x));
    return op.result(log(x) - log1p(-x));
}

Tensor xlogy(Operand x, Operand y) {
    auto [factor, argument] = promote("xlogy", std::move(x), std::move(y), DType::f32);
    Op op("xlogy", factor, argument);
    // Where the factor is 0, an argument without a finite logarithm is replaced, so no derivative is NaN either.
    const Tensor unusable = logical_or(argument <= 0, isinf(argument));
    return op.result(factor * log(where(logical_and(factor == 0, unusable), 1, argument)));
}

}  // namespace spool
