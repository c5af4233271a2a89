// The error function, the gamma function and their kin, element by element. Integers are taken as `f32`.
#pragma once

#include <optional>
#include <spool/operand.hpp>

namespace spool {

/// The error function.
Tensor erf(Tensor x);
/// `1 - erf(x)`, accurate also where that is tiny.
Tensor erfc(Tensor x);
/// The inverse of `erf`: infinite at ±1, and NaN beyond.
Tensor erfinv(Tensor x);
/// The standard normal distribution function.
Tensor ndtr(Tensor x);

/// `log|Γ(x)|`.
Tensor lgamma(Tensor x);
/// The derivative of `lgamma`.
Tensor digamma(Tensor x);
/// The `n`th derivative of `digamma`, for `n` from 0 to 170.
Tensor polygamma(std::int64_t n, Tensor x);

/// The inverse of `sigmoid`. With `eps`, `x` is first held between `eps` and `1 - eps`.
Tensor logit(Tensor x, std::optional<double> eps = std::nullopt);
/// `x * log(y)`, and 0 where `x` is 0 unless `y` is NaN.
Tensor xlogy(Operand x, Operand y);

}  // namespace spool
