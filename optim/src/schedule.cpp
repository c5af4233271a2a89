#include <numbers>
#include <spool/optim/schedule.hpp>

#include "common.hpp"

namespace spool::optim {

using namespace detail;

namespace {

double progress(double done, double total) { return done >= total ? 1 : done / total; }

double half_cosine(double from, double to, double part) {
    return to + (from - to) * (1 + std::cos(std::numbers::pi * part)) / 2;
}

}  // namespace

double Schedule::rate(std::int64_t step, double lr) const {
    const double planned = rate_ ? rate_(step, lr) : lr;
    return plateau_ ? std::max(planned * plateau_->factor, std::min(planned, plateau_->options.min_lr)) : planned;
}

void Schedule::report(double metric) {
    if (!plateau_) return;
    auto& [options, best, stalled, cooling, factor] = *plateau_;
    const double cost = options.maximize ? -metric : metric;
    if (cost < (std::isinf(best) ? best : best - options.threshold * std::abs(best))) {
        best = cost;
        stalled = 0;
    } else {
        ++stalled;
    }
    if (cooling > 0) {
        --cooling;
        stalled = 0;
    }
    if (stalled > options.patience) {
        factor *= options.factor;
        cooling = options.cooldown;
        stalled = 0;
    }
}

NamedTensors Schedule::state() const {
    if (!plateau_) return {};
    return {{"best", scalar(plateau_->best)},
            {"stalled", scalar(plateau_->stalled)},
            {"cooling", scalar(plateau_->cooling)},
            {"factor", scalar(plateau_->factor)}};
}

void Schedule::load_state(const NamedTensors& state) {
    if (!plateau_) {
        if (!state.empty()) fail("load_state: the state has a plateau schedule; set that schedule first");
        return;
    }
    const StateReader read("plateau_schedule", state);
    plateau_ = {plateau_->options, read.real("best"), read.count("stalled"), read.count("cooling"),
                require_fraction("plateau_schedule", "the saved factor", read.real("factor"))};
}

Schedule step_schedule(std::int64_t step_size, double gamma) {
    require_positive("step_schedule", "step_size", step_size);
    require_not_negative("step_schedule", "gamma", gamma);
    return [=](std::int64_t step) {
        const std::int64_t drops = step / step_size;
        return std::pow(gamma, drops);
    };
}

Schedule exponential_schedule(double gamma) {
    return step_schedule(1, require_not_negative("exponential_schedule", "gamma", gamma));
}

Schedule linear_schedule(std::int64_t steps, double start_factor, double end_factor) {
    require_positive("linear_schedule", "steps", steps);
    require_not_negative("linear_schedule", "start_factor", start_factor);
    require_not_negative("linear_schedule", "end_factor", end_factor);
    return [=](std::int64_t step) { return std::lerp(start_factor, end_factor, progress(step, steps)); };
}

Schedule cosine_schedule(std::int64_t steps, double eta_min) {
    require_positive("cosine_schedule", "steps", steps);
    require_not_negative("cosine_schedule", "eta_min", eta_min);
    Schedule schedule;
    schedule.rate_ = [=](std::int64_t step, double lr) { return half_cosine(lr, eta_min, progress(step, steps)); };
    return schedule;
}

Schedule warmup_schedule(std::int64_t steps, Schedule after) {
    require_not_negative("warmup_schedule", "steps", steps);
    after.rate_ = [steps, later = std::move(after.rate_)](std::int64_t step, double lr) {
        return (later ? later(std::max<std::int64_t>(step - steps, 0), lr) : lr) * progress(step + 1, steps);
    };
    return after;
}

Schedule one_cycle_schedule(std::int64_t steps, const OneCycleOptions& options) {
    constexpr std::string_view name = "one_cycle_schedule";
    const double last = require_positive(name, "steps", steps) - 1;
    const double peak = require_fraction(name, "pct_start", options.pct_start) * steps - 1;
    const double first_factor = 1 / require_positive(name, "div_factor", options.div_factor);
    const double last_factor = first_factor / require_positive(name, "final_div_factor", options.final_div_factor);
    return [=](std::int64_t step) {
        return step <= peak ? half_cosine(first_factor, 1, progress(step, peak))
                            : half_cosine(1, last_factor, progress(step - peak, last - peak));
    };
}

Schedule plateau_schedule(const PlateauOptions& options) {
    constexpr std::string_view name = "plateau_schedule";
    require_below_one(name, "factor", options.factor);
    require_not_negative(name, "patience", options.patience);
    require_not_negative(name, "threshold", options.threshold);
    require_not_negative(name, "cooldown", options.cooldown);
    require_not_negative(name, "min_lr", options.min_lr);
    Schedule schedule;
    schedule.plateau_ = {.options = options};
    return schedule;
}

}  // namespace spool::optim
