// Softmax along lines, for itself and for the ops whose derivative it is. Nothing here records.
#pragma once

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
    LogSumExp(const Tensor& x, const Lines& along);
    LogSumExp(const Lines& along, const Tensor& first, const Tensor& second)
        : lines(along), shift(first), rest(second) {}

    /// `softmax(x)` times a factor for each line. Where that is 0, so is the result, whatever the scores.
    [[nodiscard]] Tensor scaled_softmax(const Tensor& x, const Tensor& factors) const;

    Lines lines;
    Tensor shift;
    Tensor rest;
};

}  // namespace spool::detail
