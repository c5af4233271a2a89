// Softmax and cross-entropy on contiguous memory. An output may be the same array as an input.
#pragma once

#include <cstdint>

namespace spool::detail {

/// `log(sum(exp(x)))` in two parts, which keeps its accuracy when the scores are large.
template <class T>
struct LogSumExp {
    T shift;
    T rest;
};

template <class T>
struct SoftmaxKernels {
    /// Along each of `rows` rows of `size` scores. With `logarithm`, these three are those of `log_softmax`.
    void (*rows)(const T* x, T* y, std::int64_t rows, std::int64_t size, bool logarithm);
    /// Down each of `columns` neighbouring columns of `size` scores, which lie `stride` apart.
    void (*columns)(const T* x, T* y, std::int64_t columns, std::int64_t size, std::int64_t stride, bool logarithm);
    void (*rows_backward)(const T* g, const T* y, T* dx, std::int64_t rows, std::int64_t size, bool logarithm);

    LogSumExp<T> (*log_sum_exp)(const T* x, std::int64_t size);
    /// `factor * softmax(x)` for one row.
    void (*scaled_softmax)(const T* x, T* y, std::int64_t size, LogSumExp<T> total, T factor);
};

const SoftmaxKernels<float>& softmax_kernels(float);
const SoftmaxKernels<double>& softmax_kernels(double);

}  // namespace spool::detail
