// Activation functions, softmax and dropout.
#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

Expr times(const Expr& x, double factor) { return factor == 1 ? x : x * factor; }

Expr gelu(Call& c) {
    const bool uses_tanh = c.integer("approximate") == static_cast<std::int64_t>(GeluApproximation::tanh);
    const Expr x = c[0];
    if (c.opset() >= 20) return node("Gelu", {x}, {{"approximate", uses_tanh ? "tanh" : "none"}});
    if (!uses_tanh) return x * (node("Erf", {x / std::numbers::sqrt2}) + 1) * 0.5;
    return x * (node("Tanh", {(x + node("Pow", {x, 3}) * 0.044715) * std::sqrt(2 / std::numbers::pi)}) + 1) * 0.5;
}

Expr prelu(Call& c) { return node("PRelu", {c[0], c.rank(1) == 0 || c.rank() < 3 ? c[1] : along(c[1], 1, c.rank())}); }

Expr celu(Call& c) {
    return where(c[0] > 0, c[0], times(node("Exp", {times(c[0], 1 / c.real("alpha"))}) - 1, c.real("alpha")));
}

Expr softplus(Call& c) {
    const Expr scaled = times(c[0], c.real("beta"));
    return where(scaled > c.real("threshold"), c[0], times(node("Softplus", {scaled}), 1 / c.real("beta")));
}

Expr hardsigmoid(Call& c) { return node("HardSigmoid", {c[0]}, {{"alpha", 1.0 / 6}, {"beta", 0.5}}); }

Expr dropout(Call& c) {
    if (c.flag("training") && c.real("p") > 0) c.refuse("it draws random numbers; pass is_training() to it");
    return c.given(0);
}

}  // namespace

Expr softmax_along(const std::string& op_type, const Expr& x, std::int64_t rank, std::int64_t axis) {
    const std::int64_t used = x.writer->opset() >= 13 ? axis : rank - 1;
    return swap_axes(node(op_type, {swap_axes(x, rank, axis, used)}, {{"axis", used}}), rank, axis, used);
}

Family activation_forms() {
    return {
        {gelu_op, gelu},
        {silu_op, [](Call& c) { return c[0] * node("Sigmoid", {c[0]}); }},
        {mish_op, [](Call& c) { return c[0] * node("Tanh", {node("Softplus", {c[0]})}); }},
        {leaky_relu_op, [](Call& c) { return node("LeakyRelu", {c[0]}, {{"alpha", c.real("negative_slope")}}); }},
        {prelu_op, prelu},
        {gate_op, [](Call& c) { return c[0] * node("Sigmoid", {c[1]}); }},
        {elu_op, [](Call& c) { return node("Elu", {c[0]}, {{"alpha", c.real("alpha")}}); }},
        {celu_op, celu},
        {softplus_op, softplus},
        {log_sigmoid_op, [](Call& c) { return -node("Softplus", {-c[0]}); }},
        {hardtanh_op, [](Call& c) { return node("Clip", {c[0], c.real("min_val"), c.real("max_val")}); }},
        {clip_values_op, [](Call& c) { return node("Clip", {c[0], c.real("min"), c.real("max")}); }},
        {relu6_op, [](Call& c) { return node("Clip", {c[0], 0, 6}); }},
        {hardsigmoid_op, hardsigmoid},
        {hardswish_op, [](Call& c) { return c[0] * hardsigmoid(c); }},
        {threshold_op, [](Call& c) { return where(c[0] > c.real("threshold"), c[0], c.real("value")); }},
        {hardshrink_op, [](Call& c) { return where(node("Abs", {c[0]}) > c.real("lambd"), c[0], 0); }},
        {softshrink_op, [](Call& c) { return c[0] - node("Clip", {c[0], -c.real("lambd"), c.real("lambd")}); }},
        {tanhshrink_op, [](Call& c) { return c[0] - node("Tanh", {c[0]}); }},
        {softmax_op, [](Call& c) { return softmax_along("Softmax", c[0], c.rank(), c.axis()); }},
        {log_softmax_op, [](Call& c) { return softmax_along("LogSoftmax", c[0], c.rank(), c.axis()); }},
        {dropout_op, dropout},
    };
}

}  // namespace spool::detail::onnx_export
