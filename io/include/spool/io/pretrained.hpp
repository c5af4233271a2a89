// Loading a model's weights straight from its files, with no second copy in memory.
//
//     Model model = [] {
//         const nn::SkipInit skip;
//         return Model();
//     }();
//     io::load_into(model, "SmolLM2-135M", {.keep_bf16 = true});
#pragma once

#include <filesystem>
#include <spool/nn/module.hpp>

namespace spool::io {

/// As `module.load_state`, and all or nothing too. `path` is a safetensors file, an `.npz` file, the `index.json` of a
/// model in shards, or a folder with one of those. Only the tensors that the module takes are read, so the others may
/// be of any type.
nn::LoadReport load_into(nn::Module& module, const std::filesystem::path& path, const nn::LoadOptions& options = {});

}  // namespace spool::io
