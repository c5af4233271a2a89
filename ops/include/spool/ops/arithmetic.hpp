// Elementwise arithmetic. Operands broadcast and promote; `add` and `mul` are in <spool/basic_ops.hpp>.
#pragma once

#include <spool/basic_ops.hpp>
#include <spool/parameter.hpp>

namespace spool {

/// `a - b`.
Tensor sub(Operand a, Operand b);
/// True division: integers give `f32`.
Tensor div(Operand a, Operand b);
/// `-x`.
Tensor neg(Tensor x);

inline Tensor operator-(Operand a, Operand b) { return sub(std::move(a), std::move(b)); }  ///< The same as `sub`.
inline Tensor operator/(Operand a, Operand b) { return div(std::move(a), std::move(b)); }  ///< The same as `div`.
inline Tensor operator-(Tensor x) { return neg(std::move(x)); }                            ///< The same as `neg`.
/// `x = x - y`, on the terms of `+=`.
Tensor& operator-=(Tensor& x, Operand y);
/// `x = x / y`, on the terms of `+=`.
Tensor& operator/=(Tensor& x, Operand y);

/// A hand-written update of a slot. It needs `NoGrad`, and keeps the shape, the type and the cell.
const Parameter& operator+=(const Parameter& parameter, Operand y);
/// The same for a difference: `w -= rate * w.grad()`.
const Parameter& operator-=(const Parameter& parameter, Operand y);
/// The same for a product.
const Parameter& operator*=(const Parameter& parameter, Operand y);
/// The same for a quotient.
const Parameter& operator/=(const Parameter& parameter, Operand y);

Tensor square(Tensor x);      ///< `x * x`.
Tensor sqrt(Tensor x);        ///< NaN for a negative number.
Tensor rsqrt(Tensor x);       ///< `1 / sqrt(x)`.
Tensor reciprocal(Tensor x);  ///< `1 / x`.
/// `base` to the power of `exponent`. Either may be a number.
Tensor pow(Operand base, Operand exponent);
/// `sqrt(a² + b²)`, without overflow or underflow on the way.
Tensor hypot(Operand a, Operand b);
/// What is left of `a / b`. It has the sign of `b`, like Python's `%`.
Tensor remainder(Operand a, Operand b);

}  // namespace spool
