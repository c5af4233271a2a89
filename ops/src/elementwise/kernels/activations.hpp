// SIMD kernels for activation functions. A `map` passes each an `ActivationConstants` as its context.
#pragma once

#include <spool/detail/map.hpp>

namespace spool::detail {

/// Rounded to f32 in f64 too, which is what PyTorch's gradient has.
inline constexpr double hardsigmoid_slope = 1.0F / 6;

struct ActivationConstants {
    double a = 0;
    double b = 0;
    double c = 0;
};

struct ActivationKernel {
    MapKernel value;     ///< Of `x`.
    MapKernel backward;  ///< Of `g` and `x`.
};

struct ActivationKernels {
    ActivationKernel gelu;
    ActivationKernel sigmoid_gated;  ///< `x sigmoid(a x + b x³)`
    ActivationKernel leaky_relu;     ///< `x` if it is positive, else `a x`
    ActivationKernel elu;            ///< `a x` if `x` is positive, else `b (exp(c x) - 1)`
    ActivationKernel softplus;       ///< `x` if `a x > b`, else `log(1 + exp(a x)) / a`
    ActivationKernel hardtanh;       ///< `x` held between `a` and `b`
    ActivationKernel hardsigmoid;
    ActivationKernel hardswish;
};

const ActivationKernels& activation_kernels();

}  // namespace spool::detail
