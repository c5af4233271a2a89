// Code on numbers as one op between tensors.
//
//     const Tensor heights = scalars::apply([](const auto& x) { return simulate(x[0], x[1]); }, net(input));
#pragma once

#include <spool/scalars/derivatives.hpp>

namespace spool::scalars {

/// Calls `function` on the elements of `x`, in row-major order. The result is a vector of the type of `x`, or has rank
/// 0 if the function returns one number. The op keeps the function's tape, and has a first derivative only.
Tensor apply(const VectorFunction& function, const Tensor& x);

/// A function of one row of data and of the numbers that all rows share.
using RowFunction = std::function<detail::RealOutputs(const std::vector<Real>& row, const std::vector<Real>& shared)>;

/// Calls `function` on each `rows[i]` and on `shared`, each in row-major order, and stacks the results. It has a first
/// derivative by both, with the same bits on any number of threads, and never holds more tape than one row's for each.
///
/// Threads call the function at the same time, and the backward pass calls it again, so it captures by value.
Tensor apply_rows(RowFunction function, const Tensor& rows, const Tensor& shared);

}  // namespace spool::scalars
