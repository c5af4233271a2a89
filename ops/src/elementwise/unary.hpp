// The two shapes of a floating elementwise op with one input. `value` is a SIMD kernel or a lambda on numbers.
#pragma once

#include <spool/detail/map.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/promote.hpp>

namespace spool::detail {

template <class Value>
Tensor apply_unary(const Value& value, MapInput x) {
    if constexpr (std::is_same_v<Value, MapKernel>) {
        return map(value, x.tensor->dtype(), {x});
    } else {
        return map_floats(value, x);
    }
}

/// An op whose derivative `(g, x)` reads the input. `attributes` are for observers.
template <class Value, class Derivative, class... Attributes>
Tensor unary_by_input(OpName name, Tensor x, Value value, Derivative derivative, const Attributes&... attributes) {
    x = as_floating(std::move(x));
    Op op(name, x, attributes...);
    if (!needs_grad(x)) return op.result(apply_unary(value, reuse(x)));
    Tensor y = apply_unary(value, x);
    return record(op, std::move(y), wrt(x, [derivative, x](Tensor g) { return derivative(std::move(g), x); }));
}

/// An op whose derivative `(g, y)` reads the output, so that the input's buffer can be reused.
template <class Value, class Derivative, class... Attributes>
Tensor unary_by_output(OpName name, Tensor x, Value value, Derivative derivative, const Attributes&... attributes) {
    x = as_floating(std::move(x));
    Op op(name, x, attributes...);
    Tensor y = apply_unary(value, reuse(x));
    return record(op, std::move(y), wrt(x, derivative));
}

}  // namespace spool::detail
