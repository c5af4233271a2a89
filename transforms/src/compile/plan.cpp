#include "compile/plan.hpp"

#include <spool/detail/op.hpp>

#include "compile/simplify.hpp"

namespace spool::detail {
namespace {

/// Layouts count on dense storage, which a kernel or a caller need not have given.
const Tensor& dense(Tensor& x) { return x.is_contiguous() ? x : x = packed(x); }

Tensor read(const Reading& reading, Plan::Memory& memory) {
    if (reading.place == 0) return reading.constant;
    Tensor x = reading.layout ? view(dense(memory[reading.place]), *reading.layout) : memory[reading.place];
    return x.dtype() == reading.dtype ? std::move(x) : x.to(reading.dtype);
}

}  // namespace

Plan::Plan(const Recording& recording) {
    PoolVector<TracedValue> values = recording.values;
    Recording::Phase forward = recording.forward, backward = recording.backward;
    share_repeated_steps(values, forward, backward);
    recompute_cheap_values(values, forward, backward);
    phases_ = fuse(values, forward, backward);
    plan_memory(values.size());
}

/// From the last action to the first. A value gets a place at its last use, and gives it up where it is made. So each
/// tensor goes as early as it can, and a kernel that reads it last may take over its buffer.
void Plan::plan_memory(std::size_t values) {
    std::vector<ValueId> place_of(values), spare;
    const auto make = [&](ValueId& id) {
        if ((id = std::exchange(place_of[id], 0)) != 0) spare.push_back(id);
    };
    for (auto& [inputs, actions] : phases_ | std::views::reverse) {
        const auto is_dead = [](const Action& action) { return action.step.definition == &clone_op && action.outputs[0] == 0; };
        for (Action& action : actions | std::views::reverse) {
            std::ranges::for_each(action.outputs, make);
            if (is_dead(action)) continue;  // A copy for a loop that was not built.
            for (Reading& input : action.inputs) {
                if (input.place != 0 && place_of[input.place] == 0) {
                    if (spare.empty()) spare.push_back(places_++);
                    action.frees.push_back(place_of[input.place] = spare.back()), spare.pop_back();
                }
                input.place = place_of[input.place];
            }
        }
        std::erase_if(actions, is_dead);
        std::ranges::for_each(inputs, make);
    }
}

Tensors Plan::run(const Phase& phase, Memory& memory, Tensors inputs) {
    const NoGrad no_grad;
    const auto put = [&](const std::vector<ValueId>& places, Tensors& tensors) {
        for (std::size_t k = 0; k < places.size(); ++k) {
            if (places[k] != 0) memory[places[k]] = take_value(tensors[k]);
        }
        tensors.clear();
    };
    put(phase.inputs, inputs);
    OpEvent call;
    PoolVector<const void*> arrays;
    for (const Action& action : phase.actions) {
        Tensors outputs;
        if (action.loop) {
            Op scope("fused loop", attribute("steps", action.description));
            arrays.clear();
            for (const Reading& input : action.inputs) arrays.push_back(raw<void>(input.place != 0 ? dense(memory[input.place]) : input.constant));
            outputs = scope.results(action.loop->run(arrays));
        } else {
            for (const Reading& input : action.inputs) call.inputs.push_back(read(input, memory));
        }
        for (const ValueId place : action.frees) memory[place] = {};
        if (action.step.definition) outputs = run_step(action.step, call);
        put(action.outputs, outputs);
    }
    // A result may outlive the plan's constants, and should not keep the memory of a whole loop.
    for (auto reading = phase.actions.back().inputs.begin(); Tensor& result : call.inputs) {
        if (reading->constant.defined() || (reading->layout && (!result.is_contiguous() || result.numel() < 4096))) result = copy_of(result);
        ++reading;
    }
    return std::move(call.inputs);
}

std::string Plan::listing() const {
    std::string all;
    for (const Phase& phase : phases_) {
        if (phase.actions.size() > 1) all += &phase == phases_.data() ? "forward\n" : "backward\n";
        for (const Action& action : phase.actions | std::views::take(phase.actions.size() - 1))
            all += action.loop ? text("  fused loop over ", action.loop->lanes, ":", action.description, "\n") : text("  ", action.description, "\n");
    }
    return all;
}

}  // namespace spool::detail
