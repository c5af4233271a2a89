// Decides from a history when a run should end, and keeps the best epoch's weights.
#pragma once

#include <spool/training/fit.hpp>

namespace spool::detail {

class EarlyStopping {
public:
    explicit EarlyStopping(const training::FitOptions& options);

    /// Looks at the latest epoch, and marks it in the history if it is the best.
    void judge(training::History& history, const nn::Module& model);
    [[nodiscard]] bool is_due(const training::History& history) const;
    void restore_best(nn::Module& model) const;

    NamedTensors best_state;

private:
    /// Lower is better.
    [[nodiscard]] double cost(const training::Epoch& epoch) const;

    std::optional<training::EarlyStoppingOptions> options_;
};

}  // namespace spool::detail
