// The matrix product on raw memory. Each element's terms are added in an order that depends on the sizes and strides
// alone, so threads, and AVX2 or AVX-512, do not change its bits.
#pragma once

#include <cstdint>
#include <spool/detail/bfloat16.hpp>

namespace spool::detail {

class Lookahead;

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

/// A matrix with contiguous rows, to write.
template <class T>
struct Rows {
    T* data;
    std::int64_t stride;

    T* operator[](std::int64_t row) const { return data + row * stride; }
    [[nodiscard]] Rows from(std::int64_t row, std::int64_t column) const { return {(*this)[row] + column, stride}; }
    [[nodiscard]] MatrixView<T> view() const { return {data, stride, 1}; }
};

/// `c = a · b`, with `a` of [m, k] and `b` of [k, n]. Any strides do for `a`. A `b` with contiguous rows is read in
/// place, and any other is packed at each call.
template <class T, class B = T>
struct Gemm {
    std::int64_t m, n, k;
    MatrixView<T> a;
    MatrixView<B> b;
    T* c;
    std::int64_t c_stride;       ///< Between rows, which are contiguous.
    const T* bias = nullptr;     ///< `n` values to add to each row.
    bool accumulate = false;     ///< Adds to what `c` holds, in place of a bias.
    bool subtract = false;       ///< With `accumulate`, takes the product from what `c` holds.
    Lookahead* ahead = nullptr;  ///< What to fetch meanwhile, if the product is small.
};

/// Products of one shape, whose operands lie so many elements apart, and whose results lie one below the other.
struct GemmBatch {
    std::int64_t count = 1;
    std::int64_t a_step = 0;
    std::int64_t b_step = 0;
};

/// Runs on threads if it is large, unless the caller is already inside a `parallel_for`.
void gemm(const Gemm<float>& product, const GemmBatch& batch = {});
void gemm(const Gemm<double>& product, const GemmBatch& batch = {});
/// Widens `b` in registers, or one panel at a time.
void gemm(const Gemm<float, BFloat16>& product, const GemmBatch& batch = {});

/// The rest of a `Gemm`.
template <class T>
struct GemmOptions {
    const T* bias = nullptr;
    bool accumulate = false;
    Lookahead* ahead = nullptr;
};

/// One product, with its arguments in the order of BLAS.
template <class T>
void gemm(std::int64_t m, std::int64_t n, std::int64_t k, MatrixView<T> a, MatrixView<T> b, Rows<T> c,
          GemmOptions<T> options = {}) {
    gemm(Gemm<T>{m, n, k, a, b, c.data, c.stride, options.bias, options.accumulate, false, options.ahead});
}

}  // namespace spool::detail
