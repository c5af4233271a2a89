// The innermost loops of convolution and pooling, and a matrix copy. Most work on what an `Unfolding` lays out.
#pragma once

#include <span>

#include <spool/detail/gemm.hpp>
#include "support/windows.hpp"

namespace spool::detail {

class Unfolding;

/// One array of `length` elements for each tap. Whole vectors may be read at their ends.
template <class T>
struct TapArrays {
    const T* data;
    std::span<const Index> offsets;
    Index length;
};

/// The products that each of some results sums, as pairs of offsets into two arrays.
struct SparseSums {
    struct Pair {
        std::int32_t a, b;
    };
    PoolVector<Pair> pairs;
    PoolVector<std::int32_t> ends;  ///< Of each result's pairs.
};

/// The elements that `sum_pairs` takes at each offset.
template <class T>
inline constexpr Index pair_width = 128 / sizeof(T);

/// A matrix in which each row has one run of entries.
template <class T>
struct BandMatrix {
    std::span<const Interval> runs;  ///< The columns of each.
    PoolVector<T> weights;           ///< One run after another, or none if all are 1.
};

template <class T>
struct WindowLoops {
    /// Sets each row of `out` to its bias, unless that is null, plus the taps times its row of weights.
    void (*weigh)(const TapArrays<T>& taps, Index rows, const T* weights, const T* bias, Rows<T> out);
    /// Sets or adds to a row of `pair_width` elements in `out` for each of the sums.
    void (*sum_pairs)(const SparseSums& sums, const T* a, const T* b, T* out, bool accumulate);
    /// Sets `sums` to the dot product of each tap with `values`, and returns the sum of `values`.
    T (*correlate)(const TapArrays<T>& taps, const T* values, T* sums);
    /// Finds the largest tap at each position, and what `labels`, laid out like the taps, holds there. A tap with a
    /// negative label is padding, and must be minus infinity.
    void (*maximize)(const TapArrays<T>& taps, const T* labels, T* largest, T* winners);
    /// Multiplies the rows of `in`, of `length` elements each, by a banded matrix.
    void (*blend)(const BandMatrix<T>& bands, const T* in, T* out, Index length);
    /// Copies [rows, columns] of `from` to rows that lie `to_stride` apart.
    void (*copy)(MatrixView<T> from, Index rows, Index columns, T* to, Index to_stride);
    /// Unfolds `channels` of a tensor of `size` elements.
    void (*unfold)(const Unfolding&, const T* tensor, Index size, Interval channels, T padding, T* unfolded);
    /// The transpose: adds each unfolded element to the one that it would be a copy of.
    void (*fold)(const Unfolding&, const T* unfolded, Interval channels, T* tensor);
};

const WindowLoops<float>& window_loops(float);
const WindowLoops<double>& window_loops(double);

}  // namespace spool::detail
