// The table of the elementwise ops' formulas, and the ops that only their derivatives use.
#pragma once

#include <limits>
#include <spool/detail/definitions.hpp>
#include <spool/detail/promote.hpp>

#include "support/pointwise.hpp"

namespace spool::detail {

struct Formulas {
    MapKernel sub;
    CompiledFormula neg, div, mul_div, remainder, square, sqrt, rsqrt, reciprocal, pow, small_power, hypot;
    CompiledFormula abs, sign, floor, ceil, trunc, round, maximum, minimum, clamp, relu, relu_backward;
    CompiledFormula exp, expm1, log, log1p, log2, log10, sigmoid, logistic, logaddexp, logit, xlogy;
    CompiledFormula sinh, cosh, tanh, tanh_backward, asinh, acosh, atanh;
    CompiledFormula sin, cos, tan, asin, acos, atan, atan2;
    CompiledFormula erf, erfc, ndtr, erfinv, lgamma, polygamma;
    CompiledFormula gelu, gelu_by_tanh, silu, mish, leaky_relu, prelu, elu, softplus, log_sigmoid, softsign;
    CompiledFormula hardsigmoid, hardswish, threshold, shrink, tanhshrink, gate;
};

/// `clamp` holds its input between `a` and `b`, and passes the gradient on at a bound if `c` is 1.
/// A bound that is NaN holds nothing.
inline constexpr double no_bound = std::numeric_limits<double>::quiet_NaN();

using FormulaName = CompiledFormula Formulas::*;

/// For the best instruction set that the processor has.
const Formulas& formulas();
Formula formula(FormulaName name);

/// The whole of an op that has one input, and takes integers as `f32`.
template <class... Attributes>
Tensor unary(const Definition& definition, FormulaName name, Tensor&& input, const Constants& constants = {},
             const Attributes&... attributes) {
    Tensor x = as_floating(std::move(input));
    Op op(definition, x, attributes...);
    return pointwise(op, formula(name), {&x}, constants);
}

/// The same for two operands.
Tensor binary(const Definition& definition, FormulaName name, Operand&& a, Operand&& b);

/// `x y / z`, without an overflow or underflow on the way.
Tensor mul_div(Tensor x, Tensor y, Tensor z);
/// `sigmoid` that keeps its input, so that its derivative does not vanish where the result rounds to 1.
Tensor logistic(Tensor x);
/// `g (1 - y²)`, and `g` where `y` is positive. Networks that hold derivatives in their loss differentiate them again.
Tensor tanh_backward(Tensor g, Tensor y);
Tensor relu_backward(Tensor g, Tensor y);

}  // namespace spool::detail
