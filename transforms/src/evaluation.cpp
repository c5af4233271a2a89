#include "evaluation.hpp"

namespace spool::detail {
namespace {

Tensor call_nested(const TensorFunction& function, const Tensors& inputs) {
    const Replace<bool> nested(nesting.differentiated, true);
    return function(inputs);
}

}  // namespace

Evaluation::Evaluation(std::string_view caller, const TensorFunction& function, const Tensors& inputs,
                       const DerivativeOptions& options)
    : name(caller), has_history(keeps_history(options)) {
    for (const Tensor& given : inputs) {
        const Tensor input = widen(given);
        require_floating(name, input);
        // A node of its own tells an input from another use of the same tensor.
        variables.push_back(has_history && input.requires_grad() ? alias(input) : variable(input));
    }
    output = call_nested(function, variables);
    if (!is_floating(output.dtype())) fail(name, ": the output must be f32 or f64, not ", output.dtype());
}

Tensors Evaluation::gradients(bool create_graph) const {
    if (output.numel() != 1) fail<ShapeError>(name, ": the output must have one element, not ", output.shape());
    return pull_back({output}, variables, {}, create_graph);
}

Tensors pull_back(const Tensors& outputs, const Tensors& inputs, Tensors seeds, bool create_graph) {
    const Replace<bool> as_asked(nesting.differentiated, create_graph);
    return grad(
        outputs, inputs,
        {.seeds = std::move(seeds), .retain_graph = true, .create_graph = create_graph, .materialize_grads = true});
}

PushForward Evaluation::transposed(const Tensor& result) const {
    const Tensor seed = variable(generic_seed(result));
    return [this, seed, pulled = pull_back({result}, variables, {seed}, true)](std::size_t first, Tensors directions) {
        const Tensors moving(pulled.data() + first, pulled.data() + first + directions.size());
        return pull_back(moving, {seed}, std::move(directions), has_history)[0];
    };
}

std::optional<ValueAndTangent> try_forward(const TensorFunction& function, const Tensors& inputs,
                                           const Tensors& directions, bool has_history) {
    const SideEffects effects;
    const GradMode recording(true);
    const Replace<bool> taping(nesting.keeps_tape, nesting.keeps_tape && has_history);
    const auto given = [has_history](const Tensor& x) { return widen(has_history ? x : x.detach()); };
    TangentLevel level;
    try {
        Tensors seeded;
        for (std::size_t i = 0; i < inputs.size(); ++i) {
            seeded.push_back(directions[i].defined() ? level.seed(given(inputs[i]), given(directions[i]))
                                                     : given(inputs[i]));
        }
        const Tensor output = call_nested(function, seeded);
        const Tensor tangent = level.tangent_of(output);
        return ValueAndTangent{given(output), tangent.defined() ? given(tangent) : zeros_like(output)};
    } catch (const TangentLevel::Refused& refusal) {
        if (refusal.level != &level) throw;
        effects.before().put_back();
        return std::nullopt;
    }
}

}  // namespace spool::detail
