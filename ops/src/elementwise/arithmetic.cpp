#include <cmath>
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/math.hpp>
#include <spool/ops/piecewise.hpp>

#include "elementwise/kernels/elementwise.hpp"
#include "elementwise/unary.hpp"

namespace spool {

using namespace detail;

namespace {

const Parameter& update_slot(std::string_view name, const Parameter& parameter, Operand&& y,
                             Tensor (*op)(Operand, Operand), DType least = DType::boolean) {
    Tensor& value = ParameterAccess::slot(parameter).value;
    if (grad_enabled() && value.requires_grad()) fail<GraphError>(name, ": a parameter is updated under NoGrad only");
    const NoGrad no_grad;
    if (value.requires_grad()) {
        update(name, value, std::move(y), op, least);
    } else {
        parameter.set_value(op(value, std::move(y)));
    }
    return parameter;
}

/// By squaring. A negative exponent gives the truncated fraction, as in PyTorch.
std::int64_t integer_power(std::int64_t base, std::int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    std::uint64_t result = 1;
    std::uint64_t factor = wrapping(base);
    for (std::uint64_t rest = wrapping(exponent); rest > 0; rest >>= 1, factor *= factor) {
        if ((rest & 1) != 0) result *= factor;
    }
    return static_cast<std::int64_t>(result);
}

Tensor float_power(Tensor x, double exponent) {
    if (exponent == 1) return alias(std::move(x));
    if (exponent == 2) return square(std::move(x));
    if (exponent == 0.5) return sqrt(std::move(x));
    const auto derivative = [exponent](Tensor g, const Tensor& v) {
        return exponent == 0 ? zeros_like(g) : std::move(g) * (float_power(v, exponent - 1) * exponent);
    };
    const auto named = attribute("exponent", exponent);
    if (exponent == 3) return unary_by_input("pow", std::move(x), [](auto v) { return v * v * v; }, derivative, named);
    return unary_by_input(
        "pow", std::move(x), [exponent]<class T>(T v) { return std::pow(v, static_cast<T>(exponent)); }, derivative,
        named);
}

}  // namespace

Tensor sub(Operand a, Operand b) {
    auto [x, y] = promote("sub", std::move(a), std::move(b));
    Op op("sub", x, y);
    if (x.dtype() == DType::boolean) op.fail<Error>("booleans do not subtract; use logical_xor or logical_not");
    if (!is_floating(x.dtype()))
        return op.result(map_any([](auto p, auto q) { return wrapping(p) - wrapping(q); }, x, y));
    Tensor value = map(elementwise_kernels().sub, x.dtype(), {reuse(x), reuse(y)});
    return record(op, std::move(value), wrt(x, [](Tensor g) { return g; }),
                  wrt(y, [](Tensor g) { return -std::move(g); }));
}

Tensor div(Operand a, Operand b) {
    auto [x, y] = promote("div", std::move(a), std::move(b), DType::f32);
    Op op("div", x, y);
    Tensor value = map(elementwise_kernels().div, x.dtype(), {reuse(x), y});
    return record(op, std::move(value), wrt(x, [y = y](Tensor g) { return std::move(g) / y; }),
                  wrt(y, [y = y](Tensor g, const Tensor& out) { return -std::move(g) * (out / y); }));
}

Tensor neg(Tensor x) {
    Op op("neg", x);
    if (x.dtype() == DType::boolean) op.fail<Error>("booleans have no negative; use logical_not");
    if (!is_floating(x.dtype())) return op.result(map_any([](auto v) { return -wrapping(v); }, x));
    Tensor value = map(elementwise_kernels().neg, x.dtype(), {reuse(x)});
    return record(op, std::move(value), wrt(x, [](Tensor g) { return -std::move(g); }));
}

Tensor& operator-=(Tensor& x, Operand y) { return update("sub", x, std::move(y), sub); }
Tensor& operator/=(Tensor& x, Operand y) { return update("div", x, std::move(y), div, DType::f32); }

const Parameter& operator+=(const Parameter& parameter, Operand y) {
    return update_slot("add", parameter, std::move(y), add);
}
const Parameter& operator-=(const Parameter& parameter, Operand y) {
    return update_slot("sub", parameter, std::move(y), sub);
}
const Parameter& operator*=(const Parameter& parameter, Operand y) {
    return update_slot("mul", parameter, std::move(y), mul);
}
const Parameter& operator/=(const Parameter& parameter, Operand y) {
    return update_slot("div", parameter, std::move(y), div, DType::f32);
}

Tensor square(Tensor x) {
    if (!is_floating(x.dtype())) return pow(std::move(x), 2);
    return unary_by_input("square", std::move(x), elementwise_kernels().square,
                          [](Tensor g, const Tensor& v) { return std::move(g) * (v + v); });
}

Tensor sqrt(Tensor x) {
    return unary_by_output("sqrt", std::move(x), elementwise_kernels().sqrt,
                           [](Tensor g, const Tensor& y) { return std::move(g) / (y + y); });
}

Tensor rsqrt(Tensor x) {
    return unary_by_output(
        "rsqrt", std::move(x), [](auto v) { return 1 / std::sqrt(v); },
        [](Tensor g, const Tensor& y) { return std::move(g) * (pow(y, 3) * -0.5); });
}

Tensor reciprocal(Tensor x) {
    return unary_by_output(
        "reciprocal", std::move(x), [](auto v) { return 1 / v; },
        [](Tensor g, const Tensor& y) { return std::move(g) * -square(y); });
}

Tensor pow(Operand base, Operand exponent) {
    if (const DType dtype = result_type(base, exponent); OperandAccess::is_number(exponent)) {
        const auto power = OperandAccess::number(exponent).as<double>();
        if (is_floating(dtype)) return float_power(as_tensor(std::move(base), dtype), power);
        if (power < 0) fail("pow: integers cannot take the negative power ", power);
    }
    auto [x, y] = promote("pow", std::move(base), std::move(exponent));
    Op op("pow", x, y);
    if (!is_floating(x.dtype())) {
        return op.result(map_same<std::int64_t>(&integer_power, x.to(DType::i64), y.to(DType::i64)).to(x.dtype()));
    }
    // 0^0 and 0^y are flat. Changing the operands there, not the result, keeps NaN out of higher derivatives too.
    return record(op, map_floats([](auto p, auto q) { return std::pow(p, q); }, x, y),
                  wrt(x, [x = x, y = y](
                             const Tensor& g) { return g * y * pow(x, where(logical_and(x == 0, y == 0), 0, y - 1)); }),
                  wrt(y, [x = x, y = y](const Tensor& g, const Tensor& out) {
                      return g * out * log(where(logical_and(x == 0, y >= 0), 1, x));
                  }));
}

Tensor remainder(Operand a, Operand b) {
    auto [x, y] = promote("remainder", std::move(a), std::move(b), DType::u8);
    Op op("remainder", x, y);
    const auto floored = []<class T>(T p, T q) {
        T rest{};
        if constexpr (std::is_floating_point_v<T>) {
            rest = std::fmod(p, q);
        } else if (q == 0) {
            fail("remainder: integer division by zero");
        } else if (std::int64_t{q} != -1) {  // The least integer would overflow.
            rest = static_cast<T>(p % q);
        }
        return rest != 0 && (rest > 0) != (q > 0) ? static_cast<T>(rest + q) : rest;
    };
    return record(op, map_any(floored, x, y), wrt(x, [](Tensor g) { return g; }),
                  wrt(y, [x = x.detach(), y = y.detach()](const Tensor& g, const Tensor& out) {
                      return g * round((out.detach() - x) / y);
                  }));
}

}  // namespace spool
