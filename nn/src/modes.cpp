// Training and eval mode: a module's own, for a scope, and for one thread.
#include <spool/detail/inference.hpp>

#include "tree.hpp"

namespace spool {
namespace {

constinit thread_local detail::Inference* innermost_inference = nullptr;

}  // namespace

const std::shared_ptr<detail::Switches>& detail::ModuleAccess::switches(const nn::Module& module) {
    if (!module.switches_)
        const_cast<nn::Module&>(module).switches_ = std::make_shared<Switches>();  // It was moved from.
    return module.switches_;
}

void detail::rely_on(const nn::Module& module, std::int64_t (*read)(Switches&)) {
    if (!observed) return;
    const std::shared_ptr<Switches>& switches = ModuleAccess::switches(module);
    tell_watchers(&Watcher::on_reliance, [weak = std::weak_ptr(switches), read, before = read(*switches)] {
        const auto alive = weak.lock();
        return alive && read(*alive) == before;
    });
}

bool& detail::Switches::training() {
    for (Inference* scope = innermost_inference; scope; scope = scope->outer_) {
        if (const auto own = scope->modes_.find(this); own != scope->modes_.end()) return own->second;
    }
    return own_training;
}

detail::Inference::Inference(const nn::Module& model) : outer_(innermost_inference) {
    for (const TreeEntry& entry : flatten_tree(model)) {
        if (entry.module) modes_[ModuleAccess::switches(*entry.module).get()] = false;
    }
    innermost_inference = this;
}

detail::Inference::~Inference() { innermost_inference = outer_; }

detail::Inference* detail::Inference::innermost() { return innermost_inference; }

namespace nn {

using detail::ModuleAccess;

Module::Module() : switches_(std::make_shared<detail::Switches>()) {}

Module& Module::operator=(Module&& other) noexcept {
    switches_ = std::move(other.switches_);
    rebuild_ = std::move(other.rebuild_);
    if (switches_) ++switches_->changes;
    return *this;
}

// A module that is in the mode already is not written, so threads may share a model in eval mode.
void Module::train(bool training) {
    for (const auto& entry : detail::flatten_tree(*this)) {
        if (entry.module && ModuleAccess::training(*entry.module) != training)
            ModuleAccess::training(*entry.module) = training;
    }
}

bool Module::is_training() const {
    if (auto* const watcher = detail::find_watcher<detail::ModuleWatcher>()) watcher->on_mode_read(*this);
    detail::rely_on(*this, [](detail::Switches& switches) { return std::int64_t{switches.training()}; });
    return ModuleAccess::training(*this);
}

ScopedMode::ScopedMode(Module& module) : root_(module) {
    for (const auto& entry : detail::flatten_tree(module)) {
        if (entry.module) modes_[entry.module] = ModuleAccess::training(*entry.module);
    }
}

// The tree may have changed. Parents come first, so a new module follows its parent.
void ScopedMode::restore() const {
    for (const auto& entry : detail::flatten_tree(root_)) {
        const auto own = modes_.find(entry.module);
        if (own != modes_.end() && ModuleAccess::training(*entry.module) != own->second)
            entry.module->train(own->second);
    }
}

}  // namespace nn
}  // namespace spool
