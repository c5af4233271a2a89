// LoRA adapters in a folder as PEFT lays it out, so that either side reads what the other saved.
#pragma once

#include <filesystem>
#include <spool/nn/lora.hpp>

namespace language_model {

bool has_adapters(const std::filesystem::path& folder);

/// Gives the model the adapters of that folder, and returns how they were made.
spool::nn::LoraOptions load_adapters(spool::nn::Module& model, const std::filesystem::path& folder);

/// `base` is the model's folder, from which PEFT's `AutoPeftModel` loads it.
void save_adapters(const spool::nn::Module& model, const spool::nn::LoraOptions& options,
                   const std::filesystem::path& base, const std::filesystem::path& folder);

}  // namespace language_model
