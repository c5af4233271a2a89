// How the elementwise ops run their formulas, and the ops that only their derivatives use.
#pragma once

#include <limits>
#include <spool/detail/definitions.hpp>
#include <spool/detail/promote.hpp>

#include "support/pointwise.hpp"

namespace spool::detail {

/// `clamp` holds its input between `a` and `b`, and passes the gradient on at a bound if `c` is 1.
/// A bound that is NaN holds nothing.
inline constexpr double no_bound = std::numeric_limits<double>::quiet_NaN();

/// The whole of an op that has one input, and takes integers as `f32`.
template <class... Attributes>
Tensor unary(const Definition& definition, FormulaName name, Tensor&& input, const Constants& constants = {},
             const Attributes&... attributes) {
    Tensor x = as_floating(std::move(input));
    Op op(definition, x, attributes...);
    return pointwise(op, name(), {&x}, constants);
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
