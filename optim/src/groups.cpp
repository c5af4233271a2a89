// An optimizer's parameter groups.
#include <set>
#include <spool/detail/require.hpp>
#include <spool/optim/optimizer.hpp>

namespace spool::optim {

using namespace detail;

void Optimizer::add_group(const GroupOptions& group) {
    if (group.name.empty()) fail("add_group: a group needs a name");
    if (group_places_.contains(group.name)) fail("add_group: there is already a group named \"", group.name, "\"");
    require_not_negative("add_group", "lr_multiplier", group.lr_multiplier);
    require_not_negative("add_group", "weight_decay", group.weight_decay.value_or(0));
    std::set<std::size_t> joining;
    for (const auto& [name, parameter] : group.parameters) {
        if (!parameters_.contains(parameter)) fail("add_group: \"", name, "\" is not among the optimizer's parameters");
        if (const std::size_t place = parameters_.position(parameter); !entries_[place].group) joining.insert(place);
    }

    GroupOptions added = group;
    added.parameters = {};
    for (const std::size_t place : joining)
        added.parameters.add(entries_[place].named.name, entries_[place].named.parameter);
    for (const std::size_t place : joining) entries_[place].group = groups_.size();
    group_places_[group.name] = groups_.size();
    groups_.push_back(std::move(added));
    if (!group.requires_grad) groups_.back().parameters.freeze();
}

GroupOptions& Optimizer::group_named(std::string_view name) {
    const auto found = group_places_.find(name);
    if (found == group_places_.end()) fail(options_.kind, ": there is no group named \"", name, "\"");
    return groups_[found->second];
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
    if (group.lr_multiplier != 1)
        lr = group.lr_multiplier == 0 ? 0 : schedule_.rate(steps_, options_.lr * group.lr_multiplier);
    return {named ? group.name : std::string(), lr, group.weight_decay.value_or(options_.weight_decay),
            trainable && group.requires_grad};
}

ParameterSettings Optimizer::settings(std::string_view parameter) const {
    return settings_of(entries_[parameters_.position(parameters_.at(parameter))], lr(), true);
}

}  // namespace spool::optim
