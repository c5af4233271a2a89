// Activation functions as layers. `Lambda` makes a layer of any other.
#pragma once

#include <spool/nn/containers.hpp>
#include <spool/ops/activations.hpp>

namespace spool::nn {

struct ReLU : Lambda {
    ReLU();
};

struct ReLU6 : Lambda {
    ReLU6();
};

struct LeakyReLU : Lambda {
    explicit LeakyReLU(double negative_slope = 0.01);
};

struct ELU : Lambda {
    explicit ELU(double alpha = 1);
};

struct SELU : Lambda {
    SELU();
};

struct GELU : Lambda {
    explicit GELU(GeluApproximation approximate = GeluApproximation::none);
};

struct SiLU : Lambda {
    SiLU();
};

struct Mish : Lambda {
    Mish();
};

struct Sigmoid : Lambda {
    Sigmoid();
};

struct Tanh : Lambda {
    Tanh();
};

struct Softplus : Lambda {
    explicit Softplus(double beta = 1, double threshold = 20);
};

struct Hardtanh : Lambda {
    explicit Hardtanh(double min_val = -1, double max_val = 1);
};

struct Hardsigmoid : Lambda {
    Hardsigmoid();
};

struct Hardswish : Lambda {
    Hardswish();
};

struct Softmax : Lambda {
    explicit Softmax(std::int64_t dim = -1);
};

struct LogSoftmax : Lambda {
    explicit LogSoftmax(std::int64_t dim = -1);
};

/// A leaky ReLU that learns its slope: one in all, or one for each channel.
class PReLU : public Layer {
public:
    explicit PReLU(std::int64_t num_parameters = 1, double init = 0.25);
    void members(Members& add) override { add("weight", weight); }
    Tensor forward(const Tensor& x) override { return prelu(x, weight); }

    Parameter weight;
};

}  // namespace spool::nn
