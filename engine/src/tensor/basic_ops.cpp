#include <spool/basic_ops.hpp>
#include <spool/detail/hand_over.hpp>
#include <spool/detail/layout.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/promote.hpp>
#include <spool/detail/reduce.hpp>
#include <spool/detail/storage.hpp>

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
        *raw_mut<T>(result) = function(*static_cast<const T*>(x.data), *static_cast<const T*>(y.data));
    });
    return result;
}

Tensor plus(MapInput a, MapInput b) { return arithmetic(std::plus(), &EngineKernels::add, a, b); }
Tensor times(MapInput a, MapInput b) { return arithmetic(std::multiplies(), &EngineKernels::mul, a, b); }

[[gnu::noinline]] Tensor add_integers(const Tensor& x, const Tensor& y) {
    return map_any([](auto p, auto q) { return wrapping(p) + wrapping(q); }, x, y);
}

[[gnu::noinline]] Tensor multiply_integers(const Tensor& x, const Tensor& y) {
    return map_any([](auto p, auto q) { return wrapping(p) * wrapping(q); }, x, y);
}

}  // namespace

[[gnu::flatten, gnu::noinline]] Tensor add(Operand a, Operand b) {
    auto [x, y] = promote("add", std::move(a), std::move(b));
    Op op("add", x, y);
    if (!is_floating(x.dtype())) return op.result(add_integers(x, y));
    Tensor value = plus(reuse(x), reuse(y));
    return hand_over(op, std::move(value), {{x}, {y}},
                     [](std::size_t /*input*/, Tensor g, const auto& /*in*/) { return g; });
}

[[gnu::flatten, gnu::noinline]] Tensor mul(Operand a, Operand b) {
    auto [x, y] = promote("mul", std::move(a), std::move(b));
    Op op("mul", x, y);
    if (!is_floating(x.dtype())) return op.result(multiply_integers(x, y));
    Tensor value = times(reuse(x, !needs_grad(y)), reuse(y, !needs_grad(x)));
    const auto derivative = [](std::size_t input, Tensor g, const auto& in) {
        const Tensor& other = in[1 - input];
        return grad_enabled() ? std::move(g) * other : times(reuse(g), other);
    };
    return hand_over(op, std::move(value), {{x, y.requires_grad()}, {y, x.requires_grad()}}, derivative);
}

Tensor& operator+=(Tensor& x, Operand y) { return update("add", x, std::move(y), add); }
Tensor& operator*=(Tensor& x, Operand y) { return update("mul", x, std::move(y), mul); }

Tensor cast(Tensor x, DType dtype) {
    if (x.dtype() == dtype) return x;
    Op op("cast", x, attribute("dtype", dtype));
    Tensor value = visit(x.dtype(), [&]<class From>(From) {
        return visit(dtype, [&]<class To>(To) { return map_as<To, From>([](From v) { return convert<To>(v); }, {x}); });
    });
    if (!is_floating(dtype)) return op.result(std::move(value));
    return op.record(std::move(value), wrt(x, [](Tensor g) { return g; }));  // The walk casts it back.
}

Tensor clone(const Tensor& x) {
    Op op("clone", x);
    return op.record(copy_of(x), wrt(x, [](Tensor g) { return g; }));
}

Tensor contiguous(Tensor x) {
    if (x.is_contiguous()) return x;
    return clone(x);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
    Op op("broadcast_to", x, attribute("shape", shape));
    Shape target = shape;
    const std::int64_t added = shape.rank() - x.dim();
    for (std::int64_t dim = 0; added >= 0 && dim < x.dim(); ++dim) {
        if (target[added + dim] == -1) target[added + dim] = x.shape()[dim];
    }
    if (!broadcasts_to(x.shape(), target) || std::ranges::any_of(target, [](std::int64_t size) { return size < 0; })) {
        op.fail(x.shape(), " does not broadcast to ", shape);
    }
    if (target == x.shape()) return op.result(x);
    return op.record(view(x, target, broadcast_strides(x.shape(), x.strides(), target)),
                     wrt(x, [](Tensor g) { return g; }));  // The walk sums it back.
}

Tensor sum_to(Tensor x, const Shape& shape) {
    if (x.shape() == shape) return x;
    Op op("sum_to", x, attribute("shape", shape));
    if (!broadcasts_to(shape, x.shape())) op.fail(x.shape(), " is no broadcast of ", shape);
    return op.record(sum_values(x, shape),
                     wrt(x, [from = x.shape()](const Tensor& g) { return broadcast_to(g, from); }));
}

}  // namespace spool
