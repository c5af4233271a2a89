// The kernels of reductions. Nothing here records.
#pragma once

#include <spool/detail/layout.hpp>

#include "support/kernels/lines.hpp"

namespace spool::detail {

// Reductions along lines that have a kernel of their own. Sums of squares do not overflow on the way.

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
    /// A row of a product with `right` of [terms, count], in which a term is `|left - right|` or, if the row has
    /// numbers of its `own`, `left * sign(own - right)`.
    void (*manhattan)(const double* left, const double* right, const double* own, std::int64_t terms,
                      std::int64_t count, double* row);
};

const StatisticsKernels& statistics_kernels();

// Finding the greatest or least elements along a dimension.

enum class Extreme : bool { least, greatest };

/// The extremes of a tensor that is not empty, seen as `around`. The result has `shape`. Unless they are null,
/// `indices` get the place of the first of each.
using ExtremeSearch = Tensor(const Tensor& x, const Around& around, Extreme extreme, const Shape& shape,
                             std::int64_t* indices);
ExtremeSearch& extreme_search();

}  // namespace spool::detail
