// The few differentiable ops that the engine needs itself.
#pragma once

#include <spool/operand.hpp>
#include <spool/tensor.hpp>

namespace spool {

/// `a + b`. The operands broadcast and promote.
Tensor add(Operand a, Operand b);
/// `a * b`, element by element.
Tensor mul(Operand a, Operand b);

inline Tensor operator+(Operand a, Operand b) { return add(std::move(a), std::move(b)); }  ///< The same as `add`.
inline Tensor operator*(Operand a, Operand b) { return mul(std::move(a), std::move(b)); }  ///< The same as `mul`.

/// `x += y` means `x = x + y`. Under `NoGrad` a leaf stays that leaf, and may change neither shape nor type.
Tensor& operator+=(Tensor& x, Operand y);
/// `x = x * y`, on the same terms.
Tensor& operator*=(Tensor& x, Operand y);

/// The same values in another type. Floats become integers by dropping the fraction.
Tensor cast(Tensor x, DType dtype);

/// The same values in contiguous storage of their own.
Tensor clone(const Tensor& x);

/// The same values, contiguous: it shares the storage of `x` if it can.
Tensor contiguous(Tensor x);

/// The same elements, in row-major order, in another shape. One size may be -1, for whatever is left.
Tensor reshape(Tensor x, const Shape& shape);

/// A view that repeats `x` along new leading dimensions and those of size 1. A size of -1 keeps that of `x`.
Tensor broadcast_to(const Tensor& x, const Shape& shape);

/// The reverse: sums over the dimensions along which `shape` would broadcast to `x`.
Tensor sum_to(Tensor x, const Shape& shape);

}  // namespace spool
