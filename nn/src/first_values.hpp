// PyTorch's default for the weights and biases of dense, convolution and recurrent layers.
#pragma once

#include <cmath>
#include <spool/ops/sampling.hpp>
#include <spool/parameter.hpp>

namespace spool::detail {

inline Parameter fan_in_uniform(const Shape& shape, std::int64_t fan_in) {
    const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
    return Parameter(skips_init ? placeholder(shape) : uniform(shape, -bound, bound));
}

}  // namespace spool::detail
