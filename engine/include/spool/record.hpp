// Putting an op on the tape: compute the value from detached inputs, then say how each input's gradient follows.
//
//     Tensor cube(const Tensor& x) {
//         const Tensor v = x.detach();
//         return record({.name = "cube"}, v * v * v, wrt(x, [x](const Tensor& g) { return g * 3 * x * x; }));
//     }
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <spool/detail/pool.hpp>
#include <spool/grad_mode.hpp>
#include <spool/observer.hpp>
#include <spool/tensor.hpp>
#include <type_traits>
#include <utility>
#include <vector>

namespace spool {

class Parameter;

namespace detail {
class TangentLevel;
class Walk;
}  // namespace detail

/// How often an op can be differentiated. `any` promises a derivative written in differentiable ops, on tensors
/// that were saved with their history.
enum class Order : std::uint8_t { first, any };

/// What an op's derivative has in common with the op.
enum class OpForm : std::uint8_t {
    general,      ///< Nothing.
    elementwise,  ///< An output element depends on the inputs' elements at its own place, after broadcasting.
    linear,       ///< It is linear in all floating inputs together.
    bilinear,     ///< It is linear in each of the first two inputs. A third is added to the result.
};

/// What `record` needs to know of an op.
struct OpInfo {
    OpName name = "custom";      ///< For messages, the profiler and export.
    Order order = Order::first;  ///< Whether the derivative can itself be differentiated.
    /// Lets a `BackwardOp` read `context.output`. A lambda with two arguments sets it by itself.
    bool save_outputs = false;
    /// Sums a gradient over leading axes that no input or output has, which is otherwise taken for a mistake.
    bool sums_any_axes = false;
    const detail::Definition* definition = nullptr;  ///< Set by Spool's own ops, and by `define_op`.
};

/// What one call of `BackwardOp::backward` reads and writes. Inputs and outputs count as they were given to `record`.
class BackwardContext {
public:
    /// The gradient of an output: zeros if nothing used that output.
    const Tensor& output_grad(std::size_t output) {
        if (!has_output_grad(output)) fill_with_zeros(output);
        return output_grads_[output];
    }
    /// The same, handed over, so that an op may reuse its buffer. Read the other outputs' gradients first.
    Tensor take_output_grad(std::size_t output) {
        output_grad(output);
        taken_ = true;
        return std::move(output_grads_[output]);
    }
    /// Whether anything that has a gradient used this output.
    [[nodiscard]] bool has_output_grad(std::size_t output) const {
        return output_grads_[checked_output(output)].defined();
    }
    /// The op's own output. Needs `save_outputs`.
    [[nodiscard]] Tensor output(std::size_t output) const;

    /// Whether this pass wants the input's gradient. If so, it must be set.
    [[nodiscard]] bool needs_grad(std::size_t input) const { return inputs_[checked_input(input)].needed; }
    /// A gradient of a broadcast shape is summed back to the input's, and cast to its type.
    void set_input_grad(std::size_t input, Tensor gradient) {
        inputs_[checked_input(input)].gradient = std::move(gradient);
    }
    /// Says that nothing which has a gradient depends on this input, so that its cell stays as it is.
    void set_no_input_grad(std::size_t input) { inputs_[checked_input(input)].needed = false; }
    /// The shape to which the gradient of an input that needs one will be summed.
    [[nodiscard]] Shape input_shape(std::size_t input) const;
    /// `value`, which the op saved of an input without its history, with that history again if this pass records.
    [[nodiscard]] Tensor with_history(std::size_t input, Tensor value) const;
    /// Hands over what other ops have given this input so far: undefined if nothing. An op that touches a small
    /// part of a large input adds its share to that in place, and sets the total.
    Tensor take_input_grad(std::size_t input);

private:
    friend class detail::TangentLevel;
    friend class detail::Walk;

    struct Input {
        bool needed;
        Tensor gradient;
    };

    BackwardContext(detail::Walk* walk, detail::Node& node, std::span<Tensor> output_grads, std::span<Input> inputs)
        : walk_(walk), node_(node), output_grads_(output_grads), inputs_(inputs) {}

    [[nodiscard]] std::size_t checked_input(std::size_t input) const {
        if (input >= inputs_.size()) fail_past("input", input, inputs_.size());
        return input;
    }
    [[nodiscard]] std::size_t checked_output(std::size_t output) const {
        if (output >= output_grads_.size()) fail_past("output", output, output_grads_.size());
        return output;
    }
    [[noreturn, gnu::noinline]] void fail_past(const char* kind, std::size_t index, std::size_t count) const;
    [[gnu::noinline]] void fill_with_zeros(std::size_t output);

    detail::Walk* walk_;  // Null where forward mode runs the rule.
    detail::Node& node_;
    std::span<Tensor> output_grads_;
    std::span<Input> inputs_;
    bool taken_ = false;
};

/// The class form of a derivative: several outputs, or work that the inputs' gradients share. Its members are what it
/// saves, and it is destroyed after a backward pass that does not retain the graph.
class BackwardOp : public detail::Pooled {
public:
    virtual ~BackwardOp() = default;
    /// It may be called more than once, so it leaves its members as they are.
    virtual void backward(BackwardContext& context) = 0;
    /// The forward rule: one tangent for each output, from one for each input, undefined where that is zero. Without
    /// it, or if it returns none, forward mode transposes `backward`, which needs `Order::any`.
    virtual std::vector<Tensor> push_tangents(const std::vector<Tensor>& tangents, const std::vector<Tensor>& outputs);
};

/// Whether an op on these inputs would be recorded.
template <class... Tensors>
bool needs_grad(const Tensors&... inputs) {
    return (inputs.requires_grad() || ...) && grad_enabled();
}

namespace detail {

/// A derivative that adds its share to the gradient so far: `(g, sum) -> sum + share`, where `sum` may be undefined.
template <class Function>
struct Accumulating {
    Function add_to;
};

template <class Backward, class Forward>
struct BothWays {
    Backward backward;
    Forward forward;
};

template <class Function>
struct Wrt {
    const Tensor& input;
    Function derivative;
};

template <class Function>
inline constexpr bool reads_output = std::is_invocable_v<Function&, Tensor, Tensor>;
template <class Backward, class Forward>
inline constexpr bool reads_output<BothWays<Backward, Forward>> = reads_output<Backward>;

template <class Function>
inline constexpr bool has_forward_rule = requires(Function function) { function.forward; };

/// Adds one input's share to an output's tangent, which may be undefined so far.
void add_tangent(std::vector<Tensor>& total, Tensor share);

/// The lambda of one input. It is kept only if that input needs a gradient, and so is what it saved.
template <std::size_t input, class Function>
class InputRule {
public:
    explicit InputRule(Wrt<Function>& part) : kept_(part.input.requires_grad()) {
        if (kept_) new (&function_) Function(std::move(part.derivative));
    }
    ~InputRule() {
        if (kept_) function_.~Function();
    }

    void pull(BackwardContext& context, std::size_t last) {
        if (!context.needs_grad(input)) return;
        Tensor g = input == last ? context.take_output_grad(0) : context.output_grad(0);
        if constexpr (has_forward_rule<Function>) {
            call(function_.backward, context, std::move(g));
        } else {
            call(function_, context, std::move(g));
        }
    }

    /// False if there is a tangent, but no rule for it.
    bool push(const std::vector<Tensor>& tangents, const Tensor& output, std::vector<Tensor>& total) {
        if (!tangents[input].defined()) return true;
        if constexpr (has_forward_rule<Function>) {
            if constexpr (reads_output<decltype(function_.forward)>) {
                add_tangent(total, function_.forward(tangents[input], output));
            } else {
                add_tangent(total, function_.forward(tangents[input]));
            }
        }
        return has_forward_rule<Function>;
    }

private:
    template <class Backward>
    static void call(Backward& backward, BackwardContext& context, Tensor&& g) {
        if constexpr (requires { backward.add_to; }) {
            context.set_input_grad(input, backward.add_to(std::move(g), context.take_input_grad(input)));
        } else if constexpr (reads_output<Backward>) {
            context.set_input_grad(input, backward(std::move(g), context.output(0)));
        } else {
            context.set_input_grad(input, backward(std::move(g)));
        }
    }

    union {
        Function function_;
    };
    bool kept_;
};

template <class Inputs, class... Functions>
class LambdaOp;

template <std::size_t... input, class... Functions>
class LambdaOp<std::index_sequence<input...>, Functions...> final : public BackwardOp, InputRule<input, Functions>... {
public:
    explicit LambdaOp(Wrt<Functions>&... parts) : InputRule<input, Functions>(parts)... {}

    void backward(BackwardContext& context) override {
        std::size_t last = 0;
        ((last = context.needs_grad(input) ? input : last), ...);
        (InputRule<input, Functions>::pull(context, last), ...);
    }

    std::vector<Tensor> push_tangents(const std::vector<Tensor>& tangents,
                                      const std::vector<Tensor>& outputs) override {
        if constexpr ((has_forward_rule<Functions> || ...)) {
            std::vector<Tensor> total;
            if ((InputRule<input, Functions>::push(tangents, outputs[0], total) && ...)) return total;
        }
        return BackwardOp::push_tangents(tangents, outputs);
    }
};

/// What every `record` comes to: makes the node if it is needed, points each floating output at it, and tells the
/// observers. It owns `op`, which may be null if no input needs a gradient.
void attach(const OpInfo& info, std::span<Tensor> outputs, std::span<const Tensor* const> inputs, BackwardOp* op);
/// The same, and it takes over the inputs' references to the tape.
void attach(const OpInfo& info, std::span<Tensor> outputs, std::span<Tensor> inputs, std::unique_ptr<BackwardOp> op);

}  // namespace detail

/// Pairs an input with its derivative: `(g) -> gradient`, or `(g, out) -> gradient` to get the op's own output too.
/// The lambda runs later, so it captures by value.
template <class Function>
detail::Wrt<Function> wrt(const Tensor& input, Function derivative) {
    return {input, std::move(derivative)};
}

/// The same with a forward rule, `(t)` or `(t, out)`, which takes the input's tangent to its share of the output's.
template <class Backward, class Forward>
detail::Wrt<detail::BothWays<Backward, Forward>> wrt(const Tensor& input, Backward backward, Forward forward) {
    return {input, {std::move(backward), std::move(forward)}};
}

/// A lambda that captured a `Parameter` would see its later values. Take the tensor out of it first.
template <class Function>
void wrt(const Parameter& input, Function derivative) = delete;
template <class Backward, class Forward>
void wrt(const Parameter& input, Backward backward, Forward forward) = delete;

/// Returns `value` as the output of an op with one `wrt` for each input. It throws if `value` has a history that does
/// not pass through those inputs, since that gradient would be lost.
template <class... Functions>
Tensor record(OpInfo info, Tensor value, detail::Wrt<Functions>... parts) {
    using Derivative = detail::LambdaOp<std::index_sequence_for<Functions...>, Functions...>;
    info.save_outputs = ((detail::reads_output<Functions> && parts.input.requires_grad()) || ...);
    const Tensor* const inputs[] = {&parts.input...};
    detail::attach(info, {&value, 1}, inputs, needs_grad(parts.input...) ? new Derivative(parts...) : nullptr);
    return value;
}

/// The class form. Attaches `op` to the floating ones of `outputs`, and returns them. Undefined inputs are allowed.
std::vector<Tensor> record(const OpInfo& info, std::vector<Tensor> outputs, const std::vector<Tensor>& inputs,
                           std::unique_ptr<BackwardOp> op);

/// The same for one output and a braced list of inputs.
template <std::same_as<Tensor> Output, std::size_t count>
Tensor record(const OpInfo& info, Output value, Tensor (&&inputs)[count], std::unique_ptr<BackwardOp> op) {
    detail::attach(info, {&value, 1}, inputs, std::move(op));
    return value;
}

}  // namespace spool
