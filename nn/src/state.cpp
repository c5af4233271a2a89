// A module's saved state, out and in.
#include <algorithm>
#include <map>
#include <spool/basic_ops.hpp>
#include <spool/detail/fail.hpp>
#include <spool/detail/storage.hpp>
#include <spool/nn/module.hpp>
#include <spool/ops/compare.hpp>

#include "tree.hpp"

namespace spool::nn {
namespace {

using detail::lies_under;
using Names = std::vector<std::string>;

std::string renamed(const std::string& name, const LoadOptions& options) {
    for (const auto& [from, to] : options.rename) {
        if (!lies_under(name, from)) continue;
        return detail::joined_path(to, name.substr(std::min(name.size(), from.empty() ? 0 : from.size() + 1)));
    }
    return name;
}

bool is_chosen(const std::string& name, const LoadOptions& options) {
    const auto covers = [&](const std::string& path) { return lies_under(name, path); };
    return (options.only.empty() || std::ranges::any_of(options.only, covers)) &&
           std::ranges::none_of(options.except, covers);
}

std::string listed(std::string_view label, const Names& names) {
    std::string line;
    for (const std::string& name : names) line += (line.empty() ? detail::text("\n  ", label, ": ") : ", ") + name;
    return line;
}

}  // namespace

NamedTensors Module::state() const {
    NamedTensors state;
    for (const auto& entry : detail::flatten_tree(*this)) {
        if (entry.parameter) state.add(entry.path, entry.parameter->value().detach());
    }
    return state;
}

LoadReport Module::load_state(const NamedTensors& state, const LoadOptions& options) {
    ParameterRegistry slots;
    Names wanted;
    Names known;
    for (const auto& [name, value] : state) known.push_back(renamed(name, options));
    for (const auto& entry : detail::flatten_tree(*this)) {
        known.push_back(entry.path);
        if (!entry.parameter || !is_chosen(entry.path, options)) continue;
        slots.add(entry.path, *entry.parameter);
        wanted.push_back(entry.path);
    }
    for (const std::string& path : options.only) {
        if (std::ranges::none_of(wanted, [&](const std::string& name) { return lies_under(name, path); })) {
            detail::fail("load_state: nothing in this ", kind(), " lies under \"", path, "\"");
        }
    }

    for (const std::string& path : options.except) {
        if (std::ranges::none_of(known, [&](const std::string& name) { return lies_under(name, path); }))
            detail::fail("load_state: nothing in this ", kind(), " or in the state lies under \"", path, "\"");
    }

    struct Write {
        std::string name;
        Parameter slot;
        Tensor value;
    };
    std::map<const detail::Slot*, Write> writes;
    const auto key = [&](const std::string& name) { return &detail::ParameterAccess::slot(slots.at(name)); };
    LoadReport report;
    Names misshapen;
    Names conflicting;
    for (const auto& [given, value] : state) {
        const std::string name = renamed(given, options);
        if (!is_chosen(name, options)) continue;
        if (!slots.contains(name)) {
            report.unexpected.push_back(name);
            continue;
        }
        const Parameter slot = slots.at(name);
        Tensor fitted;
        if (value.shape() != slot.shape() || (is_floating(value.dtype()) && !is_floating(slot.dtype()))) {
            misshapen.push_back(detail::text(name, " is ", value.dtype(), " ", value.shape(), " but should be ",
                                             slot.dtype(), " ", slot.shape()));
        } else {
            fitted = detail::packed(cast(value.detach(), slot.dtype()));
        }
        const auto [write, is_first] = writes.try_emplace(key(name), Write{given, slot, fitted});
        if (!is_first && fitted.defined() && write->second.value.defined() &&
            !allclose(fitted, write->second.value, {.rtol = 0, .atol = 0, .equal_nan = true})) {
            conflicting.push_back(write->second.name + " and " + given);
        }
    }
    std::ranges::copy_if(wanted, std::back_inserter(report.missing),
                         [&](const std::string& name) { return !writes.contains(key(name)); });

    const bool incomplete = !report.missing.empty() || !report.unexpected.empty();
    if (!misshapen.empty() || !conflicting.empty() || (options.strict && incomplete)) {
        detail::fail("load_state: the state does not fit this ", kind(), ", so nothing was loaded",
                     listed("missing", report.missing), listed("unexpected", report.unexpected),
                     listed("misshapen", misshapen), listed("different values for one slot", conflicting));
    }
    for (const auto& [slot, write] : writes) write.slot.set_value(write.value);
    return report;
}

}  // namespace spool::nn
