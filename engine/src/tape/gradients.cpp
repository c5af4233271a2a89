#include "runtime/kernels.hpp"
#include "tape/walk.hpp"

namespace spool::detail {
namespace {

/// Stands in for the second derivative of a first-order op.
struct Refusal final : BackwardOp {
    explicit Refusal(OpName op) : name(op) {}
    void backward(BackwardContext& /*context*/) override {
        fail<GraphError>(name,
                         ": has a first derivative only; write it in differentiable ops and record it with Order::any");
    }
    OpName name;
};

struct Unrelated final : BackwardOp {
    explicit Unrelated(std::size_t inputs) : count(inputs) {}
    void backward(BackwardContext& context) override {
        const Tensor& g = context.output_grad(0);
        for (std::size_t i = 0; i < count; ++i) {
            if (context.needs_grad(i))
                context.set_input_grad(i, unrelated_zeros(context.input_shape(i), g.dtype(), {g}));
        }
    }
    Tensors push_tangents(const Tensors& /*tangents*/, const Tensors& /*outputs*/) override { return Tensors(1); }
    std::size_t count;
};

/// Whether the axes that `gradient` has in front of the input's own are those of another tensor of the op: at the same
/// place from the right, as in an elementwise op, or as its batch, as in a product.
bool leading_axes_are_explained(const Node& node, const Shape& input, const Shape& gradient) {
    const std::int64_t extra = gradient.rank() - input.rank();
    std::vector<Shape> others;
    for (const Node::Output& output : node.outputs()) others.push_back(output.shape());
    const auto below_constants = [&](const Shape& output) { return output.rank() < node.constant_rank; };
    if (gradient.rank() <= node.constant_rank && std::ranges::all_of(others, below_constants)) return true;
    for (const Edge& edge : node.inputs()) {
        if (edge) others.push_back(output_at(edge).shape());
    }
    for (std::int64_t axis = 0; axis < extra; ++axis) {
        const auto explains = [&](const Shape& other) {
            const std::int64_t from_right = axis + other.rank() - gradient.rank();
            if (from_right >= 0 && other[from_right] == gradient[axis]) return true;
            return other.rank() > extra && other != input && other[axis] == gradient[axis];
        };
        if (gradient[axis] != 1 && std::ranges::none_of(others, explains)) return false;
    }
    return true;
}

}  // namespace

void fit_to_input(const Node& node, std::size_t input, Tensor& gradient) {
    if (!gradient.defined()) fail<GraphError>(node.name, ": backward set no gradient for input ", input);
    const Node::Output& wanted = output_at(node.inputs()[input]);
    if (gradient.dtype() != wanted.dtype) gradient = cast(std::move(gradient), wanted.dtype);
    if (wanted.has_shape(gradient.shape())) return;
    const Shape shape = wanted.shape();
    if (!broadcasts_to(shape, gradient.shape()) ||
        !(node.sums_any_axes || leading_axes_are_explained(node, shape, gradient.shape()))) {
        fail<ShapeError>(node.name, ": the gradient for input ", input, " is ", gradient.shape(), " but the input is ",
                         shape, ", and no broadcast in the op explains that");
    }
    gradient = sum_to(std::move(gradient), shape);
}

void refuse_second_order(const Node& node, std::span<const Tensor> given, Tensor& derived) {
    std::vector<Tensor> sources(given.begin(), given.end());
    for (const Edge& input : node.inputs()) TensorAccess::edge(sources.emplace_back()) = input;
    derived = without_derivative(node.name, derived, sources);
}

Tensor without_derivative(OpName name, const Tensor& x, const Tensors& sources) {
    static constexpr Definition definition = general_op<[](Call c) {
        return without_derivative(c.state<OpName>(), c[0], {c.inputs().begin() + 1, c.inputs().end()});
    }>("without_derivative", [](BatchedCall& b) { return b.spread(0), b.run(); });
    Op op(definition, x, sources, with_state(name));
    return record({.name = name, .definition = &definition}, {x.detach()}, sources, std::make_unique<Refusal>(name))[0];
}

Tensor unrelated_zeros(const Shape& shape, DType dtype, const Tensors& sources) {
    static constexpr Definition definition =
        general_op<[](Call c) { return unrelated_zeros(c["shape"].as<Shape>(), c["dtype"].as<DType>(), c.inputs()); }>(
            "unrelated_zeros", [](BatchedCall& b) { return b.attribute<Shape>("shape").insert(0, b.size), b.run(); });
    Op op(definition, sources, attribute("shape", shape), attribute("dtype", dtype));
    return record(op, {zeros(shape, dtype)}, sources, std::make_unique<Unrelated>(sources.size()))[0];
}

void add_share(Tensor& sum, Tensor& share) {
    if (grad_enabled() || observed) {
        sum = add(std::move(sum), std::move(share));
    } else if (is_exclusive(sum) && sum.numel() == 1) {
        visit_float(sum.dtype(), [&]<class T>(T) { *raw_mut<T>(sum) += *raw<T>(share); });
    } else if (is_exclusive(sum) && share.is_contiguous() && sum.numel() < parallel_grain) {
        engine_kernels().add(
            {sum.dtype(), sum.numel(), {raw_mut<void>(sum)}, {raw<void>(sum), raw<void>(share)}, nullptr});
    } else {
        sum = map(engine_kernels().add, sum.dtype(), {reuse(sum), reuse(share)});
    }
}

}  // namespace spool::detail
