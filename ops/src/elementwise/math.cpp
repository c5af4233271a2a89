#include <cmath>
#include <numbers>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/math.hpp>

#include "elementwise/kernels/elementwise.hpp"
#include "elementwise/unary.hpp"

namespace spool {

using namespace detail;

namespace {

/// g (1 - y²), in one pass. Networks that hold derivatives in their loss differentiate it again.
Tensor tanh_backward(Tensor g, const Tensor& y) {
    Op op("tanh_backward", g, y);
    Tensor value = map(elementwise_kernels().tanh_backward, y.dtype(), {reuse(g, !needs_grad(y)), y});
    if (!needs_grad(g, y)) return op.result(std::move(value));
    return record(op, std::move(value), wrt(g, [y](Tensor h) { return tanh_backward(std::move(h), y); }),
                  wrt(y, [g, y](Tensor h) {
                      if (grad_enabled()) return std::move(h) * g * (y * -2);
                      return map(elementwise_kernels().minus_twice_product, y.dtype(), {reuse(h), g, y});
                  }));
}

/// 1 - x², without the cancellation near ±1.
Tensor one_minus_square(const Tensor& x) { return (1 - x) * (1 + x); }

}  // namespace

Tensor exp(Tensor x) {
    return unary_by_output("exp", std::move(x), elementwise_kernels().exp,
                           [](Tensor g, const Tensor& y) { return std::move(g) * y; });
}

Tensor expm1(Tensor x) {
    return unary_by_input(
        "expm1", std::move(x), [](auto v) { return std::expm1(v); },
        [](const Tensor& g, const Tensor& v) { return g * exp(v); });
}

Tensor log(Tensor x) {
    return unary_by_input("log", std::move(x), elementwise_kernels().log,
                          [](Tensor g, const Tensor& v) { return std::move(g) / v; });
}

Tensor log1p(Tensor x) {
    return unary_by_input(
        "log1p", std::move(x), [](auto v) { return std::log1p(v); },
        [](const Tensor& g, const Tensor& v) { return g / (v + 1); });
}

Tensor log2(Tensor x) {
    return unary_by_input(
        "log2", std::move(x), [](auto v) { return std::log2(v); },
        [](const Tensor& g, const Tensor& v) { return g / (v * std::numbers::ln2); });
}

Tensor log10(Tensor x) {
    return unary_by_input(
        "log10", std::move(x), [](auto v) { return std::log10(v); },
        [](const Tensor& g, const Tensor& v) { return g / (v * std::numbers::ln10); });
}

Tensor logaddexp(Operand a, Operand b) {
    auto [x, y] = promote("logaddexp", std::move(a), std::move(b), DType::f32);
    Op op("logaddexp", x, y);
    const auto value = [](auto p, auto q) {
        return std::isinf(p) && p == q ? p : std::max(p, q) + std::log1p(std::exp(-std::abs(p - q)));
    };
    // Two equal infinities share the gradient, like any equal operands.
    const auto share = [](const Tensor& own, const Tensor& other) {
        return [own, other](const Tensor& g) {
            return g * sigmoid(where(logical_and(isinf(own), own == other), 0, own - other));
        };
    };
    return record(op, map_floats(value, x, y), wrt(x, share(x, y)), wrt(y, share(y, x)));
}

Tensor sigmoid(Tensor x) {
    return unary_by_output("sigmoid", std::move(x), elementwise_kernels().sigmoid, [](Tensor g, const Tensor& y) {
        if (grad_enabled()) return std::move(g) * y * (1 - y);
        return map(elementwise_kernels().sigmoid_backward, y.dtype(), {reuse(g), y});
    });
}

Tensor sin(Tensor x) {
    return unary_by_input("sin", std::move(x), elementwise_kernels().sin, [](Tensor g, const Tensor& v) {
        if (grad_enabled()) return std::move(g) * cos(v);
        return map(elementwise_kernels().sin_backward, v.dtype(), {reuse(g), v});
    });
}

Tensor cos(Tensor x) {
    return unary_by_input("cos", std::move(x), elementwise_kernels().cos, [](Tensor g, const Tensor& v) {
        if (grad_enabled()) return std::move(g) * -sin(v);
        return map(elementwise_kernels().cos_backward, v.dtype(), {reuse(g), v});
    });
}

Tensor tan(Tensor x) {
    return unary_by_output(
        "tan", std::move(x), [](auto v) { return std::tan(v); },
        [](const Tensor& g, const Tensor& y) { return g * (1 + square(y)); });
}

Tensor asin(Tensor x) {
    return unary_by_input(
        "asin", std::move(x), [](auto v) { return std::asin(v); },
        [](const Tensor& g, const Tensor& v) { return g * rsqrt(one_minus_square(v)); });
}

Tensor acos(Tensor x) {
    return unary_by_input(
        "acos", std::move(x), [](auto v) { return std::acos(v); },
        [](const Tensor& g, const Tensor& v) { return -g * rsqrt(one_minus_square(v)); });
}

Tensor atan(Tensor x) {
    return unary_by_input(
        "atan", std::move(x), [](auto v) { return std::atan(v); },
        [](const Tensor& g, const Tensor& v) { return g / (1 + square(v)); });
}

Tensor atan2(Operand y, Operand x) {
    auto [rise, run] = promote("atan2", std::move(y), std::move(x), DType::f32);
    Op op("atan2", rise, run);
    const auto per_radius = [rise = rise, run = run](const Tensor& top) {
        const Tensor squared = square(rise) + square(run);
        return top / where(squared == 0, 1, squared);  // At the origin the gradient is 0.
    };
    return record(op, map_floats([](auto p, auto q) { return std::atan2(p, q); }, rise, run),
                  wrt(rise, [per_radius, run = run](const Tensor& g) { return g * per_radius(run); }),
                  wrt(run, [per_radius, rise = rise](const Tensor& g) { return -g * per_radius(rise); }));
}

Tensor sinh(Tensor x) {
    return unary_by_input(
        "sinh", std::move(x), [](auto v) { return std::sinh(v); },
        [](const Tensor& g, const Tensor& v) { return g * cosh(v); });
}

Tensor cosh(Tensor x) {
    return unary_by_input(
        "cosh", std::move(x), [](auto v) { return std::cosh(v); },
        [](const Tensor& g, const Tensor& v) { return g * sinh(v); });
}

Tensor tanh(Tensor x) { return unary_by_output("tanh", std::move(x), elementwise_kernels().tanh, tanh_backward); }

Tensor asinh(Tensor x) {
    return unary_by_input(
        "asinh", std::move(x), [](auto v) { return std::asinh(v); },
        [](const Tensor& g, const Tensor& v) { return g * rsqrt(square(v) + 1); });
}

Tensor acosh(Tensor x) {
    return unary_by_input(
        "acosh", std::move(x), [](auto v) { return std::acosh(v); },
        [](const Tensor& g, const Tensor& v) { return g * rsqrt((v - 1) * (v + 1)); });
}

Tensor atanh(Tensor x) {
    return unary_by_input(
        "atanh", std::move(x), [](auto v) { return std::atanh(v); },
        [](const Tensor& g, const Tensor& v) { return g / one_minus_square(v); });
}

}  // namespace spool
