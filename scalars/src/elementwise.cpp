#include <spool/basic_ops.hpp>
#include <spool/detail/composing.hpp>
#include <spool/scalars/elementwise.hpp>

#include "compile/row_lanes.hpp"

namespace spool::detail {
namespace {

/// A user's function, or one of its partial derivatives, as an op.
struct ElementOp {
    OpName name;
    ElementFunction function;
    Differentiation wanted;

    Tensor operator()(const std::vector<Tensor>& inputs) const {
        static constexpr Definition definition =
            elementwise_op<[](Call c) { return c.state<ElementOp>()(c.inputs()); }>("elementwise");
        const OpScope scope(wanted.order == 0 ? name : "elementwise_backward", inputs, with_state(*this),
                            BuiltIn{&definition});
        auto derivative = backward_of([op = *this, inputs](BackwardContext& context) {
            for (std::size_t i = 0; i < inputs.size(); ++i) {
                if (context.needs_grad(i)) context.set_input_grad(i, op.by(i)(inputs) * context.output_grad(0));
            }
        });
        return record({.name = scope.name(), .order = Order::any, .definition = &definition},
                      {function.evaluate(function.object.get(), inputs, wanted)}, inputs, std::move(derivative))[0];
    }

    [[nodiscard]] ElementOp by(std::size_t input) const {
        if (wanted.order == wanted.by.size()) {
            fail<GraphError>(name, ": an op made by elementwise has first and second derivatives, but no third");
        }
        ElementOp next = *this;
        next.wanted.by[next.wanted.order++] = input;
        return next;
    }
};

}  // namespace

Tensor evaluate_in_lanes(Paths& paths, const SymbolicFunction& function, const std::vector<Tensor>& inputs,
                         Differentiation wanted) {
    Shape shape;
    for (const Tensor& x : inputs) shape = broadcast_shapes("elementwise", shape, x.shape());
    if (wanted.order > 1 || shape.numel() < 2 * rows_at_once) return {};
    const NoGrad no_grad;
    const Tensor rows = allocate({shape.numel(), inputs.size()}, DType::f64), values = allocate(shape, DType::f64);
    Strides strides = row_major_strides(shape);
    for (std::int64_t& stride : strides) stride *= std::ssize(inputs);
    for (std::int64_t k = 0; const Tensor& x : inputs)
        copy_into(view(rows, shape, strides, k++), broadcast_to(x.to(DType::f64), shape));
    const RowData data(rows, zeros({0}));
    RowNumbers left = data.all();
    const RowLanes lanes(paths, function, data, {}, raw_mut<double>(values), left, 2);
    if (!left.empty()) return {};
    if (wanted.order == 0) return values.to(inputs[0].dtype());
    const Tensor slopes = allocate(rows.shape(), DType::f64);
    std::fill_n(raw_mut<double>(values), values.numel(), 1.0);
    lanes.pull_back(data, raw<double>(values), raw_mut<double>(slopes), nullptr, left);
    if (!left.empty()) return {};
    return packed(view(slopes, shape, strides, static_cast<std::int64_t>(wanted.by[0]))).to(inputs[0].dtype());
}

Tensor run_elementwise(OpName name, ElementFunction function, std::vector<Tensor> inputs) {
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
