#include <spool/basic_ops.hpp>
#include <spool/detail/visit.hpp>
#include <spool/factories.hpp>
#include <spool/functional.hpp>
#include <spool/grad.hpp>
#include <spool/grad_mode.hpp>
#include <spool/ops/slices.hpp>
#include <spool/ops/views.hpp>

namespace spool {

using detail::fail;

namespace {

using Tensors = std::vector<Tensor>;

/// One recorded call of a function. The thread records for as long as it lives.
class Evaluation {
public:
    Evaluation(std::string_view name, const TensorFunction& function, const Tensors& inputs, bool create_graph)
        : name_(name) {
        for (const Tensor& input : inputs) {
            detail::require_floating(name, input);
            // A node of its own tells an input from another use of the same tensor.
            variables_.push_back(create_graph && input.requires_grad() ? clone(input) : variable(input));
        }
        output_ = function(variables_);
        if (!is_floating(output_.dtype())) fail(name, ": the output must be f32 or f64, not ", output_.dtype());
    }

    [[nodiscard]] const Tensor& output() const { return output_; }

    /// The gradient of `outputs` for each input.
    [[nodiscard]] Tensors pull_back(const Tensors& outputs, Tensors seeds, bool create_graph) const {
        return grad(
            outputs, variables_,
            {.seeds = std::move(seeds), .retain_graph = true, .create_graph = create_graph, .materialize_grads = true});
    }

    [[nodiscard]] Tensors gradients(bool create_graph) const {
        if (output_.numel() != 1) fail<ShapeError>(name_, ": the output must have one element, not ", output_.shape());
        return pull_back({output_}, {}, create_graph);
    }

    [[nodiscard]] Tensors jacobians(const Tensor& of, bool create_graph) const {
        const Tensor elements = flatten(of);
        std::vector<Tensors> rows(variables_.size());
        for (std::int64_t k = 0; k < elements.numel(); ++k) {
            Tensors row = pull_back({select(elements, 0, k)}, {}, create_graph);
            for (std::size_t i = 0; i < row.size(); ++i) rows[i].push_back(std::move(row[i]));
        }
        Tensors blocks;
        for (std::size_t i = 0; i < rows.size(); ++i) {
            Shape shape = of.shape();
            for (const std::int64_t size : variables_[i].shape()) shape.push_back(size);
            blocks.push_back(of.empty() ? zeros(shape, variables_[i].dtype()) : reshape(stack(rows[i]), shape));
        }
        return blocks;
    }

private:
    GradMode recording_{true};
    std::string_view name_;
    Tensors variables_;
    Tensor output_;
};

void check_directions(std::string_view name, const Tensors& inputs, const Tensors& directions) {
    if (directions.size() != inputs.size()) {
        fail<ShapeError>(name, ": ", directions.size(), " directions for ", inputs.size(), " inputs");
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (directions[i].shape() == inputs[i].shape()) continue;
        fail<ShapeError>(name, ": direction ", i, " is ", directions[i].shape(), " but its input is ",
                         inputs[i].shape());
    }
}

TensorFunction of_first(const UnaryFunction& function) {
    return [&function](const Tensors& inputs) { return function(inputs[0]); };
}

}  // namespace

ValueAndGrads value_and_grad(const TensorFunction& function, const Tensors& inputs, const DerivativeOptions& options) {
    const Evaluation call("value_and_grad", function, inputs, options.create_graph);
    return {options.create_graph ? call.output() : call.output().detach(), call.gradients(options.create_graph)};
}

Tensors jacobian(const TensorFunction& function, const Tensors& inputs, const DerivativeOptions& options) {
    const Evaluation call("jacobian", function, inputs, options.create_graph);
    return call.jacobians(call.output(), options.create_graph);
}

std::vector<Tensors> hessian(const TensorFunction& function, const Tensors& inputs, const DerivativeOptions& options) {
    const Evaluation call("hessian", function, inputs, options.create_graph);
    std::vector<Tensors> blocks;
    for (const Tensor& gradient : call.gradients(true))
        blocks.push_back(call.jacobians(gradient, options.create_graph));
    return blocks;
}

Tensor jvp(const TensorFunction& function, const Tensors& inputs, const Tensors& directions,
           const DerivativeOptions& options) {
    check_directions("jvp", inputs, directions);
    const Evaluation call("jvp", function, inputs, options.create_graph);
    // A backward pass is linear in its seed, so its own derivative is the transposed map, whatever the seed's value.
    const Tensor seed = variable(zeros_like(call.output()));
    return grad(call.pull_back({call.output()}, {seed}, true), Tensors{seed},
                {.seeds = directions, .create_graph = options.create_graph, .materialize_grads = true})[0];
}

Tensors vjp(const TensorFunction& function, const Tensors& inputs, const Tensor& seed,
            const DerivativeOptions& options) {
    const Evaluation call("vjp", function, inputs, options.create_graph);
    if (seed.shape() != call.output().shape()) {
        fail<ShapeError>("vjp: the seed is ", seed.shape(), " but the output is ", call.output().shape());
    }
    return call.pull_back({call.output()}, {seed}, options.create_graph);
}

Tensors hvp(const TensorFunction& function, const Tensors& inputs, const Tensors& directions,
            const DerivativeOptions& options) {
    check_directions("hvp", inputs, directions);
    const Evaluation call("hvp", function, inputs, options.create_graph);
    return call.pull_back(call.gradients(true), directions, options.create_graph);  // The Hessian is symmetric.
}

ValueAndGrad value_and_grad(const UnaryFunction& function, const Tensor& input, const DerivativeOptions& options) {
    const auto [value, grads] = value_and_grad(of_first(function), Tensors{input}, options);
    return {value, grads[0]};
}

Tensor jacobian(const UnaryFunction& function, const Tensor& input, const DerivativeOptions& options) {
    return jacobian(of_first(function), Tensors{input}, options)[0];
}

Tensor hessian(const UnaryFunction& function, const Tensor& input, const DerivativeOptions& options) {
    return hessian(of_first(function), Tensors{input}, options)[0][0];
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
