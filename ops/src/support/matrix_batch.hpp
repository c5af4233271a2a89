// Tensors whose last two dimensions are a matrix, and whose leading ones are a batch.
#pragma once

#include <spool/detail/storage.hpp>

#include <spool/detail/gemm.hpp>

namespace spool::detail {

inline Shape batch_of(const Tensor& x) { return Shape(x.shape().begin(), x.shape().end() - 2); }

inline Shape matrices(Shape batch, std::int64_t rows, std::int64_t columns) {
    batch.push_back(rows);
    batch.push_back(columns);
    return batch;
}

/// The matrix with this number, or null for an undefined tensor.
template <class T>
MatrixView<T> matrix_of(const Tensor& x, std::int64_t number = 0) {
    if (!x.defined()) return {};
    const T* data = raw<T>(x);
    for (std::int64_t dim = x.dim() - 3; number > 0; --dim) {
        data += number % x.shape()[dim] * x.strides()[dim];
        number /= x.shape()[dim];
    }
    return {data, x.strides().end()[-2], x.strides().back()};
}

/// The same for writing, to a tensor that is new and has contiguous rows.
template <class T>
Rows<T> rows_of(const Tensor& x, std::int64_t number = 0) {
    const MatrixView<T> matrix = matrix_of<T>(x, number);
    return {const_cast<T*>(matrix.data), matrix.row_stride};
}

}  // namespace spool::detail
