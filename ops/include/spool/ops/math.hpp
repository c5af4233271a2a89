// Exponentials, logarithms and trigonometry, element by element. Integers are taken as `f32`.
#pragma once

#include <spool/operand.hpp>

namespace spool {

Tensor exp(Tensor x);
Tensor expm1(Tensor x);
Tensor log(Tensor x);
Tensor log1p(Tensor x);
Tensor log2(Tensor x);
Tensor log10(Tensor x);
/// `log(exp(a) + exp(b))`, without overflow.
Tensor logaddexp(Operand a, Operand b);
Tensor sigmoid(Tensor x);

Tensor sin(Tensor x);
Tensor cos(Tensor x);
Tensor tan(Tensor x);
Tensor asin(Tensor x);
Tensor acos(Tensor x);
Tensor atan(Tensor x);
Tensor atan2(Operand y, Operand x);

Tensor sinh(Tensor x);
Tensor cosh(Tensor x);
Tensor tanh(Tensor x);
Tensor asinh(Tensor x);
Tensor acosh(Tensor x);
Tensor atanh(Tensor x);

}  // namespace spool
