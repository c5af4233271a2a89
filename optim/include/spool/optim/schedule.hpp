// How the learning rate moves. A schedule counts optimizer steps, from 0, and scales the optimizer's own rate.
//
//     optimizer.set_schedule(warmup_schedule(100, cosine_schedule(900)));
//     optimizer.set_schedule([](std::int64_t step) { return 1 / std::sqrt(step + 1); });
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <spool/named_tensors.hpp>
#include <type_traits>

namespace spool::optim {

/// The options of `plateau_schedule`.
struct PlateauOptions {
    bool maximize = false;       ///< Whether a higher metric is better.
    double factor = 0.1;         ///< Multiplies the rate when patience runs out.
    std::int64_t patience = 10;  ///< Reports without progress that are let pass.
    double threshold = 1e-4;     ///< The relative change that counts as progress.
    std::int64_t cooldown = 0;   ///< Reports that are not counted after the rate has dropped.
    double min_lr = 0;           ///< The rate never drops below this.
};

/// The options of `one_cycle_schedule`.
struct OneCycleOptions {
    double pct_start = 0.3;         ///< The share of the steps in which the rate rises.
    double div_factor = 25;         ///< The highest rate over the first.
    double final_div_factor = 1e4;  ///< The first rate over the last.
};

/// A rule that gives the learning rate at each step.
class Schedule {
public:
    /// A constant rate.
    Schedule() = default;
    /// Any function from the step to a factor.
    template <class Factor>
        requires std::is_invocable_r_v<double, Factor&, std::int64_t>
    Schedule(Factor factor)
        : rate_([factor = std::move(factor)](std::int64_t step, double lr) mutable { return lr * factor(step); }) {}

    /// The rate at `step` for an optimizer whose own rate is `lr`.
    [[nodiscard]] double rate(std::int64_t step, double lr) const;
    /// Tells a plateau schedule the latest metric. Others ignore it.
    void report(double metric);
    /// Whether it is a plateau schedule for which a higher metric is better.
    [[nodiscard]] bool maximizes() const { return plateau_ && plateau_->options.maximize; }

    /// What a plateau schedule has seen. Functions are not saved.
    [[nodiscard]] NamedTensors state() const;
    /// Goes on from a saved `state()`.
    void load_state(const NamedTensors& state);

private:
    friend Schedule cosine_schedule(std::int64_t steps, double eta_min);
    friend Schedule warmup_schedule(std::int64_t steps, Schedule after);
    friend Schedule plateau_schedule(const PlateauOptions& options);

    struct Plateau {
        PlateauOptions options;
        double best = std::numeric_limits<double>::infinity();  // Negated, when maximizing.
        std::int64_t stalled = 0;
        std::int64_t cooling = 0;
        double factor = 1;
    };

    std::function<double(std::int64_t, double)> rate_;
    std::optional<Plateau> plateau_;
};

/// Multiplies by `gamma` after every `step_size` steps.
Schedule step_schedule(std::int64_t step_size, double gamma = 0.1);
/// Multiplies by `gamma` after each step.
Schedule exponential_schedule(double gamma);
/// Goes from one factor to the other over `steps`, and stays there.
Schedule linear_schedule(std::int64_t steps, double start_factor = 1.0 / 3, double end_factor = 1);
/// Half a cosine down to the rate `eta_min`, where it stays after `steps`.
Schedule cosine_schedule(std::int64_t steps, double eta_min = 0);
/// Rises evenly to the first rate of `after`, which then runs from its own step 0.
Schedule warmup_schedule(std::int64_t steps, Schedule after = {});
/// Up to the optimizer's rate and down again, in two half cosines. Momentum stays as it is.
Schedule one_cycle_schedule(std::int64_t steps, const OneCycleOptions& options = {});
/// Lowers the rate when the metric given to `Optimizer::report` stops improving. `fit` reports after each epoch.
Schedule plateau_schedule(const PlateauOptions& options = {});

}  // namespace spool::optim
