// An optimizer's parameter groups.
#include <algorithm>
#include <spool/detail/require.hpp>
#include <spool/optim/optimizer.hpp>

namespace spool::optim {

using namespace detail;

void Optimizer::add_group(const GroupOptions& group) {
    if (group.name.empty()) fail("add_group: a group needs a name");
    if (std::ranges::count(groups_, group.name, &GroupOptions::name) > 0) {
        fail("add_group: there is already a group named \"", group.name, "\"");
    }
    require_not_negative("add_group", "lr_multiplier", group.lr_multiplier);
    require_not_negative("add_group", "weight_decay", group.weight_decay.value_or(0));
    for (const auto& [name, parameter] : group.parameters) {
        if (!parameters_.contains(parameter)) fail("add_group: \"", name, "\" is not among the optimizer's parameters");
    }

    const auto joins = [&](const Entry& entry) {
        return !entry.group && group.parameters.contains(entry.named.parameter);
    };
    GroupOptions added = group;
    added.parameters = {};
    for (const Entry& entry : entries_) {
        if (joins(entry)) added.parameters.add(entry.named.name, entry.named.parameter);
    }
    groups_.push_back(std::move(added));
    for (Entry& entry : entries_) {
        if (joins(entry)) entry.group = groups_.size() - 1;
    }
    if (!group.requires_grad) groups_.back().parameters.freeze();
}

GroupOptions& Optimizer::group_named(std::string_view name) {
    const auto found = std::ranges::find(groups_, name, &GroupOptions::name);
    if (found == groups_.end()) fail(options_.kind, ": there is no group named \"", name, "\"");
    return *found;
}

void Optimizer::set_lr_multiplier(std::string_view group, double lr_multiplier) {
    group_named(group).lr_multiplier = require_not_negative(options_.kind, "lr_multiplier", lr_multiplier);
}

void Optimizer::set_weight_decay(std::string_view group, double weight_decay) {
    group_named(group).weight_decay = require_not_negative(options_.kind, "weight_decay", weight_decay);
}

void Optimizer::set_requires_grad(std::string_view group, bool requires_grad) {
    GroupOptions& found = group_named(group);
    requires_grad ? found.parameters.unfreeze() : found.parameters.freeze();
    found.requires_grad = requires_grad;
}

ParameterSettings Optimizer::settings_of(const Entry& entry, double lr, bool named) const {
    const bool trainable = entry.named.parameter.trainable();
    if (!entry.group) return {{}, lr, options_.weight_decay, trainable};
    const GroupOptions& group = groups_[*entry.group];
    return {named ? group.name : std::string(), lr * group.lr_multiplier,
            group.weight_decay.value_or(options_.weight_decay), trainable && group.requires_grad};
}

ParameterSettings Optimizer::settings(std::string_view parameter) const {
    const Parameter wanted = parameters_.at(parameter);
    const auto holds = [&](const Entry& entry) { return entry.named.parameter.is_tied_to(wanted); };
    return settings_of(*std::ranges::find_if(entries_, holds), lr(), true);
}

}  // namespace spool::optim
