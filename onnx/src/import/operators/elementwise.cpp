// Arithmetic, comparisons, logic, functions of one element, and activations.
#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

template <Tensor (*Function)(Tensor)>
Tensor unary(const Call& call) {
    return Function(call.take(0));
}

/// Before opset 7, the attribute `axis` says where the second operand lines up with the first.
Tensor second_operand(const Call& call) {
    if (call.opset >= 7) return call.take(1);
    const Shape& shape = call[0].shape();
    if (!call.flag("broadcast")) require_shape("without the attribute broadcast, B", call[1], shape);
    if (!call.flag("broadcast") || !call.has("axis") || call[1].numel() == 1) return fitting("B", call[1], shape);
    const std::int64_t after = shape.rank() - wrap_axis(call.integer("axis"), shape.rank()) - call[1].dim();
    if (after < 0) fail<ShapeError>(call[1].shape(), " does not fit in ", shape, " from axis ", call.integer("axis"));
    return fitting("B", with_trailing_axes(call[1], after), shape);
}

template <Tensor (*Function)(Operand, Operand)>
Tensor binary(const Call& call) {
    Tensor second = second_operand(call);
    return Function(call.take(0), std::move(second));
}

template <Tensor (*Function)(Operand, Operand)>
Tensor folded(const Call& call) {
    Tensor result = call[0];
    for (std::size_t i = 1; i < call.inputs.size(); ++i) result = Function(std::move(result), call[i]);
    return result;
}

/// What is left after division towards zero. It has the sign of `a`.
Tensor truncated_remainder(const Tensor& a, const Tensor& b) {
    if (is_floating(a.dtype()) || is_floating(b.dtype())) {
        const Tensor direction = where(a < 0, -1, 1);
        return remainder(a * direction, abs(b)) * direction;
    }
    const Tensor rest = remainder(a, b);
    return where(logical_and(rest != 0, logical_xor(a < 0, b < 0)), rest - b, rest);
}

/// The result has the type of the base.
Tensor power(const Call& call) {
    const Tensor exponent = second_operand(call);
    const bool is_mixed = !is_floating(call[0].dtype()) && is_floating(exponent.dtype());
    return pow(is_mixed ? call[0].to(DType::f64) : call[0], exponent).to(call[0].dtype());
}

Tensor clip(const Call& call) {
    const auto bound = [&](std::string_view name, std::size_t input) -> std::optional<Operand> {
        if (call.has(name)) return call.real(name, 0);
        if (!call.has(input)) return std::nullopt;
        return call[input].dim() == 0 ? call[input] : reshape(call[input], {});
    };
    const auto low = bound("min", 1);
    const auto high = bound("max", 2);
    return low || high ? clamp(call[0], low, high) : call[0];
}

Tensor is_infinite(const Call& call) {
    const bool positive = call.flag("detect_positive", true);
    const bool negative = call.flag("detect_negative", true);
    if (positive && negative) return isinf(call[0]);
    return positive || negative ? call[0] == (positive ? infinity : -infinity) : call[0] > infinity;
}

Tensor parametric_relu(const Call& call) {
    const Tensor& x = call[0];
    const bool by_channel = call.opset < 7 && call[1].dim() == 1 && x.dim() > 2 && call[1].size(0) == x.size(1);
    const Tensor slope = with_trailing_axes(call[1], by_channel ? x.dim() - 2 : 0);
    return where(x > 0, x, x * fitting("the slope", slope, x.shape()));
}

Tensor scaled_elu(const Call& call) {
    const bool is_rounded = call.opset < 6;
    return elu(call[0], call.real("alpha", is_rounded ? 1.6732F : 1.67326324F)) *
           call.real("gamma", is_rounded ? 1.0507F : 1.05070099F);
}

Tensor shrink(const Call& call) {
    const Tensor x = as_real(call[0]);
    const double limit = call.real("lambd", 0.5);
    const double bias = call.real("bias", 0);
    const Tensor y = where(x < -limit, x + bias, where(x > limit, x - bias, 0));
    return is_floating(call[0].dtype()) ? y : y.to(call[0].dtype());
}

Tensor swish(const Call& call) {
    const double alpha = call.real("alpha", 1);
    return alpha == 1 ? silu(call[0]) : call[0] * sigmoid(call[0] * alpha);
}

}  // namespace

Tensor quotient(const Tensor& a, const Tensor& b) {
    if (is_floating(a.dtype()) || is_floating(b.dtype())) return a / b;
    // f64 has too few digits for one step, so a second one divides what the first has missed.
    const auto estimate = [&](const Tensor& multiple) { return round(multiple.to(DType::f64) / b).to(DType::i64); };
    const Tensor multiple = a - truncated_remainder(a, b);
    const Tensor first = estimate(multiple);
    return (first + estimate(multiple - first * b)).to(multiple.dtype());
}

Family elementwise_family() {
    return {
        {"Add", {with_grad, with_grad}, binary<add>},
        {"Sub", {with_grad, with_grad}, binary<sub>},
        {"Mul", {with_grad, with_grad}, binary<mul>},
        {"Div", {with_grad, with_grad}, [](const Call& c) { return quotient(c[0], second_operand(c)); }},
        {"Mod",
         {with_grad, no_grad},
         [](const Call& c) { return c.flag("fmod") ? truncated_remainder(c[0], c[1]) : remainder(c[0], c[1]); }},
        {"Pow", {with_grad, with_grad}, power},
        {"Max", {many_with_grad}, folded<maximum>},
        {"Min", {many_with_grad}, folded<minimum>},
        {"Sum", {many_with_grad}, folded<add>},
        {"Mean", {many_with_grad}, [](const Call& c) { return folded<add>(c) / c.inputs.size(); }},
        {"Clip", {with_grad, no_grad, no_grad}, clip},

        {"Equal", {no_grad, no_grad}, binary<eq>},
        {"Greater", {no_grad, no_grad}, binary<gt>},
        {"GreaterOrEqual", {no_grad, no_grad}, binary<ge>},
        {"Less", {no_grad, no_grad}, binary<lt>},
        {"LessOrEqual", {no_grad, no_grad}, binary<le>},
        {"And", {no_grad, no_grad}, binary<logical_and>},
        {"Or", {no_grad, no_grad}, binary<logical_or>},
        {"Xor", {no_grad, no_grad}, binary<logical_xor>},
        {"Not", {no_grad}, [](const Call& c) { return logical_not(c[0]); }},
        {"IsInf", {no_grad}, is_infinite},
        {"IsNaN", {no_grad}, [](const Call& c) { return isnan(c[0]); }},
        {"Where",
         {no_grad, with_grad, with_grad},
         [](const Call& c) { return where(c[0], c[1], c[2]); },
         {moved_from(1)}},

        {"Abs", {with_grad}, unary<abs>},
        {"Neg", {with_grad}, unary<neg>},
        {"Reciprocal", {with_grad}, unary<reciprocal>},
        {"Sqrt", {with_grad}, unary<sqrt>},
        {"Exp", {with_grad}, unary<exp>},
        {"Log", {with_grad}, unary<log>},
        {"Erf", {with_grad}, [](const Call& c) { return erf(c[0]).to(c[0].dtype()); }},
        {"Ceil", {no_grad}, unary<ceil>},
        {"Floor", {no_grad}, unary<floor>},
        {"Round", {no_grad}, unary<round>},
        {"Sign", {no_grad}, unary<sign>},
        {"Sin", {with_grad}, unary<sin>},
        {"Cos", {with_grad}, unary<cos>},
        {"Tan", {with_grad}, unary<tan>},
        {"Asin", {with_grad}, unary<asin>},
        {"Acos", {with_grad}, unary<acos>},
        {"Atan", {with_grad}, unary<atan>},
        {"Sinh", {with_grad}, unary<sinh>},
        {"Cosh", {with_grad}, unary<cosh>},
        {"Tanh", {with_grad}, unary<tanh>},
        {"Asinh", {with_grad}, unary<asinh>},
        {"Acosh", {with_grad}, unary<acosh>},
        {"Atanh", {with_grad}, unary<atanh>},

        {"Relu", {with_grad}, unary<relu>},
        {"LeakyRelu", {with_grad}, [](const Call& c) { return leaky_relu(c.take(0), c.real("alpha", 0.01F)); }},
        {"PRelu", {with_grad, with_grad}, parametric_relu},
        {"ThresholdedRelu", {with_grad}, [](const Call& c) { return threshold(c[0], c.real("alpha", 1), 0); }},
        {"Shrink", {with_grad}, shrink},
        {"Elu", {with_grad}, [](const Call& c) { return elu(c[0], c.real("alpha", 1)); }},
        {"Celu", {with_grad}, [](const Call& c) { return celu(c[0], c.real("alpha", 1)); }},
        {"Selu", {with_grad}, scaled_elu},
        {"Gelu",
         {with_grad},
         [](const Call& c) { return gelu(c[0], c.choice<GeluApproximation>("approximate", {"none", "tanh"})); }},
        {"Sigmoid", {with_grad}, unary<sigmoid>},
        {"HardSigmoid",
         {with_grad},
         [](const Call& c) { return clamp(c[0] * c.real("alpha", 0.2F) + c.real("beta", 0.5), 0, 1); }},
        {"Swish", {with_grad}, swish},
        {"HardSwish", {with_grad}, unary<hardswish>},
        {"Mish", {with_grad}, unary<mish>},
        {"Softplus", {with_grad}, [](const Call& c) { return softplus(c[0]); }},
        {"Softsign", {with_grad}, unary<softsign>},
    };
}

}  // namespace spool::detail::onnx_operators
