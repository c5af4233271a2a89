// Dropout's kernel. The mask is a function of a key and of each element's position, so it is never stored.
#pragma once

#include <spool/random.hpp>

namespace spool::detail {

/// Elements take their 32 random bits from `Generator(seed, stream)`, in groups of 32 from 8 blocks: first the words
/// 0 and 1 of each block, and then the words 2 and 3.
struct DropoutMask {
    std::uint64_t seed;
    std::uint64_t stream;
    std::uint32_t threshold;  ///< An element whose bits are below this is multiplied by zero,
    double scale;             ///< and any other by this.
};

/// Writes the masked elements of `x` to `out`, which may be `x`. Both are contiguous and floating.
using DropoutKernel = void(const DropoutMask& mask, const Tensor& x, const Tensor& out);
DropoutKernel& dropout_kernel();

}  // namespace spool::detail
