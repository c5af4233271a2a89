// What is read off a sorted tensor: its middle, and its distinct values.
#include <spool/ops/sorting.hpp>

#include "reductions/reduction.hpp"
#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

/// The order that sorts a vector, and whether each element in that order differs from the one before.
struct EqualRuns {
    explicit EqualRuns(const Tensor& values) : order(argsort(values)) {
        const Tensor sorted = index_select(values.detach(), 0, order);
        is_first =
            cat({ones({values.empty() ? 0 : 1}, DType::boolean), slice(sorted, 0, 1) != slice(sorted, 0, 0, -1)});
        starts = flatten(nonzero(is_first));
    }

    Tensor order, is_first, starts;
};

/// The middle element of each row, whose gradient the elements that equal it share.
Tensor shared_middle(const Tensor& x) {
    static constexpr Definition definition = general_op<shared_middle>("middle", leading);
    Op op(definition, x);
    return record(op, gather(x.detach(), -1, middle_indices(x, x.dim() - 1)),
                  wrt(x, [x](const Tensor& g, const Tensor& middle) {
                      const Tensor ties = logical_or(x == middle, isnan(x)).to(x.dtype());
                      return g * (ties / sum(ties, -1, keepdim));
                  }));
}

}  // namespace

ValuesAndIndices median(const Tensor& x, std::int64_t dim, bool keep) {
    Op op("median", x, attribute("dim", dim), attribute("keepdim", keep));
    dim = wrap_dim(op.name(), dim, x.shape());
    const Tensor lines = x.dim() == 0 ? flatten(x) : x;
    if (lines.size(dim) == 0) op.fail("dimension ", dim, " of ", x.shape(), " is empty");
    const Tensor indices = middle_indices(lines, dim);
    const Tensor values = gather(lines, dim, indices);
    return keep && x.dim() > 0 ? chosen(op, values, indices) : chosen(op, squeeze(values, dim), squeeze(indices, dim));
}

Tensor median(const Tensor& x) {
    Op op("median", x);
    if (x.empty()) op.fail("the tensor ", x.shape(), " is empty");
    return op.result(reshape(shared_middle(flatten(x)), {}));
}

Tensor unique(const Tensor& x) {
    Op op("unique", x);
    const Tensor values = flatten(x);
    const EqualRuns runs(values);
    return op.result(index_select(values, 0, index_select(runs.order, 0, runs.starts)));
}

UniqueResult unique_all(const Tensor& x) {
    Op op("unique_all", x);
    const Tensor values = flatten(x);
    const EqualRuns runs(values);
    const Tensor indices = index_select(runs.order, 0, runs.starts);
    const Tensor inverse = index_copy(zeros_like(runs.order), 0, runs.order, cumsum(runs.is_first, 0) - 1);
    const std::vector<Tensor> results =
        op.results({index_select(values, 0, indices), indices, reshape(inverse, x.shape()),
                    index_add(zeros_like(indices), 0, inverse, 1)});
    return {results[0], results[1], results[2], results[3]};
}

}  // namespace spool
