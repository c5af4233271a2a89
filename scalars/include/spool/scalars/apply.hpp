// Code on numbers as one op between tensors.
//
//     const Tensor heights = scalars::apply([](const auto& x) { return simulate(x[0], x[1]); }, net(input));
#pragma once

#include <spool/scalars/derivatives.hpp>

namespace spool::scalars {

/// Calls `function` on the elements of `x`, in row-major order. The result is a vector of the type of `x`, or has rank
/// 0 if the function returns one number. The op keeps the function's tape, and has a first derivative only.
///
/// Under `vmap` the function is called again for each sample, later, so there it captures by value.
Tensor apply(VectorFunction function, const Tensor& x);

}  // namespace spool::scalars
