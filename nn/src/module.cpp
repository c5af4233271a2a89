#include <boost/core/demangle.hpp>
#include <spool/detail/fail.hpp>
#include <spool/detail/inference.hpp>
#include <spool/nn/module.hpp>
#include <typeinfo>

#include "tree.hpp"

namespace spool::nn {

using detail::flatten_tree;
using detail::ModuleAccess;

namespace {

ParameterRegistry slots_of(const Module& module, bool buffers) {
    ParameterRegistry registry;
    for (const auto& entry : flatten_tree(module)) {
        if (!entry.parameter || entry.parameter->is_buffer() != buffers) continue;
        registry.add(entry.path, *entry.parameter);
        if (!entry.alias.empty()) registry.add(entry.alias, *entry.parameter);
    }
    return registry;
}

}  // namespace

std::string Module::kind() const {
    const std::string name = boost::core::demangle(typeid(*this).name());
    const std::size_t scope = name.rfind("::", name.find('<'));
    return scope == std::string::npos ? name : name.substr(scope + 2);
}

void Module::walk(const std::function<void(const LayerPath&, Module&)>& visit) {
    for (const auto& entry : flatten_tree(*this)) {
        if (entry.module) visit(LayerPath::parse(entry.path), *entry.module);
    }
}

void Module::walk(const std::function<void(const LayerPath&, const Module&)>& visit) const {
    const_cast<Module&>(*this).walk(std::function<void(const LayerPath&, Module&)>(visit));
}

std::vector<LayerPath> Module::layer_paths() const {
    std::vector<LayerPath> paths;
    walk([&](const LayerPath& path, const Module& /*module*/) { paths.push_back(path); });
    return {paths.begin() + 1, paths.end()};  // The first is its own.
}

Module* Module::find(const LayerPath& path) {
    for (const auto& entry : flatten_tree(*this)) {
        if (entry.module && entry.path == path.to_string()) return entry.module;
    }
    return nullptr;
}

void Module::fail_to_find(const LayerPath& path) {
    if (const Module* found = find(path)) {
        detail::fail(kind(), ": the module at \"", path, "\" is a ", found->kind(),
                     ", not the kind that was asked for");
    }
    detail::fail(kind(), ": there is no module at \"", path, "\"");
}

ParameterRegistry Module::parameters() const { return slots_of(*this, false); }
ParameterRegistry Module::buffers() const { return slots_of(*this, true); }

void Module::to(DType dtype) {
    std::vector<const Parameter*> changing;  // All are checked before the first changes.
    for (const auto& entry : flatten_tree(*this)) {
        if (entry.parameter && detail::converts("to: " + entry.path, *entry.parameter, dtype))
            changing.push_back(entry.parameter);
    }
    for (const Parameter* parameter : changing) parameter->convert_to(dtype);
}

std::vector<detail::LoraSite> Module::lora_sites() { return {}; }

HookHandle Module::add_hook(std::string_view path, ForwardHook hook) {
    const auto& switches = ModuleAccess::switches(at<Layer>(path));
    switches->hooks.push_back(std::make_shared<ForwardHook>(std::move(hook)));
    return HookHandle([weak = std::weak_ptr(switches), added = std::weak_ptr(switches->hooks.back())] {
        if (const auto alive = weak.lock()) std::erase(alive->hooks, added.lock());
    });
}

Tensor Layer::operator()(const Tensor& x) {
    auto* const watcher = detail::find_watcher<detail::ModuleWatcher>();
    Tensor output = run_hooks(x, watcher ? watcher->call(*this, x) : forward(x));
    if (const auto* const scope = detail::Inference::innermost(); scope && scope->on_call)
        scope->on_call(*this, x, output);
    return output;
}

Tensor Layer::run_hooks(const Tensor& input, Tensor output) const {
    detail::rely_on(*this,
                    [](detail::Switches& switches) { return 2 * switches.changes + (switches.hooks.empty() ? 0 : 1); });
    // A copy, since a hook may remove itself.
    for (const auto& hook : std::vector(ModuleAccess::switches(*this)->hooks)) {
        detail::tell_watchers(&detail::Watcher::on_obstacle, "a layer has a forward hook; remove it");
        if (Tensor other = (*hook)(input, output); other.defined()) output = std::move(other);
    }
    return output;
}

}  // namespace spool::nn
