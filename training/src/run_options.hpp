// The options of a run as numbers by name, so that a resumed run can say which differ.
#pragma once

#include <spool/training/checkpoint.hpp>

namespace spool::detail {

NamedTensors options_of(const training::RunState& run);

/// Gives the model's adapters the scales that they were trained with, which are no part of its state.
void restore_lora_scales(const NamedTensors& saved, nn::Module& model);

/// A sentence for each option that was `given` otherwise than it was `saved`, with the value that is `used`, if any.
std::vector<std::string> option_changes(const NamedTensors& saved, const NamedTensors& given, const NamedTensors& used);

}  // namespace spool::detail
