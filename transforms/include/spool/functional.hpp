// Derivatives of functions: gradients, Jacobians, Hessians and their products with vectors.
//
//     const auto cubes = [](const Tensor& x) { return pow(x, 3); };
//     jacobian(cubes, tensor({1.0, 2.0}));  // [[3, 0], [0, 12]]
//
// Each takes a function of one floating tensor, or of a vector of them. The inputs need not be variables, no cell is
// written, and `NoGrad` makes no difference. Where the output does not depend on an input, the derivative is zeros.
// These functions and `vmap` nest in any order.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <spool/tensor.hpp>
#include <vector>

namespace spool {

/// A function of one tensor.
using UnaryFunction = std::function<Tensor(const Tensor&)>;
/// A function of several tensors.
using TensorFunction = std::function<Tensor(const std::vector<Tensor>&)>;

/// Whether a Jacobian is found by columns, with one pass for each input element, or by rows.
enum class JacobianMode : std::uint8_t { automatic, forward, reverse };

/// The options of all functions in this header.
struct DerivativeOptions {
    /// Keeps the result's history, so that it can be differentiated again. Otherwise it is a constant, except to a
    /// transform around this one.
    bool create_graph = false;
    /// For `jacobian` and `hessian`. By default the side with fewer elements.
    JacobianMode mode = JacobianMode::automatic;
    /// How many of their rows or columns share a pass. By default as many as fit into 64 MB.
    std::optional<std::int64_t> chunk_size{};
};

/// What `value_and_jvp` gives.
struct ValueAndTangent {
    Tensor value;    ///< The function's output.
    Tensor tangent;  ///< The output's derivative along the direction.
};

/// What `value_and_grad` gives for one input.
struct ValueAndGrad {
    Tensor value;  ///< The function's output.
    Tensor grad;   ///< In the input's shape.
};

/// What `value_and_grad` gives for several inputs.
struct ValueAndGrads {
    Tensor value;               ///< The function's output.
    std::vector<Tensor> grads;  ///< One for each input.
};

/// The output and its gradient, for a function with one output element.
ValueAndGrad value_and_grad(const UnaryFunction& function, const Tensor& input, const DerivativeOptions& options = {});
ValueAndGrads value_and_grad(const TensorFunction& function, const std::vector<Tensor>& inputs,
                             const DerivativeOptions& options = {});

/// The derivative of each output element by each input element. It has the output's dimensions, then the input's.
Tensor jacobian(const UnaryFunction& function, const Tensor& input, const DerivativeOptions& options = {});
std::vector<Tensor> jacobian(const TensorFunction& function, const std::vector<Tensor>& inputs,
                             const DerivativeOptions& options = {});

/// The second derivatives of a function with one output element. Block `[i][j]` has the dimensions of input `i`, then
/// those of input `j`.
Tensor hessian(const UnaryFunction& function, const Tensor& input, const DerivativeOptions& options = {});
std::vector<std::vector<Tensor>> hessian(const TensorFunction& function, const std::vector<Tensor>& inputs,
                                         const DerivativeOptions& options = {});

/// The output, and the Jacobian times `direction`, which has the input's shape. This is forward mode: it keeps no tape.
/// If the function calls `grad` itself, or an op's forward rule refuses, it is called again and goes backward twice.
ValueAndTangent value_and_jvp(const UnaryFunction& function, const Tensor& input, const Tensor& direction,
                              const DerivativeOptions& options = {});
ValueAndTangent value_and_jvp(const TensorFunction& function, const std::vector<Tensor>& inputs,
                              const std::vector<Tensor>& directions, const DerivativeOptions& options = {});

/// That product alone.
Tensor jvp(const UnaryFunction& function, const Tensor& input, const Tensor& direction,
           const DerivativeOptions& options = {});
Tensor jvp(const TensorFunction& function, const std::vector<Tensor>& inputs, const std::vector<Tensor>& directions,
           const DerivativeOptions& options = {});

/// `seed`, which has the output's shape, times the Jacobian.
Tensor vjp(const UnaryFunction& function, const Tensor& input, const Tensor& seed,
           const DerivativeOptions& options = {});
std::vector<Tensor> vjp(const TensorFunction& function, const std::vector<Tensor>& inputs, const Tensor& seed,
                        const DerivativeOptions& options = {});

/// The Hessian times `direction`, in two backward passes.
Tensor hvp(const UnaryFunction& function, const Tensor& input, const Tensor& direction,
           const DerivativeOptions& options = {});
std::vector<Tensor> hvp(const TensorFunction& function, const std::vector<Tensor>& inputs,
                        const std::vector<Tensor>& directions, const DerivativeOptions& options = {});

}  // namespace spool
