// Arithmetic, comparisons, logic and functions of one element.
#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

OpAndForm comparison(const Definition& op, const char* op_type) {
    return {op, [op_type](Call& c) {
                const DType dtype = wider(c.dtype(0), DType::i64);
                const Expr a = c.given(0).to(dtype), b = c.given(1).to(dtype), strict = node(op_type, {a, b});
                return c.is(ne_op) ? !strict : c.is(le_op) || c.is(ge_op) ? node("Or", {strict, a == b}) : strict;
            }};
}

Expr greater_of(Call& c) {
    return is_floating(c.working_type()) ? node("Max", {c[0], c[1]}) : where(c[0] > c[1], c[0], c[1]);
}
Expr lesser_of(Call& c) {
    return is_floating(c.working_type()) ? node("Min", {c[0], c[1]}) : where(c[0] < c[1], c[0], c[1]);
}

OpAndForm rounding(const Definition& op, const char* op_type) {
    return {op, [op_type](Call& c) { return is_floating(c.result_type()) ? node(op_type, {c[0]}) : c.given(0); }};
}

/// ONNX tests only `f32` everywhere, and a large `f64` would overflow it. `x - x` is NaN unless `x` is finite.
Expr is_finite(Call& c) {
    const Expr x = c.given(0).to(wider(c.dtype(0), DType::f32)), difference = node("Sub", {x, x});
    return node("Equal", {difference, difference});
}

Expr is_number(Call& c) {
    const Expr x = c.given(0).to(wider(c.dtype(0), DType::f32));
    return node("Equal", {x, x});
}

Expr power(Call& c) {
    if (!is_floating(c.working_type())) c.need_opset(12);
    return node("Pow", {c[0], c.has(1) ? c[1] : c.number_from("exponent")});
}

Expr clamped(Call& c) {
    const Expr raised = c.is_set("min") ? node("Max", {c[0], c.number_from("min")}) : c[0];
    return c.is_set("max") ? node("Min", {raised, c.number_from("max")}) : raised;
}

/// Scaled by the greater operand, so that no square leaves the range.
Expr hypotenuse(Call& c) {
    const Expr a = node("Abs", {c[0]}), b = node("Abs", {c[1]}), greater = node("Max", {a, b});
    const Expr ratio = where(a == b, 1, node("Min", {a, b}) / greater);
    return greater * node("Sqrt", {ratio * ratio + 1});
}

Expr remainder(Call& c) {
    if (!is_floating(c.working_type())) return node("Mod", {c[0], c[1]});
    const Expr rest = node("Mod", {c[0], c[1]}, {{"fmod", 1}});
    return where(node("Sign", {rest}) * node("Sign", {c[1]}) < 0, rest + c[1], rest);
}

Expr truncated(Call& c) {
    return is_floating(c.result_type()) ? where(c[0] < 0, node("Ceil", {c[0]}), node("Floor", {c[0]})) : c.given(0);
}

Expr log_add_exp(Call& c) {
    const Expr gap = where(c[0] == c[1], 0, node("Abs", {c[0] - c[1]}));  // Equal infinities have no difference.
    return node("Max", {c[0], c[1]}) + node("Softplus", {-gap});
}

/// The angle in the first quadrant, mirrored by the signs, which count for a zero too.
Expr angle(Call& c) {
    const auto is_negative = [](const Expr& v) { return v + node("Reciprocal", {v}) < 0; };
    const auto mirrored = [&](const Expr& v, const Expr& by) { return v * where(is_negative(by), c.number(-1), 1); };
    const Expr y = mirrored(c[0], c[0]), x = mirrored(c[1], c[1]), ratio = y / x;
    const Expr lacks = node("And", {y == x, !node("Equal", {ratio, ratio})});  // Two zeros or infinities have no ratio.
    const Expr acute = node("Atan", {where(lacks, node("Sign", {y}), ratio)});
    return mirrored(where(is_negative(c[1]), std::numbers::pi - acute, acute), c[0]);
}

Expr logit(Call& c) {
    const Expr p = c.is_set("eps") ? node("Clip", {c[0], c.real("eps"), 1 - c.real("eps")}) : c[0];
    return node("Log", {p / (1 - p)});
}

/// In f64, which a rotary embedding's angles have, ONNX Runtime has only the sine.
Expr cosine(Call& c) {
    const bool is_f64 = c.write.stored(c.working_type()) == DType::f64;
    return is_f64 ? node("Sin", {c[0] + std::numbers::pi / 2}) : node("Cos", {c[0]});
}

/// From an imported model with values in f16 or bf16.
Expr through_half(Call& c) {
    const auto type = static_cast<io::OnnxType>(c.integer("type"));
    if (type == io::OnnxType::bf16) c.need_opset(13);
    return c.given(0).to(type).to(io::OnnxType::f32);
}

}  // namespace

Family elementwise_forms() {
    return {
        {square_op, [](Call& c) { return c[0] * c[0]; }},
        {rsqrt_op, [](Call& c) { return node("Reciprocal", {node("Sqrt", {c[0]})}); }},
        {pow_op, power},
        {pow_of_number_op, power},
        {hypot_op, hypotenuse},
        {mul_div_op, [](Call& c) { return c[0] * (c[1] / c[2]); }},
        {remainder_op, remainder},
        {onnx_operators::round_to_half_op, through_half},
        {cast_op, [](Call& c) { return c.given(0); }},

        {maximum_op, greater_of},
        {minimum_op, lesser_of},
        {clamp_op, clamped},
        {clamp_min_op, greater_of},
        {clamp_max_op, lesser_of},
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
        {logical_and_op, [](Call& c) { return node("And", {truth(c, 0), truth(c, 1)}); }},
        {logical_or_op, [](Call& c) { return node("Or", {truth(c, 0), truth(c, 1)}); }},
        {logical_xor_op, [](Call& c) { return node("Xor", {truth(c, 0), truth(c, 1)}); }},
        {logical_not_op, [](Call& c) { return !truth(c, 0); }},
        {isfinite_op, is_finite},
        {isnan_op, [](Call& c) { return !is_number(c); }},
        {isinf_op, [](Call& c) { return node("Xor", {is_number(c), is_finite(c)}); }},
        {where_op, [](Call& c) { return where(c.given(0), c[1], c[2]); }},

        {expm1_op, [](Call& c) { return node("Exp", {c[0]}) - 1; }},
        {log1p_op, [](Call& c) { return node("Log", {c[0] + 1}); }},
        {log2_op, [](Call& c) { return node("Log", {c[0]}) / std::numbers::ln2; }},
        {log10_op, [](Call& c) { return node("Log", {c[0]}) / std::numbers::ln10; }},
        {logaddexp_op, log_add_exp},
        {logit_op, logit},
        {xlogy_op, [](Call& c) { return where(c[0] == 0, 0, c[0] * node("Log", {c[1]})); }},
        {erfc_op, [](Call& c) { return 1 - node("Erf", {c[0]}); }},
        {ndtr_op, [](Call& c) { return (node("Erf", {c[0] / std::numbers::sqrt2}) + 1) * 0.5; }},

        {cos_op, cosine},
        {atan2_op, angle},
    };
}

}  // namespace spool::detail::onnx_export
