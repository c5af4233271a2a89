// Independent copies of a model, such as the target network of a Q-learner.
#pragma once

#include <concepts>
#include <memory>
#include <spool/nn/module.hpp>

namespace spool::detail {
std::unique_ptr<nn::Module> rebuild(const nn::Module& original);
void copy_members(const nn::Module& original, nn::Module& blank);
}  // namespace spool::detail

namespace spool::nn {

/// Gives `blank`, which was built like `original`, its values, types, ties, modes and frozen states in new slots.
/// Gradients and hooks are not copied.
template <std::derived_from<Module> Model>
[[nodiscard]] Model deep_copy(const Model& original, Model blank) {
    detail::copy_members(original, blank);
    return blank;
}

/// The same for Spool's own layers, also in a `Sequential`, and for a module whose constructor calls `built_from`.
template <std::derived_from<Module> Model>
[[nodiscard]] Model deep_copy(const Model& original) {
    return deep_copy(original, std::move(dynamic_cast<Model&>(*detail::rebuild(original))));
}

}  // namespace spool::nn
