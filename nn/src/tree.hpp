// The one walk over a module tree, and what the folder's sources may reach inside a module.
#pragma once

#include <functional>
#include <spool/detail/watcher.hpp>
#include <spool/nn/dense.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "common.hpp"

namespace spool::detail {

/// What changes how a module runs. It lies outside the module, which may move while a compiled function watches it.
struct Switches {
    /// The mode as this thread sees it.
    bool& training();

    bool own_training = true;
    std::int64_t changes = 0;  ///< Counts those to its children and its place in a tree.
    std::vector<std::shared_ptr<nn::ForwardHook>> hooks;
};

struct ModuleAccess {
    using Member = nn::Members::Member;

    /// Listing changes nothing, so it serves readers too.
    static std::vector<Member> members(const nn::Module& module);
    static const std::shared_ptr<Switches>& switches(const nn::Module& module);
    static bool& training(const nn::Module& module) { return switches(module)->training(); }
    static auto& rebuild(nn::Module& module) { return module.rebuild_; }
    static const auto& rebuild(const nn::Module& module) { return module.rebuild_; }
    static auto lora_sites(nn::Module& module) { return module.lora_sites(); }
    static auto& norm(nn::Normalizable& layer) { return layer.norm_; }
};

/// Tells the watchers that the running code relies on what `read` gives for the module's switches.
void rely_on(const nn::Module& module, std::int64_t (*read)(Switches&));

/// A module or a slot, under its whole path.
using TreeEntry = ModuleAccess::Member;

/// The root and all below it, in pre-order.
std::vector<TreeEntry> flatten_tree(const nn::Module& root);

/// The same values, kind and frozen state, tied to nothing.
Parameter in_new_slot(const Parameter& original);
/// `replace_value`, in a new slot if another handle holds this one.
void replace_untied(Parameter& parameter, const Tensor& value);

void check_name(std::string_view owner, std::string_view name);
std::string joined_path(std::string_view prefix, std::string_view name);
bool lies_under(std::string_view path, std::string_view prefix);

/// Lets an audit see which layers a pass calls, and whose mode it reads.
class ModuleWatcher : public Watcher {
public:
    [[nodiscard]] bool keeps_inputs() const override { return false; }
    /// Runs the layer's `forward`.
    virtual Tensor call(nn::Layer& layer, const Tensor& x) = 0;
    virtual void on_mode_read(const nn::Module& module) = 0;
};

}  // namespace spool::detail
