#include <spool/detail/require.hpp>
#include <spool/factories.hpp>
#include <spool/nn/activations.hpp>
#include <spool/ops/math.hpp>
#include <spool/ops/piecewise.hpp>
#include <spool/ops/softmax.hpp>

namespace spool::nn {

ReLU::ReLU() : Lambda([](const Tensor& x) { return relu(x); }) { built_from<ReLU>(); }

ReLU6::ReLU6() : Lambda([](const Tensor& x) { return relu6(x); }) { built_from<ReLU6>(); }

LeakyReLU::LeakyReLU(double negative_slope) : Lambda([=](const Tensor& x) { return leaky_relu(x, negative_slope); }) {
    built_from<LeakyReLU>(negative_slope);
}

ELU::ELU(double alpha) : Lambda([=](const Tensor& x) { return elu(x, alpha); }) { built_from<ELU>(alpha); }

SELU::SELU() : Lambda([](const Tensor& x) { return selu(x); }) { built_from<SELU>(); }

GELU::GELU(GeluApproximation approximate) : Lambda([=](const Tensor& x) { return gelu(x, approximate); }) {
    built_from<GELU>(approximate);
}

SiLU::SiLU() : Lambda([](const Tensor& x) { return silu(x); }) { built_from<SiLU>(); }

Mish::Mish() : Lambda([](const Tensor& x) { return mish(x); }) { built_from<Mish>(); }

Sigmoid::Sigmoid() : Lambda([](const Tensor& x) { return sigmoid(x); }) { built_from<Sigmoid>(); }

Tanh::Tanh() : Lambda([](const Tensor& x) { return tanh(x); }) { built_from<Tanh>(); }

Softplus::Softplus(double beta, double threshold)
    : Lambda([=](const Tensor& x) { return softplus(x, beta, threshold); }) {
    built_from<Softplus>(beta, threshold);
}

Hardtanh::Hardtanh(double min_val, double max_val)
    : Lambda([=](const Tensor& x) { return hardtanh(x, min_val, max_val); }) {
    built_from<Hardtanh>(min_val, max_val);
}

Hardsigmoid::Hardsigmoid() : Lambda([](const Tensor& x) { return hardsigmoid(x); }) { built_from<Hardsigmoid>(); }

Hardswish::Hardswish() : Lambda([](const Tensor& x) { return hardswish(x); }) { built_from<Hardswish>(); }

Softmax::Softmax(std::int64_t dim) : Lambda([=](const Tensor& x) { return softmax(x, dim); }) {
    built_from<Softmax>(dim);
}

LogSoftmax::LogSoftmax(std::int64_t dim) : Lambda([=](const Tensor& x) { return log_softmax(x, dim); }) {
    built_from<LogSoftmax>(dim);
}

PReLU::PReLU(std::int64_t num_parameters, double init)
    : weight(full({detail::require_positive("PReLU", "num_parameters", num_parameters)}, init)) {
    built_from<PReLU>(num_parameters, init);
}

}  // namespace spool::nn
