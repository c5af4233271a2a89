#include <spool/detail/strided.hpp>

#include "reductions/reduction.hpp"
#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

/// A scalar broadcasts as it is, which saves the commonest sum two reshapes.
const Shape& summed_shape(const ReducedShapes& reduction) {
    return reduction.result.empty() ? reduction.result : reduction.kept;
}

Tensor mean_values(const Tensor& x, const Shape& shape, std::int64_t count) {
    Tensor means = sum_values(x, shape) / count;
    if (all_finite_from(means, 0)) return means;
    // The sum may have overflowed. No tensor has enough elements for this one to.
    const double unit = 0.5 / max_elements;
    return where(isfinite(means), means, sum_values(x * unit, shape) / count / unit);
}

}  // namespace

const Definition detail::sum_op = linear_op<sum>("sum", reducing);

Tensor sum(const Tensor& x, const Dims& dims, bool keep) {
    Op op(sum_op, x, attribute("dims", dims), attribute("keepdim", keep));
    const ReducedShapes reduction("sum", x.shape(), dims, keep);
    const Shape& kept = summed_shape(reduction);
    return record(op, reshape(sum_values(x, kept), reduction.result), wrt(x, [kept, shape = x.shape()](Tensor g) {
                      return broadcast_to(reshape(std::move(g), kept), shape);
                  }));
}

const Definition detail::mean_op = linear_op<mean>("mean", reducing);

Tensor mean(const Tensor& x, const Dims& dims, bool keep) {
    if (is_bf16(x)) return mean(widen(x), dims, keep);
    Op op(mean_op, x, attribute("dims", dims), attribute("keepdim", keep));
    require_floating("mean", x);
    const ReducedShapes reduction("mean", x.shape(), dims, keep);
    const Shape& kept = summed_shape(reduction);
    return record(op, reshape(mean_values(x.detach(), kept, reduction.count), reduction.result),
                  wrt(x, [kept, shape = x.shape(), count = std::max<std::int64_t>(reduction.count, 1)](Tensor g) {
                      return broadcast_to(reshape(std::move(g) / count, kept), shape);
                  }));
}

}  // namespace spool
