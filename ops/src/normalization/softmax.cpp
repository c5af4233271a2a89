#include "support/kernels/softmax.hpp"

#include <spool/detail/layout.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/detail/visit.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/math.hpp>
#include <spool/ops/softmax.hpp>
#include <spool/ops/sums.hpp>

#include "support/fused.hpp"

namespace spool {

using namespace detail;

namespace {

/// Elements of light work that cost as much as one score.
constexpr std::int64_t work_per_score = 3;

template <class T>
void softmax_into(const T* x, T* y, const Around& layout, bool logarithm) {
    const auto& kernels = softmax_kernels(T{});
    const std::int64_t size = layout.size;
    const std::int64_t inner = layout.inner;
    parallel_for(layout.outer * inner, grain_for(size * work_per_score), [&](std::int64_t begin, std::int64_t end) {
        if (inner == 1) return kernels.rows(x + begin * size, y + begin * size, end - begin, size, logarithm);
        while (begin < end) {
            const std::int64_t columns = std::min(end - begin, inner - begin % inner);
            const std::int64_t offset = begin / inner * size * inner + begin % inner;
            kernels.columns(x + offset, y + offset, columns, size, inner, logarithm);
            begin += columns;
        }
    });
}

Tensor softmax_backward(Tensor g, const Tensor& y, std::int64_t dim, bool logarithm) {
    if (grad_enabled() || y.empty() || dim != y.dim() - 1) {
        return logarithm ? g - exp(y) * sum(g, dim, keepdim) : y * (g - sum(g * y, dim, keepdim));
    }
    const Overwrite buffers(g);
    const std::int64_t size = y.shape().back();
    visit_float(y.dtype(), [&]<class T>(T) {
        parallel_for(y.numel() / size, grain_for(size), [&](std::int64_t begin, std::int64_t end) {
            const std::int64_t at = begin * size;
            softmax_kernels(T{}).rows_backward(raw<T>(buffers.input) + at, raw<T>(y) + at,
                                               raw_mut<T>(buffers.output) + at, end - begin, size, logarithm);
        });
    });
    return buffers.output;
}

Tensor record_softmax(OpName name, Tensor& x, std::int64_t dim, bool logarithm) {
    Op op(name, x, attribute("dim", dim));
    require_floating(name, x);
    dim = wrap_dim(name, dim, x.shape());
    const Around layout(x.dim() == 0 ? Shape{1} : x.shape(), dim);
    const Overwrite buffers(x);
    if (!buffers.input.empty()) {
        visit_float(buffers.input.dtype(), [&]<class T>(T) {
            softmax_into(raw<T>(buffers.input), raw_mut<T>(buffers.output), layout, logarithm);
        });
    }
    return record(op, buffers.output, wrt(x, [dim, logarithm](Tensor g, const Tensor& y) {
                      return softmax_backward(std::move(g), y, dim, logarithm);
                  }));
}

}  // namespace

Tensor softmax(Tensor x, std::int64_t dim) { return record_softmax("softmax", x, dim, false); }

Tensor log_softmax(Tensor x, std::int64_t dim) { return record_softmax("log_softmax", x, dim, true); }

Tensor softmin(Tensor x, std::int64_t dim) {
    Op op("softmin", x, attribute("dim", dim));
    require_floating(op.name(), x);
    dim = wrap_dim(op.name(), dim, x.shape());
    return op.result(softmax(-std::move(x), dim));
}

}  // namespace spool
