// The cosine of the angle between pairs of lines, with no overflow on the way.
#pragma once

#include "support/kernels/lines.hpp"

namespace spool::detail {

struct CosineKernels {
    /// How many numbers of each pair the derivative needs.
    static constexpr std::int64_t notes = 8;

    LineKernel forward;   ///< `a` and `b` to the cosine and the notes. The context is the least length, a `double`.
    LineKernel backward;  ///< `a`, `b`, the notes and `g` to `da` and `db`, which are both optional.
};

const CosineKernels& cosine_kernels();

}  // namespace spool::detail
