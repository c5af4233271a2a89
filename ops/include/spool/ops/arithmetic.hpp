// Elementwise arithmetic. Operands broadcast and promote; `add` and `mul` are in <spool/basic_ops.hpp>.
#pragma once

#include <spool/basic_ops.hpp>
#include <spool/parameter.hpp>

namespace spool {

Tensor sub(Operand a, Operand b);
/// True division: integers give `f32`.
Tensor div(Operand a, Operand b);
Tensor neg(Tensor x);

inline Tensor operator-(Operand a, Operand b) { return sub(std::move(a), std::move(b)); }
inline Tensor operator/(Operand a, Operand b) { return div(std::move(a), std::move(b)); }
inline Tensor operator-(Tensor x) { return neg(std::move(x)); }
Tensor& operator-=(Tensor& x, Operand y);
Tensor& operator/=(Tensor& x, Operand y);

/// Hand-written updates of a slot. They need `NoGrad`, and keep the shape, the type and the cell.
const Parameter& operator+=(const Parameter& parameter, Operand y);
const Parameter& operator-=(const Parameter& parameter, Operand y);
const Parameter& operator*=(const Parameter& parameter, Operand y);
const Parameter& operator/=(const Parameter& parameter, Operand y);

Tensor square(Tensor x);
Tensor sqrt(Tensor x);
Tensor rsqrt(Tensor x);
Tensor reciprocal(Tensor x);
Tensor pow(Operand base, Operand exponent);
/// `sqrt(a² + b²)`, without overflow or underflow on the way.
Tensor hypot(Operand a, Operand b);
/// Has the sign of `b`, like Python's `%`.
Tensor remainder(Operand a, Operand b);

}  // namespace spool
