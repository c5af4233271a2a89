#include "compile/plan.hpp"

namespace spool::detail {
namespace {

constexpr std::int64_t most_raw_bytes = 32768;

/// Layouts count on dense storage, which a kernel or a caller need not have given.
const Tensor& dense(Tensor& x) { return x.is_contiguous() ? x : x = packed(x); }

Tensor read(const Reading& reading, Plan::Memory& memory) {
    if (reading.place == 0) return reading.constant;
    Tensor x = reading.layout ? view(dense(memory[reading.place]), *reading.layout) : memory[reading.place];
    return x.dtype() == reading.dtype ? std::move(x) : x.to(reading.dtype);
}

}  // namespace

Plan::Plan(const Recording& recording) : values_(recording.values) {
    Recording::Phase forward = recording.forward, backward = recording.backward;
    share_repeated_steps(values_, forward, backward);
    recompute_cheap_values(values_, forward, backward);
    phases_ = fuse(values_, forward, backward, recording.kinds);
    find_what_serves();
    plan_memory();
}

void Plan::find_what_serves() {
    std::vector<std::uint64_t> served(values_.size());
    std::vector<Action>& actions = phases_[1].actions;
    for (std::size_t k = 0; const Reading& result : actions.back().inputs) served[result.place] |= bit_for(k++);
    for (Action& action : actions | std::views::reverse | std::views::drop(1)) {
        action.serves = 0;
        for (const ValueId id : action.outputs) action.serves |= id != 0 ? served[id] : 0;
        if (action.serves == 0) action.serves = ~std::uint64_t{0};  // It is a check.
        for (const Reading& input : action.inputs) served[input.place] |= action.serves;
    }
}

/// From the last action to the first. A value gets its room at its last use, and gives it up where it is made. So each
/// tensor goes as early as it can, and an op that reads it last may take over its buffer.
void Plan::plan_memory() {
    const auto bytes_of = [&](ValueId id) {
        return ceil_div(values_[id].shape.numel() * static_cast<std::int64_t>(size_of(values_[id].dtype)), 64) * 64;
    };
    std::vector<bool> is_raw(values_.size());
    for (const Action& action :
         std::array{std::span(phases_[0].actions), std::span(phases_[1].actions)} | std::views::join) {
        for (const ValueId id : action.outputs) is_raw[id] = action.on_arrays && bytes_of(id) <= most_raw_bytes;
        for (const Reading& input : action.inputs) is_raw[input.place] = is_raw[input.place] && action.on_arrays;
    }
    std::vector<std::optional<Binding>> rooms(values_.size());
    std::map<std::int64_t, std::vector<Binding>> spare;  // By size. A place has the size -1.
    const auto room_of = [&](ValueId id) {
        if (std::vector<Binding>& free = spare[is_raw[id] ? bytes_of(id) : -1]; !rooms[id] && !free.empty()) {
            rooms[id] = free.back();
            free.pop_back();
        }
        if (!rooms[id])
            rooms[id] = is_raw[id] ? Binding{.offset = std::exchange(arena_bytes_, arena_bytes_ + bytes_of(id))}
                                   : Binding{.place = places_++};
        return *rooms[id];
    };
    const auto give_up = [&](ValueId id) {
        if (rooms[id]) spare[is_raw[id] ? bytes_of(id) : -1].push_back(*rooms[id]);
        return std::exchange(rooms[id], {}).value_or(Binding()).place;
    };
    for (auto& [inputs, actions] : phases_ | std::views::reverse) {
        for (auto action = actions.rbegin(); action != actions.rend(); ++action) {
            if (action->step.definition == &clone_op &&
                !rooms[action->outputs[0]]) {  // A copy for a loop that was not built.
                *action = {};
                continue;
            }
            std::vector<Binding> made;
            for (const ValueId id : action->on_arrays ? action->outputs : std::vector<ValueId>())
                made.push_back(room_of(id));
            for (const ValueId id : action->spendable) {
                const ValueId output = action->outputs[0];
                if (rooms[id] || is_raw[id] != is_raw[output] || values_[id].constant.defined() ||
                    values_[id].shape != values_[output].shape)
                    continue;
                is_raw[id] ? std::swap(rooms[id], rooms[output])
                           : action->frees.push_back(action->spent = room_of(id).place);
                break;
            }
            for (Reading& input : action->inputs) {
                const bool is_last_use = !rooms[input.place];
                action->arrays.push_back(
                    input.place != 0 ? room_of(input.place)
                                     : Binding{input.constant.defined() ? raw_mut<void>(input.constant) : nullptr});
                if ((input.place = action->arrays.back().place) != 0 && is_last_use)
                    action->frees.push_back(input.place);
            }
            action->arrays.insert(action->arrays.end(), made.begin(), made.end());
            for (ValueId& id : action->outputs) {
                if (const ValueId place = give_up(id); !action->on_arrays) id = place;
            }
        }
        for (ValueId& id : inputs) id = give_up(id);
    }
}

Tensors Plan::forward(Memory& memory, Tensors inputs) const {
    for (Tensor& x : inputs) {
        if (x.defined() && !x.is_contiguous()) x = view(x, {span_of(x.shape(), x.strides())}, {1});
    }
    memory.resize(places_);
    memory[0] = allocate({arena_bytes_}, DType::u8);
    return run(phases_[0], memory, std::move(inputs), ~std::uint64_t{0});
}

Tensors Plan::backward(Memory& memory, Tensors seeds, std::uint64_t wanted) const {
    make_exclusive(memory[0]);
    return run(phases_[1], memory, std::move(seeds), wanted);
}

Tensors Plan::run(const Phase& phase, Memory& memory, Tensors inputs, std::uint64_t wanted) const {
    const NoGrad no_grad;
    const auto put = [&](const std::vector<ValueId>& places, Tensors tensors) {
        for (std::size_t k = 0; k < places.size(); ++k) {
            if (places[k] != 0) memory[places[k]] = take_value(tensors[k]);
        }
    };
    put(phase.inputs, std::move(inputs));
    auto* const arena = raw_mut<std::byte>(memory[0]);
    OpEvent call;
    boost::container::small_vector<void*, 64> arrays;
    for (const Action& action : phase.actions | std::views::take(phase.actions.size() - 1)) {
        if ((action.serves & wanted) == 0) continue;
        if (action.on_arrays) {
            arrays.clear();
            for (const auto& [constant, place, offset] : action.arrays) {
                if (place != 0 && arrays.size() >= action.inputs.size()) {
                    const TracedValue& output = values_[action.outputs[arrays.size() - action.inputs.size()]];
                    const bool spends = action.spent != 0 && arrays.size() == action.inputs.size() &&
                                        is_exclusive(memory[action.spent]);
                    memory[place] = spends ? memory[action.spent] : allocate(output.shape, output.dtype);
                }
                arrays.push_back(constant     ? constant
                                 : place != 0 ? raw_mut<void>(dense(memory[place]))
                                              : arena + offset);
            }
            Op scope(action.step.definition ? action.step.definition->name : OpName("fused loop"),
                     attribute("steps", action.description));
            action.on_arrays(arrays.data());
            scope.end({});
        } else {
            for (const Reading& input : action.inputs) call.inputs.push_back(read(input, memory));
        }
        for (const ValueId place : action.frees) memory[place] = {};
        if (action.step.definition && !action.on_arrays) put(action.outputs, run_step(action.step, call));
    }
    Tensors results;
    for (const Reading& reading : phase.actions.back().inputs) {
        Tensor& result =
            results.emplace_back((bit_for(results.size()) & wanted) != 0 ? read(reading, memory) : Tensor());
        if (!result.defined()) continue;
        // A result may outlive the plan's constants, should not keep the memory of a whole loop, and has no cells.
        const bool is_turned = !result.is_contiguous() && std::ranges::count(result.strides(), 0) == 0;
        if (reading.constant.defined() || (reading.layout && (is_turned || result.numel() < 4096)))
            result = copy_of(result);
    }
    for (const ValueId place : phase.actions.back().frees) memory[place] = {};
    return results;
}

std::string Plan::listing() const {
    std::string all;
    for (const Phase& phase : phases_) {
        if (phase.actions.size() > 1) all += &phase == phases_.data() ? "forward\n" : "backward\n";
        for (const Action& action : phase.actions)
            all += action.description.empty() ? "" : "  " + action.description + "\n";
    }
    return all;
}

}  // namespace spool::detail
