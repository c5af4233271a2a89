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

/// One recorded call. The thread records for as long as it lives.
class Evaluation {
public:
    Evaluation(std::string_view name, const TensorFunction& function, const Tensors& inputs,
               const DerivativeOptions& options);

    [[nodiscard]] bool has_history() const { return has_history_; }
    [[nodiscard]] const Tensors& variables() const { return variables_; }
    [[nodiscard]] const Tensor& output() const { return output_; }
    [[nodiscard]] Tensor value() const { return has_history_ ? output_ : output_.detach(); }
    /// The gradient of an output of one element, for each input.
    [[nodiscard]] Tensors gradients(bool create_graph) const;

private:
    std::string_view name_;
    bool has_history_;
    GradMode recording_{true};
    Replace<bool> taping_{nesting.keeps_tape, true};
    Tensors variables_;
    Tensor output_;
};

/// The gradient of `outputs` for each of `inputs`, or zeros. The graph stays.
Tensors pull_back(const Tensors& outputs, const Tensors& inputs, Tensors seeds, bool create_graph);

/// A backward pass is linear in its seed, so its own backward pass pushes directions forward, whatever the seed's
/// value.
class Transposed {
public:
    Transposed(const Tensor& output, const Tensors& inputs);

    /// The output's tangent, for directions of the inputs from `first` on.
    [[nodiscard]] Tensor push(Tensors directions, bool create_graph, std::size_t first = 0) const;

private:
    Tensor seed_;
    Tensors gradients_;
};

/// Forward mode alone. An undefined direction is zero. Gives nothing, and leaves no side effect, where it cannot go on.
std::optional<ValueAndTangent> try_forward(const TensorFunction& function, const Tensors& inputs,
                                           const Tensors& directions, bool has_history);

inline TensorFunction of_first(const UnaryFunction& function) {
    return [&function](const Tensors& inputs) { return function(inputs[0]); };
}

}  // namespace spool::detail
