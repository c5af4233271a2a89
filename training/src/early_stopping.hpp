// Decides from a history when a run should end, and keeps the best epoch's weights.
#pragma once

#include <spool/training/fit.hpp>

#include "common.hpp"

namespace spool::detail {

class EarlyStopping {
public:
    explicit EarlyStopping(const training::FitOptions& options) : options_(options.early_stopping) {
        if (!options_) return;
        require_positive("fit", "patience", options_->patience);
        require_not_negative("fit", "min_delta", options_->min_delta);
        if (!options_->metric.empty() &&
            std::ranges::count(options.metrics, options_->metric, &training::Metric::name) == 0) {
            fail("fit: early stopping watches \"", options_->metric, "\", which is not among the metrics");
        }
        if (!options_->metric.empty() && !options_->maximize.has_value())
            fail("fit: early stopping watches \"", options_->metric,
                 "\"; set maximize to say whether higher is better");
    }

    /// Looks at the latest epoch, and marks it in the history if it is the best.
    void judge(training::History& history, const nn::Module& model) {
        if (!options_) return;
        const double best =
            history.best_epoch ? cost(history.epochs[*history.best_epoch]) : std::numeric_limits<double>::infinity();
        if (!(cost(history.epochs.back()) < best - options_->min_delta)) return;
        history.best_epoch = history.epochs.size() - 1;
        if (options_->restore_best) best_state = model.state();
    }

    [[nodiscard]] bool is_due(const training::History& history) const {
        const std::size_t stalled = history.epochs.size() - (history.best_epoch ? *history.best_epoch + 1 : 0);
        return options_ && stalled >= static_cast<std::size_t>(options_->patience);
    }

    void restore_best(nn::Module& model) const {
        if (options_ && options_->restore_best && !best_state.empty()) model.load_state(best_state);
    }

    NamedTensors best_state;

private:
    /// Lower is better.
    [[nodiscard]] double cost(const training::Epoch& epoch) const {
        const auto metric = epoch.metrics.find(options_->metric);
        if (!options_->metric.empty() && metric == epoch.metrics.end()) return std::numeric_limits<double>::infinity();
        const double value = options_->metric.empty() ? epoch.validation_loss.value_or(epoch.loss) : metric->second;
        return options_->maximize.value_or(false) ? -value : value;
    }

    std::optional<training::EarlyStoppingOptions> options_;
};

}  // namespace spool::detail
