#include "support/kernels/softmax.hpp"

#include <spool/detail/layout.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/promote.hpp>
#include <spool/detail/visit.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/math.hpp>
#include <spool/ops/softmax.hpp>
#include <spool/ops/sums.hpp>

#include "support/fused.hpp"

namespace spool {

using namespace detail;

namespace {

Tensor softmax_backward(Tensor g, const Tensor& y, std::int64_t dim, bool logarithm) {
    if (grad_enabled()) {
        if (!logarithm) return y * (g - sum(g * y, dim, keepdim));
        // A line that nothing uses gets no gradient, even if all its scores are masked.
        const Tensor total = sum(g, dim, keepdim);
        return g - exp(where(logical_and(total == 0, isnan(y)), -HUGE_VAL, y)) * total;
    }
    const SoftmaxKernels& kernels = softmax_kernels();
    const Overwrite buffers(g);
    Lines(y.shape(), dim)
        .map(logarithm ? kernels.log_softmax_backward : kernels.softmax_backward, {buffers.input, y}, {buffers.output});
    return buffers.output;
}

Tensor record_softmax(OpName name, Tensor& x, std::int64_t dim, bool logarithm) {
    if (is_bf16(x)) x = widen(x);
    Op op(name, x, attribute("dim", dim), logarithm ? general_op<log_softmax> : general_op<softmax>);
    require_floating(name, x);
    dim = wrap_dim(name, dim, x.shape());
    const Lines lines(x.shape(), dim);
    const Overwrite buffers(x);
    lines.map(logarithm ? softmax_kernels().log_softmax : softmax_kernels().softmax, {buffers.input}, {buffers.output});
    return record(op, buffers.output, wrt(x, [dim, logarithm](Tensor g, const Tensor& y) {
                      return softmax_backward(std::move(g), y, dim, logarithm);
                  }));
}

}  // namespace

Tensor softmax(Tensor x, std::int64_t dim) { return record_softmax("softmax", x, dim, false); }

Tensor log_softmax(Tensor x, std::int64_t dim) { return record_softmax("log_softmax", x, dim, true); }

Tensor softmin(Tensor x, std::int64_t dim) {
    if (is_bf16(x)) x = widen(x);
    Op op("softmin", x, attribute("dim", dim));
    require_floating(op.name(), x);
    dim = wrap_dim(op.name(), dim, x.shape());
    return op.result(softmax(-std::move(x), dim));
}

}  // namespace spool
