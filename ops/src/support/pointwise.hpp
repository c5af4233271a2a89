// Running and recording a floating elementwise op from its formula, which support/kernels/formula-inl.hpp compiles.
//
//     auto [x, y] = promote("hypot", std::move(a), std::move(b), DType::f32);
//     Op op(hypot_op, x, y);
//     return pointwise(op, Formulas::hypot(), {&x, &y});
//
// A plain backward pass gives all gradients in one sweep, and sums those of broadcast inputs as it goes. A pass that
// records evaluates the same formula on tensors, so every order works.
#pragma once

#include <spool/detail/formulas.hpp>
#include <spool/detail/op.hpp>

namespace spool::detail {

/// Ends `op` with the formula's value. The inputs have one floating type, broadcast together, and are spent.
Tensor pointwise(Op& op, Formula formula, std::initializer_list<Tensor*> inputs, Constants constants = {});

/// The sum of that value over `divisor`, without writing the terms out. No derivative may read the output.
Tensor pointwise_sum(Op& op, Formula formula, std::initializer_list<Tensor*> inputs, Constants constants = {},
                     double divisor = 1);

}  // namespace spool::detail
