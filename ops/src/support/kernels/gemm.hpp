// The matrix product on raw memory. Each element's terms are added in an order that depends on the sizes and strides
// alone, so threads, and AVX2 or AVX-512, do not change its bits.
#pragma once

#include <cstdint>

namespace spool::detail {

template <class T>
struct MatrixView {
    const T* data;
    std::int64_t row_stride;
    std::int64_t column_stride;

    [[nodiscard]] MatrixView transposed() const { return {data, column_stride, row_stride}; }
    [[nodiscard]] MatrixView from(std::int64_t row, std::int64_t column) const {
        return {data + row * row_stride + column * column_stride, row_stride, column_stride};
    }
};

/// `c = a · b`, with `a` of [m, k] and `b` of [k, n]. Any strides do for `a`. A `b` with contiguous rows is read in
/// place, and any other is packed at each call.
template <class T>
struct Gemm {
    std::int64_t m, n, k;
    MatrixView<T> a, b;
    T* c;
    std::int64_t c_stride;    ///< Between rows, which are contiguous.
    const T* bias = nullptr;  ///< `n` values to add to each row.
    bool accumulate = false;  ///< Adds to what `c` holds, in place of a bias.
};

/// Runs on threads if it is large, unless the caller is already inside a `parallel_for`.
void gemm(const Gemm<float>& product);
void gemm(const Gemm<double>& product);

}  // namespace spool::detail
