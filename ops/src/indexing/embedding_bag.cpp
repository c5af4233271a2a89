#include <bit>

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

// Below, `bag` has the bag of each of `ids`. What belongs to no bag goes to one more, which is dropped.

Tensor maxima_of(const Tensor& rows, const Tensor& bag, Index bags) {
    return scatter_reduce(zeros({bags, rows.size(1)}, rows.dtype()), 0, broadcast_to(unsqueeze(bag, 1), rows.shape()),
                          rows, {.reduce = ScatterReduction::amax, .include_self = false});
}

Tensor plain_maxima(const Tensor& table, const Tensor& ids, const Tensor& bag, Index bags,
                    std::optional<Index> padding) {
    return maxima_of(embedding(table, ids, padding), bag, bags);
}

/// The rows that equal a bag's `best` share its gradient evenly.
Tensor plain_shares(const Tensor& g, const Tensor& table, const Tensor& ids, const Tensor& bag, const Tensor& best) {
    const Tensor wins = (embedding(table.detach(), ids) == embedding(best, bag)).to(g.dtype());
    const Tensor shares = g / maximum(index_add(zeros_like(g), 0, bag, wins), ~isnan(best));
    return index_add(zeros_like(table), 0, ids, embedding(slice_scatter(shares, 0, 0, -1), bag) * wins);
}

/// The same from a list of the few elements that win, with no gradient for each row that was looked up.
Tensor fused_shares(const Tensor& g, const Tensor& table, const Tensor& ids, const Tensor& bag, const Tensor& best) {
    static constexpr Definition definition = fused_op<fused_shares, plain_shares>("bag_maxima_backward");
    Op op(definition, g, table, ids, bag, best);
    if (op.stands_in()) return op.result(zeros_like(table));  // Such indices have passed no check.
    const Tensor given = packed(g), entries = packed(table), tops = packed(best);
    const Tensor rows = packed(ids), bags = packed(bag);
    Tensor counts = zeros_like(best), gradient = zeros_like(table);
    visit_float(g.dtype(), [&]<class T>(T) {
        const T *const entry = raw<T>(entries), *const top = raw<T>(tops), *const seed = raw<T>(given);
        T *const count = raw_mut<T>(counts), *const out = raw_mut<T>(gradient);
        const Index width = table.size(1);
        PoolVector<std::array<Index, 2>> winners;  // Their places in the table and in `best`.
        for (Index i = 0; i < ids.numel(); ++i) {
            const Index from = raw<Index>(rows)[i] * width, to = raw<Index>(bags)[i] * width;
            for (Index left = 0; left < width && to + width < best.numel(); left += 64) {
                std::uint64_t wins = 0;  // A bit for each column: a branch for each would be mispredicted.
                for (Index c = std::min(left + 64, width); c-- > left;)
                    wins = 2 * wins + !(entry[from + c] < top[to + c]);
                for (; wins != 0; wins &= wins - 1) {
                    const Index c = left + std::countr_zero(wins);
                    winners.push_back({from + c, to + c});
                }
            }
        }
        for (const auto [from, to] : winners) count[to] += entry[from] == top[to] ? 1 : NAN;
        for (const auto [from, to] : winners) out[from] += seed[to] / count[to];
    });
    return op.result(std::move(gradient));
}

Tensor fused_maxima(const Tensor& table, const Tensor& ids, const Tensor& bag, Index bags,
                    std::optional<Index> padding) {
    static constexpr Definition definition =
        fused_op<fused_maxima, plain_maxima>("bag_maxima", nullptr, {.checks = true});
    Op op(definition, table, ids, bag, attribute("bags", bags), attribute("padding_idx", padding));
    const Tensor rows = embedding(table.detach(), ids, padding);
    const Tensor start = index_copy(zeros({bags, 1}, rows.dtype()), 0, bag, -HUGE_VAL);  // An empty bag stays 0.
    const Tensor maxima = copy_of(broadcast_to(start, {bags, rows.size(1)}));
    keep_extremes(maxima, Selection::entries(maxima.shape(), 0, packed(bag), rows.shape()), rows, true);
    return record(op, maxima, wrt(table, [=](const Tensor& g, const Tensor& best) {
                      return (grad_enabled() ? plain_shares : fused_shares)(g, table, ids, bag, best.detach());
                  }));
}

}  // namespace

Tensor embedding_bag(const Tensor& table, const Tensor& indices, const Tensor& offsets, const BagOptions& options) {
    const auto& [mode, sparse, weights, includes_last, padding_idx] = options;
    Op op("embedding_bag", table, indices, offsets, weights, attribute("mode", mode), attribute("sparse", sparse),
          attribute("include_last_offset", includes_last), attribute("padding_idx", padding_idx));
    if (table.dim() != 2) op.fail("the table must be a matrix, not ", table.shape());
    if (weights.defined() && mode != BagMode::sum) op.fail<Error>("per_sample_weights need the mode sum");
    if (weights.defined() && weights.shape() != indices.shape())
        op.fail("per_sample_weights are ", weights.shape(), " but the indices are ", indices.shape());
    const Tensor bounds = bag_bounds(op, indices, offsets, includes_last);
    const std::int64_t bags = bounds.numel() - (includes_last && offsets.defined() ? 1 : 0);
    const Tensor ids = flatten(integer_indices(op, indices));
    const Tensor starts = index_add(zeros({ids.numel() + 1}, DType::i64), 0, bounds, 1);
    Tensor bag = narrow(cumsum(starts, 0), 0, 0, ids.numel()) - 1;
    if (padding_idx) bag = where(ids == wrap_index(op.name(), *padding_idx, 0, table.shape()), bags, std::move(bag));
    if (mode == BagMode::max && !sparse && bags > 0 && needs_grad(table))
        return op.result(narrow(fused_maxima(table, ids, bag, bags + 1, padding_idx), 0, 0, bags));

    Tensor rows = embedding(table, ids, padding_idx, sparse);
    require_floating(op.name(), rows);
    if (weights.defined()) rows = std::move(rows) * reshape(weights, {ids.numel(), 1});
    Tensor totals = mode == BagMode::max ? maxima_of(rows, bag, bags + 1)
                                         : index_add(zeros({bags + 1, rows.size(1)}, rows.dtype()), 0, bag, rows);
    if (mode == BagMode::mean)
        totals = std::move(totals) / clamp(index_add(zeros({bags + 1, 1}, DType::i64), 0, bag, 1), 1);
    return op.result(narrow(std::move(totals), 0, 0, bags));
}

}  // namespace spool
