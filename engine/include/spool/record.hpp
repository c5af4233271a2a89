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
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace spool {

class Parameter;

namespace detail {
class Walk;
}

/// How often an op can be differentiated. `any` promises a derivative written in differentiable ops, on tensors
/// that were saved with their history.
enum class Order : std::uint8_t { first, any };

struct OpInfo {
    OpName name = "custom";
    Order order = Order::first;
    /// Lets a `BackwardOp` read `context.output`. A lambda with two arguments sets it by itself.
    bool save_outputs = false;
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
    /// Hands over what other ops have given this input so far: undefined if nothing. An op that touches a small
    /// part of a large input adds its share to that in place, and sets the total.
    Tensor take_input_grad(std::size_t input);

private:
    friend class detail::Walk;

    struct Input {
        bool needed;
        Tensor gradient;
    };

    BackwardContext(detail::Walk& walk, detail::Node& node, std::span<Tensor> output_grads, std::span<Input> inputs)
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

    detail::Walk& walk_;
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
    virtual void backward(BackwardContext& context) = 0;
};

/// Whether an op on these inputs would be recorded.
template <class... Tensors>
bool needs_grad(const Tensors&... inputs) {
    return (inputs.requires_grad() || ...) && grad_enabled();
}

/// Attaches `op` to the floating ones of `outputs`, and returns them. Undefined inputs are allowed.
std::vector<Tensor> record(const OpInfo& info, std::vector<Tensor> outputs, const std::vector<Tensor>& inputs,
                           std::unique_ptr<BackwardOp> op);

namespace detail {

/// A derivative that adds its share to the gradient so far: `(g, sum) -> sum + share`, where `sum` may be undefined.
template <class Function>
struct Accumulating {
    Function add_to;
};

template <class Function>
struct Wrt {
    const Tensor& input;
    Function derivative;
};

template <class Function>
inline constexpr bool reads_output = std::is_invocable_v<Function&, Tensor, Tensor>;

/// Runs one lambda for each input. It keeps only those whose input needs a gradient, and so only what they saved.
template <class... Functions>
class LambdaOp final : public BackwardOp {
public:
    explicit LambdaOp(Wrt<Functions>&... parts) : LambdaOp(std::index_sequence_for<Functions...>(), parts...) {}

    void backward(BackwardContext& context) override { run_all(context, std::index_sequence_for<Functions...>()); }

private:
    template <std::size_t... input>
    explicit LambdaOp(std::index_sequence<input...> /*inputs*/, Wrt<Functions>&... parts) {
        ((parts.input.requires_grad() ? void(std::get<input>(functions_).emplace(std::move(parts.derivative)))
                                      : void()),
         ...);
    }

    template <std::size_t... input>
    void run_all(BackwardContext& context, std::index_sequence<input...> /*inputs*/) {
        const bool needed[] = {context.needs_grad(input)...};
        std::size_t last = 0;
        ((last = needed[input] ? input : last), ...);
        ((needed[input] ? run<input>(context, input == last) : void()), ...);
    }

    template <std::size_t input>
    void run(BackwardContext& context, bool last) {
        auto& function = *std::get<input>(functions_);
        const auto gradient = [&] { return last ? context.take_output_grad(0) : context.output_grad(0); };
        if constexpr (requires { function.add_to; }) {
            context.set_input_grad(input, function.add_to(gradient(), context.take_input_grad(input)));
        } else if constexpr (reads_output<decltype(function)>) {
            context.set_input_grad(input, function(gradient(), context.output(0)));
        } else {
            context.set_input_grad(input, function(gradient()));
        }
    }

    std::tuple<std::optional<Functions>...> functions_;
};

/// Makes the node, and points each floating output at it.
void attach(const OpInfo& info, std::span<Tensor> outputs, std::span<const Tensor* const> inputs,
            std::unique_ptr<BackwardOp> op);

template <class... Functions>
void attach_lambdas(OpInfo info, Tensor& value, Wrt<Functions>&... parts) {
    if (!needs_grad(parts.input...)) {
        TensorAccess::edge(value) = {};
        return;
    }
    info.save_outputs = ((reads_output<Functions> && parts.input.requires_grad()) || ...);
    const Tensor* const inputs[] = {&parts.input...};
    attach(info, {&value, 1}, inputs, std::make_unique<LambdaOp<Functions...>>(parts...));
}

}  // namespace detail

/// Pairs an input with its derivative: `(g) -> gradient`, or `(g, out) -> gradient` to get the op's own output too.
/// The lambda runs later, so it captures by value.
template <class Function>
detail::Wrt<Function> wrt(const Tensor& input, Function derivative) {
    return {input, std::move(derivative)};
}

/// A lambda that captured a `Parameter` would see its later values. Take the tensor out of it first.
template <class Function>
void wrt(const Parameter& input, Function derivative) = delete;

/// Returns `value` as the output of an op with one `wrt` for each input.
template <class... Functions>
Tensor record(const OpInfo& info, Tensor value, detail::Wrt<Functions>... parts) {
    detail::attach_lambdas(info, value, parts...);
    if (detail::observed) [[unlikely]] {
        detail::report_recorded(info.name, {parts.input...}, {value});
    }
    return value;
}

}  // namespace spool
