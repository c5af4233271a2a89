// What every optimizer shares: the step, the groups, and saving and restoring.
#include <set>
#include <spool/optim/optimizer.hpp>

#include "common.hpp"

namespace spool::optim {

using namespace detail;

Optimizer::Optimizer(const ParameterRegistry& parameters, OptimizerOptions options)
    : parameters_(parameters), options_(std::move(options)) {
    if (parameters.empty()) fail(options_.kind, ": there are no parameters to optimize");
    require_not_negative(options_.kind, "lr", options_.lr);
    require_not_negative(options_.kind, "weight_decay", options_.weight_decay);
    for (const NamedParameter& named : parameters) entries_.push_back({named});
}

void Optimizer::set_lr(double lr) { options_.lr = require_not_negative(options_.kind, "lr", lr); }

void Optimizer::check_slots() const {
    for (const Entry& entry : entries_) {
        if (!ParameterAccess::abandoned(entry.named.parameter)) continue;
        fail(options_.kind, ": \"", entry.named.name,
             "\" was tied or replaced after the optimizer was made; make the optimizer afterwards");
    }
}

void Optimizer::step() {
    check_slots();
    update_all();
    ++steps_;
}

Tensor Optimizer::step(const Closure& closure) {
    check_slots();
    Tensor loss = minimize([&] {
        const GradMode recording(true);
        zero_grad();
        const Tensor value = closure();
        const auto has_grad = [](const Entry& entry) { return entry.named.parameter.has_grad(); };
        if (std::ranges::none_of(entries_, has_grad)) value.backward();
        return value.detach();
    });
    ++steps_;
    return loss;
}

Tensor Optimizer::minimize(const Closure& evaluate) {
    Tensor loss = evaluate();
    update_all();
    return loss;
}

void Optimizer::update_all() {
    const double rate = require_not_negative(options_.kind, "the scheduled rate", lr());
    PoolVector<Turn> turns;
    turns.reserve(entries_.size());
    for (Entry& entry : entries_) {
        if (!entry.named.parameter.has_grad()) continue;
        const ParameterSettings settings = settings_of(entry, rate, false);
        if (!settings.requires_grad) continue;
        auto [ids, grad] = entry.named.parameter.value().cell().rows();
        turns.push_back({&entry, std::move(grad), std::move(ids), settings.lr, settings.weight_decay});
    }
    const NoGrad no_grad;
    apply(turns);
}

std::vector<Tensor> Optimizer::state_for(const Entry& entry) const {
    const Tensor& value = entry.named.parameter;
    std::vector<Tensor> state;
    for (std::size_t i = 0; i < options_.state.size(); ++i) {
        state.push_back(entry.state.empty() ? zeros_like(value) : entry.state[i].to(value.dtype()));
    }
    return state;
}

void Optimizer::apply(std::span<Turn> turns) {
    std::vector<Update> updates;
    for (const auto& [entry, grad, ids, lr, weight_decay] : turns) {
        const auto& [name, parameter] = entry->named;
        updates.push_back({name, parameter.value().detach(), ids.defined() ? parameter.grad() : grad, state_for(*entry),
                           entry->steps + 1, lr, weight_decay});
        Update& next = updates.back();
        const Tensor value = update(next);
        const auto fits = [&](const Tensor& x) { return x.defined() && x.shape() == entry->named.parameter.shape(); };
        if (!fits(value) || next.state.size() != options_.state.size() || !std::ranges::all_of(next.state, fits)) {
            fail<ShapeError>(options_.kind, ": the new value and state of \"", name, "\" must be ", parameter.shape());
        }
        next.value = packed(value.detach().to(parameter.dtype()));
    }
    for (std::size_t i = 0; i < turns.size(); ++i) {
        Entry& entry = *turns[i].entry;
        entry.named.parameter.set_value(updates[i].value);
        entry.state = std::move(updates[i].state);
        ++entry.steps;
    }
}

Tensor Optimizer::update(Update& /*update*/) {
    fail(options_.kind, ": has no update for step(); it needs step(closure)");
}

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

NamedTensors Optimizer::state() const {
    NamedTensors saved{{"kind", text_tensor(options_.kind)}, {"lr", scalar(options_.lr)}, {"steps", scalar(steps_)}};
    saved.add("schedule", schedule_.state());
    for (const GroupOptions& group : groups_) {
        const std::string prefix = "groups." + group.name;
        saved.add(prefix + ".lr_multiplier", scalar(group.lr_multiplier));
        saved.add(prefix + ".weight_decay", scalar(group.weight_decay.value_or(options_.weight_decay)));
        saved.add(prefix + ".requires_grad", scalar(group.requires_grad));
    }
    for (const Entry& entry : entries_) {
        const std::string prefix = "state." + entry.named.name + ".";
        saved.add(prefix + "step", scalar(entry.steps));
        saved.add(prefix + "trainable", scalar(entry.named.parameter.trainable()));
        if (entry.steps == 0) continue;
        for (std::size_t i = 0; i < entry.state.size(); ++i) saved.add(prefix + options_.state[i], entry.state[i]);
    }
    return saved;
}

void Optimizer::load_state(const NamedTensors& state) {
    const std::string& kind = options_.kind;
    const StateReader read(kind, state);
    read.require_kind();
    const double lr = require_not_negative(kind, "the saved lr", read.real("lr"));
    const std::int64_t steps = read.count("steps");
    Schedule schedule = schedule_;
    schedule.load_state(state.under("schedule"));

    NamedTensors used;
    const auto use = [&](const std::string& name) {
        used.add(name, {});
        return name;
    };
    std::vector<GroupOptions> groups = groups_;
    for (GroupOptions& group : groups) {
        const auto setting = [&](const std::string& name) {
            return require_not_negative(kind, name, read.real(use("groups." + group.name + "." + name)));
        };
        group.lr_multiplier = setting("lr_multiplier");
        const double decay = setting("weight_decay");
        if (group.weight_decay || decay != options_.weight_decay) group.weight_decay = decay;
        group.requires_grad = setting("requires_grad") != 0;
    }
    std::vector<Entry> entries = entries_;
    std::vector<bool> trainable;
    for (Entry& entry : entries) {
        const std::string prefix = "state." + entry.named.name + ".";
        entry.steps = read.count(use(prefix + "step"));
        trainable.push_back(read.real(use(prefix + "trainable")) != 0);
        entry.state.clear();
        if (entry.steps == 0) continue;
        for (const std::string& name : options_.state) {
            entry.state.push_back(read.tensor_like(use(prefix + name), entry.named.parameter));
        }
    }
    for (const auto& [name, value] : state) {
        if ((name.starts_with("state.") || name.starts_with("groups.")) && !used.contains(name)) {
            fail(kind, ": the state to load has an entry \"", name, "\" that this optimizer has no place for");
        }
    }

    for (std::size_t i = 0; i < entries.size(); ++i) {
        const Parameter& parameter = entries[i].named.parameter;
        if (trainable[i] != parameter.trainable()) trainable[i] ? parameter.unfreeze() : parameter.freeze();
    }
    options_.lr = lr;
    steps_ = steps;
    schedule_ = std::move(schedule);
    groups_ = std::move(groups);
    entries_ = std::move(entries);
}

}  // namespace spool::optim
