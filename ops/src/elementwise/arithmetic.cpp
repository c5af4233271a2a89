#include <cmath>
#include <spool/ops/arithmetic.hpp>

#include "elementwise/kernels/formulas.hpp"

namespace spool {

using namespace detail;

namespace {

const Parameter& update_slot(std::string_view name, const Parameter& parameter, Operand&& y,
                             Tensor (*op)(Operand, Operand), DType least = DType::boolean) {
    static_cast<void>(parameter.value());  // Throws if there is none yet.
    Tensor& value = ParameterAccess::for_writing(parameter);
    if (grad_enabled() && value.requires_grad()) fail<GraphError>(name, ": a parameter is updated under NoGrad only");
    const NoGrad no_grad;
    if (value.requires_grad()) {
        update(name, value, std::move(y), op, least);
    } else {
        parameter.set_value(op(value, std::move(y)));
    }
    return parameter;
}

constexpr Constants no_constants;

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

Tensor power_again(Tensor x, double exponent) { return pow(std::move(x), exponent); }

/// A broadcast operand's gradient is summed before it is negated.
struct SubDerivative final : ElementwiseOp {
    void backward(BackwardContext& context) override {
        Tensor g = context.take_output_grad(0);
        if (context.needs_grad(0)) context.set_input_grad(0, g);
        if (!context.needs_grad(1)) return;
        if (const Shape shape = context.input_shape(1); shape != g.shape()) g = sum_to(std::move(g), shape);
        context.set_input_grad(1, -std::move(g));
    }
};

}  // namespace

const Definition detail::div_op = elementwise_op<div>("div");
const Definition detail::square_op = elementwise_op<square>("square");
const Definition detail::sqrt_op = elementwise_op<sqrt>("sqrt");
const Definition detail::rsqrt_op = elementwise_op<rsqrt>("rsqrt");
const Definition detail::reciprocal_op = elementwise_op<reciprocal>("reciprocal");
const Definition detail::hypot_op = elementwise_op<hypot>("hypot");
const Definition detail::pow_of_number_op = elementwise_op<power_again>("pow");
const Definition detail::mul_div_op = elementwise_op<mul_div>("mul_div");
const Definition detail::sub_op = elementwise_op<sub>("sub");
const Definition detail::neg_op = elementwise_op<neg>("neg");
const Definition detail::pow_op = elementwise_op<pow>("pow");
const Definition detail::remainder_op = elementwise_op<remainder>("remainder", {.checks = true});

Tensor detail::binary(const Definition& definition, FormulaName name, Operand&& a, Operand&& b) {
    auto [x, y] = promote(definition.name, std::move(a), std::move(b), DType::f32);
    Op op(definition, x, y);
    return pointwise(op, name(), {&x, &y});
}

Tensor detail::mul_div(Tensor x, Tensor y, Tensor z) {
    Op op(mul_div_op, x, y, z);
    return pointwise(op, Formulas::mul_div(), {&x, &y, &z});
}

Tensor sub(Operand a, Operand b) {
    auto [x, y] = promote("sub", std::move(a), std::move(b));
    Op op(sub_op, x, y);
    if (x.dtype() == DType::boolean) op.fail<Error>("booleans do not subtract; use logical_xor or logical_not");
    if (!is_floating(x.dtype()))
        return op.result(map_any([](auto p, auto q) { return wrapping(p) - wrapping(q); }, x, y));
    Tensor value = map(Formulas::sub().best->value, x.dtype(), {reuse(x), reuse(y)}, &no_constants);
    if (!needs_grad(x, y)) return op.result(std::move(value));
    return record(op, std::move(value), {std::move(x), std::move(y)}, std::make_unique<SubDerivative>());
}

Tensor div(Operand a, Operand b) { return binary(div_op, &Formulas::div, std::move(a), std::move(b)); }

Tensor neg(Tensor x) {
    if (is_bf16(x)) x = widen(x);
    Op op(neg_op, x);
    if (x.dtype() == DType::boolean) op.fail<Error>("booleans have no negative; use logical_not");
    if (!is_floating(x.dtype())) return op.result(map_any([](auto v) { return -wrapping(v); }, x));
    return pointwise(op, Formulas::neg(), {&x});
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
    return unary(square_op, &Formulas::square, std::move(x));
}

Tensor sqrt(Tensor x) { return unary(sqrt_op, &Formulas::sqrt, std::move(x)); }
Tensor rsqrt(Tensor x) { return unary(rsqrt_op, &Formulas::rsqrt, std::move(x)); }
Tensor reciprocal(Tensor x) { return unary(reciprocal_op, &Formulas::reciprocal, std::move(x)); }
Tensor hypot(Operand a, Operand b) { return binary(hypot_op, &Formulas::hypot, std::move(a), std::move(b)); }

Tensor pow(Operand base, Operand exponent) {
    if (const DType dtype = result_type(base, exponent); OperandAccess::is_number(exponent)) {
        const auto power = OperandAccess::number(exponent).as<double>();
        if (!is_floating(dtype) && power < 0) fail("pow: integers cannot take the negative power ", power);
        if (is_floating(dtype) && power >= -2.5 && power <= 4 && std::trunc(power * 2) == power * 2) {
            const FormulaName name = power == 2      ? &Formulas::square
                                     : power == 0.5  ? &Formulas::sqrt
                                     : power == -0.5 ? &Formulas::rsqrt
                                                     : &Formulas::small_power;
            return unary(pow_of_number_op, name, as_tensor(std::move(base), dtype), {.a = power},
                         attribute("exponent", power));
        }
    }
    auto [x, y] = promote("pow", std::move(base), std::move(exponent));
    Op op(pow_op, x, y);
    if (is_floating(x.dtype())) return pointwise(op, Formulas::pow(), {&x, &y});
    return op.result(map_same<std::int64_t>(&integer_power, x.to(DType::i64), y.to(DType::i64)).to(x.dtype()));
}

Tensor remainder(Operand a, Operand b) {
    auto [x, y] = promote("remainder", std::move(a), std::move(b), DType::u8);
    Op op(remainder_op, x, y);
    if (is_floating(x.dtype())) return pointwise(op, Formulas::remainder(), {&x, &y});
    const auto floored = [&op](std::int64_t p, std::int64_t q) -> std::int64_t {
        if (q == 0) {
            op.reject<Error>("integer division by zero");
            return 0;
        }
        const std::int64_t rest = q == -1 ? 0 : p % q;  // The least integer would overflow.
        return rest != 0 && (rest > 0) != (q > 0) ? rest + q : rest;
    };
    return op.result(map_same<std::int64_t>(floored, x.to(DType::i64), y.to(DType::i64)).to(x.dtype()));
}

}  // namespace spool
