// The layers that are one call of an op: activations, pooling and resizing.
#include <spool/nn/activations.hpp>
#include <spool/nn/pooling.hpp>

#include "common.hpp"

namespace spool::nn {

ReLU::ReLU() : Lambda(this, relu) {}

ReLU6::ReLU6() : Lambda(this, relu6) {}

LeakyReLU::LeakyReLU(double negative_slope) : Lambda(this, leaky_relu, negative_slope) {}

ELU::ELU(double alpha) : Lambda(this, elu, alpha) {}

SELU::SELU() : Lambda(this, selu) {}

GELU::GELU(GeluApproximation approximate) : Lambda(this, gelu, approximate) {}

SiLU::SiLU() : Lambda(this, silu) {}

Mish::Mish() : Lambda(this, mish) {}

Sigmoid::Sigmoid() : Lambda(this, sigmoid) {}

Tanh::Tanh() : Lambda(this, tanh) {}

Softplus::Softplus(double beta, double threshold) : Lambda(this, softplus, beta, threshold) {}

Hardtanh::Hardtanh(double min_val, double max_val) : Lambda(this, hardtanh, min_val, max_val) {}

Hardsigmoid::Hardsigmoid() : Lambda(this, hardsigmoid) {}

Hardswish::Hardswish() : Lambda(this, hardswish) {}

Softmax::Softmax(std::int64_t dim) : Lambda(this, softmax, dim) {}

LogSoftmax::LogSoftmax(std::int64_t dim) : Lambda(this, log_softmax, dim) {}

PReLU::PReLU(std::int64_t num_parameters, double init)
    : weight(full({detail::require_positive("PReLU", "num_parameters", num_parameters)}, init)) {
    built_from<PReLU>(num_parameters, init);
}

template <int axes>
MaxPool<axes>::MaxPool(const Dims& kernel_size, const MaxPoolOptions& options)
    : Lambda(this, std::array{max_pool1d, max_pool2d, max_pool3d}[axes - 1], kernel_size, options) {}

template <int axes>
AvgPool<axes>::AvgPool(const Dims& kernel_size, const AvgPoolOptions& options)
    : Lambda(this, std::array{avg_pool1d, avg_pool2d, avg_pool3d}[axes - 1], kernel_size, options) {}

template <int axes>
AdaptiveAvgPool<axes>::AdaptiveAvgPool(const Dims& output_size)
    : Lambda(this, std::array{adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d}[axes - 1], output_size) {}

Upsample::Upsample(const InterpolateOptions& options) : Lambda(this, interpolate, options) {}

template struct MaxPool<1>;
template struct MaxPool<2>;
template struct MaxPool<3>;
template struct AvgPool<1>;
template struct AvgPool<2>;
template struct AvgPool<3>;
template struct AdaptiveAvgPool<1>;
template struct AdaptiveAvgPool<2>;
template struct AdaptiveAvgPool<3>;

}  // namespace spool::nn
