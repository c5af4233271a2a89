// The innermost loops of direct convolution and max pooling, over the arrays that an `Unfolding` lays out.
#pragma once

#include <span>

#include "kernels/gemm.hpp"

namespace spool::detail {

/// One array of `length` elements for each tap. Whole vectors may be read at their ends.
template <class T>
struct TapArrays {
    const T* data;
    std::span<const std::int64_t> offsets;
    std::int64_t length;
};

template <class T>
struct WindowLoops {
    /// Sets each of `rows` rows of `out` to its bias, if any, plus the taps times that row of `weights`.
    void (*weigh)(const TapArrays<T>& taps, std::int64_t rows, const T* weights, const T* bias, T* out,
                  std::int64_t out_stride);
    /// Sets `sums` to the dot product of each tap with `values`, and returns the sum of `values`.
    T (*correlate)(const TapArrays<T>& taps, const T* values, T* sums);
    /// Finds the largest tap at each position, and what `labels`, laid out like the taps, holds there. A tap with a
    /// negative label is padding, and must be minus infinity.
    void (*maximize)(const TapArrays<T>& taps, const T* labels, T* largest, T* winners);
    /// Copies [rows, columns] of `from` to rows that lie `to_stride` apart.
    void (*copy)(MatrixView<T> from, std::int64_t rows, std::int64_t columns, T* to, std::int64_t to_stride);
};

template <class T>
const WindowLoops<T>& window_loops();

}  // namespace spool::detail
