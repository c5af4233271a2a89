#include "evaluation.hpp"

namespace spool::detail {
namespace {

Tensor call_nested(const TensorFunction& function, const Tensors& inputs) {
    const Replace<bool> nested(nesting.differentiated, true);
    return function(inputs);
}

}  // namespace

Evaluation::Evaluation(std::string_view name, const TensorFunction& function, const Tensors& inputs,
                       const DerivativeOptions& options)
    : name_(name), has_history_(keeps_history(options)) {
    for (const Tensor& given : inputs) {
        const Tensor input = widen(given);
        require_floating(name, input);
        // A node of its own tells an input from another use of the same tensor.
        variables_.push_back(has_history_ && input.requires_grad() ? alias(input) : variable(input));
    }
    output_ = call_nested(function, variables_);
    if (!is_floating(output_.dtype())) fail(name, ": the output must be f32 or f64, not ", output_.dtype());
}

Tensors Evaluation::gradients(bool create_graph) const {
    if (output_.numel() != 1) fail<ShapeError>(name_, ": the output must have one element, not ", output_.shape());
    return pull_back({output_}, variables_, {}, create_graph);
}

Tensors pull_back(const Tensors& outputs, const Tensors& inputs, Tensors seeds, bool create_graph) {
    const Replace<bool> as_asked(nesting.differentiated, create_graph);
    return grad(
        outputs, inputs,
        {.seeds = std::move(seeds), .retain_graph = true, .create_graph = create_graph, .materialize_grads = true});
}

Transposed::Transposed(const Tensor& output, const Tensors& inputs)
    : seed_(variable(generic_seed(output))), gradients_(pull_back({output}, inputs, {seed_}, true)) {}

Tensor Transposed::push(Tensors directions, bool create_graph, std::size_t first) const {
    const auto start = gradients_.begin() + static_cast<std::ptrdiff_t>(first);
    const Tensors gradients(start, start + std::ssize(directions));
    return pull_back(gradients, {seed_}, std::move(directions), create_graph)[0];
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
