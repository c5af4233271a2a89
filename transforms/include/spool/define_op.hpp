// An op of your own with the standing of a built-in one: transforms know what it is, and can run it again on a batch.
//
//     const auto cube_root = define_op(
//         {.name = "cube_root", .form = OpForm::elementwise, .order = Order::any},
//         [](Tensor x) {
//             for (double& v : x.mutable_data<double>()) v = std::cbrt(v);
//             return x;
//         },
//         [](const Tensor& g, const Tensor& x, const Tensor& out) { return g / (3 * square(out)); });
#pragma once

#include <functional>
#include <memory>
#include <spool/record.hpp>
#include <vector>

namespace spool {

/// What `define_op` needs to know of an op.
struct OpDefinition {
    OpName name = "custom";         ///< For messages, the profiler and export.
    OpForm form = OpForm::general;  ///< Anything but `general` gives the op a forward rule.
    Order order = Order::first;     ///< Whether the derivative is written in differentiable ops.
    /// Whether the op takes a further first dimension on all its inputs as a batch. If neither this is set nor the op
    /// is elementwise, `vmap` calls the kernel once for each sample.
    bool takes_batches = false;
};

/// A function that `define_op` made. Copies are the same op, and any number of threads may call it.
class DefinedOp {
public:
    /// The output from the inputs, which are contiguous and have no history. Those of an elementwise op have one shape.
    using Kernel = std::function<Tensor(std::vector<Tensor> inputs)>;
    /// The gradient of one input, from that of the output, the inputs and the output.
    using Derivative =
        std::function<Tensor(std::size_t input, const Tensor& g, const std::vector<Tensor>& inputs, const Tensor& out)>;

    /// An op of any number of inputs. `define_op` is easier for a fixed number.
    DefinedOp(const OpDefinition& definition, Kernel kernel, Derivative derivative);

    /// Runs and records the op.
    Tensor operator()(std::vector<Tensor> inputs) const;
    template <std::convertible_to<Tensor>... Inputs>
    Tensor operator()(const Inputs&... inputs) const {
        return (*this)(std::vector<Tensor>{inputs...});
    }

private:
    struct Parts;
    std::shared_ptr<const Parts> parts_;
};

namespace detail {
void check_input_count(OpName name, std::size_t given, std::size_t wanted);
}

/// An op from `kernel(inputs...)`, and one `derivative(g, inputs..., out)` for each input. They run later too, so they
/// capture by value. Their results must depend on their arguments alone.
template <class Kernel, class... Derivatives>
DefinedOp define_op(const OpDefinition& definition, Kernel kernel, Derivatives... derivatives) {
    return [&]<std::size_t... i>(std::index_sequence<i...>) {
        const auto value = [kernel, name = definition.name](std::vector<Tensor> inputs) -> Tensor {
            detail::check_input_count(name, inputs.size(), sizeof...(i));
            return kernel(std::move(inputs[i])...);
        };
        const auto gradient = [derivatives...](std::size_t input, const Tensor& g, const std::vector<Tensor>& inputs,
                                               const Tensor& out) {
            const auto call = [&](const auto& derivative) -> Tensor { return derivative(g, inputs[i]..., out); };
            Tensor found;
            ((input == i ? void(found = call(derivatives)) : void()), ...);
            return found;
        };
        return DefinedOp(definition, value, gradient);
    }(std::index_sequence_for<Derivatives...>());
}

}  // namespace spool
