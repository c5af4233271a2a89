// Softmax along lines, for itself and for the ops whose derivative it is. Nothing here records.
#pragma once

#include <spool/detail/storage.hpp>

#include "support/kernels/lines.hpp"

namespace spool::detail {

struct SoftmaxKernels {
    LineKernel softmax, log_softmax;                    ///< `x` to `y`.
    LineKernel softmax_backward, log_softmax_backward;  ///< `g` and `y` to `dx`.
    LineKernel log_sum_exp, scaled_softmax;
};

const SoftmaxKernels& softmax_kernels();

/// `log(sum(exp(x)))` of each line in two parts, which keeps its accuracy when the scores are large.
struct LogSumExp {
    LogSumExp(const Tensor& x, const Lines& along)
        : lines(along), shift(allocate(lines.kept, x.dtype())), rest(allocate(lines.kept, x.dtype())) {
        lines.map(softmax_kernels().log_sum_exp, {x}, {shift, rest});
    }
    LogSumExp(const Lines& along, const Tensor& first, const Tensor& second)
        : lines(along), shift(first), rest(second) {}

    /// `softmax(x)` times a factor for each line. Where that is 0, so is the result, whatever the scores.
    [[nodiscard]] Tensor scaled_softmax(const Tensor& x, const Tensor& factors) const {
        Tensor result = allocate(x.shape(), x.dtype());
        lines.map(softmax_kernels().scaled_softmax, {x, shift, rest, factors}, {result});
        return result;
    }

    Lines lines;
    Tensor shift;
    Tensor rest;
};

}  // namespace spool::detail
