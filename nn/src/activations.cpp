// The layers that are one call of an op: activations and resizing.
#include <spool/nn/activations.hpp>
#include <spool/nn/pooling.hpp>

#include "common.hpp"

namespace spool::nn {

LeakyReLU::LeakyReLU(double negative_slope) : Lambda(this, leaky_relu, negative_slope) {}

ELU::ELU(double alpha) : Lambda(this, elu, alpha) {}

GELU::GELU(GeluApproximation approximate) : Lambda(this, gelu, approximate) {}

Softplus::Softplus(double beta, double threshold) : Lambda(this, softplus, beta, threshold) {}

Hardtanh::Hardtanh(double min_val, double max_val) : Lambda(this, hardtanh, min_val, max_val) {}

Softmax::Softmax(std::int64_t dim) : Lambda(this, softmax, dim) {}

LogSoftmax::LogSoftmax(std::int64_t dim) : Lambda(this, log_softmax, dim) {}

PReLU::PReLU(std::int64_t num_parameters, double init)
    : weight(full({detail::require_positive("PReLU", "num_parameters", num_parameters)}, init)) {
    built_from<PReLU>(num_parameters, init);
}

Upsample::Upsample(const InterpolateOptions& options) : Lambda(this, interpolate, options) {}

}  // namespace spool::nn
