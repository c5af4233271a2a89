// Reductions along lines that have a kernel of their own. Sums of squares do not overflow on the way.
#pragma once

#include "support/kernels/lines.hpp"

namespace spool::detail {

/// `sum(square(x - mean)) / divisor`. It is the context of `spread`.
struct SpreadForm {
    /// How many numbers of each line the derivative needs.
    static constexpr std::int64_t notes = 4;

    double divisor;
    bool centered;  ///< Otherwise the mean counts as 0.
    bool root;      ///< Takes the square root, whose derivative at 0 counts as 0.
};

/// How many numbers of each pair of lines the derivative of their cosine needs.
inline constexpr std::int64_t cosine_notes = 8;

struct StatisticsKernels {
    LineKernel spread;           ///< `x` to the result and the notes.
    LineKernel spread_backward;  ///< `x`, the notes and `g` to `dx`.
    LineKernel ties_backward;    ///< `x`, its extreme and `g` to `dx`, in which the ties share `g`.
    LineKernel cosine;           ///< `a` and `b` to their cosine and the notes. The context is the least length.
    LineKernel cosine_backward;  ///< `a`, `b`, the notes and `g` to `da` and `db`, which are both optional.
};

const StatisticsKernels& statistics_kernels();

}  // namespace spool::detail
