#include "program/batching.hpp"

namespace spool::detail {
namespace {

[[noreturn]] void refuse_varying_shape(std::string_view op) {
    fail<ShapeError>("vmap: the shape that ", op,
                     " gives depends on a mapped value; keep the shape and mask with where(), or write a loop");
}

/// Stops a sample before it changes what all samples share.
class SharedStateGuard final : Watcher {
    void on_slot_write(const std::shared_ptr<Slot>& /*slot*/) override {
        fail(
            "vmap: the function writes to a buffer or a parameter, which the samples share; put batch norm into eval() "
            "mode or use group norm, and write outside vmap");
    }
    void on_tape_use(TapeUse use) override {
        if (use != TapeUse::backward) return;
        fail<GraphError>(
            "vmap: the function calls backward(), and the samples share the cells; use grad() or value_and_grad()");
    }
    [[nodiscard]] bool keeps_inputs() const override { return false; }
};

Tensors sample_of(Tensors inputs, const std::vector<bool>& mapped, std::int64_t index) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (mapped[i]) inputs[i] = select(std::move(inputs[i]), 0, index);
    }
    return inputs;
}

/// Calls `part(first, count)` on runs of at most `chunk` samples, and gives `join(parts)` for each of its results.
Tensors in_runs(std::int64_t size, std::int64_t chunk, std::string_view cause, const auto& part, const auto& join) {
    std::vector<Tensors> parts;
    for (std::int64_t first = 0; first < size; first += chunk) {
        Tensors results = part(first, std::min(chunk, size - first));
        if (first == 0) parts.resize(results.size());
        if (results.size() != parts.size()) refuse_varying_shape(cause);
        for (auto each = parts.begin(); Tensor & result : results) {
            // Throws now, and not when the memory is full, if there is no room for `size` such samples.
            if (first == 0 && result.defined()) allocate({size, result.numel() / chunk}, result.dtype());
            each++->push_back(std::move(result));
        }
    }
    Tensors joined;
    for (Tensors& each : parts) joined.push_back(join(std::exchange(each, {})));
    return joined;
}

/// By the op's rule, or else by its twin, or else sample by sample.
Tensors run_step(OpEvent& call, BatchedCall& batch) {
    const Definition& definition = *call.details.definition;
    const BatchRule rule = definition.batch || definition.form != OpForm::elementwise ? definition.batch : broadcasting;
    if (Tensors outputs = rule ? rule(batch) : Tensors(); !outputs.empty()) return outputs;
    const Tensors inputs = std::move(call.inputs);
    std::vector<bool> mapped;
    for (int i = 0; i < std::ssize(inputs); ++i) mapped.push_back(batch.is_mapped(i));
    const auto on_sample = [&](const Tensors& sample) {
        call.inputs = sample;
        return (definition.twin ? definition.twin : definition.run)(call);
    };
    if (definition.twin) return map_samples(on_sample, inputs, mapped, batch.size, batch.size);
    return loop_over(batch.size, call.name, [&](std::int64_t i) { return on_sample(sample_of(inputs, mapped, i)); });
}

}  // namespace

bool pass_needs(const TracedStep& step, std::vector<bool>& needed, bool keeps_draws) {
    const Effects effects = step.definition ? step.definition->effects : Effects();
    const auto is_needed = [&](ValueId id) { return id != 0 && needed[id]; };
    if (!effects.checks && !(keeps_draws && effects.draws) && std::ranges::none_of(step.outputs, is_needed))
        return false;
    for (const Use& use : step.inputs) needed[use.value] = true;
    return true;
}

std::vector<bool> mark_dead_steps(Program& program, bool keeps_draws) {
    std::vector<bool> needed(program.values.size());
    for (const Use& use : program.results) needed[use.value] = true;
    for (TracedStep& step : program.steps | std::views::reverse) {
        const bool is_live = pass_needs(step, needed, keeps_draws);
        if (is_live && !step.repeatable && program.obstacle.empty()) program.obstacle = step.within;
        step.repeatable &= is_live;
    }
    return needed;
}

Traced trace_sample(const TensorsFunction& function, Tensors sample, const std::vector<bool>& mapped,
                    const TraceOptions& options) {
    const SharedStateGuard guard;
    Traced traced = trace(function, std::move(sample), mapped, options);
    Program& program = traced.program;
    for (const TracedStep& step : program.steps) {
        if (step.definition && step.definition->effects.sizes) refuse_varying_shape(step.within);
    }
    if (!program.reading_op.empty()) {
        program.obstacle = program.reading_op;
    } else if (!program.reads.empty() && program.obstacle.empty()) {
        fail("vmap: the function takes a mapped value, of shape ", program.values[program.reads[0].value].shape,
             ", out of its tensor, and might branch on it; choose with where(), or write a loop");
    }
    mark_dead_steps(program, false);
    std::erase_if(program.steps, [](const TracedStep& step) { return !step.repeatable; });
    return traced;
}

Tensors run_batch(const Program& program, Tensors mapped_inputs, std::int64_t size, const Basis& basis) {
    PoolVector<Tensor> values(program.values.size());
    std::ranges::move(mapped_inputs, values.begin() + 1);
    PoolVector<int> uses(values.size());  // A value goes with its last use, so that an op may take over its buffer.
    for (const TracedStep& step : program.steps) {
        for (const Use& use : step.inputs) ++uses[use.value];
    }
    for (const Use& use : program.results) ++uses[use.value];
    const auto described = [&](ValueId id) {
        return BatchedCall::Sample{&program.values[id].shape, program.values[id].follows == Follows::input};
    };
    const auto take = [&](const Use& use) {
        const auto [shape, mapped] = described(use.value);
        Tensor x = !mapped                 ? program.values[use.value].constant
                   : --uses[use.value] > 0 ? values[use.value]
                                           : std::move(values[use.value]);
        if (!use.keeps_history) TensorAccess::edge(x) = {};
        const bool fits = !mapped || (x.dim() > 0 && x.shape()[0] == size &&
                                      std::ranges::equal(x.shape() | std::views::drop(1), *shape));
        if (fits) return x;
        Shape batched = *shape;
        batched.insert(0, size);
        return reshape(std::move(x), batched);
    };

    OpEvent call;
    PoolVector<BatchedCall::Sample> inputs;
    PoolVector<BatchedCall::Sample> outputs;
    for (const TracedStep& step : program.steps) {
        const GradMode mode(step.records && grad_enabled());
        call.name = step.name;
        call.attributes = step.attributes;
        call.details = {.definition = step.definition, .state = step.state};
        inputs.clear();
        outputs.clear();
        for (const Use& use : step.inputs) {
            call.inputs.push_back(take(use));
            inputs.push_back(described(use.value));
        }
        for (const ValueId id : step.outputs) outputs.push_back(described(id));
        BatchedCall batch(call, size, inputs, outputs, basis);
        Tensors results = run_step(call, batch);
        call.inputs.clear();
        for (std::size_t k = 0; k < step.outputs.size(); ++k) {
            if (step.outputs[k] != 0 && uses[step.outputs[k]] > 0) values[step.outputs[k]] = std::move(results.at(k));
        }
    }
    Tensors results;
    for (const Use& use : program.results) {
        results.push_back(take(use));
        if (use.value != 0 && !described(use.value).mapped) results.back() = repeated(results.back(), size);
    }
    return results;
}

Tensors map_samples(const TensorsFunction& function, const Tensors& inputs, const std::vector<bool>& mapped,
                    std::int64_t size, std::int64_t chunk) {
    Tensors sample = sample_of(inputs, mapped, 0);
    const std::uint64_t mark = mark_tape();
    Traced first = trace_sample(function, std::move(sample), mapped);
    if (first.program.obstacle.empty()) {
        try {
            return in_chunks(size, chunk, [&](std::int64_t start, std::int64_t count) {
                Tensors part;
                for (std::size_t i = 0; i < inputs.size(); ++i) {
                    if (mapped[i]) part.push_back(count == size ? inputs[i] : narrow(inputs[i], 0, start, count));
                }
                return run_batch(first.program, std::move(part), count);
            });
        } catch (const Error&) {  // The function may catch it. If not, the loop meets it again, and at its own sample.
            rethrow_unless_a_loop_helps();
            first.program.obstacle = "an error";
        }
    }
    return loop_over(size, first.program.obstacle, [&](std::int64_t index) {
        Tensors own = index == 0 ? first.results : function(sample_of(inputs, mapped, index));
        // A history that ends at the sample's own variables would only hold memory.
        for (Tensor& result : own) {
            if (nesting.keeps_tape && boundary_of({&result, 1}, mark).empty()) result = result.detach();
        }
        return own;
    });
}

Tensors stacked(std::int64_t size, std::string_view cause, const std::function<Tensors(std::int64_t)>& one) {
    const auto differ = [](const Tensor& a, const Tensor& b) {
        return a.defined() != b.defined() || (a.defined() && a.shape() != b.shape());
    };
    const auto join = [&](const Tensors& parts) {
        if (std::ranges::adjacent_find(parts, differ) != parts.end()) refuse_varying_shape(cause);
        return parts[0].defined() ? stack(parts) : Tensor();
    };
    return in_runs(size, 1, cause, [&](std::int64_t sample, std::int64_t /*count*/) { return one(sample); }, join);
}

Tensors loop_over(std::int64_t size, std::string_view cause, const std::function<Tensors(std::int64_t)>& one) {
    Op scope(OpName(text("vmap loop: ", cause)));
    return scope.results(stacked(size, cause, one));
}

Tensors in_chunks(std::int64_t size, std::int64_t chunk,
                  const std::function<Tensors(std::int64_t, std::int64_t)>& part) {
    return chunk >= size ? part(0, size)
                         : in_runs(size, chunk, "vmap", part, [](const Tensors& all) { return cat(all); });
}

void rethrow_unless_a_loop_helps() try { throw; } catch (const MemoryError&) {
    throw;
} catch (const TangentLevel::Refused&) {
    throw;
} catch (const Error&) {
}

}  // namespace spool::detail
