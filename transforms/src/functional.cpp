#include <spool/functional.hpp>

#include "evaluation.hpp"

namespace spool {

using namespace detail;

namespace {

void check_directions(std::string_view name, const Tensors& inputs, const Tensors& directions) {
    if (directions.size() != inputs.size()) {
        fail<ShapeError>(name, ": ", directions.size(), " directions for ", inputs.size(), " inputs");
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (!is_bf16(inputs[i])) require_floating(name, inputs[i]);
        if (directions[i].shape() == inputs[i].shape()) continue;
        fail<ShapeError>(name, ": direction ", i, " is ", directions[i].shape(), " but its input is ",
                         inputs[i].shape());
    }
}

}  // namespace

ValueAndGrads value_and_grad(const TensorFunction& function, const Tensors& inputs, const DerivativeOptions& options) {
    const Evaluation call("value_and_grad", function, inputs, options);
    return {call.value(), call.gradients(call.has_history)};
}

ValueAndTangent value_and_jvp(const TensorFunction& function, const Tensors& inputs, const Tensors& directions,
                              const DerivativeOptions& options) {
    check_directions("jvp", inputs, directions);
    if (auto result = try_forward(function, inputs, directions, keeps_history(options))) {
        if (!is_floating(result->value.dtype()))
            fail("jvp: the output must be f32 or f64, not ", result->value.dtype());
        return *std::move(result);
    }
    // The tape shows whether the output depends on what refused. If it does, this throws too.
    const Evaluation call("jvp", function, inputs, options);
    return {call.value(), call.transposed(call.output)(0, directions)};
}

Tensor jvp(const TensorFunction& function, const Tensors& inputs, const Tensors& directions,
           const DerivativeOptions& options) {
    return value_and_jvp(function, inputs, directions, options).tangent;
}

Tensors vjp(const TensorFunction& function, const Tensors& inputs, const Tensor& seed,
            const DerivativeOptions& options) {
    const Evaluation call("vjp", function, inputs, options);
    if (seed.shape() != call.output.shape()) {
        fail<ShapeError>("vjp: the seed is ", seed.shape(), " but the output is ", call.output.shape());
    }
    return pull_back({call.output}, call.variables, {seed}, call.has_history);
}

Tensors hvp(const TensorFunction& function, const Tensors& inputs, const Tensors& directions,
            const DerivativeOptions& options) {
    check_directions("hvp", inputs, directions);
    const Evaluation call("hvp", function, inputs, options);
    // The Hessian is symmetric.
    return pull_back(call.gradients(true), call.variables, directions, call.has_history);
}

ValueAndGrad value_and_grad(const UnaryFunction& function, const Tensor& input, const DerivativeOptions& options) {
    const auto [value, grads] = value_and_grad(of_first(function), Tensors{input}, options);
    return {value, grads[0]};
}

ValueAndTangent value_and_jvp(const UnaryFunction& function, const Tensor& input, const Tensor& direction,
                              const DerivativeOptions& options) {
    return value_and_jvp(of_first(function), Tensors{input}, Tensors{direction}, options);
}

Tensor jvp(const UnaryFunction& function, const Tensor& input, const Tensor& direction,
           const DerivativeOptions& options) {
    return jvp(of_first(function), Tensors{input}, Tensors{direction}, options);
}

Tensor vjp(const UnaryFunction& function, const Tensor& input, const Tensor& seed, const DerivativeOptions& options) {
    return vjp(of_first(function), Tensors{input}, seed, options)[0];
}

Tensor hvp(const UnaryFunction& function, const Tensor& input, const Tensor& direction,
           const DerivativeOptions& options) {
    return hvp(of_first(function), Tensors{input}, Tensors{direction}, options)[0];
}

}  // namespace spool
