#include <spool/detail/layout.hpp>
#include <spool/ops/activations.hpp>
#include <spool/ops/slices.hpp>
#include <spool/ops/views.hpp>

#include "elementwise/kernels/formulas.hpp"

namespace spool {

using namespace detail;

namespace {

Tensor sloped(Tensor x, Tensor slope) {
    static constexpr Definition definition = elementwise_op<sloped>("sloped");
    return binary(definition, &Formulas::prelu, std::move(x), std::move(slope));
}

Tensor gate(Tensor x, Tensor y) { return binary(gate_op, &Formulas::gate, std::move(x), std::move(y)); }

}  // namespace

const Definition detail::gate_op = elementwise_op<gate>("gate");
const Definition detail::gelu_op = elementwise_op<gelu>("gelu");
const Definition detail::silu_op = elementwise_op<silu>("silu");
const Definition detail::mish_op = elementwise_op<mish>("mish");
const Definition detail::leaky_relu_op = elementwise_op<leaky_relu>("leaky_relu");
const Definition detail::elu_op = elementwise_op<elu>("elu");
const Definition detail::celu_op = elementwise_op<celu>("celu");
const Definition detail::selu_op = elementwise_op<selu>("selu");
const Definition detail::softplus_op = elementwise_op<softplus>("softplus");
const Definition detail::log_sigmoid_op = elementwise_op<log_sigmoid>("log_sigmoid");
const Definition detail::softsign_op = elementwise_op<softsign>("softsign");
const Definition detail::hardtanh_op = elementwise_op<hardtanh>("hardtanh");
const Definition detail::relu6_op = elementwise_op<relu6>("relu6");
const Definition detail::hardsigmoid_op = elementwise_op<hardsigmoid>("hardsigmoid");
const Definition detail::hardswish_op = elementwise_op<hardswish>("hardswish");
const Definition detail::threshold_op = elementwise_op<threshold>("threshold");
const Definition detail::hardshrink_op = elementwise_op<hardshrink>("hardshrink");
const Definition detail::softshrink_op = elementwise_op<softshrink>("softshrink");
const Definition detail::tanhshrink_op = elementwise_op<tanhshrink>("tanhshrink");
const Definition detail::prelu_op{"prelu"};

Tensor gelu(Tensor x, GeluApproximation approximate) {
    const FormulaName name = approximate == GeluApproximation::none ? &Formulas::gelu : &Formulas::gelu_by_tanh;
    return unary(gelu_op, name, std::move(x), {}, attribute("approximate", approximate));
}

Tensor silu(Tensor x) { return unary(silu_op, &Formulas::silu, std::move(x)); }
Tensor mish(Tensor x) { return unary(mish_op, &Formulas::mish, std::move(x)); }

Tensor leaky_relu(Tensor x, double negative_slope) {
    return unary(leaky_relu_op, &Formulas::leaky_relu, std::move(x), {.a = negative_slope},
                 attribute("negative_slope", negative_slope));
}

Tensor prelu(Tensor x, const Tensor& weight) {
    Op op(prelu_op, x, weight);
    const std::int64_t channels = x.dim() > 1 ? x.shape()[1] : 1;
    if (weight.dim() > 1 || (weight.numel() != 1 && weight.numel() != channels)) {
        op.fail("a weight of ", weight.shape(), " does not fit the channels of ", x.shape());
    }
    Shape slopes = Shape::filled(x.dim(), 1);
    if (x.dim() > 1) slopes[1] = weight.numel();
    return op.result(sloped(std::move(x), reshape(weight, slopes)));
}

Tensor elu(Tensor x, double alpha) {
    return unary(elu_op, &Formulas::elu, std::move(x), {.a = 1, .b = alpha, .c = 1}, attribute("alpha", alpha));
}

Tensor celu(Tensor x, double alpha) {
    if (alpha == 0) fail("celu: alpha must not be 0");
    return unary(celu_op, &Formulas::elu, std::move(x), {.a = 1, .b = alpha, .c = 1 / alpha},
                 attribute("alpha", alpha));
}

Tensor selu(Tensor x) {
    constexpr double alpha = 1.6732632423543772;
    constexpr double scale = 1.0507009873554805;
    return unary(selu_op, &Formulas::elu, std::move(x), {.a = scale, .b = scale * alpha, .c = 1});
}

Tensor softplus(Tensor x, double beta, double threshold) {
    return unary(softplus_op, &Formulas::softplus, std::move(x), {.a = beta, .b = threshold}, attribute("beta", beta),
                 attribute("threshold", threshold));
}

Tensor log_sigmoid(Tensor x) { return unary(log_sigmoid_op, &Formulas::log_sigmoid, std::move(x)); }
Tensor softsign(Tensor x) { return unary(softsign_op, &Formulas::softsign, std::move(x)); }

Tensor hardtanh(Tensor x, double min_val, double max_val) {
    if (min_val > max_val) fail("hardtanh: min_val, ", min_val, ", exceeds max_val, ", max_val);
    return unary(hardtanh_op, &Formulas::clamp, std::move(x), {.a = min_val, .b = max_val},
                 attribute("min_val", min_val), attribute("max_val", max_val));
}

Tensor relu6(Tensor x) { return unary(relu6_op, &Formulas::clamp, std::move(x), {.a = 0, .b = 6}); }
Tensor hardsigmoid(Tensor x) { return unary(hardsigmoid_op, &Formulas::hardsigmoid, std::move(x)); }
Tensor hardswish(Tensor x) { return unary(hardswish_op, &Formulas::hardswish, std::move(x)); }

Tensor threshold(Tensor x, double limit, double value) {
    return unary(threshold_op, &Formulas::threshold, std::move(x), {.a = limit, .b = value},
                 attribute("threshold", limit), attribute("value", value));
}

Tensor hardshrink(Tensor x, double lambd) {
    return unary(hardshrink_op, &Formulas::shrink, std::move(x), {.a = lambd}, attribute("lambd", lambd));
}

Tensor softshrink(Tensor x, double lambd) {
    if (!(lambd >= 0)) fail("softshrink: lambd must not be negative, and is ", lambd);
    return unary(softshrink_op, &Formulas::shrink, std::move(x), {.a = lambd, .b = lambd}, attribute("lambd", lambd));
}

Tensor tanhshrink(Tensor x) { return unary(tanhshrink_op, &Formulas::tanhshrink, std::move(x)); }

Tensor glu(const Tensor& x, std::int64_t dim) {
    Op op("glu", x, attribute("dim", dim));
    const std::int64_t along = wrap_dim(op.name(), dim, x.shape());
    if (x.dim() == 0 || x.shape()[along] % 2 != 0) op.fail("dimension ", dim, " of ", x.shape(), " has no two halves");
    const std::int64_t half = x.shape()[along] / 2;
    const std::vector<Tensor> halves = split(x, {half, half}, along);
    return op.result(gate(halves[0], halves[1]));
}

}  // namespace spool
