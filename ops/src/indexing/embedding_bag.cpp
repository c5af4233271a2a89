
#include "support/common.hpp"
#include "support/selection.hpp"

namespace spool {

using namespace detail;

namespace {

/// Where each bag starts among the flattened indices, and any end of the last.
Tensor bag_bounds(const Op& op, const Tensor& indices, const Tensor& offsets, bool includes_last) {
    if (indices.dim() == 2 && !offsets.defined()) return arange(indices.size(0)) * indices.size(1);
    if (indices.dim() != 1 || !offsets.defined() || offsets.dim() != 1) {
        op.fail("needs a matrix of indices alone, or vectors of indices and offsets, not ", indices.shape(), " with ",
                offsets.defined() ? text("offsets of ", offsets.shape()) : "no offsets");
    }
    if (includes_last && offsets.empty()) op.fail("include_last_offset needs at least one offset");
    const Tensor bounds = integer_indices(op, offsets);
    const Tensor ends = cat({slice(bounds, 0, 1), full({bounds.empty() ? 0 : 1}, indices.numel(), DType::i64)});
    require_all<ShapeError>(
        op.name(), logical_and(bounds <= ends, logical_or(arange(bounds.numel()) > 0, bounds == 0)),
        text("the offsets must start at 0, never fall, and stay within the ", indices.numel(), " indices"));
    return bounds;
}

}  // namespace

Tensor embedding_bag(const Tensor& table, const Tensor& indices, const Tensor& offsets, const BagOptions& options) {
    const auto& [mode, sparse, weights, includes_last, padding_idx] = options;
    Op op("embedding_bag", table, indices, offsets, weights, attribute("mode", mode), attribute("sparse", sparse),
          attribute("include_last_offset", includes_last), attribute("padding_idx", padding_idx));
    if (weights.defined() && mode != BagMode::sum) op.fail<Error>("per_sample_weights need the mode sum");
    if (weights.defined() && weights.shape() != indices.shape())
        op.fail("per_sample_weights are ", weights.shape(), " but the indices are ", indices.shape());
    const Tensor bounds = bag_bounds(op, indices, offsets, includes_last);
    const std::int64_t bags = bounds.numel() - (includes_last && offsets.defined() ? 1 : 0);
    const Tensor ids = flatten(integer_indices(op, indices));
    Tensor rows = embedding(table, ids, padding_idx, sparse);
    require_floating(op.name(), rows);
    if (weights.defined()) rows = std::move(rows) * reshape(weights, {ids.numel(), 1});

    // What belongs to no bag goes to one more, which is dropped.
    const Tensor starts = index_add(zeros({ids.numel() + 1}, DType::i64), 0, bounds, 1);
    Tensor bag = narrow(cumsum(starts, 0), 0, 0, ids.numel()) - 1;
    if (padding_idx) bag = where(ids == wrap_index(op.name(), *padding_idx, 0, table.shape()), bags, std::move(bag));
    Tensor totals = zeros({bags + 1, rows.size(1)}, rows.dtype());
    if (mode == BagMode::max) {
        totals = scatter_reduce(std::move(totals), 0, broadcast_to(unsqueeze(bag, 1), rows.shape()), rows,
                                {.reduce = ScatterReduction::amax, .include_self = false});
    } else {
        totals = index_add(std::move(totals), 0, bag, rows);
    }
    if (mode == BagMode::mean)
        totals = std::move(totals) / clamp(index_add(zeros({bags + 1, 1}, DType::i64), 0, bag, 1), 1);
    return op.result(narrow(std::move(totals), 0, 0, bags));
}

}  // namespace spool
