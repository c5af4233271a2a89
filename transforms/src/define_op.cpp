#include <spool/define_op.hpp>

#include "common.hpp"

namespace spool {

using namespace detail;

struct DefinedOp::Parts {
    Definition definition;
    Order order;
    Kernel kernel;
    Derivative derivative;

    void backward(BackwardContext& context, const Tensors& inputs) const {
        const Tensor& g = context.output_grad(0);
        const bool refuses = grad_enabled() && order == Order::first;
        for (std::size_t i = 0; i < inputs.size(); ++i) {
            if (!context.needs_grad(i)) continue;
            Tensor gradient = [&] {
                const GradMode mode(grad_enabled() && !refuses);
                return derivative(i, g, inputs, context.output(0));
            }();
            if (refuses && gradient.defined()) {
                Tensors sources = inputs;
                sources.push_back(g);
                gradient = without_derivative(definition.name, gradient, sources);
            }
            context.set_input_grad(i, std::move(gradient));
        }
    }
};

DefinedOp::DefinedOp(const OpDefinition& definition, Kernel kernel, Derivative derivative) {
    if (!kernel || !derivative) fail(definition.name, ": needs a kernel and a derivative");
    const BatchRule as_batch = [](BatchedCall& b) { return b.spread_all(), b.run(); };
    const bool takes_batches = definition.takes_batches && definition.form != OpForm::elementwise;
    // Nothing says that the kernel takes all values, so it runs even where its output is not used.
    const Definition own{definition.name, again<[](Call c) { return c.state<DefinedOp>()(c.inputs()); }>,
                         definition.form, takes_batches ? as_batch : nullptr, Effects{.checks = true}};
    parts_ = std::make_shared<const Parts>(Parts{own, definition.order, std::move(kernel), std::move(derivative)});
}

Tensor DefinedOp::operator()(Tensors inputs) const {
    const Definition& definition = parts_->definition;
    const bool is_elementwise = definition.form == OpForm::elementwise;
    Shape shape;
    for (Tensor& x : inputs) {
        if (x.defined()) x = widen(x);
        if (is_elementwise) shape = broadcast_shapes(definition.name, shape, x.shape());
    }
    Op op(definition, inputs, with_state(*this));
    Tensors values;
    for (const Tensor& x : inputs)
        values.push_back(!x.defined() ? x : contiguous(is_elementwise ? broadcast_to(x.detach(), shape) : x.detach()));
    Tensor value = parts_->kernel(std::move(values));
    if (!value.defined()) op.fail<Error>("its kernel gave no tensor");
    if (is_elementwise && value.shape() != shape)
        op.fail("is elementwise, but gave ", value.shape(), " for inputs of ", shape);
    auto derivative =
        backward_of([parts = parts_, inputs](BackwardContext& context) { parts->backward(context, inputs); });
    return record({.name = definition.name, .order = Order::any, .save_outputs = true, .definition = &definition},
                  {std::move(value)}, inputs, std::move(derivative))[0];
}

void detail::check_input_count(OpName name, std::size_t given, std::size_t wanted) {
    if (given != wanted) fail(name, ": takes ", wanted, " inputs, not ", given);
}

}  // namespace spool
