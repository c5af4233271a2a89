#include <algorithm>
#include <spool/detail/norms.hpp>
#include <spool/detail/require.hpp>
#include <spool/detail/state.hpp>
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/piecewise.hpp>
#include <spool/ops/slices.hpp>
#include <spool/optim/clippers.hpp>

namespace spool::optim {

using namespace detail;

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
