// Sums without recording. They run in f64, in blocks of a fixed size, so every thread count gives the same bits.
#pragma once

#include <spool/tensor.hpp>

namespace spool::detail {

/// Sums over the dimensions along which `shape` would broadcast to `x`. Booleans and bytes sum as `i64`.
Tensor sum_values(const Tensor& x, const Shape& shape);

/// The sum of the squares of `x * scale`, for a floating tensor.
double sum_of_squares(const Tensor& x, double scale = 1);

}  // namespace spool::detail
