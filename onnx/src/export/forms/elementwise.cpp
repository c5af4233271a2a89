// Arithmetic, comparisons, logic and functions of one element.
#include <numbers>

#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

/// An op that ONNX has under another name.
NamedForm renamed(std::string_view op, const char* op_type) {
    return {op, [op_type](Call& c) { return c.write(op_type, {c[0], c[1]}); }};
}

NamedForm comparison(std::string_view op, const char* op_type) {
    return {op, [op_type](Call& c) {
                const DType dtype = wider(c.dtype(0), DType::i64);
                const Names operands{c.input_as(0, dtype), c.input_as(1, dtype)};
                const Name strict = c.write(op_type, operands);
                if (c.op() == "ne") return c.write("Not", {strict});
                return c.op() == "le" || c.op() == "ge" ? c.write("Or", {strict, c.write("Equal", operands)}) : strict;
            }};
}

NamedForm logical(std::string_view op, const char* op_type) {
    return {op, [op_type](Call& c) {
                return c.write(op_type, {c.input_as(0, DType::boolean), c.has(1) ? c.input_as(1, DType::boolean) : ""});
            }};
}

NamedForm extreme(std::string_view op, bool greatest) {
    return {op, [greatest](Call& c) {
                if (is_floating(c.working_type())) return c.write(greatest ? "Max" : "Min", {c[0], c[1]});
                return c.write("Where", {c.write(greatest ? "Greater" : "Less", {c[0], c[1]}), c[0], c[1]});
            }};
}

NamedForm rounding(std::string_view op, const char* op_type) {
    return {op, [op_type](Call& c) { return is_floating(c.result_type()) ? c.write(op_type, {c[0]}) : c.input(0); }};
}

/// ONNX tests only `f32` everywhere, and a large `f64` would overflow it. `x - x` is NaN unless `x` is finite.
Name is_finite(Call& c) {
    const Name x = c.input_as(0, wider(c.dtype(0), DType::f32));
    const Name difference = c.write("Sub", {x, x});
    return c.write("Equal", {difference, difference});
}

Name is_number(Call& c) {
    const Name x = c.input_as(0, wider(c.dtype(0), DType::f32));
    return c.write("Equal", {x, x});
}

Name power(Call& c) {
    if (!is_floating(c.working_type())) c.need_opset(12);
    return c.write("Pow", {c[0], c.has(1) ? c[1] : c.number_from("exponent")});
}

Name clamped(Call& c) {
    const Name raised = c.is_set("min") ? c.write("Max", {c[0], c.number_from("min")}) : c[0];
    return c.is_set("max") ? c.write("Min", {raised, c.number_from("max")}) : raised;
}

/// Scaled by the greater operand, so that no square leaves the range.
Name hypotenuse(Call& c) {
    const Names sizes{c.write("Abs", {c[0]}), c.write("Abs", {c[1]})};
    const Name greater = c.write("Max", sizes);
    const Name ratio =
        c.write("Where", {c.write("Equal", sizes), c.number(1), c.write("Div", {c.write("Min", sizes), greater})});
    return c.write("Mul", {greater, c.write("Sqrt", {c.write("Add", {c.write("Mul", {ratio, ratio}), c.number(1)})})});
}

Name remainder(Call& c) {
    if (!is_floating(c.working_type())) return c.write("Mod", {c[0], c[1]});
    const Name rest = c.write("Mod", {c[0], c[1]}, {{"fmod", 1}});
    const Name signs = c.write("Mul", {c.write("Sign", {rest}), c.write("Sign", {c[1]})});
    return c.write("Where", {c.write("Less", {signs, c.number(0)}), c.write("Add", {rest, c[1]}), rest});
}

Name truncated(Call& c) {
    if (!is_floating(c.result_type())) return c.input(0);
    return c.write("Where", {c.write("Less", {c[0], c.number(0)}), c.write("Ceil", {c[0]}), c.write("Floor", {c[0]})});
}

Name log_add_exp(Call& c) {
    const Name equal = c.write("Equal", {c[0], c[1]});  // Equal infinities have no difference.
    const Name gap = c.write("Where", {equal, c.number(0), c.write("Abs", {c.write("Sub", {c[0], c[1]})})});
    return c.write("Add", {c.write("Max", {c[0], c[1]}), c.write("Softplus", {c.write("Neg", {gap})})});
}

/// The angle in the first quadrant, mirrored by the signs, which count for a zero too.
Name angle(Call& c) {
    const auto is_negative = [&](const Name& v) {
        return c.write("Less", {c.write("Add", {v, c.write("Reciprocal", {v})}), c.number(0)});
    };
    const auto mirrored = [&](const Name& v, const Name& by) {
        return c.write("Mul", {v, c.write("Where", {is_negative(by), c.number(-1), c.number(1)})});
    };
    const Name y = mirrored(c[0], c[0]);
    const Name x = mirrored(c[1], c[1]);
    const Name ratio = c.write("Div", {y, x});
    // Two zeros and two infinities have no ratio.
    const Name lacks = c.write("And", {c.write("Equal", {y, x}), c.write("Not", {c.write("Equal", {ratio, ratio})})});
    const Name acute = c.write("Atan", {c.write("Where", {lacks, c.write("Sign", {y}), ratio})});
    const Name obtuse = c.write("Sub", {c.number(std::numbers::pi), acute});
    return mirrored(c.write("Where", {is_negative(c[1]), obtuse, acute}), c[0]);
}

Name logit(Call& c) {
    Name p = c[0];
    if (c.is_set("eps")) p = c.write("Clip", {p, c.number(c.real("eps")), c.number(1 - c.real("eps"))});
    return c.write("Log", {c.write("Div", {p, c.write("Sub", {c.number(1), p})})});
}

Name normal_distribution(Call& c) {
    const Name erf = c.write("Erf", {c.write("Div", {c[0], c.number(std::numbers::sqrt2)})});
    return c.write("Mul", {c.write("Add", {erf, c.number(1)}), c.number(0.5)});
}

/// In f64, which a rotary embedding's angles have, ONNX Runtime has only the sine.
Name cosine(Call& c) {
    if (c.write.stored(c.working_type()) != DType::f64) return c.write("Cos", {c[0]});
    return c.write("Sin", {c.write("Add", {c[0], c.number(std::numbers::pi / 2)})});
}

/// From an imported model with values in f16 or bf16.
Name through_half(Call& c) {
    const auto type = static_cast<io::OnnxType>(c.integer("type"));
    if (type == io::OnnxType::bf16) c.need_opset(13);
    return c.write.cast(c.write.cast(c.input(0), type), io::OnnxType::f32);
}

Name x_log_y(Call& c) {
    const Name product = c.write("Mul", {c[0], c.write("Log", {c[1]})});
    return c.write("Where", {c.write("Equal", {c[0], c.number(0)}), c.number(0), product});
}

}  // namespace

Family elementwise_forms() {
    return {
        renamed("add", "Add"),
        renamed("sub", "Sub"),
        renamed("mul", "Mul"),
        renamed("div", "Div"),
        renamed("neg", "Neg"),
        renamed("abs", "Abs"),
        renamed("sign", "Sign"),
        renamed("sqrt", "Sqrt"),
        renamed("reciprocal", "Reciprocal"),
        {"square", [](Call& c) { return c.write("Mul", {c[0], c[0]}); }},
        {"rsqrt", [](Call& c) { return c.write("Reciprocal", {c.write("Sqrt", {c[0]})}); }},
        {"pow", power},
        {"hypot", hypotenuse},
        {"mul_div", [](Call& c) { return c.write("Mul", {c[0], c.write("Div", {c[1], c[2]})}); }},
        {"remainder", remainder},
        {"round_to_half", through_half},
        {"cast", [](Call& c) { return c.input_as(0, c.result_type()); }},

        extreme("maximum", true),
        extreme("minimum", false),
        {"clamp", clamped},
        extreme("clamp_min", true),
        extreme("clamp_max", false),
        rounding("floor", "Floor"),
        rounding("ceil", "Ceil"),
        rounding("round", "Round"),
        {"trunc", truncated},

        comparison("eq", "Equal"),
        comparison("ne", "Equal"),
        comparison("lt", "Less"),
        comparison("le", "Less"),
        comparison("gt", "Greater"),
        comparison("ge", "Greater"),
        logical("logical_and", "And"),
        logical("logical_or", "Or"),
        logical("logical_xor", "Xor"),
        logical("logical_not", "Not"),
        {"isfinite", is_finite},
        {"isnan", [](Call& c) { return c.write("Not", {is_number(c)}); }},
        {"isinf", [](Call& c) { return c.write("Xor", {is_number(c), is_finite(c)}); }},
        {"where", [](Call& c) { return c.write("Where", {c.input(0), c[1], c[2]}); }},

        renamed("exp", "Exp"),
        renamed("log", "Log"),
        {"expm1", [](Call& c) { return c.write("Sub", {c.write("Exp", {c[0]}), c.number(1)}); }},
        {"log1p", [](Call& c) { return c.write("Log", {c.write("Add", {c[0], c.number(1)})}); }},
        {"log2", [](Call& c) { return c.write("Div", {c.write("Log", {c[0]}), c.number(std::numbers::ln2)}); }},
        {"log10", [](Call& c) { return c.write("Div", {c.write("Log", {c[0]}), c.number(std::numbers::ln10)}); }},
        {"logaddexp", log_add_exp},
        {"logit", logit},
        {"xlogy", x_log_y},
        renamed("erf", "Erf"),
        {"erfc", [](Call& c) { return c.write("Sub", {c.number(1), c.write("Erf", {c[0]})}); }},
        {"ndtr", normal_distribution},
        renamed("sigmoid", "Sigmoid"),
        renamed("relu", "Relu"),

        renamed("sin", "Sin"),
        {"cos", cosine},
        renamed("tan", "Tan"),
        renamed("asin", "Asin"),
        renamed("acos", "Acos"),
        renamed("atan", "Atan"),
        renamed("sinh", "Sinh"),
        renamed("cosh", "Cosh"),
        renamed("tanh", "Tanh"),
        renamed("asinh", "Asinh"),
        renamed("acosh", "Acosh"),
        renamed("atanh", "Atanh"),
        {"atan2", angle},
    };
}

}  // namespace spool::detail::onnx_export
