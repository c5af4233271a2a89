// Activation functions. Integers are taken as `f32`. `relu` is in piecewise.hpp, `sigmoid` and `tanh` in math.hpp.
#pragma once

#include <spool/tensor.hpp>

namespace spool {

/// The exact `gelu`, or the formula in `tanh` that GPT-2 uses.
enum class GeluApproximation : std::uint8_t { none, tanh };

/// `x` times the standard normal distribution function of `x`.
Tensor gelu(Tensor x, GeluApproximation approximate = GeluApproximation::none);
/// `x * sigmoid(x)`.
Tensor silu(Tensor x);
/// `x * tanh(softplus(x))`.
Tensor mish(Tensor x);

/// `x` where it is positive, and `negative_slope * x` elsewhere.
Tensor leaky_relu(Tensor x, double negative_slope = 0.01);
/// The same with learned slopes: one in all, or one for each entry of dimension 1.
Tensor prelu(Tensor x, const Tensor& weight);

/// `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.
Tensor elu(Tensor x, double alpha = 1);
/// `x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere.
Tensor celu(Tensor x, double alpha = 1);
/// `elu`, scaled so that it keeps a mean of 0 and a variance of 1.
Tensor selu(Tensor x);

/// `log(1 + exp(beta * x)) / beta`, or just `x` where `beta * x` exceeds `threshold`.
Tensor softplus(Tensor x, double beta = 1, double threshold = 20);
/// `log(sigmoid(x))`, accurate for any `x`.
Tensor log_sigmoid(Tensor x);
/// `x / (1 + |x|)`.
Tensor softsign(Tensor x);

/// `x` held between two bounds. At a bound the derivative is 0.
Tensor hardtanh(Tensor x, double min_val = -1, double max_val = 1);
/// `x` held between 0 and 6.
Tensor relu6(Tensor x);
/// `x / 6 + 1 / 2`, held between 0 and 1.
Tensor hardsigmoid(Tensor x);
/// `x * hardsigmoid(x)`.
Tensor hardswish(Tensor x);

/// `x` where it exceeds `limit`, and `value` elsewhere.
Tensor threshold(Tensor x, double limit, double value);
/// 0 where `|x| <= lambd`, and `x` elsewhere.
Tensor hardshrink(Tensor x, double lambd = 0.5);
/// Moves `x` towards 0 by `lambd`, and not past it.
Tensor softshrink(Tensor x, double lambd = 0.5);
/// `x - tanh(x)`.
Tensor tanhshrink(Tensor x);

/// The first half of `x` along `dim`, times the sigmoid of the second half.
Tensor glu(const Tensor& x, std::int64_t dim = -1);

}  // namespace spool
