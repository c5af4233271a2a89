// Normalization layers, and one that keeps a data set's means and scales with the weights.
#pragma once

#include <optional>
#include <spool/nn/module.hpp>

namespace spool::nn {

/// The options of `BatchNorm`.
struct BatchNormOptions {
    double eps = 1e-5;                     ///< Added to the variance.
    std::optional<double> momentum = 0.1;  ///< With none, the running statistics are the mean over all batches.
    bool affine = true;                    ///< Whether the layer has a weight and a bias.
    bool track_running_stats = true;       ///< Off, eval mode uses the batch's statistics too.
};

/// The base of `BatchNorm` and `InstanceNorm`: a weight, a bias and running statistics for each channel.
class ChannelNorm : public detail::Affine {
public:
    [[nodiscard]] std::string kind() const override { return name_ + std::to_string(axes_) + "d"; }
    void members(Members& add) override;

    Parameter running_mean;         ///< A buffer of [num_features].
    Parameter running_var;          ///< A buffer of [num_features].
    Parameter num_batches_tracked;  ///< A buffer in which `BatchNorm` counts the calls in training mode.

protected:
    ChannelNorm(const char* name, int axes, std::int64_t num_features, const BatchNormOptions& options);
    Tensor over_batch(const Tensor& x);   ///< What a `BatchNorm` gives.
    Tensor by_instance(const Tensor& x);  ///< What an `InstanceNorm` gives.

    BatchNormOptions options_;  ///< As they were given.

private:
    const char* name_;
    int axes_;
};

/// `batch_norm` with its weight, bias and running statistics. Training mode moves them, and eval mode uses them.
template <int axes>
class BatchNorm : public ChannelNorm {
public:
    explicit BatchNorm(std::int64_t num_features, const BatchNormOptions& options = {})
        : ChannelNorm("BatchNorm", axes, num_features, options) {
        built_from<BatchNorm>(num_features, options);
    }
    Tensor forward(const Tensor& x) override { return over_batch(x); }
};

/// `BatchNorm` over one, two or three spatial axes. The first takes [batch, features] too.
using BatchNorm1d = BatchNorm<1>;
using BatchNorm2d = BatchNorm<2>;
using BatchNorm3d = BatchNorm<3>;

/// The options of `InstanceNorm`.
struct InstanceNormOptions {
    double eps = 1e-5;                 ///< Added to the variance.
    double momentum = 0.1;             ///< How far the running statistics move.
    bool affine = false;               ///< Whether the layer has a weight and a bias.
    bool track_running_stats = false;  ///< On, eval mode uses them.
};

/// `instance_norm` as a layer, for [batch, channels, ...].
template <int axes>
class InstanceNorm : public ChannelNorm {
public:
    explicit InstanceNorm(std::int64_t num_features, const InstanceNormOptions& options = {})
        : ChannelNorm("InstanceNorm", axes, num_features,
                      {options.eps, options.momentum, options.affine, options.track_running_stats}) {
        built_from<InstanceNorm>(num_features, options);
    }
    Tensor forward(const Tensor& x) override { return by_instance(x); }
};

/// `InstanceNorm` over one, two or three spatial axes.
using InstanceNorm1d = InstanceNorm<1>;
using InstanceNorm2d = InstanceNorm<2>;
using InstanceNorm3d = InstanceNorm<3>;

/// The options of `LayerNorm`.
struct LayerNormOptions {
    double eps = 1e-5;               ///< Added to the variance.
    bool elementwise_affine = true;  ///< Whether the layer has a weight and a bias.
    bool bias = true;                ///< Off, it has only the weight.
};

/// `layer_norm` with its `weight` and `bias`.
class LayerNorm : public detail::Affine {
public:
    explicit LayerNorm(const Dims& normalized_shape, const LayerNormOptions& options = {});
    /// For `LayerNorm({4})`, which could otherwise be a move as well.
    template <detail::Integer Size>
    explicit LayerNorm(const Size (&shape)[1]) : LayerNorm(Dims(shape[0])) {}
    Tensor forward(const Tensor& x) override;

private:
    Dims shape_;
    double eps_;
};

/// The options of `GroupNorm`.
struct GroupNormOptions {
    double eps = 1e-5;   ///< Added to the variance.
    bool affine = true;  ///< Whether the layer has a weight and a bias.
};

/// `group_norm` with its `weight` and `bias`.
class GroupNorm : public detail::Affine {
public:
    GroupNorm(std::int64_t num_groups, std::int64_t num_channels, const GroupNormOptions& options = {});
    Tensor forward(const Tensor& x) override;

private:
    std::int64_t groups_;
    double eps_;
};

/// The options of `RMSNorm`.
struct RMSNormOptions {
    std::optional<double> eps{};     ///< By default the machine epsilon of the input's type.
    bool elementwise_affine = true;  ///< Whether the layer has a weight.
};

/// `rms_norm` with its weight.
class RMSNorm : public Layer {
public:
    explicit RMSNorm(const Dims& normalized_shape, const RMSNormOptions& options = {});
    template <detail::Integer Size>
    explicit RMSNorm(const Size (&shape)[1]) : RMSNorm(Dims(shape[0])) {}
    void members(Members& add) override { add("weight", weight); }
    Tensor forward(const Tensor& x) override;

    Parameter weight;  ///< Has the normalized shape, and starts as ones.

private:
    Dims shape_;
    std::optional<double> eps_;
};

/// `(x - mean) / scale` for each feature, with both in buffers. Until `fit` or a load, it changes nothing.
class Standardize : public Layer {
public:
    explicit Standardize(const Dims& features);
    template <detail::Integer T>
    explicit Standardize(const T (&size)[1]) : Standardize(Dims(size[0])) {}
    /// Takes the means and population deviations of [samples, features...]. A constant feature gets a scale of 1, and
    /// one that is constant up to rounding gets a scale under which that rounding stays small.
    void fit(const Tensor& samples);
    void members(Members& add) override;
    Tensor forward(const Tensor& x) override;
    /// Back to the data's own units.
    [[nodiscard]] Tensor inverse(const Tensor& y) const;

    Parameter mean;   ///< Kept in f64, because a feature such as a timestamp varies only in its last digits.
    Parameter scale;  ///< Its type is that of the layer.
};

}  // namespace spool::nn
