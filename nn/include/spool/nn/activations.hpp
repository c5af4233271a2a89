// Activation functions as layers. `Lambda` makes a layer of any other.
#pragma once

#include <spool/nn/containers.hpp>
#include <spool/ops/activations.hpp>
#include <spool/ops/math.hpp>
#include <spool/ops/piecewise.hpp>

namespace spool::detail {

/// The base of a layer `Self` that takes no arguments, and calls `op`.
template <class Self, Tensor (*op)(Tensor)>
struct PlainActivation : nn::Lambda {
    PlainActivation() : Lambda(static_cast<const Self*>(nullptr), op) {}
};

}  // namespace spool::detail

namespace spool::nn {

/// `relu` as a layer.
struct ReLU : detail::PlainActivation<ReLU, relu> {};

/// `relu6` as a layer.
struct ReLU6 : detail::PlainActivation<ReLU6, relu6> {};

/// `leaky_relu` as a layer.
struct LeakyReLU : Lambda {
    explicit LeakyReLU(double negative_slope = 0.01);
};

/// `elu` as a layer.
struct ELU : Lambda {
    explicit ELU(double alpha = 1);
};

/// `selu` as a layer.
struct SELU : detail::PlainActivation<SELU, selu> {};

/// `gelu` as a layer.
struct GELU : Lambda {
    explicit GELU(GeluApproximation approximate = GeluApproximation::none);
};

/// `silu` as a layer.
struct SiLU : detail::PlainActivation<SiLU, silu> {};

/// `mish` as a layer.
struct Mish : detail::PlainActivation<Mish, mish> {};

/// `sigmoid` as a layer.
struct Sigmoid : detail::PlainActivation<Sigmoid, sigmoid> {};

/// `tanh` as a layer.
struct Tanh : detail::PlainActivation<Tanh, tanh> {};

/// `softplus` as a layer.
struct Softplus : Lambda {
    explicit Softplus(double beta = 1, double threshold = 20);
};

/// `hardtanh` as a layer.
struct Hardtanh : Lambda {
    explicit Hardtanh(double min_val = -1, double max_val = 1);
};

/// `hardsigmoid` as a layer.
struct Hardsigmoid : detail::PlainActivation<Hardsigmoid, hardsigmoid> {};

/// `hardswish` as a layer.
struct Hardswish : detail::PlainActivation<Hardswish, hardswish> {};

/// `softmax` as a layer. By default it takes the last dimension, where PyTorch guesses one from the rank.
struct Softmax : Lambda {
    explicit Softmax(std::int64_t dim = -1);
};

/// `log_softmax` as a layer, with the same default.
struct LogSoftmax : Lambda {
    explicit LogSoftmax(std::int64_t dim = -1);
};

/// A leaky ReLU that learns its slope: one in all, or one for each channel.
class PReLU : public Layer {
public:
    explicit PReLU(std::int64_t num_parameters = 1, double init = 0.25);
    void members(Members& add) override { add("weight", weight); }
    Tensor forward(const Tensor& x) override { return prelu(x, weight); }

    Parameter weight;  ///< The slopes: [num_parameters]
};

}  // namespace spool::nn
