#include <spool/basic_ops.hpp>
#include <spool/detail/definition.hpp>
#include <spool/detail/layout.hpp>
#include <spool/detail/promote.hpp>
#include <spool/scalars/elementwise.hpp>

namespace spool::detail {
namespace {

/// A user's function, or one of its partial derivatives, as an op.
struct ElementOp {
    OpName name;
    std::shared_ptr<const ElementFunction> function;
    Differentiation wanted;

    Tensor operator()(const std::vector<Tensor>& inputs) const;

    [[nodiscard]] ElementOp by(std::size_t input) const {
        if (wanted.order == wanted.by.size()) {
            fail<GraphError>(name, ": an op made by elementwise has first and second derivatives, but no third");
        }
        ElementOp next = *this;
        next.wanted.by[next.wanted.order++] = input;
        return next;
    }
};

class ElementBackward final : public BackwardOp {
public:
    ElementBackward(ElementOp op, std::vector<Tensor> inputs) : op_(std::move(op)), inputs_(std::move(inputs)) {}

    void backward(BackwardContext& context) override {
        for (std::size_t i = 0; i < inputs_.size(); ++i) {
            if (context.needs_grad(i)) context.set_input_grad(i, op_.by(i)(inputs_) * context.output_grad(0));
        }
    }

private:
    ElementOp op_;
    std::vector<Tensor> inputs_;
};

Tensor ElementOp::operator()(const std::vector<Tensor>& inputs) const {
    static constexpr Definition definition =
        elementwise_op<[](Call c) { return c.state<ElementOp>()(c.inputs()); }>("elementwise");
    const OpScope scope(wanted.order == 0 ? name : "elementwise_backward", inputs, with_state(*this),
                        BuiltIn{&definition});
    return record({.name = scope.name(), .order = Order::any, .definition = &definition},
                  {function->evaluate(inputs, wanted)}, inputs, std::make_unique<ElementBackward>(*this, inputs))[0];
}

}  // namespace

Tensor run_elementwise(OpName name, std::shared_ptr<const ElementFunction> function, std::vector<Tensor> inputs) {
    DType dtype = DType::f32;
    Shape shape;
    for (const Tensor& x : inputs) {
        if (x.dtype() == DType::f64) dtype = DType::f64;
        shape = broadcast_shapes(name, shape, x.shape());
    }
    for (Tensor& x : inputs) x = as_type(std::move(x), dtype);
    return ElementOp{name, std::move(function), {}}(inputs);
}

}  // namespace spool::detail
