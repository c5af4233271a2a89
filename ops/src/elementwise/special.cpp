#include <array>
#include <cmath>
#include <numbers>
#include <spool/detail/polygamma.hpp>
#include <spool/ops/special.hpp>

#include "elementwise/kernels/formulas.hpp"

namespace spool {

using namespace detail;

namespace {

/// The last `n` whose factorial is finite.
constexpr std::int64_t max_polygamma_order = 170;

/// `-ψ(x)` for `n = 0`, and otherwise the sum of `(x + k)^-(n + 1)` over all `k >= 0`. `x` is positive.
long double polygamma_series(int n, long double x) {
    long double sum = 0;
    for (; x < 16 + 2 * n; x += 1) sum += __builtin_powil(x, -n - 1);

    // The Euler-Maclaurin formula gives the rest.
    constexpr std::array bernoulli{1.0L / 6,  -1.0L / 30,     1.0L / 42, -1.0L / 30,
                                   5.0L / 66, -691.0L / 2730, 7.0L / 6,  -3617.0L / 510};
    const long double power = __builtin_powil(x, -n);
    sum += (n == 0 ? -std::log(x) : power / n) + power / (2 * x);
    long double factor = power * (n + 1) / (2 * x * x);
    int k = 2;
    for (const long double number : bernoulli) {
        sum += number * factor;
        factor *= (n + k) * (n + k + 1) / ((k + 1) * (k + 2) * x * x);
        k += 2;
    }
    return sum;
}

}  // namespace

const Definition detail::erf_op = elementwise_op<erf>("erf");
const Definition detail::erfc_op = elementwise_op<erfc>("erfc");
const Definition detail::ndtr_op = elementwise_op<ndtr>("ndtr");
const Definition detail::logit_op = elementwise_op<logit>("logit");
const Definition detail::xlogy_op = elementwise_op<xlogy>("xlogy");

// The series and the factorial need the range of `long double`, though their product may fit a `float`.
long double detail::polygamma_of(long double order, long double x) {
    using Limits = std::numeric_limits<long double>;
    constexpr long double pi = std::numbers::pi_v<long double>;
    const auto n = static_cast<int>(order);
    const long double sign = n % 2 == 0 ? -1 : 1;
    long double scale = sign;
    for (int k = 2; k <= n; ++k) scale *= k;
    if (x > 0) return scale * polygamma_series(n, x);
    if (!std::isfinite(x)) return Limits::quiet_NaN();
    const long double fraction = x - std::floor(x);
    if (fraction == 0 && n > 0) return sign * Limits::infinity();
    if (fraction == 0) return x == 0 ? std::copysign(Limits::infinity(), -x) : Limits::quiet_NaN();
    if (n == 0) return -polygamma_series(0, 1 - x) - pi / std::tan(pi * (x - std::round(x)));
    // The terms left of zero mirror those from 1 - fraction up to 1 - x, which takes the same time for any `x`.
    const long double mirrored = polygamma_series(n, std::ceil(x) - x) - polygamma_series(n, 1 - x);
    return scale * (polygamma_series(n, fraction) + sign * mirrored);
}

Tensor erf(Tensor x) { return unary(erf_op, &Formulas::erf, std::move(x)); }
Tensor erfc(Tensor x) { return unary(erfc_op, &Formulas::erfc, std::move(x)); }
Tensor erfinv(Tensor x) {
    static constexpr Definition definition = elementwise_op<erfinv>("erfinv");
    return unary(definition, &Formulas::erfinv, std::move(x));
}
Tensor ndtr(Tensor x) { return unary(ndtr_op, &Formulas::ndtr, std::move(x)); }
Tensor lgamma(Tensor x) {
    static constexpr Definition definition = elementwise_op<lgamma>("lgamma");
    return unary(definition, &Formulas::lgamma, std::move(x));
}
Tensor digamma(Tensor x) {
    static constexpr Definition definition = elementwise_op<digamma>("digamma");
    return unary(definition, &Formulas::polygamma, std::move(x));
}

Tensor polygamma(std::int64_t n, Tensor x) {
    if (n < 0 || n > max_polygamma_order) fail("polygamma: n must be from 0 to ", max_polygamma_order, ", not ", n);
    static constexpr Definition definition = elementwise_op<polygamma>("polygamma");
    return unary(definition, &Formulas::polygamma, std::move(x), {.a = static_cast<double>(n)}, attribute("n", n));
}

Tensor logit(Tensor x, std::optional<double> eps) {
    const double low = eps.value_or(no_bound);
    return unary(logit_op, &Formulas::logit, std::move(x), {.a = low, .b = 1 - low}, attribute("eps", eps));
}

Tensor xlogy(Operand x, Operand y) { return binary(xlogy_op, &Formulas::xlogy, std::move(x), std::move(y)); }

}  // namespace spool
