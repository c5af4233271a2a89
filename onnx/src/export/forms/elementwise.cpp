// Arithmetic, comparisons, logic and functions of one element.
#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

/// An op that ONNX has under another name.
OpAndForm renamed(const Definition& op, const char* op_type) {
    return {op, [op_type](Call& c) { return c.write(op_type, {c[0], c[1]}); }};
}

OpAndForm comparison(const Definition& op, const char* op_type) {
    return {op, [op_type](Call& c) {
                const DType dtype = wider(c.dtype(0), DType::i64);
                const Names operands{c.input_as(0, dtype), c.input_as(1, dtype)};
                const Name strict = c.write(op_type, operands);
                if (c.is(ne_op)) return c.write("Not", {strict});
                return c.is(le_op) || c.is(ge_op) ? c.write("Or", {strict, c.write("Equal", operands)}) : strict;
            }};
}

OpAndForm logical(const Definition& op, const char* op_type) {
    return {op, [op_type](Call& c) {
                return c.write(op_type, {c.input_as(0, DType::boolean), c.has(1) ? c.input_as(1, DType::boolean) : ""});
            }};
}

OpAndForm extreme(const Definition& op, bool greatest) {
    return {op, [greatest](Call& c) {
                if (is_floating(c.working_type())) return c.write(greatest ? "Max" : "Min", {c[0], c[1]});
                return c.write("Where", {c.write(greatest ? "Greater" : "Less", {c[0], c[1]}), c[0], c[1]});
            }};
}

OpAndForm rounding(const Definition& op, const char* op_type) {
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
        renamed(add_op, "Add"),
        renamed(sub_op, "Sub"),
        renamed(mul_op, "Mul"),
        renamed(div_op, "Div"),
        renamed(neg_op, "Neg"),
        renamed(abs_op, "Abs"),
        renamed(sign_op, "Sign"),
        renamed(sqrt_op, "Sqrt"),
        renamed(reciprocal_op, "Reciprocal"),
        {square_op, [](Call& c) { return c.write("Mul", {c[0], c[0]}); }},
        {rsqrt_op, [](Call& c) { return c.write("Reciprocal", {c.write("Sqrt", {c[0]})}); }},
        {pow_op, power},
        {pow_of_number_op, power},
        {hypot_op, hypotenuse},
        {mul_div_op, [](Call& c) { return c.write("Mul", {c[0], c.write("Div", {c[1], c[2]})}); }},
        {remainder_op, remainder},
        {onnx_operators::round_to_half_op, through_half},
        {cast_op, [](Call& c) { return c.input_as(0, c.result_type()); }},

        extreme(maximum_op, true),
        extreme(minimum_op, false),
        {clamp_op, clamped},
        extreme(clamp_min_op, true),
        extreme(clamp_max_op, false),
        rounding(floor_op, "Floor"),
        rounding(ceil_op, "Ceil"),
        rounding(round_op, "Round"),
        {trunc_op, truncated},

        comparison(eq_op, "Equal"),
        comparison(ne_op, "Equal"),
        comparison(lt_op, "Less"),
        comparison(le_op, "Less"),
        comparison(gt_op, "Greater"),
        comparison(ge_op, "Greater"),
        logical(logical_and_op, "And"),
        logical(logical_or_op, "Or"),
        logical(logical_xor_op, "Xor"),
        logical(logical_not_op, "Not"),
        {isfinite_op, is_finite},
        {isnan_op, [](Call& c) { return c.write("Not", {is_number(c)}); }},
        {isinf_op, [](Call& c) { return c.write("Xor", {is_number(c), is_finite(c)}); }},
        {where_op, [](Call& c) { return c.write("Where", {c.input(0), c[1], c[2]}); }},

        renamed(exp_op, "Exp"),
        renamed(log_op, "Log"),
        {expm1_op, [](Call& c) { return c.write("Sub", {c.write("Exp", {c[0]}), c.number(1)}); }},
        {log1p_op, [](Call& c) { return c.write("Log", {c.write("Add", {c[0], c.number(1)})}); }},
        {log2_op, [](Call& c) { return c.write("Div", {c.write("Log", {c[0]}), c.number(std::numbers::ln2)}); }},
        {log10_op, [](Call& c) { return c.write("Div", {c.write("Log", {c[0]}), c.number(std::numbers::ln10)}); }},
        {logaddexp_op, log_add_exp},
        {logit_op, logit},
        {xlogy_op, x_log_y},
        renamed(erf_op, "Erf"),
        {erfc_op, [](Call& c) { return c.write("Sub", {c.number(1), c.write("Erf", {c[0]})}); }},
        {ndtr_op, normal_distribution},
        renamed(sigmoid_op, "Sigmoid"),
        renamed(logistic_op, "Sigmoid"),
        renamed(relu_op, "Relu"),

        renamed(sin_op, "Sin"),
        {cos_op, cosine},
        renamed(tan_op, "Tan"),
        renamed(asin_op, "Asin"),
        renamed(acos_op, "Acos"),
        renamed(atan_op, "Atan"),
        renamed(sinh_op, "Sinh"),
        renamed(cosh_op, "Cosh"),
        renamed(tanh_op, "Tanh"),
        renamed(asinh_op, "Asinh"),
        renamed(acosh_op, "Acosh"),
        renamed(atanh_op, "Atanh"),
        {atan2_op, angle},
    };
}

}  // namespace spool::detail::onnx_export
