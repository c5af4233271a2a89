// One call of a function that a transform differentiates, on the tape or in forward mode.
#pragma once

#include <spool/functional.hpp>
#include <spool/grad.hpp>

#include "common.hpp"

namespace spool::detail {

/// Whether a transform's results need a history: on request, or for a transform around it.
inline bool keeps_history(const DerivativeOptions& options) {
    return options.create_graph || (nesting.differentiated && grad_enabled());
}

/// Gives an output's tangent, for directions of the inputs from `first` on.
using PushForward = std::function<Tensor(std::size_t first, Tensors directions)>;

/// One recorded call. The thread records for as long as it lives.
struct Evaluation {
    Evaluation(std::string_view caller, const TensorFunction& function, const Tensors& inputs,
               const DerivativeOptions& options);

    [[nodiscard]] Tensor value() const { return has_history ? output : output.detach(); }
    /// The gradient of an output of one element, for each input.
    [[nodiscard]] Tensors gradients(bool create_graph) const;
    /// A backward pass is linear in its seed, so its own backward pass pushes directions forward, whatever the seed's
    /// value. `result` is the output, or something else on its tape.
    [[nodiscard]] PushForward transposed(const Tensor& result) const;

    const std::string_view name;
    const bool has_history;
    const GradMode recording{true};
    const Replace<bool> taping{nesting.keeps_tape, true};
    Tensors variables;
    Tensor output;
};

/// The gradient of `outputs` for each of `inputs`, or zeros. The graph stays.
Tensors pull_back(const Tensors& outputs, const Tensors& inputs, Tensors seeds, bool create_graph);

/// Forward mode alone. An undefined direction is zero. Gives nothing, and leaves no side effect, where it cannot go on.
std::optional<ValueAndTangent> try_forward(const TensorFunction& function, const Tensors& inputs,
                                           const Tensors& directions, bool has_history);

inline TensorFunction of_first(const UnaryFunction& function) {
    return [&function](const Tensors& inputs) { return function(inputs[0]); };
}

}  // namespace spool::detail
