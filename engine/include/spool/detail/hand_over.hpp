// Recording for the ops whose cost is mostly their node. `wrt` shares each input with the tape, and the op then drops
// its own copy, at one locked instruction for each count. These ops hand their inputs over instead.
//
//     return hand_over(op, product, {{x, true}, {y, true}},
//                      [](std::size_t input, Tensor g, const auto& in) { return g * in[1 - input]; });
#pragma once

#include <array>
#include <spool/detail/op.hpp>

namespace spool::detail {

/// Like `attach` at any order, but moves the inputs' edges into the node. Returns them there: they outlive `op`.
const Edge* attach_moving(OpName name, Tensor& output, std::span<Tensor* const> inputs, std::unique_ptr<BackwardOp> op);

/// Holds the inputs' values. It gives them their history back only in a pass that records.
template <std::size_t count, class Derivative>
struct OwningOp final : BackwardOp {
    using Inputs = std::array<Tensor, count>;

    explicit OwningOp(Derivative function) : derivative(std::move(function)) {}

    void backward(BackwardContext& context) override {
        if (!grad_enabled()) return differentiate(context, values);
        Inputs with_history = values;
        for (std::size_t i = 0; i < count; ++i) TensorAccess::edge(with_history[i]) = edges[i];
        differentiate(context, with_history);
    }

    void differentiate(BackwardContext& context, const Inputs& inputs) {
        std::size_t last = count - 1;
        while (last > 0 && !context.needs_grad(last)) --last;
        for (std::size_t i = 0; i <= last; ++i) {
            if (!context.needs_grad(i)) continue;
            context.set_input_grad(
                i, derivative(i, i == last ? context.take_output_grad(0) : context.output_grad(0), inputs));
        }
    }

    [[no_unique_address]] Derivative derivative;
    Inputs values;
    const Edge* edges = nullptr;
};

struct HandedInput {
    Tensor& tensor;
    bool saves_value = false;
};

/// Ends `op` with `value`, which has no history yet. If that is recorded, the inputs are spent. The derivative is
/// `(input, g, inputs) -> gradient`, and may read those inputs whose values are saved.
template <std::size_t count, class Derivative>
Tensor hand_over(Op& op, Tensor value, const HandedInput (&inputs)[count], Derivative derivative) {
    std::array<Tensor*, count> tensors{};
    bool wanted = false;
    for (std::size_t i = 0; i < count; ++i) {
        tensors[i] = &inputs[i].tensor;
        wanted |= needs_grad(inputs[i].tensor);
    }
    if (wanted) {
        auto owner = std::make_unique<OwningOp<count, Derivative>>(std::move(derivative));
        auto& saved = *owner;
        saved.edges = attach_moving(op.name(), value, tensors, std::move(owner));
        for (std::size_t i = 0; i < count; ++i) {
            if (inputs[i].saves_value)
                TensorAccess::array_ref(saved.values[i]) = std::move(TensorAccess::array_ref(*tensors[i]));
        }
    }
    return op.result(std::move(value));
}

}  // namespace spool::detail
