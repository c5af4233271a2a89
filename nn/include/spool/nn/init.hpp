// Fills a parameter with first values, by PyTorch's rules and from the thread's generator.
#pragma once

#include <cstdint>
#include <optional>
#include <spool/detail/nesting.hpp>
#include <spool/parameter.hpp>
#include <string>
#include <string_view>

namespace spool::nn {

/// While it lives, new parameters on this thread get a shape and a type, but no values and no memory. That is for a
/// model which is loaded next: using a parameter before it is loaded or set is an error. Buffers get their values.
class SkipInit {
public:
    [[nodiscard]] SkipInit() = default;

private:
    detail::Replace<bool> skipping_{detail::skips_init, true};
};

}  // namespace spool::nn

namespace spool::nn::init {

/// Sets each element to `value`.
void constant(const Parameter& parameter, double value);
/// Draws each element from [low, high).
void uniform(const Parameter& parameter, double low = 0, double high = 1);
/// Draws each element from a Gaussian.
void normal(const Parameter& parameter, double mean = 0, double stddev = 1);

/// The usual gain for "linear", "conv1d" and kin, "sigmoid", "tanh", "relu", "selu", or "leaky_relu" with its slope.
double calculate_gain(std::string_view nonlinearity, double negative_slope = 0.01);

// The rest takes a weight of [out, in, kernel...].

/// Uniform, with a variance of `gain² * 2 / (fan_in + fan_out)`.
void xavier_uniform(const Parameter& weight, double gain = 1);
/// Gaussian, with the same variance.
void xavier_normal(const Parameter& weight, double gain = 1);

/// The options of `kaiming_uniform` and `kaiming_normal`.
struct KaimingOptions {
    double a = 0;                             ///< The slope of the leaky ReLU that follows.
    std::string mode = "fan_in";              ///< Or "fan_out", which keeps the gradient's variance instead.
    std::string nonlinearity = "leaky_relu";  ///< As for `calculate_gain`.
};

/// Uniform, with a variance of `gain² / fan`.
void kaiming_uniform(const Parameter& weight, const KaimingOptions& options = {});
/// Gaussian, with the same variance.
void kaiming_normal(const Parameter& weight, const KaimingOptions& options = {});

/// Orthonormal rows, or columns if there are fewer of those, with the dimensions after the first taken as one.
void orthogonal(const Parameter& weight, double gain = 1);

}  // namespace spool::nn::init
