// What the distributions share.
#pragma once

#include <limits>
#include <spool/detail/definitions.hpp>
#include <spool/detail/dims.hpp>
#include <spool/detail/fail.hpp>
#include <spool/detail/layout.hpp>
#include <spool/detail/promote.hpp>
#include <spool/distributions.hpp>
#include <spool/ops.hpp>

namespace spool::detail {

inline constexpr double unbounded = std::numeric_limits<double>::infinity();
/// log(sqrt(2π))
inline constexpr double log_root_two_pi = 0.918938533204672741780329736406;

/// `shape` without its last `count` dimensions.
inline Shape leading_sizes(const Shape& shape, std::int64_t count) { return {shape.begin(), shape.end() - count}; }

}  // namespace spool::detail
