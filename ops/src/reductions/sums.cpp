#include <spool/detail/op.hpp>
#include <spool/detail/reduce.hpp>
#include <spool/detail/visit.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/sums.hpp>
#include <spool/ops/views.hpp>

#include "reductions/reduced_shapes.hpp"

namespace spool {

using namespace detail;

Tensor sum(const Tensor& x, const Dims& dims, bool keep) {
    Op op("sum", x, attribute("dims", dims), attribute("keepdim", keep));
    const ReducedShapes reduction("sum", x.shape(), dims, keep);
    // A scalar broadcasts as it is, which saves the commonest sum two reshapes.
    const Shape& kept = reduction.result.empty() ? reduction.result : reduction.kept;
    return record(op, reshape(sum_values(x, kept), reduction.result), wrt(x, [kept, shape = x.shape()](Tensor g) {
                      return broadcast_to(reshape(std::move(g), kept), shape);
                  }));
}

Tensor mean(const Tensor& x, const Dims& dims, bool keep) {
    Op op("mean", x, attribute("dims", dims), attribute("keepdim", keep));
    require_floating("mean", x);
    const std::int64_t count = ReducedShapes("mean", x.shape(), dims, keep).count;
    return op.result(sum(x, dims, keep) / count);
}

}  // namespace spool
