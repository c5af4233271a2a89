// All the state of a run in one safetensors file. `fit` uses these two calls, and a hand-written loop can too.
//
//     const training::RunState run{.model = &net, .optimizer = &optimizer, .loader = &loader};
//     if (std::filesystem::exists(path)) training::load_checkpoint(path, run);
//     ...
//     training::save_checkpoint(path, run);
#pragma once

#include <filesystem>
#include <span>
#include <spool/io/files.hpp>
#include <spool/nn/module.hpp>
#include <spool/optim/accumulator.hpp>
#include <spool/optim/clippers.hpp>
#include <spool/optim/moving_average.hpp>
#include <spool/optim/optimizer.hpp>
#include <spool/training/data.hpp>
#include <spool/training/history.hpp>

namespace spool::training {

/// The format that is written. Each earlier one is read too.
inline constexpr int checkpoint_version = 3;

/// The parts of a run. A null one is neither saved nor loaded.
struct RunState {
    nn::Module* model = nullptr;                        ///< Its parameters and buffers.
    optim::Optimizer* optimizer = nullptr;              ///< With its schedule and groups.
    optim::Clipper* clipper = nullptr;                  ///< Its limits.
    optim::GradientAccumulator* accumulator = nullptr;  ///< Its open window.
    DataLoader* loader = nullptr;                       ///< Its seed, and its place in the epoch.
    /// By default the calling thread's.
    Generator* generator = &default_generator();
    History* history = nullptr;     ///< The epochs so far.
    NamedTensors* extra = nullptr;  ///< Anything else. Loading replaces it whole.
    /// Loading puts a sentence here for each option that differs from the saved run's, with the value in use.
    std::vector<std::string>* changed_options = nullptr;
    optim::MovingAverage* moving_average = nullptr;  ///< Its averages.
};

/// Writes the file, whole or not at all.
void save_checkpoint(const std::filesystem::path& path, const RunState& run);
/// Restores all parts of the run, or none. A checkpoint that is damaged, of another model, of a newer version, or
/// without one of the parts is a `FileError`.
void load_checkpoint(const std::filesystem::path& path, const RunState& run);

/// The bytes that `save_checkpoint` would write.
io::Bytes to_checkpoint(const RunState& run);
/// `load_checkpoint` from bytes in memory.
void from_checkpoint(std::span<const std::byte> bytes, const RunState& run);

}  // namespace spool::training
