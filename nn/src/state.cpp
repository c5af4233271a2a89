// A module's saved state, out and in.
#include <cstring>
#include <spool/detail/lazy_state.hpp>
#include <spool/detail/storage.hpp>

#include "tree.hpp"

namespace spool::nn {
namespace {

using namespace detail;
using Names = std::vector<std::string>;

std::string renamed(const std::string& name, const LoadOptions& options) {
    for (const auto& [from, to] : options.rename) {
        if (!lies_under(name, from)) continue;
        return joined_path(to, name.substr(std::min(name.size(), from.empty() ? 0 : from.size() + 1)));
    }
    return name;
}

bool is_chosen(const std::string& name, const std::string& alias, const LoadOptions& options) {
    const auto covers = [&](const std::string& path) { return lies_under(name, path) || lies_under(alias, path); };
    return (options.only.empty() || std::ranges::any_of(options.only, covers)) &&
           std::ranges::none_of(options.except, covers);
}

std::string listed(std::string_view label, const Names& names) {
    std::string line;
    for (const std::string& name : names) line += (line.empty() ? text("\n  ", label, ": ") : ", ") + name;
    return line;
}

/// What the options choose of a module.
struct Choice {
    ParameterRegistry slots;
    Names wanted;                  ///< The paths of those slots.
    std::set<std::string> spared;  ///< The paths and aliases of the others.
};

Choice choose(std::string_view caller, const Module& module, const std::vector<LazyTensor>& state,
              const LoadOptions& options) {
    Choice choice;
    Names chosen;
    Names known;
    for (const LazyTensor& given : state) known.push_back(renamed(given.name, options));
    for (const auto& entry : flatten_tree(module)) {
        known.insert(known.end(), {entry.path, entry.alias});
        if (!entry.parameter) continue;
        if (!is_chosen(entry.path, entry.alias, options)) {
            choice.spared.insert({entry.path, entry.alias});
            continue;
        }
        choice.slots.add(entry.path, *entry.parameter);
        if (!entry.alias.empty()) choice.slots.add(entry.alias, *entry.parameter);
        choice.wanted.push_back(entry.path);
        chosen.insert(chosen.end(), {entry.path, entry.alias});
    }
    for (const std::string& path : options.only) {
        if (std::ranges::none_of(chosen, [&](const std::string& name) { return lies_under(name, path); })) {
            fail(caller, ": nothing in this ", module.kind(), " lies under \"", path, "\"");
        }
    }
    for (const std::string& path : options.except) {
        if (std::ranges::none_of(known, [&](const std::string& name) { return lies_under(name, path); }))
            fail(caller, ": nothing in this ", module.kind(), " or in the state lies under \"", path, "\"");
    }
    return choice;
}

/// What one slot is to get.
struct Write {
    const LazyTensor* source;
    Parameter slot;
    bool keep_bf16;
    Tensor value{};

    /// Reads it, the first time, and converts it at once: only one tensor is held in another type at a time.
    const Tensor& fitted() {
        if (!value.defined()) value = fit(*source);
        return value;
    }

    [[nodiscard]] Tensor fit(const LazyTensor& given) const {
        const bool keeps = keep_bf16 && source->dtype == DType::bf16 && !slot.is_buffer();
        const Tensor values = given.read();
        const DType dtype = keeps ? DType::bf16 : slot.dtype();
        require_in_range("nothing was loaded, since " + given.name, values, dtype);
        return packed(cast(values, dtype));
    }

    bool agrees_with(const LazyTensor& given) {
        const Tensor other = fit(given);
        const auto bytes = static_cast<std::size_t>(other.nbytes());
        return std::memcmp(raw<void>(other), raw<void>(fitted()), bytes) == 0 ||
               allclose(other, fitted(), {.rtol = 0, .atol = 0, .equal_nan = true});
    }
};

bool fits(const LazyTensor& given, const Parameter& slot) {
    return given.shape == slot.shape() && (!is_floating(wider(given.dtype)) || is_floating(wider(slot.dtype())));
}

}  // namespace

NamedTensors Module::state() const {
    NamedTensors state;
    for (const auto& entry : flatten_tree(*this)) {
        if (!entry.parameter) continue;
        if (ParameterAccess::slot(*entry.parameter).awaits_value)
            fail("state: ", entry.path, " was made under nn::SkipInit, and has been neither loaded nor set");
        state.add(entry.path, entry.parameter->value().detach());
    }
    return state;
}

LoadReport Module::load_state(const NamedTensors& state, const LoadOptions& options) {
    std::vector<LazyTensor> entries;
    for (const NamedTensors::Entry& entry : state) {
        const Tensor& value = entry.second;
        entries.push_back(
            value.defined() ? LazyTensor{entry.first, value.shape(), value.dtype(), [&value] { return value.detach(); }}
                            : LazyTensor{.name = entry.first, .fault = entry.first + " is undefined"});
    }
    return load_lazily("load_state", *this, entries, options);
}

}  // namespace spool::nn

spool::nn::LoadReport spool::detail::load_lazily(std::string_view caller, nn::Module& module,
                                                 const std::vector<LazyTensor>& state, const nn::LoadOptions& options) {
    using namespace nn;
    const auto [slots, wanted, spared] = choose(caller, module, state, options);
    std::map<std::size_t, Write> writes;  // By the slot's place, so that they are read in the module's order.
    LoadReport report;
    Names misshapen;
    Names conflicting;
    for (const LazyTensor& given : state) {
        const std::string name = renamed(given.name, options);
        if (!slots.contains(name)) {
            if (!spared.contains(name) && is_chosen(name, "", options)) report.unexpected.push_back(name);
            continue;
        }
        if (!given.fault.empty()) fail<FileError>(given.fault, ", so nothing was loaded");
        const Parameter slot = slots.at(name);
        const auto [write, is_first] = writes.try_emplace(slots.position(slot), Write{&given, slot, options.keep_bf16});
        if (!fits(given, slot)) {
            misshapen.push_back(
                text(name, " is ", given.dtype, " ", given.shape, " but should be ", slot.dtype(), " ", slot.shape()));
        } else if (!is_first && fits(*write->second.source, slot) && !write->second.agrees_with(given)) {
            conflicting.push_back(write->second.source->name + " and " + given.name);
        }
    }
    for (const std::string& name : wanted) {
        if (!writes.contains(slots.position(slots.at(name)))) report.missing.push_back(name);
    }

    const bool incomplete = !report.missing.empty() || !report.unexpected.empty();
    if (!misshapen.empty() || !conflicting.empty() || (options.strict && incomplete)) {
        fail(caller, ": the state does not fit this ", module.kind(), ", so nothing was loaded",
             listed("missing", report.missing), listed("unexpected", report.unexpected), listed("misshapen", misshapen),
             listed("different values for one slot", conflicting));
    }
    for (auto& [place, write] : writes) write.fitted();
    for (const auto& [place, write] : writes) replace_value(write.slot, write.value);
    return report;
}
