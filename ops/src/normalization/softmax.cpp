#include "support/kernels/softmax.hpp"

#include <spool/ops/softmax.hpp>

#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

Tensor softmax_backward(Tensor g, const Tensor& y, Index dim, bool logarithm) {
    if (grad_enabled()) {
        if (!logarithm) return y * (g - sum(g * y, dim, keepdim));
        // A line that nothing uses gets no gradient, even if all its scores are masked.
        const Tensor total = sum(g, dim, keepdim);
        return g - exp(where(logical_and(total == 0, isnan(y)), -HUGE_VAL, y)) * total;
    }
    static constexpr Definition definition = general_op<softmax_backward>("softmax_backward", along_dims);
    Op op(definition, g, y, attribute("dim", dim), attribute("logarithm", logarithm));
    const SoftmaxKernels& kernels = softmax_kernels();
    const Overwrite buffers(g);
    Lines(y.shape(), dim)
        .map(logarithm ? kernels.log_softmax_backward : kernels.softmax_backward, {buffers.input, y}, {buffers.output});
    return op.result(buffers.output);
}

Tensor record_softmax(Tensor& x, Index dim, bool logarithm) {
    if (is_bf16(x)) x = widen(x);
    Op op(logarithm ? log_softmax_op : softmax_op, x, attribute("dim", dim));
    require_floating(op.name(), x);
    dim = wrap_dim(op.name(), dim, x.shape());
    const Lines lines(x.shape(), dim);
    const Overwrite buffers(x);
    lines.map(logarithm ? softmax_kernels().log_softmax : softmax_kernels().softmax, {buffers.input}, {buffers.output});
    return record(op, buffers.output, wrt(x, [dim, logarithm](Tensor g, const Tensor& y) {
                      return softmax_backward(std::move(g), y, dim, logarithm);
                  }));
}

}  // namespace

const Definition detail::softmax_op = general_op<softmax>("softmax", along_dims);
const Definition detail::log_softmax_op = general_op<log_softmax>("log_softmax", along_dims);

Tensor softmax(Tensor x, Index dim) { return record_softmax(x, dim, false); }

Tensor log_softmax(Tensor x, Index dim) { return record_softmax(x, dim, true); }

Tensor softmin(Tensor x, Index dim) {
    if (is_bf16(x)) x = widen(x);
    Op op("softmin", x, attribute("dim", dim));
    require_floating(op.name(), x);
    dim = wrap_dim(op.name(), dim, x.shape());
    return op.result(softmax(-std::move(x), dim));
}

}  // namespace spool
