#include <spool/nn/init.hpp>

#include "common.hpp"

namespace spool::nn::init {
namespace {

struct Fans {
    double in;
    double out;
};

Fans fans_of(std::string_view initializer, const Parameter& weight) {
    const Shape& shape = weight.shape();
    if (shape.rank() < 2 || weight.numel() == 0) {
        detail::fail<ShapeError>(initializer, ": needs a weight with 2 or more dimensions and some elements, not ",
                                 shape);
    }
    const auto count = static_cast<double>(weight.numel());
    return {count / static_cast<double>(shape[0]), count / static_cast<double>(shape[1])};
}

double xavier_deviation(std::string_view initializer, const Parameter& weight, double gain) {
    const Fans fans = fans_of(initializer, weight);
    return gain * std::sqrt(2 / (fans.in + fans.out));
}

double kaiming_deviation(std::string_view initializer, const Parameter& weight, const KaimingOptions& options) {
    detail::require_either(initializer, "mode", options.mode, "fan_in", "fan_out");
    const Fans fans = fans_of(initializer, weight);
    return calculate_gain(options.nonlinearity, options.a) / std::sqrt(options.mode == "fan_in" ? fans.in : fans.out);
}

void uniform_with_deviation(const Parameter& weight, double deviation) {
    uniform(weight, -std::sqrt(3) * deviation, std::sqrt(3) * deviation);
}

/// Initializers are part of building a model, so `SkipInit` skips them too.
bool is_skipped(const Parameter& parameter) {
    return detail::skips_init && detail::ParameterAccess::slot(parameter).awaits_value;
}

}  // namespace

void constant(const Parameter& parameter, double value) {
    if (!is_skipped(parameter)) parameter.set_value(full(parameter.shape(), value, parameter.dtype()));
}

void uniform(const Parameter& parameter, double low, double high) {
    if (is_skipped(parameter)) return;
    parameter.set_value(spool::uniform(parameter.shape(), low, high, detail::wider(parameter.dtype())));
}

void normal(const Parameter& parameter, double mean, double stddev) {
    if (is_skipped(parameter)) return;
    parameter.set_value(spool::normal(parameter.shape(), mean, stddev, detail::wider(parameter.dtype())));
}

double calculate_gain(std::string_view nonlinearity, double negative_slope) {
    if (nonlinearity == "linear" || nonlinearity == "sigmoid" || nonlinearity.starts_with("conv")) return 1;
    if (nonlinearity == "tanh") return 5.0 / 3;
    if (nonlinearity == "relu") return std::sqrt(2);
    if (nonlinearity == "leaky_relu") return std::sqrt(2 / (1 + negative_slope * negative_slope));
    if (nonlinearity == "selu") return 0.75;
    detail::fail("calculate_gain: there is no gain for \"", nonlinearity, "\"");
}

void xavier_uniform(const Parameter& weight, double gain) {
    uniform_with_deviation(weight, xavier_deviation("xavier_uniform", weight, gain));
}

void xavier_normal(const Parameter& weight, double gain) {
    normal(weight, 0, xavier_deviation("xavier_normal", weight, gain));
}

void kaiming_uniform(const Parameter& weight, const KaimingOptions& options) {
    uniform_with_deviation(weight, kaiming_deviation("kaiming_uniform", weight, options));
}

void kaiming_normal(const Parameter& weight, const KaimingOptions& options) {
    normal(weight, 0, kaiming_deviation("kaiming_normal", weight, options));
}

void orthogonal(const Parameter& weight, double gain) {
    const auto columns = static_cast<std::int64_t>(fans_of("orthogonal", weight).in);
    const std::int64_t rows = weight.shape()[0];
    if (is_skipped(weight)) return;
    const auto [q, r] = qr(randn({std::max(rows, columns), std::min(rows, columns)}, DType::f64));
    // With the signs of the factorization undone, every orthogonal matrix is as likely.
    const Tensor tall = q * sign(diagonal(r)) * gain;
    weight.set_value(reshape(rows < columns ? transpose(tall) : tall, weight.shape()));
}

}  // namespace spool::nn::init
