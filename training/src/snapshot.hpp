// A checkpoint before it is written, or after it is read. Its tensors share their storage with the run's.
#pragma once

#include <spool/detail/streams.hpp>
#include <spool/training/checkpoint.hpp>

#include "common.hpp"

namespace spool::detail {

struct Snapshot {
    io::Metadata metadata;
    NamedTensors tensors;
};

Snapshot snapshot_of(const training::RunState& run);
Snapshot load_snapshot(const std::filesystem::path& path);
/// All or nothing. Errors start with `source`.
void restore(const std::string& source, const Snapshot& saved, const training::RunState& run);

/// The options of a run as numbers by name, so that a resumed run can say which differ.
NamedTensors options_of(const training::RunState& run);

/// Gives the model's adapters the scales that they were trained with, which are no part of its state.
void restore_lora_scales(const NamedTensors& saved, nn::Module& model);

/// A sentence for each option that was `given` otherwise than it was `saved`, with the value that is `used`, if any.
std::vector<std::string> option_changes(const NamedTensors& saved, const NamedTensors& given, const NamedTensors& used);

}  // namespace spool::detail
