// Exponentials, logarithms and trigonometry, element by element. Integers are taken as `f32`.
#pragma once

#include <spool/operand.hpp>

namespace spool {

Tensor exp(Tensor x);    ///< e to the power of `x`.
Tensor expm1(Tensor x);  ///< `exp(x) - 1`, accurate near 0.
Tensor log(Tensor x);    ///< The natural logarithm.
Tensor log1p(Tensor x);  ///< `log(1 + x)`, accurate near 0.
Tensor log2(Tensor x);   ///< The logarithm to base 2.
Tensor log10(Tensor x);  ///< The logarithm to base 10.
/// `log(exp(a) + exp(b))`, without overflow.
Tensor logaddexp(Operand a, Operand b);
/// `1 / (1 + exp(-x))`.
Tensor sigmoid(Tensor x);

Tensor sin(Tensor x);                ///< The sine of an angle in radians.
Tensor cos(Tensor x);                ///< The cosine.
Tensor tan(Tensor x);                ///< The tangent.
Tensor asin(Tensor x);               ///< The inverse of `sin`, from -π/2 to π/2.
Tensor acos(Tensor x);               ///< The inverse of `cos`, from 0 to π.
Tensor atan(Tensor x);               ///< The inverse of `tan`, from -π/2 to π/2.
Tensor atan2(Operand y, Operand x);  ///< The angle of the point (x, y), from -π to π.

Tensor sinh(Tensor x);   ///< The hyperbolic sine.
Tensor cosh(Tensor x);   ///< The hyperbolic cosine.
Tensor tanh(Tensor x);   ///< The hyperbolic tangent.
Tensor asinh(Tensor x);  ///< The inverse of `sinh`.
Tensor acosh(Tensor x);  ///< The inverse of `cosh`, and NaN below 1.
Tensor atanh(Tensor x);  ///< The inverse of `tanh`: infinite at ±1, and NaN beyond.

}  // namespace spool
