#include <map>
#include <spool/nn/lora.hpp>

#include "snapshot.hpp"

namespace spool::detail {

namespace {

std::map<std::string, double*> lora_scales(nn::Module& model) {
    std::map<std::string, double*> scales;
    for (const LoraSite& site : lora_sites_in(model)) {
        if (site.lora->a.defined()) scales["LoRA's alpha / rank at \"" + site.path + '"'] = &site.lora->scale;
    }
    return scales;
}

}  // namespace

void restore_lora_scales(const NamedTensors& saved, nn::Module& model) {
    for (const auto& [name, scale] : lora_scales(model)) {
        if (saved.contains(name) && saved.at(name).numel() == 1) *scale = saved.at(name).item();
    }
}

NamedTensors options_of(const training::RunState& run) {
    NamedTensors options;
    const auto add = [&](const std::string& name, double value) { options.set(name, scalar(value)); };
    if (run.optimizer) {
        const optim::OptimizerOptions& own = run.optimizer->options();
        add("lr", own.lr);
        add("weight_decay", own.weight_decay);
        for (const auto& [name, value] : own.others) add(name, value);
        for (const optim::GroupOptions& group : run.optimizer->groups()) {
            add("lr_multiplier of the group " + group.name, group.lr_multiplier);
            add("weight_decay of the group " + group.name, group.weight_decay.value_or(own.weight_decay));
        }
        add("the count of trainable weights", static_cast<double>(run.optimizer->parameters().statistics().trainable));
    }
    if (run.model) {
        for (const auto& [name, scale] : lora_scales(*run.model)) add(name, *scale);
    }
    if (run.moving_average) add("the moving average's decay", run.moving_average->decay());
    if (run.accumulator) {
        add("accumulate", static_cast<double>(run.accumulator->options().steps));
        add("the accumulator's average", run.accumulator->options().average);
    }
    const NamedTensors clipper = run.clipper ? run.clipper->state() : NamedTensors();
    const bool adapts = dynamic_cast<const optim::AdaptiveClipByNorm*>(run.clipper);
    for (const std::string name : {"min", "max", adapts ? "rate" : "threshold"}) {
        if (clipper.contains(name) && clipper.at(name).numel() == 1)
            add("the clipper's " + name, clipper.at(name).item());
    }
    return options;
}

std::vector<std::string> option_changes(const NamedTensors& saved, const NamedTensors& given,
                                        const NamedTensors& used) {
    std::vector<std::string> changes;
    for (const auto& [name, here] : given) {
        // Version 1 holds only the options that loading restores.
        const NamedTensors& source = saved.contains(name) ? saved : used;
        if (!source.contains(name) || source.at(name).numel() != 1 || source.at(name).item() == here.item()) continue;
        const auto digits = std::setprecision(15);
        changes.push_back(text(digits, name, " is ", source.at(name).item(), " in the checkpoint and ", here.item(),
                               " here", used.contains(name) ? text(digits, "; using ", used.at(name).item()) : ""));
    }
    return changes;
}

}  // namespace spool::detail
