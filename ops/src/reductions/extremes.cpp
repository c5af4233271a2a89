// The greatest and least elements. Among booleans, they are `any` and `all`.

#include "reductions/kernels/reductions.hpp"
#include "reductions/reduction.hpp"
#include "support/common.hpp"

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
        values = extreme_search()(values, run, extreme, shape, nullptr);
    }
    return values;
}

/// The elements that equal `best` share its gradient evenly. `g` and `best` keep the reduced dimensions.
Tensor shared_among_ties(const Tensor& g, const Tensor& x, const Tensor& best) {
    if (grad_enabled()) {
        Tensor wins = (x == best).to(x.dtype());
        const Tensor share = g / sum_to(wins, best.shape());
        return std::move(wins) * share;
    }
    static constexpr Definition definition = general_op<shared_among_ties>("extreme_backward", spreading);
    Op op(definition, g, x, best);
    Tensor dx = allocate(x.shape(), x.dtype());
    Lines(x.shape(), best.shape()).map(statistics_kernels().ties_backward, {x, best, g}, {dx});
    return op.result(std::move(dx));
}

Tensor shared_extreme(const Definition& definition, const Tensor& x, const Dims& dims, bool keep, Extreme extreme) {
    if (is_bf16(x)) return shared_extreme(definition, widen(x), dims, keep, extreme);
    Op op(definition, x, attribute("dims", dims), attribute("keepdim", keep));
    const ReducedShapes reduction = nonempty_reduction(op, x, dims, keep);
    const Tensor best = extremes_over(x.detach(), reduction.kept, extreme);
    return record(op, shaped(best, reduction.result),
                  wrt(x, [x = x.detach(), kept = reduction.kept](Tensor g, const Tensor& y) {
                      return shared_among_ties(shaped(std::move(g), kept), x, shaped(y.detach(), kept));
                  }));
}

Tensor locate_extreme(const Definition& definition, const Tensor& x, std::optional<std::int64_t> dim, bool keep,
                      Extreme extreme) {
    if (is_bf16(x)) return locate_extreme(definition, widen(x), dim, keep, extreme);
    Op op(definition, x, attribute("dim", dim), attribute("keepdim", keep));
    const ReducedShapes reduction = nonempty_reduction(op, x, dim ? Dims(*dim) : Dims(), keep);
    const Around around = dim ? Around(x.shape(), wrap_dim(op.name(), *dim, x.shape())) : Around({x.numel()}, 0);
    Tensor indices = allocate(reduction.result, DType::i64);
    if (!x.empty()) extreme_search()(x, around, extreme, reduction.result, raw_mut<std::int64_t>(indices));
    return op.result(std::move(indices));
}

ValuesAndIndices first_extreme(const Definition& definition, const Tensor& x, std::int64_t dim, bool keep,
                               Extreme extreme) {
    if (is_bf16(x)) return first_extreme(definition, widen(x), dim, keep, extreme);
    Op op(definition, x, attribute("dim", dim), attribute("keepdim", keep));
    const ReducedShapes reduction = nonempty_reduction(op, x, dim, keep);
    const Tensor indices = (extreme == Extreme::greatest ? argmax : argmin)(x, dim, true);
    return chosen(op, reshape(gather(x, dim, indices), reduction.result), reshape(indices, reduction.result));
}

Tensor quantify(const Definition& definition, const Tensor& x, const Dims& dims, bool keep, Extreme extreme) {
    Op op(definition, x, attribute("dims", dims), attribute("keepdim", keep));
    const ReducedShapes reduction(op.name(), x.shape(), dims, keep);
    if (x.empty()) return op.result(full(reduction.result, extreme == Extreme::least, DType::boolean));
    return op.result(reshape(extremes_over(x.to(DType::boolean), reduction.kept, extreme), reduction.result));
}

}  // namespace

const Definition detail::amax_op = general_op<amax>("amax", reducing);
const Definition detail::amin_op = general_op<amin>("amin", reducing);
const Definition detail::argmax_op = general_op<argmax>("argmax", reducing);
const Definition detail::argmin_op = general_op<argmin>("argmin", reducing);
const Definition detail::any_op = general_op<any>("any", reducing);
const Definition detail::all_op = general_op<all>("all", reducing);
const Definition detail::max_op{"max"};
const Definition detail::min_op{"min"};

Tensor amax(const Tensor& x, const Dims& dims, bool keep) {
    return shared_extreme(amax_op, x, dims, keep, Extreme::greatest);
}
Tensor amin(const Tensor& x, const Dims& dims, bool keep) {
    return shared_extreme(amin_op, x, dims, keep, Extreme::least);
}

Tensor argmax(const Tensor& x, std::optional<std::int64_t> dim, bool keep) {
    return locate_extreme(argmax_op, x, dim, keep, Extreme::greatest);
}
Tensor argmin(const Tensor& x, std::optional<std::int64_t> dim, bool keep) {
    return locate_extreme(argmin_op, x, dim, keep, Extreme::least);
}

ValuesAndIndices max(const Tensor& x, std::int64_t dim, bool keep) {
    return first_extreme(max_op, x, dim, keep, Extreme::greatest);
}
ValuesAndIndices min(const Tensor& x, std::int64_t dim, bool keep) {
    return first_extreme(min_op, x, dim, keep, Extreme::least);
}

Tensor any(const Tensor& x, const Dims& dims, bool keep) { return quantify(any_op, x, dims, keep, Extreme::greatest); }
Tensor all(const Tensor& x, const Dims& dims, bool keep) { return quantify(all_op, x, dims, keep, Extreme::least); }

}  // namespace spool
