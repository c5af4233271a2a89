// What every clipper shares (measuring, applying and reporting), and then what each one decides.
#include <spool/detail/gradient_sum.hpp>
#include <spool/detail/visit.hpp>
#include <spool/optim/clippers.hpp>

#include "common.hpp"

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

namespace {

constexpr double least_parameter_norm = 1e-3;
constexpr double least_adaptive_threshold = 1e-12;  // From zero it could never grow again.

void shrink(ClipItem& item, double norm, double limit) {
    if (norm <= limit) return;
    if (std::isnormal(limit / norm)) {
        item.factor = limit / norm;
    } else {  // The factor vanishes, though the result need not.
        item.replacement = item.grad.to(DType::f64) / norm * limit;
    }
}

/// Whether the first rows of a table show that its norm is at least `least`, which spares reading the rest.
bool first_rows_reach(const Tensor& table, std::int64_t first_count, double least) {
    for (std::int64_t count = first_count + 1; count < table.size(0) / 4; count *= 4) {
        if (norm_of(narrow(table, 0, 0, count)) >= least) return true;
    }
    return false;
}

}  // namespace

ClipByValue::ClipByValue(double min, double max) : Clipper("ClipByValue") { set_range(min, max); }

void ClipByValue::set_range(double min, double max) {
    if (!(min < max)) fail(kind(), ": the lower limit must be below the upper, not ", min, " and ", max);
    min_ = min;
    max_ = max;
}

void ClipByValue::adjust(std::span<ClipItem> items, double /*global_norm*/) {
    for (ClipItem& item : items) {
        if (item.norm <= std::min(-min_, max_)) continue;
        Tensor clamped = clamp(item.grad, min_, max_);
        if (!equal(clamped, item.grad)) item.replacement = std::move(clamped);
    }
}

NamedTensors ClipByValue::state() const {
    NamedTensors saved = Clipper::state();
    saved.add("min", scalar(min_));
    saved.add("max", scalar(max_));
    return saved;
}

void ClipByValue::load_state(const NamedTensors& state) {
    Clipper::load_state(state);
    const StateReader read(kind(), state);
    set_range(read.real("min"), read.real("max"));
}

void ThresholdClipper::set_threshold(double threshold) {
    threshold_ = require_positive(kind(), "the threshold", threshold);
}

NamedTensors ThresholdClipper::state() const {
    NamedTensors saved = Clipper::state();
    saved.add("threshold", scalar(threshold_));
    return saved;
}

void ThresholdClipper::load_state(const NamedTensors& state) {
    Clipper::load_state(state);
    set_threshold(StateReader(kind(), state).real("threshold"));
}

void ClipByNorm::adjust(std::span<ClipItem> items, double /*global_norm*/) {
    for (ClipItem& item : items) shrink(item, item.norm, threshold());
}

void ClipByGlobalNorm::adjust(std::span<ClipItem> items, double global_norm) {
    for (ClipItem& item : items) shrink(item, global_norm, threshold());
}

void ClipRelative::adjust(std::span<ClipItem> items, double /*global_norm*/) {
    for (ClipItem& item : items) {
        if (!item.parameter.defined()) fail(kind(), ": needs the parameters' values beside their gradients");
        if (item.ids.defined() && first_rows_reach(item.parameter, item.ids.numel(), item.norm / threshold())) continue;
        shrink(item, item.norm, threshold() * std::max(norm_of(item.parameter), least_parameter_norm));
    }
}

AdaptiveClipByNorm::AdaptiveClipByNorm(double first_threshold, double rate)
    : ThresholdClipper("AdaptiveClipByNorm", first_threshold) {
    set_rate(rate);
}

void AdaptiveClipByNorm::set_rate(double rate) { rate_ = require_fraction(kind(), "the rate", rate); }

void AdaptiveClipByNorm::adjust(std::span<ClipItem> items, double /*global_norm*/) {
    if (items.empty()) return;
    for (ClipItem& item : items) shrink(item, item.norm, threshold());
    const double seen = std::min(std::ranges::max(items, {}, &ClipItem::norm).norm, 2 * threshold());
    set_threshold(std::max(std::lerp(threshold(), seen, rate_), std::min(threshold(), least_adaptive_threshold)));
}

NamedTensors AdaptiveClipByNorm::state() const {
    NamedTensors saved = ThresholdClipper::state();
    saved.add("rate", scalar(rate_));
    return saved;
}

void AdaptiveClipByNorm::load_state(const NamedTensors& state) {
    const StateReader read(kind(), state);
    read.require_kind();
    const double rate = require_fraction(kind(), "the rate", read.real("rate"));
    ThresholdClipper::load_state(state);
    rate_ = rate;
}

}  // namespace spool::optim
