// What a run measured in each epoch, as numbers, as CSV and as a plot.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <spool/named_tensors.hpp>
#include <string>
#include <vector>

namespace spool::training {

/// What was measured in one epoch.
struct Epoch {
    double loss = 0;                          ///< The mean over the samples, without batches whose loss was not finite.
    std::optional<double> validation_loss{};  ///< Set if there is validation data.
    std::map<std::string, double> metrics{};  ///< On the validation data.
    double lr = 0;                            ///< Of the epoch's last step.
    std::int64_t skipped_steps = 0;           ///< Those whose gradient was not finite.
};

/// Whether a run did all its epochs, stopped for lack of progress, or was asked to stop.
enum class Ending : std::uint8_t { finished, stopped_early, interrupted };

/// What `fit` gives.
struct History {
    std::vector<Epoch> epochs{};  ///< Those of a resumed run too.
    /// The index of the epoch that early stopping found best.
    std::optional<std::size_t> best_epoch{};
    Ending ending = Ending::finished;  ///< Why the run ended.
    /// For a resumed run, as in `RunState`. They are no part of the state.
    std::vector<std::string> changed_options{};

    /// A row for each epoch, counted from 1. Numbers read back to the same bits.
    [[nodiscard]] std::string to_csv() const;
    /// A panel for the losses, and one for each metric.
    [[nodiscard]] std::string to_svg(const std::string& title = "") const;
    /// Writes `to_csv` to a file.
    void save_csv(const std::filesystem::path& path) const;
    /// Writes `to_svg` to a file.
    void save_svg(const std::filesystem::path& path, const std::string& title = "") const;

    /// The history as tensors, for a checkpoint.
    [[nodiscard]] NamedTensors state() const;
    /// Replaces the history by a saved `state()`.
    void load_state(const NamedTensors& state);
};

}  // namespace spool::training
