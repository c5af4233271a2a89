// What the folder's sources share.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <spool/detail/fail.hpp>
#include <spool/detail/nesting.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/promote.hpp>
#include <spool/detail/require.hpp>
#include <spool/ops.hpp>

namespace spool::detail {

/// PyTorch's default for the weights and biases of dense, convolution and recurrent layers.
inline Parameter fan_in_uniform(const Shape& shape, std::int64_t fan_in) {
    const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
    return Parameter(skips_init ? placeholder(shape) : uniform(shape, -bound, bound));
}

}  // namespace spool::detail
