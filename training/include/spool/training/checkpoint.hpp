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
#include <spool/optim/optimizer.hpp>
#include <spool/training/data.hpp>
#include <spool/training/history.hpp>

namespace spool::training {

inline constexpr int checkpoint_version = 2;

/// The parts of a run. A null one is neither saved nor loaded.
struct RunState {
    nn::Module* model = nullptr;
    optim::Optimizer* optimizer = nullptr;  ///< With its schedule and groups.
    optim::Clipper* clipper = nullptr;
    optim::GradientAccumulator* accumulator = nullptr;
    DataLoader* loader = nullptr;
    Generator* generator = &default_generator();
    History* history = nullptr;
    NamedTensors* extra = nullptr;  ///< Anything else. Loading replaces it whole.
    /// Loading puts a sentence here for each option that differs from the saved run's, with the value in use.
    std::vector<std::string>* changed_options = nullptr;
};

void save_checkpoint(const std::filesystem::path& path, const RunState& run);
/// All or nothing. A checkpoint of another model, of a newer version, or without one of the parts is a `FileError`.
void load_checkpoint(const std::filesystem::path& path, const RunState& run);

// The same in memory.
io::Bytes to_checkpoint(const RunState& run);
void from_checkpoint(std::span<const std::byte> bytes, const RunState& run);

}  // namespace spool::training
