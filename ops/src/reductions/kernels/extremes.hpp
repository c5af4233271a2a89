// Finding the greatest or least elements along a dimension. Nothing here records.
#pragma once

#include <spool/detail/layout.hpp>
#include <spool/tensor.hpp>

namespace spool::detail {

enum class Extreme : bool { least, greatest };

/// The extremes of a tensor that is not empty, seen as `around`. The result has `shape`.
Tensor extreme_values(const Tensor& x, const Around& around, Extreme extreme, const Shape& shape);
/// Where the first of each is.
Tensor extreme_indices(const Tensor& x, const Around& around, Extreme extreme, const Shape& shape);

}  // namespace spool::detail
