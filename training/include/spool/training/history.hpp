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

struct Epoch {
    double loss = 0;  ///< The mean over the samples, without batches whose loss was not finite.
    std::optional<double> validation_loss{};
    std::map<std::string, double> metrics{};  ///< On the validation data.
    double lr = 0;                            ///< Of the epoch's last step.
    std::int64_t skipped_steps = 0;           ///< Those whose gradient was not finite.
};

enum class Ending : std::uint8_t { finished, stopped_early, interrupted };

struct History {
    std::vector<Epoch> epochs{};
    /// The index of the epoch that early stopping found best.
    std::optional<std::size_t> best_epoch{};
    Ending ending = Ending::finished;
    /// For a resumed run, as in `RunState`. They are no part of the state.
    std::vector<std::string> changed_options{};

    /// A row for each epoch, counted from 1. Numbers read back to the same bits.
    [[nodiscard]] std::string to_csv() const;
    /// A panel for the losses, and one for each metric.
    [[nodiscard]] std::string to_svg(const std::string& title = "") const;
    void save_csv(const std::filesystem::path& path) const;
    void save_svg(const std::filesystem::path& path, const std::string& title = "") const;

    [[nodiscard]] NamedTensors state() const;
    void load_state(const NamedTensors& state);
};

}  // namespace spool::training
