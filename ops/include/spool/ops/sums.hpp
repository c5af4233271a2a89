// Sums and means. They add up in f64, and give the same bits on any thread count.
#pragma once

#include <spool/tensor.hpp>

namespace spool {

/// For a reduction's last argument: `sum(x, 1, keepdim)` leaves the dimension in place, with size 1.
inline constexpr bool keepdim = true;

/// The sum over `dims`, or with none over all dimensions. Booleans and bytes sum as `i64`.
Tensor sum(const Tensor& x, const Dims& dims = {}, bool keep = false);
/// The mean, likewise. That of no elements is NaN.
Tensor mean(const Tensor& x, const Dims& dims = {}, bool keep = false);

}  // namespace spool
