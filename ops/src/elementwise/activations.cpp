#include <spool/detail/layout.hpp>
#include <spool/ops/activations.hpp>
#include <spool/ops/slices.hpp>
#include <spool/ops/views.hpp>

#include "elementwise/kernels/formulas.hpp"

namespace spool {

using namespace detail;

namespace {

Tensor sloped(Tensor x, Tensor slope) {
    return binary<sloped>("sloped", &Formulas::prelu, std::move(x), std::move(slope));
}

Tensor gate(Tensor x, Tensor y) { return binary<gate>("gate", &Formulas::gate, std::move(x), std::move(y)); }

}  // namespace

Tensor gelu(Tensor x, GeluApproximation approximate) {
    const FormulaName name = approximate == GeluApproximation::none ? &Formulas::gelu : &Formulas::gelu_by_tanh;
    return unary<gelu>("gelu", name, std::move(x), {}, attribute("approximate", approximate));
}

Tensor silu(Tensor x) { return unary<silu>("silu", &Formulas::silu, std::move(x)); }
Tensor mish(Tensor x) { return unary<mish>("mish", &Formulas::mish, std::move(x)); }

Tensor leaky_relu(Tensor x, double negative_slope) {
    return unary<leaky_relu>("leaky_relu", &Formulas::leaky_relu, std::move(x), {.a = negative_slope},
                             attribute("negative_slope", negative_slope));
}

Tensor prelu(Tensor x, const Tensor& weight) {
    Op op("prelu", x, weight);
    const std::int64_t channels = x.dim() > 1 ? x.shape()[1] : 1;
    if (weight.dim() > 1 || (weight.numel() != 1 && weight.numel() != channels)) {
        op.fail("a weight of ", weight.shape(), " does not fit the channels of ", x.shape());
    }
    Shape slopes = Shape::filled(x.dim(), 1);
    if (x.dim() > 1) slopes[1] = weight.numel();
    return op.result(sloped(std::move(x), reshape(weight, slopes)));
}

Tensor elu(Tensor x, double alpha) {
    return unary<elu>("elu", &Formulas::elu, std::move(x), {.a = 1, .b = alpha, .c = 1}, attribute("alpha", alpha));
}

Tensor celu(Tensor x, double alpha) {
    if (alpha == 0) fail("celu: alpha must not be 0");
    return unary<celu>("celu", &Formulas::elu, std::move(x), {.a = 1, .b = alpha, .c = 1 / alpha},
                       attribute("alpha", alpha));
}

Tensor selu(Tensor x) {
    constexpr double alpha = 1.6732632423543772;
    constexpr double scale = 1.0507009873554805;
    return unary<selu>("selu", &Formulas::elu, std::move(x), {.a = scale, .b = scale * alpha, .c = 1});
}

Tensor softplus(Tensor x, double beta, double threshold) {
    return unary<softplus>("softplus", &Formulas::softplus, std::move(x), {.a = beta, .b = threshold},
                           attribute("beta", beta), attribute("threshold", threshold));
}

Tensor log_sigmoid(Tensor x) { return unary<log_sigmoid>("log_sigmoid", &Formulas::log_sigmoid, std::move(x)); }
Tensor softsign(Tensor x) { return unary<softsign>("softsign", &Formulas::softsign, std::move(x)); }

Tensor hardtanh(Tensor x, double min_val, double max_val) {
    if (min_val > max_val) fail("hardtanh: min_val, ", min_val, ", exceeds max_val, ", max_val);
    return unary<hardtanh>("hardtanh", &Formulas::clamp, std::move(x), {.a = min_val, .b = max_val},
                           attribute("min_val", min_val), attribute("max_val", max_val));
}

Tensor relu6(Tensor x) { return unary<relu6>("relu6", &Formulas::clamp, std::move(x), {.a = 0, .b = 6}); }
Tensor hardsigmoid(Tensor x) { return unary<hardsigmoid>("hardsigmoid", &Formulas::hardsigmoid, std::move(x)); }
Tensor hardswish(Tensor x) { return unary<hardswish>("hardswish", &Formulas::hardswish, std::move(x)); }

Tensor threshold(Tensor x, double limit, double value) {
    return unary<threshold>("threshold", &Formulas::threshold, std::move(x), {.a = limit, .b = value},
                            attribute("threshold", limit), attribute("value", value));
}

Tensor hardshrink(Tensor x, double lambd) {
    return unary<hardshrink>("hardshrink", &Formulas::shrink, std::move(x), {.a = lambd}, attribute("lambd", lambd));
}

Tensor softshrink(Tensor x, double lambd) {
    if (!(lambd >= 0)) fail("softshrink: lambd must not be negative, and is ", lambd);
    return unary<softshrink>("softshrink", &Formulas::shrink, std::move(x), {.a = lambd, .b = lambd},
                             attribute("lambd", lambd));
}

Tensor tanhshrink(Tensor x) { return unary<tanhshrink>("tanhshrink", &Formulas::tanhshrink, std::move(x)); }

Tensor glu(const Tensor& x, std::int64_t dim) {
    Op op("glu", x, attribute("dim", dim));
    const std::int64_t along = wrap_dim(op.name(), dim, x.shape());
    if (x.dim() == 0 || x.shape()[along] % 2 != 0) op.fail("dimension ", dim, " of ", x.shape(), " has no two halves");
    const std::int64_t half = x.shape()[along] / 2;
    const std::vector<Tensor> halves = split(x, {half, half}, along);
    return op.result(gate(halves[0], halves[1]));
}

}  // namespace spool
