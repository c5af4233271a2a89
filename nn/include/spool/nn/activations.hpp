// Activation functions as layers. `Lambda` makes a layer of any other.
#pragma once

#include <spool/nn/containers.hpp>
#include <spool/ops/activations.hpp>

namespace spool::nn {

/// `relu` as a layer.
struct ReLU : Lambda {
    ReLU();
};

/// `relu6` as a layer.
struct ReLU6 : Lambda {
    ReLU6();
};

/// `leaky_relu` as a layer.
struct LeakyReLU : Lambda {
    explicit LeakyReLU(double negative_slope = 0.01);
};

/// `elu` as a layer.
struct ELU : Lambda {
    explicit ELU(double alpha = 1);
};

/// `selu` as a layer.
struct SELU : Lambda {
    SELU();
};

/// `gelu` as a layer.
struct GELU : Lambda {
    explicit GELU(GeluApproximation approximate = GeluApproximation::none);
};

/// `silu` as a layer.
struct SiLU : Lambda {
    SiLU();
};

/// `mish` as a layer.
struct Mish : Lambda {
    Mish();
};

/// `sigmoid` as a layer.
struct Sigmoid : Lambda {
    Sigmoid();
};

/// `tanh` as a layer.
struct Tanh : Lambda {
    Tanh();
};

/// `softplus` as a layer.
struct Softplus : Lambda {
    explicit Softplus(double beta = 1, double threshold = 20);
};

/// `hardtanh` as a layer.
struct Hardtanh : Lambda {
    explicit Hardtanh(double min_val = -1, double max_val = 1);
};

/// `hardsigmoid` as a layer.
struct Hardsigmoid : Lambda {
    Hardsigmoid();
};

/// `hardswish` as a layer.
struct Hardswish : Lambda {
    Hardswish();
};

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
