// Saving and restoring an optimizer.
#include <spool/detail/require.hpp>
#include <spool/detail/state.hpp>
#include <spool/factories.hpp>
#include <spool/optim/optimizer.hpp>

namespace spool::optim {

using namespace detail;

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
