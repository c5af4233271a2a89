#include "elementwise/kernels/activations.hpp"

#include <limits>
#include <numbers>
#include <spool/detail/layout.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/promote.hpp>
#include <spool/ops/activations.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/math.hpp>
#include <spool/ops/piecewise.hpp>
#include <spool/ops/slices.hpp>
#include <spool/ops/special.hpp>
#include <spool/ops/views.hpp>

namespace spool {

using namespace detail;

namespace {

using Constants = ActivationConstants;

/// A kernel, and its backward pass again in differentiable ops.
struct Activation {
    ActivationKernel ActivationKernels::* kernel;
    Tensor (*plain_backward)(const Tensor& g, const Tensor& x, Constants k);
};

Tensor record_activation(Op& op, Tensor x, const Activation& activation, Constants k = {}) {
    x = as_floating(std::move(x));
    const MapKernel kernel = (activation_kernels().*activation.kernel).value;
    if (!needs_grad(x)) return op.result(map(kernel, x.dtype(), {reuse(x)}, &k));
    return record(op, map(kernel, x.dtype(), {x}, &k), wrt(x, [x, activation, k](Tensor g) {
                      if (grad_enabled()) return activation.plain_backward(g, x, k);
                      return map((activation_kernels().*activation.kernel).backward, x.dtype(), {reuse(g), x}, &k);
                  }));
}

Tensor gelu_backward(const Tensor& g, const Tensor& x, Constants /*k*/) {
    return g * (ndtr(x) + x * exp(square(x) * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2));
}

Tensor sigmoid_gated_backward(const Tensor& g, const Tensor& x, Constants k) {
    const Tensor bend = x * k.b * x;
    const Tensor z = x * (bend + k.a);
    return g * sigmoid(z) * (1 + x * sigmoid(-z) * (bend * 3 + k.a));
}

Tensor leaky_relu_backward(const Tensor& g, const Tensor& x, Constants k) { return where(x > 0, g, g * k.a); }

Tensor elu_backward(const Tensor& g, const Tensor& x, Constants k) {
    // The inner `where` keeps an overflow on the unused side out of the next derivative.
    return g * where(x <= 0, exp(where(x < 0, x, 0) * k.c) * (k.b * k.c), k.a);
}

Tensor softplus_backward(const Tensor& g, const Tensor& x, Constants k) {
    const Tensor z = x * k.a;
    return where(z > k.b, g, g * sigmoid(z));
}

Tensor hardtanh_backward(const Tensor& g, const Tensor& x, Constants k) {
    return where(logical_or(x <= k.a, x >= k.b), 0, g);
}

Tensor hardsigmoid_backward(const Tensor& g, const Tensor& x, Constants /*k*/) {
    return where(abs(x.detach()) < 3, g * hardsigmoid_slope, 0);
}

Tensor hardswish_backward(const Tensor& g, const Tensor& x, Constants /*k*/) {
    return where(x <= -3, 0, where(x < 3, g * (x / 3 + 0.5), g));
}

constexpr Activation normal_gated{&ActivationKernels::gelu, gelu_backward};
constexpr Activation sigmoid_gated{&ActivationKernels::sigmoid_gated, sigmoid_gated_backward};
constexpr Activation leaky{&ActivationKernels::leaky_relu, leaky_relu_backward};
constexpr Activation exponential{&ActivationKernels::elu, elu_backward};
constexpr Activation soft{&ActivationKernels::softplus, softplus_backward};
constexpr Activation bounded{&ActivationKernels::hardtanh, hardtanh_backward};
constexpr Activation ramp{&ActivationKernels::hardsigmoid, hardsigmoid_backward};
constexpr Activation ramp_gated{&ActivationKernels::hardswish, hardswish_backward};

constexpr double no_threshold = std::numeric_limits<double>::infinity();

}  // namespace

Tensor gelu(Tensor x, GeluApproximation approximate) {
    Op op("gelu", x, attribute("approximate", approximate));
    if (approximate == GeluApproximation::none) return record_activation(op, std::move(x), normal_gated);
    // (1 + tanh(u)) / 2 = sigmoid(2u), with u = sqrt(2 / π) (x + 0.044715 x³).
    constexpr double slope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return record_activation(op, std::move(x), sigmoid_gated, {.a = slope, .b = 0.044715 * slope});
}

Tensor silu(Tensor x) {
    Op op("silu", x);
    return record_activation(op, std::move(x), sigmoid_gated, {.a = 1});
}

Tensor mish(Tensor x) {
    Op op("mish", x);
    return op.result(x * tanh(softplus(x, 1, no_threshold)));
}

Tensor leaky_relu(Tensor x, double negative_slope) {
    Op op("leaky_relu", x, attribute("negative_slope", negative_slope));
    return record_activation(op, std::move(x), leaky, {.a = negative_slope});
}

Tensor prelu(Tensor x, const Tensor& weight) {
    Op op("prelu", x, weight);
    const std::int64_t channels = x.dim() > 1 ? x.shape()[1] : 1;
    if (weight.dim() > 1 || (weight.numel() != 1 && weight.numel() != channels)) {
        op.fail("a weight of ", weight.shape(), " does not fit the channels of ", x.shape());
    }
    Shape slopes = Shape::filled(x.dim(), 1);
    if (x.dim() > 1) slopes[1] = weight.numel();
    x = as_floating(std::move(x));
    return op.result(x * where(x > 0, 1, reshape(weight, slopes)));
}

Tensor elu(Tensor x, double alpha) {
    Op op("elu", x, attribute("alpha", alpha));
    return record_activation(op, std::move(x), exponential, {.a = 1, .b = alpha, .c = 1});
}

Tensor celu(Tensor x, double alpha) {
    Op op("celu", x, attribute("alpha", alpha));
    if (alpha == 0) op.fail<Error>("alpha must not be 0");
    return record_activation(op, std::move(x), exponential, {.a = 1, .b = alpha, .c = 1 / alpha});
}

Tensor selu(Tensor x) {
    Op op("selu", x);
    constexpr double alpha = 1.6732632423543772;
    constexpr double scale = 1.0507009873554805;
    return record_activation(op, std::move(x), exponential, {.a = scale, .b = scale * alpha, .c = 1});
}

Tensor softplus(Tensor x, double beta, double threshold) {
    Op op("softplus", x, attribute("beta", beta), attribute("threshold", threshold));
    return record_activation(op, std::move(x), soft, {.a = beta, .b = threshold});
}

Tensor log_sigmoid(Tensor x) {
    Op op("log_sigmoid", x);
    return record_activation(op, std::move(x), soft, {.a = -1, .b = no_threshold});
}

Tensor softsign(Tensor x) {
    Op op("softsign", x);
    x = as_floating(std::move(x));
    return op.result(x / (abs(x) + 1));
}

Tensor hardtanh(Tensor x, double min_val, double max_val) {
    Op op("hardtanh", x, attribute("min_val", min_val), attribute("max_val", max_val));
    if (min_val > max_val) op.fail<Error>("min_val, ", min_val, ", exceeds max_val, ", max_val);
    return record_activation(op, std::move(x), bounded, {.a = min_val, .b = max_val});
}

Tensor relu6(Tensor x) {
    Op op("relu6", x);
    return record_activation(op, std::move(x), bounded, {.a = 0, .b = 6});
}

Tensor hardsigmoid(Tensor x) {
    Op op("hardsigmoid", x);
    return record_activation(op, std::move(x), ramp);
}

Tensor hardswish(Tensor x) {
    Op op("hardswish", x);
    return record_activation(op, std::move(x), ramp_gated);
}

Tensor threshold(Tensor x, double limit, double value) {
    Op op("threshold", x, attribute("threshold", limit), attribute("value", value));
    x = as_floating(std::move(x));
    return op.result(where(x <= limit, value, x));
}

Tensor hardshrink(Tensor x, double lambd) {
    Op op("hardshrink", x, attribute("lambd", lambd));
    x = as_floating(std::move(x));
    return op.result(where(abs(x.detach()) <= lambd, 0, x));
}

Tensor softshrink(Tensor x, double lambd) {
    Op op("softshrink", x, attribute("lambd", lambd));
    if (!(lambd >= 0)) op.fail<Error>("lambd must not be negative, and is ", lambd);
    x = as_floating(std::move(x));
    return op.result(hardshrink(x, lambd) - sign(hardshrink(x.detach(), lambd)) * lambd);
}

Tensor tanhshrink(Tensor x) {
    Op op("tanhshrink", x);
    return op.result(x - tanh(x));
}

Tensor glu(const Tensor& x, std::int64_t dim) {
    Op op("glu", x, attribute("dim", dim));
    const std::int64_t along = wrap_dim(op.name(), dim, x.shape());
    if (x.dim() == 0 || x.shape()[along] % 2 != 0) op.fail("dimension ", dim, " of ", x.shape(), " has no two halves");
    const std::int64_t half = x.shape()[along] / 2;
    const std::vector<Tensor> halves = split(x, {half, half}, along);
    return op.result(halves[0] * sigmoid(halves[1]));
}

}  // namespace spool
