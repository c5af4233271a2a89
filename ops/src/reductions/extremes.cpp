// The greatest and least elements. Among booleans, they are `any` and `all`.
#include "reductions/kernels/extremes.hpp"

#include <spool/detail/promote.hpp>
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/indexing.hpp>
#include <spool/ops/views.hpp>

#include "reductions/chosen.hpp"
#include "reductions/kernels/statistics.hpp"
#include "reductions/reduced_shapes.hpp"

namespace spool {

using namespace detail;

namespace {

ReducedShapes nonempty_reduction(const Op& op, const Tensor& x, const Dims& dims, bool keep) {
    ReducedShapes reduction(op.name(), x.shape(), dims, keep);
    if (reduction.count == 0) op.fail("there is no element to choose along an empty dimension of ", x.shape());
    return reduction;
}

/// Reduces to `kept`, with one pass for each run of neighbouring dimensions.
Tensor extremes_over(Tensor values, const Shape& kept, Extreme extreme) {
    if (values.empty()) return allocate(kept, values.dtype());
    Shape shape = values.shape();
    for (std::int64_t dim = 0; dim < shape.rank(); ++dim) {
        if (shape[dim] == kept[dim]) continue;
        Around run(shape, dim);
        for (shape[dim] = 1; dim + 1 < shape.rank() && kept[dim + 1] == 1; shape[dim] = 1) {
            run.size *= shape[++dim];
            run.inner /= shape[dim];
        }
        values = extreme_values(values, run, extreme, shape);
    }
    return values;
}

Tensor shared_extreme(OpName name, const Tensor& x, const Dims& dims, bool keep, Extreme extreme) {
    if (is_bf16(x)) return shared_extreme(name, widen(x), dims, keep, extreme);
    Op op(name, x, attribute("dims", dims), attribute("keepdim", keep),
          extreme == Extreme::greatest ? general_op<amax> : general_op<amin>);
    const ReducedShapes reduction = nonempty_reduction(op, x, dims, keep);
    const Tensor best = extremes_over(x.detach(), reduction.kept, extreme);
    return record(op, reshape(best, reduction.result), wrt(x, [x = x.detach(), best](Tensor g) {
                      if (grad_enabled()) {
                          Tensor wins = (x == best).to(x.dtype());
                          const Tensor share = reshape(std::move(g), best.shape()) / sum_to(wins, best.shape());
                          return std::move(wins) * share;
                      }
                      Tensor dx = allocate(x.shape(), x.dtype());
                      Lines(x.shape(), best.shape()).map(statistics_kernels().ties_backward, {x, best, g}, {dx});
                      return dx;
                  }));
}

Tensor first_indices(const Tensor& x, const Around& around, Extreme extreme, const Shape& shape) {
    return x.empty() ? allocate(shape, DType::i64) : extreme_indices(x, around, extreme, shape);
}

Tensor locate_extreme(OpName name, const Tensor& x, std::optional<std::int64_t> dim, bool keep, Extreme extreme) {
    if (is_bf16(x)) return locate_extreme(name, widen(x), dim, keep, extreme);
    Op op(name, x, attribute("dim", dim), attribute("keepdim", keep),
          extreme == Extreme::greatest ? general_op<argmax> : general_op<argmin>);
    const ReducedShapes reduction = nonempty_reduction(op, x, dim ? Dims(*dim) : Dims(), keep);
    const Around around = dim ? Around(x.shape(), wrap_dim(name, *dim, x.shape())) : Around({x.numel()}, 0);
    return op.result(first_indices(x, around, extreme, reduction.result));
}

ValuesAndIndices first_extreme(OpName name, const Tensor& x, std::int64_t dim, bool keep, Extreme extreme) {
    if (is_bf16(x)) return first_extreme(name, widen(x), dim, keep, extreme);
    Op op(name, x, attribute("dim", dim), attribute("keepdim", keep),
          extreme == Extreme::greatest ? choosing_op<AlongDim{max}> : choosing_op<AlongDim{min}>);
    const ReducedShapes reduction = nonempty_reduction(op, x, dim, keep);
    const Tensor indices = first_indices(x, Around(x.shape(), wrap_dim(name, dim, x.shape())), extreme, reduction.kept);
    return chosen(op, reshape(gather(x, dim, indices), reduction.result), reshape(indices, reduction.result));
}

Tensor quantify(OpName name, const Tensor& x, const Dims& dims, bool keep, Extreme extreme) {
    Op op(name, x, attribute("dims", dims), attribute("keepdim", keep),
          extreme == Extreme::greatest ? general_op<any> : general_op<all>);
    const ReducedShapes reduction(name, x.shape(), dims, keep);
    if (x.empty()) return op.result(full(reduction.result, extreme == Extreme::least, DType::boolean));
    return op.result(reshape(extremes_over(x.to(DType::boolean), reduction.kept, extreme), reduction.result));
}

}  // namespace

Tensor amax(const Tensor& x, const Dims& dims, bool keep) {
    return shared_extreme("amax", x, dims, keep, Extreme::greatest);
}
Tensor amin(const Tensor& x, const Dims& dims, bool keep) {
    return shared_extreme("amin", x, dims, keep, Extreme::least);
}

Tensor argmax(const Tensor& x, std::optional<std::int64_t> dim, bool keep) {
    return locate_extreme("argmax", x, dim, keep, Extreme::greatest);
}
Tensor argmin(const Tensor& x, std::optional<std::int64_t> dim, bool keep) {
    return locate_extreme("argmin", x, dim, keep, Extreme::least);
}

ValuesAndIndices max(const Tensor& x, std::int64_t dim, bool keep) {
    return first_extreme("max", x, dim, keep, Extreme::greatest);
}
ValuesAndIndices min(const Tensor& x, std::int64_t dim, bool keep) {
    return first_extreme("min", x, dim, keep, Extreme::least);
}

Tensor any(const Tensor& x, const Dims& dims, bool keep) { return quantify("any", x, dims, keep, Extreme::greatest); }
Tensor all(const Tensor& x, const Dims& dims, bool keep) { return quantify("all", x, dims, keep, Extreme::least); }

}  // namespace spool
