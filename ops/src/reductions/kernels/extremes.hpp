// Finding the greatest or least elements along a dimension. Nothing here records.
#pragma once

#include <spool/detail/layout.hpp>
#include <spool/tensor.hpp>

namespace spool::detail {

enum class Extreme : bool { least, greatest };

/// The extremes of a tensor that is not empty, seen as `around`. The result has `shape`. Unless they are null,
/// `indices` get the place of the first of each.
using ExtremeSearch = Tensor(const Tensor& x, const Around& around, Extreme extreme, const Shape& shape,
                             std::int64_t* indices);
ExtremeSearch& extreme_search();

}  // namespace spool::detail
