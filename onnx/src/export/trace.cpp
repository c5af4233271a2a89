#include "export/trace.hpp"

#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

Look look_at(const OpEvent& op) {
    if (op.backward || op.tangent) refuse("the model takes a gradient, which a graph cannot");
    const Definition* const definition = op.details.definition;
    // Whether `contiguous` copies depends on the sizes, so a copy is no step.
    if (definition == &clone_op || definition == &alias_op) return Look::away;
    return !op.details.built_in || own_form(definition) || users_form(op.name) ? Look::whole : Look::usual;
}

bool rearranges(const TracedStep& step) {
    static const std::set<const Definition*> ops{&cast_op,    &reshape_op,      &flatten_op, &transpose_op,
                                                 &permute_op, &broadcast_to_op, &select_op,  &unbind_op};
    return ops.contains(step.definition);
}

/// A custom op computes its value before it is recorded. Reading its own inputs, in any layout, was no branch, unless
/// only a few elements were picked out. Returns whether it dropped any such read.
bool excuse_reads(Program& program) {
    const std::size_t count = program.reads.size();
    for (std::size_t index = 0; index < program.steps.size() && !program.reads.empty(); ++index) {
        if (program.steps[index].definition) continue;
        for (const Use& input : program.steps[index].inputs) {
            std::set<ValueId> own{input.value};
            for (const TracedStep& step : std::span(program.steps).first(index)) {
                if (rearranges(step) && own.contains(step.inputs[0].value))
                    own.insert(step.outputs.begin(), step.outputs.end());
            }
            const auto is_own = [&](const Read& read) { return read.next_step <= index && own.contains(read.value); };
            std::int64_t picked = 0;
            for (const Read& read : program.reads) picked += is_own(read) ? read.picked : 0;
            if (picked == 0 || picked >= program.values[input.value].shape.numel())
                std::erase_if(program.reads, is_own);
        }
    }
    return program.reads.size() < count;
}

}  // namespace

Trace trace(const io::OnnxFunction& function, const std::vector<Tensor>& inputs, const NamedTensors& slots) {
    Tensors slot_values;
    for (const auto& [name, value] : slots) slot_values.push_back(value);
    auto [program, results] = detail::trace(function, inputs, std::vector(inputs.size(), true),
                                            {.follows_constants = true, .look = look_at, .slots = slot_values});
    if (!program.obstacle.empty()) refuse("a graph cannot follow the model through ", program.obstacle);
    Trace run{{inputs, std::move(results)}, std::move(program)};
    run.has_excused_reads = excuse_reads(run);
    if (!run.reads.empty()) {
        const std::optional<std::size_t> maker = run.values[run.reads[0].value].step;
        run.branch = maker ? text("the result of ", run.steps[*maker].within) : "an input";
    }
    for (TracedValue& value : run.values)
        value.dtype = wider(value.dtype);  // Ops read bf16 as f32, and so must a graph.
    return run;
}

}  // namespace spool::detail::onnx_export
