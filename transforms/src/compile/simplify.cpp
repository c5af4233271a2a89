// Passes over the steps of a recording, which need to know nothing of loops.
#include "compile/plan.hpp"

namespace spool::detail {

void share_repeated_steps(const PoolVector<TracedValue>& values, Recording::Phase& forward,
                          Recording::Phase& backward) {
    std::vector<ValueId> first(values.size());
    std::map<std::pair<DType, std::uint64_t>, ValueId> numbers;
    for (ValueId id = 1; id < values.size(); ++id) {
        const Tensor& constant = values[id].constant;
        const bool is_number = constant.defined() && constant.dim() == 0 && is_floating(constant.dtype());
        first[id] = !is_number
                        ? id
                        : numbers.try_emplace({constant.dtype(), std::bit_cast<std::uint64_t>(constant.item())}, id)
                              .first->second;
    }
    const auto is_alike = [&](ValueId a, ValueId b) {
        return (a == 0) == (b == 0) && values[a].shape == values[b].shape;
    };
    for (Recording::Phase* const phase : {&forward, &backward}) {
        Steps kept;
        std::map<Ids, std::size_t> readers;  // For each list of inputs and definition, the latest step.
        std::map<const Definition*, ValueId> definitions;
        for (TracedStep& step : phase->steps) {
            Ids key{definitions.try_emplace(step.definition, definitions.size()).first->second};
            for (Use& use : step.inputs) key.push_back(use.value = first[use.value]);
            const std::size_t earlier = std::exchange(readers.try_emplace(key, kept.size()).first->second, kept.size());
            if (earlier < kept.size() && !step.definition->effects.draws && (!step.state || step.formula) &&
                do_the_same(step, kept[earlier]) && std::ranges::equal(step.outputs, kept[earlier].outputs, is_alike)) {
                for (std::size_t k = 0; k < step.outputs.size(); ++k) first[step.outputs[k]] = kept[earlier].outputs[k];
                readers[key] = earlier;
            } else {
                kept.push_back(std::move(step));
            }
        }
        phase->steps = std::move(kept);
        for (ValueId& id : phase->results) id = first[id];
    }
}

void recompute_cheap_values(PoolVector<TracedValue>& values, const Recording::Phase& forward,
                            Recording::Phase& backward) {
    constexpr int most_steps = 12, least_elements = 1024;
    struct Facts {
        bool is_at_hand = true;     // It is an input or a constant, or the backward phase reads it.
        bool is_stored = false;     // A kernel reads it there.
        const TracedStep* maker{};  // Set if it is to be computed again.
        int cost = 0;
        ValueId copy = 0;
        std::uint64_t block = 0;  // The one that makes it, if no other reads it.
    };
    std::vector<Facts> facts(values.size());
    for (const TracedStep& step : forward.steps) {
        for (const Use& use : step.inputs)
            facts[use.value].block = facts[use.value].block == step.block ? step.block : 0;
        for (const ValueId id : step.outputs) {
            facts[id].is_at_hand = false;
            facts[id].block = step.block;
        }
    }
    for (const TracedStep& step : backward.steps) {
        const bool fuses = step.formula || rule_for(step, values);
        for (const Use& use : step.inputs) {
            facts[use.value].is_at_hand = true;
            facts[use.value].is_stored |= !fuses;
        }
    }
    for (const TracedStep& step : forward.steps) {
        for (const ValueId id : step.outputs) {
            if (id == 0 || facts[id].block == 0 || step.definition->effects.draws ||
                values[id].shape.numel() < least_elements)
                continue;
            facts[id].maker = &step;
            facts[id].cost = most_steps;
        }
        if (step.outputs.size() != 1 || facts[step.outputs[0]].is_stored) continue;
        const std::int64_t size = values[step.outputs[0]].shape.numel();
        if (size < least_elements) continue;
        const Rule rule = step.definition->form == OpForm::elementwise ? rule_for(step, values) : Rule();
        int cost = is_view(step) ? 0 : rule && !rule.calls ? 1 : most_steps;
        for (const Use& use : step.inputs) {
            const Facts& input = facts[use.value];
            cost += input.maker                                                       ? input.cost
                    : input.is_at_hand || 4 * values[use.value].shape.numel() <= size ? 0
                                                                                      : most_steps;
        }
        if (cost < most_steps) {
            facts[step.outputs[0]].maker = &step;
            facts[step.outputs[0]].cost = cost;
        }
    }
    Steps steps;
    const std::function<void(TracedStep)> add = [&](TracedStep step) {
        for (Use& use : step.inputs) {
            Facts& input = facts[use.value];
            if (input.maker && input.copy == 0) {
                TracedStep again = *input.maker;
                for (ValueId& id : again.outputs) {
                    if (id == 0) continue;
                    values.push_back(TracedValue(values[id]));
                    id = facts[id].copy = static_cast<ValueId>(values.size() - 1);
                }
                add(std::move(again));
            }
            if (input.maker) use.value = input.copy;
        }
        steps.push_back(std::move(step));
    };
    for (TracedStep& step : backward.steps) add(std::move(step));
    backward.steps = std::move(steps);
}

}  // namespace spool::detail
