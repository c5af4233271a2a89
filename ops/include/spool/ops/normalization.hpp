// Normalization. Each `weight` and `bias` is optional: pass `{}` or an empty `Parameter` for none.
#pragma once

#include <optional>
#include <spool/parameter.hpp>

namespace spool {

/// Brings the last dimensions, which have the sizes `normalized_shape`, to mean 0 and variance 1. `weight` and `bias`
/// have that shape too.
Tensor layer_norm(const Tensor& x, const Dims& normalized_shape, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);

/// Divides those dimensions by their root mean square. `eps` defaults to the machine epsilon of the type of `x`.
Tensor rms_norm(const Tensor& x, const Dims& normalized_shape, const Tensor& weight = {},
                std::optional<double> eps = std::nullopt);

/// Normalizes each group of channels in each sample of [batch, channels, ...]. `weight` and `bias` are [channels].
Tensor group_norm(const Tensor& x, std::int64_t num_groups, const Tensor& weight = {}, const Tensor& bias = {},
                  double eps = 1e-5);

/// The options of `batch_norm`.
struct BatchNormOptions {
    bool training = false;  ///< Uses the statistics of the batch, and moves the running ones towards them.
    double momentum = 0.1;  ///< How far they move.
    double eps = 1e-5;      ///< Added to the variance.
};

/// Normalizes each channel of [batch, channels, ...] over the whole batch. The other tensors are [channels]. In
/// training the running statistics may be empty handles.
Tensor batch_norm(const Tensor& x, const Parameter& running_mean, const Parameter& running_var,
                  const Tensor& weight = {}, const Tensor& bias = {}, const BatchNormOptions& options = {});

/// The options of `instance_norm`.
struct InstanceNormOptions {
    bool use_input_stats = true;  ///< Otherwise it uses the running statistics, and leaves them as they are.
    double momentum = 0.1;        ///< How far the running statistics move.
    double eps = 1e-5;            ///< Added to the variance.
};

/// Normalizes each channel of each sample by itself. Running statistics, if given, move towards the samples' average.
Tensor instance_norm(const Tensor& x, const Parameter& running_mean = {}, const Parameter& running_var = {},
                     const Tensor& weight = {}, const Tensor& bias = {}, const InstanceNormOptions& options = {});

/// The options of `local_response_norm`.
struct LocalResponseNormOptions {
    double alpha = 1e-4;  ///< Scales the mean square.
    double beta = 0.75;   ///< The divisor's exponent.
    double k = 1;         ///< Added to the scaled mean square.
};

/// Divides each element of [batch, channels, ...] by `(k + alpha * m)^beta`, where `m` is the mean square of the `size`
/// channels around it. Past the first and the last channel lie zeros.
Tensor local_response_norm(const Tensor& x, std::int64_t size, const LocalResponseNormOptions& options = {});

/// The options of `normalize`.
struct NormalizeOptions {
    double p = 2;        ///< The order of the norm.
    Dims dim = 1;        ///< The norm is taken over these.
    double eps = 1e-12;  ///< The least divisor.
};

/// `x` divided by its `p`-norm along `dim`, or by `eps` if that is greater.
Tensor normalize(const Tensor& x, const NormalizeOptions& options = {});

/// The cosine of the angle between `a` and `b` along `dim`. They broadcast, and each length counts as at least `eps`.
Tensor cosine_similarity(const Tensor& a, const Tensor& b, std::int64_t dim = 1, double eps = 1e-8);

}  // namespace spool
