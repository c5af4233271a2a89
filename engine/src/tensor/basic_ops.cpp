#include <spool/detail/bfloat16.hpp>

#include "common.hpp"
#include "runtime/kernels.hpp"

namespace spool {

using namespace detail;

namespace {

/// Two single numbers need no loop.
template <class Function>
Tensor arithmetic(Function function, MapKernel EngineKernels::* kernel, MapInput a, MapInput b) {
    const Array& x = TensorAccess::array(*a.tensor);
    const Array& y = TensorAccess::array(*b.tensor);
    if (!x.shape.empty() || !y.shape.empty()) return map(engine_kernels().*kernel, x.dtype, {a, b});
    Tensor result = a.donor && x.exclusive()   ? take_value(*a.donor)
                    : b.donor && y.exclusive() ? take_value(*b.donor)
                                               : allocate(x.shape, x.dtype);
    visit_float(x.dtype, [&]<class T>(T) {
        *raw_mut<T>(result) = function(*static_cast<const T*>(elements_of(x)), *static_cast<const T*>(elements_of(y)));
    });
    return result;
}

Tensor plus(MapInput a, MapInput b) { return arithmetic(std::plus(), &EngineKernels::add, a, b); }
Tensor times(MapInput a, MapInput b) { return arithmetic(std::multiplies(), &EngineKernels::mul, a, b); }

template <class Function>
[[gnu::noinline]] Tensor on_integers(Function function, const Tensor& x, const Tensor& y) {
    return map_any([function](auto p, auto q) { return function(wrapping(p), wrapping(q)); }, x, y);
}

/// The gradients of a product's factors, each summed to its factor's shape. It is undefined if the other factor is.
using Shares = std::array<Tensor, 2>;

Shares plain_shares(const Tensor& g, const Tensor& x, const Tensor& y, const Shape& x_shape, const Shape& y_shape) {
    return {y.defined() ? sum_to(g * y, x_shape) : Tensor(), x.defined() ? sum_to(g * x, y_shape) : Tensor()};
}

/// Reads the gradient once for both, and sums that of a broadcast factor as it goes.
Shares shares_in_one_sweep(Tensor g, const Tensor& x, const Tensor& y, const Shape& x_shape, const Shape& y_shape) {
    Op op(mul_backward_op, g, x, y, attribute("x_shape", x_shape), attribute("y_shape", y_shape));
    const MapInput inputs[] = {reuse(g), y.defined() ? y : MapInput(), x.defined() ? x : MapInput()};
    MapOutput shares[] = {{y.defined(), &x_shape}, {x.defined(), &y_shape}};
    map(engine_kernels().mul_twice, g.dtype(), inputs, shares);
    op.end({&shares[0].value, &shares[1].value});
    return {std::move(shares[0].value), std::move(shares[1].value)};
}

// These two ops cost little but their nodes, so they hand their inputs over, where a lambda would copy them.

struct SumBackward final : ElementwiseOp {
    void backward(BackwardContext& context) override {
        if (context.needs_grad(0) && context.needs_grad(1)) context.set_input_grad(0, context.output_grad(0));
        context.set_input_grad(context.needs_grad(1) ? 1 : 0, context.take_output_grad(0));
    }
};

struct ProductBackward final : ElementwiseOp {
    ProductBackward(Tensor& x, Tensor& y)
        : factors{y.requires_grad() ? take_value(x) : Tensor(), x.requires_grad() ? take_value(y) : Tensor()} {}

    [[gnu::flatten]] void backward(BackwardContext& context) override {
        if (context.output_grad(0).numel() >= parallel_grain && !grad_enabled()) return in_one_sweep(context);
#pragma GCC unroll 2
        for (std::size_t input = 0; input < 2; ++input) {
            if (!context.needs_grad(input)) continue;
            Tensor g = input == 0 && context.needs_grad(1) ? context.output_grad(0) : context.take_output_grad(0);
            const Tensor& other = factors[1 - input];
            const bool needs_op = grad_enabled() || observed || is_any_thread_tracing();
            context.set_input_grad(input, needs_op ? by_op(context, std::move(g), 1 - input) : times(reuse(g), other));
        }
    }
    [[gnu::noinline]] Tensor by_op(const BackwardContext& context, Tensor g, std::size_t other) const {
        return std::move(g) * (grad_enabled() ? context.with_history(other, factors[other]) : factors[other]);
    }

    [[gnu::noinline]] void in_one_sweep(BackwardContext& context) const {
        const auto other = [&](std::size_t input) { return context.needs_grad(input) ? factors[1 - input] : Tensor(); };
        const auto shape = [&](std::size_t input) {
            return context.needs_grad(input) ? context.input_shape(input) : Shape();
        };
        Shares shares = shares_in_one_sweep(context.take_output_grad(0), other(1), other(0), shape(0), shape(1));
        for (std::size_t input = 0; input < 2; ++input) context.set_input_grad(input, std::move(shares[input]));
    }

    Tensor factors[2];
};

Tensor pass_through(Tensor g) { return g; }

template <class To, class From>
void convert_chunk(const MapChunk& chunk) {
    const auto* const in = static_cast<const From*>(chunk.in[0]);
    std::transform(in, in + chunk.count, static_cast<To*>(chunk.out[0]), [](From v) { return static_cast<To>(v); });
}

/// `bf16` converts to and from the other types by way of `f32`.
Tensor converted(const Tensor& x, DType dtype) {
    if (x.dtype() == dtype) return x.detach();
    if (is_bf16(x)) return converted(map(convert_chunk<float, BFloat16>, DType::f32, {x}), dtype);
    if (dtype == DType::bf16) return map(convert_chunk<BFloat16, float>, dtype, {converted(x, DType::f32)});
    return visit(x.dtype(), [&]<class From>(From) {
        return visit(dtype, [&]<class To>(To) { return map_as<To, From>([](From v) { return convert<To>(v); }, {x}); });
    });
}

}  // namespace

const Definition detail::add_op = elementwise_op<add>("add");
const Definition detail::mul_op = elementwise_op<mul>("mul");
const Definition detail::mul_backward_op = fused_op<shares_in_one_sweep, plain_shares>("mul_backward");
const Definition detail::cast_op = elementwise_op<cast>("cast");
const Definition detail::clone_op = elementwise_op<clone>("clone");

[[gnu::flatten, gnu::noinline]] Tensor add(Operand a, Operand b) {
    auto [x, y] = promote("add", std::move(a), std::move(b));
    Op op(add_op, x, y);
    if (!is_floating(x.dtype())) return op.result(on_integers(std::plus(), x, y));
    Tensor value = plus(reuse(x), reuse(y));
    if (!needs_grad(x, y)) return op.result(std::move(value));
    return record(op, std::move(value), {std::move(x), std::move(y)}, std::make_unique<SumBackward>());
}

[[gnu::flatten, gnu::noinline]] Tensor mul(Operand a, Operand b) {
    auto [x, y] = promote("mul", std::move(a), std::move(b));
    Op op(mul_op, x, y);
    if (!is_floating(x.dtype())) return op.result(on_integers(std::multiplies(), x, y));
    Tensor value = times(reuse(x, !needs_grad(y)), reuse(y, !needs_grad(x)));
    if (!needs_grad(x, y)) return op.result(std::move(value));
    auto derivative = std::make_unique<ProductBackward>(x, y);
    return record(op, std::move(value), {std::move(x), std::move(y)}, std::move(derivative));
}

Tensor& operator+=(Tensor& x, Operand y) { return update("add", x, std::move(y), add); }
Tensor& operator*=(Tensor& x, Operand y) { return update("mul", x, std::move(y), mul); }

Tensor cast(Tensor x, DType dtype) {
    if (x.dtype() == dtype) return alias(std::move(x));
    Op op(cast_op, x, attribute("dtype", dtype));
    Tensor value = converted(x, dtype);
    if (!is_floating(dtype)) return op.result(std::move(value));
    return record(op, std::move(value), wrt(x, pass_through));  // The walk casts it back.
}

Tensor clone(const Tensor& x) {
    Op op(clone_op, x);
    return record(op, copy_of(x), wrt(x, pass_through));
}

Tensor contiguous(Tensor x) {
    if (x.is_contiguous()) return alias(std::move(x));
    return clone(x);
}

const Definition detail::broadcast_to_op = linear_op<broadcast_to>("broadcast_to", [](BatchedCall& b) {
    return as_outputs(broadcast_to(b.align(0, b.output_shape().rank()), b.batched(b.output_shape())));
});

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
    Op op(broadcast_to_op, x, attribute("shape", shape));
    Shape target = shape;
    const std::int64_t added = shape.rank() - x.dim();
    for (std::int64_t dim = 0; added >= 0 && dim < x.dim(); ++dim) {
        if (target[added + dim] == -1) target[added + dim] = x.shape()[dim];
    }
    if (!broadcasts_to(x.shape(), target) || std::ranges::any_of(target, [](std::int64_t size) { return size < 0; })) {
        op.fail(x.shape(), " does not broadcast to ", shape);
    }
    if (target == x.shape()) return op.result(x);
    const auto stretch = [target](Layout& layout) {
        layout = {target, broadcast_strides(layout.shape, layout.strides, target), layout.offset};
        return true;
    };
    Tensor value = view(x, target, broadcast_strides(x.shape(), x.strides(), target));
    return record_view(op, Tensor(x), std::move(value), stretch, pass_through);  // The walk sums it back.
}

const Definition detail::sum_to_op = linear_op<sum_to>("sum_to", [](BatchedCall& b) {
    return as_outputs(sum_to(std::move(b[0]), b.batched(b.output_shape(), b.shape_of(0).rank())));
});

Tensor sum_to(Tensor x, const Shape& shape) {
    if (is_bf16(x)) x = widen(x);
    if (x.shape() == shape) return alias(std::move(x));
    Op op(sum_to_op, x, attribute("shape", shape));
    if (!broadcasts_to(shape, x.shape())) op.fail(x.shape(), " is no broadcast of ", shape);
    return record(op, sum_values(x, shape),
                  wrt(x, [from = x.shape()](const Tensor& g) { return broadcast_to(g, from); }));
}

}  // namespace spool
