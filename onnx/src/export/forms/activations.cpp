// Activation functions, softmax and dropout.
#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

Name times(Call& c, const Name& x, double factor) { return factor == 1 ? x : c.write("Mul", {x, c.number(factor)}); }
Name clipped(Call& c, const Name& x, double low, double high) {
    return c.write("Clip", {x, c.number(low), c.number(high)});
}
Name where_above(Call& c, const Name& x, double limit, const Name& above, const Name& otherwise) {
    return c.write("Where", {c.write("Greater", {x, c.number(limit)}), above, otherwise});
}

Name gelu(Call& c) {
    const bool uses_tanh = c.integer("approximate") == static_cast<std::int64_t>(GeluApproximation::tanh);
    if (c.opset() >= 20) return c.write("Gelu", {c[0]}, {{"approximate", std::string(uses_tanh ? "tanh" : "none")}});
    Name curve;
    if (uses_tanh) {
        const Name cubic = c.write("Add", {c[0], times(c, c.write("Pow", {c[0], c.number(3)}), 0.044715)});
        curve = c.write("Tanh", {times(c, cubic, std::sqrt(2 / std::numbers::pi))});
    } else {
        curve = c.write("Erf", {c.write("Div", {c[0], c.number(std::numbers::sqrt2)})});
    }
    return times(c, c.write("Mul", {c[0], c.write("Add", {curve, c.number(1)})}), 0.5);
}

Name prelu(Call& c) {
    if (c.rank(1) == 0 || c.rank() < 3) return c.write("PRelu", {c[0], c[1]});
    Ints shape(c.rank() - 1, 1);
    shape[0] = -1;
    return c.write("PRelu", {c[0], c.write("Reshape", {c[1], c.write.ints(shape)})});
}

Name celu(Call& c) {
    const double alpha = c.real("alpha");
    const Name curve = c.write("Sub", {c.write("Exp", {times(c, c[0], 1 / alpha)}), c.number(1)});
    return where_above(c, c[0], 0, c[0], times(c, curve, alpha));
}

Name softplus(Call& c) {
    const Name scaled = times(c, c[0], c.real("beta"));
    const Name curve = times(c, c.write("Softplus", {scaled}), 1 / c.real("beta"));
    return where_above(c, scaled, c.real("threshold"), c[0], curve);
}

Name hardsigmoid(Call& c) { return c.write("HardSigmoid", {c[0]}, {{"alpha", 1.0 / 6}, {"beta", 0.5}}); }

Name dropout(Call& c) {
    if (c.flag("training") && c.real("p") > 0) c.refuse("it draws random numbers; pass is_training() to it");
    return c.input(0);
}

}  // namespace

Name softmax_along(Call& c, const std::string& op_type, const Name& x, std::int64_t rank, std::int64_t axis) {
    const std::int64_t used = c.opset() >= 13 ? axis : rank - 1;
    return c.write.swap_axes(c.write(op_type, {c.write.swap_axes(x, rank, axis, used)}, {{"axis", used}}), rank, axis,
                             used);
}

Family activation_forms() {
    return {
        {gelu_op, gelu},
        {silu_op, [](Call& c) { return c.write("Mul", {c[0], c.write("Sigmoid", {c[0]})}); }},
        {mish_op, [](Call& c) { return c.write("Mul", {c[0], c.write("Tanh", {c.write("Softplus", {c[0]})})}); }},
        {leaky_relu_op, [](Call& c) { return c.write("LeakyRelu", {c[0]}, {{"alpha", c.real("negative_slope")}}); }},
        {prelu_op, prelu},
        {gate_op, [](Call& c) { return c.write("Mul", {c[0], c.write("Sigmoid", {c[1]})}); }},
        {elu_op, [](Call& c) { return c.write("Elu", {c[0]}, {{"alpha", c.real("alpha")}}); }},
        {celu_op, celu},
        {selu_op, [](Call& c) { return c.write("Selu", {c[0]}); }},
        {softplus_op, softplus},
        {log_sigmoid_op, [](Call& c) { return c.write("Neg", {c.write("Softplus", {c.write("Neg", {c[0]})})}); }},
        {softsign_op, [](Call& c) { return c.write("Softsign", {c[0]}); }},
        {hardtanh_op, [](Call& c) { return clipped(c, c[0], c.real("min_val"), c.real("max_val")); }},
        {clip_values_op, [](Call& c) { return clipped(c, c[0], c.real("min"), c.real("max")); }},
        {relu6_op, [](Call& c) { return clipped(c, c[0], 0, 6); }},
        {hardsigmoid_op, hardsigmoid},
        {hardswish_op, [](Call& c) { return c.write("Mul", {c[0], hardsigmoid(c)}); }},
        {threshold_op,
         [](Call& c) { return where_above(c, c[0], c.real("threshold"), c[0], c.number(c.real("value"))); }},
        {hardshrink_op,
         [](Call& c) { return where_above(c, c.write("Abs", {c[0]}), c.real("lambd"), c[0], c.number(0)); }},
        {softshrink_op,
         [](Call& c) { return c.write("Sub", {c[0], clipped(c, c[0], -c.real("lambd"), c.real("lambd"))}); }},
        {tanhshrink_op, [](Call& c) { return c.write("Sub", {c[0], c.write("Tanh", {c[0]})}); }},
        {softmax_op, [](Call& c) { return softmax_along(c, "Softmax", c[0], c.rank(), c.axis()); }},
        {log_softmax_op, [](Call& c) { return softmax_along(c, "LogSoftmax", c[0], c.rank(), c.axis()); }},
        {dropout_op, dropout},
    };
}

}  // namespace spool::detail::onnx_export
