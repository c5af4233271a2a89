// What every clipper shares: measuring, applying and reporting.
#include <spool/basic_ops.hpp>
#include <spool/detail/gradient_sum.hpp>
#include <spool/detail/norms.hpp>
#include <spool/detail/pool.hpp>
#include <spool/detail/require.hpp>
#include <spool/detail/state.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/visit.hpp>
#include <spool/grad_mode.hpp>
#include <spool/graph.hpp>
#include <spool/optim/clippers.hpp>

namespace spool::optim {

using namespace detail;

ClipStats Clipper::decide(std::span<ClipItem> items) {
    ClipStats stats{.kind = kind(), .num_tensors = std::ssize(items)};
    for (ClipItem& item : items) {
        item.norm = norm_of(item.grad);
        stats.original_norm = joined_norm(stats.original_norm, item.norm);
    }
    stats.clipped_norm = stats.original_norm;
    stats.finite = std::isfinite(stats.original_norm);
    if (!stats.finite) return stats;

    const NoGrad no_grad;
    adjust(items, stats.original_norm);
    double norm = 0;
    for (ClipItem& item : items) {
        require_not_negative(kind(), "a factor", item.factor);
        if (item.replacement.defined()) {
            if (item.replacement.shape() != item.grad.shape()) {
                fail<ShapeError>(kind(), ": a gradient of ", item.grad.shape(), " became ", item.replacement.shape());
            }
            item.replacement = (item.replacement.detach() * item.factor).to(item.grad.dtype());
            item.factor = 1;
        }
        norm = joined_norm(norm, item.replacement.defined() ? norm_of(item.replacement) : item.norm * item.factor);
        if (item.replacement.defined() || (item.factor != 1 && item.norm > 0)) ++stats.num_clipped;
    }
    stats.was_clipped = stats.num_clipped > 0;
    stats.clipped_norm = norm;
    if (stats.was_clipped && stats.original_norm > 0) stats.factor = norm / stats.original_norm;
    return stats;
}

ClipStats Clipper::clip(const ParameterRegistry& parameters) {
    PoolVector<ClipItem> items;
    PoolVector<GradCell> cells;
    for (const auto& [name, parameter] : parameters) {
        if (!parameter.has_grad()) continue;
        auto [ids, grad] = cells.emplace_back(parameter.value().cell()).rows();
        if (ids.defined() && !takes_rows()) {
            grad = parameter.grad();
            ids = {};
        }
        items.push_back({.grad = std::move(grad), .parameter = parameter.value().detach(), .ids = std::move(ids)});
    }
    ClipStats stats = decide(items);

    // A gradient that cannot be scaled in place is copied before the first write, since that can run out of memory.
    for (std::size_t i = 0; i < items.size(); ++i) {
        items[i].grad = {};
        if (items[i].factor != 1) CellAccess::make_exclusive(cells[i]);
        if (items[i].replacement.defined()) items[i].replacement = packed(items[i].replacement);
    }
    for (std::size_t i = 0; i < items.size(); ++i) {
        if (const Tensor& values = items[i].replacement; values.defined())
            items[i].ids.defined() ? CellAccess::replace_values(cells[i], values) : cells[i].set(values);
        if (items[i].factor != 1) cells[i].scale(items[i].factor);
    }
    last_ = stats;
    return stats;
}

std::vector<Tensor> Clipper::clip(const std::vector<Tensor>& gradients, const std::vector<Tensor>& values) {
    if (!values.empty() && values.size() != gradients.size()) {
        fail(kind(), ": ", values.size(), " values for ", gradients.size(), " gradients");
    }
    std::vector<ClipItem> items;
    for (std::size_t i = 0; i < gradients.size(); ++i) {
        if (!gradients[i].defined()) continue;
        require_floating(kind(), gradients[i]);
        if (!values.empty()) require_floating(kind(), values[i]);
        items.push_back({gradients[i].detach(), values.empty() ? Tensor() : values[i].detach()});
    }
    ClipStats stats = decide(items);

    std::vector<Tensor> clipped(gradients.size());
    auto item = items.begin();
    for (std::size_t i = 0; i < gradients.size(); ++i) {
        if (!gradients[i].defined()) continue;
        clipped[i] = item->replacement.defined() ? item->replacement : item->grad;
        // The factor for a huge f32 gradient can itself be too small for f32.
        if (item->factor != 1) clipped[i] = (clipped[i].to(DType::f64) * item->factor).to(item->grad.dtype());
        ++item;
    }
    last_ = std::move(stats);
    return clipped;
}

NamedTensors Clipper::state() const { return {{"kind", text_tensor(kind())}}; }

void Clipper::load_state(const NamedTensors& state) { StateReader(kind(), state).require_kind(); }

}  // namespace spool::optim
