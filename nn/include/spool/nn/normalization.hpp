// Normalization layers, and one that keeps a data set's means and scales with the weights.
#pragma once

#include <optional>
#include <spool/nn/module.hpp>

namespace spool::nn {

struct BatchNormOptions {
    double eps = 1e-5;
    std::optional<double> momentum = 0.1;  ///< With none, the running statistics are the mean over all batches.
    bool affine = true;
    bool track_running_stats = true;  ///< Off, eval mode uses the batch's statistics too.
};

template <int axes>
class BatchNorm : public detail::Affine {
public:
    explicit BatchNorm(std::int64_t num_features, const BatchNormOptions& options = {});
    [[nodiscard]] std::string kind() const override { return "BatchNorm" + std::to_string(axes) + "d"; }
    void members(Members& add) override;
    Tensor forward(const Tensor& x) override;

    Parameter running_mean;
    Parameter running_var;
    Parameter num_batches_tracked;

private:
    BatchNormOptions options_;
};

/// Takes [batch, features] too.
using BatchNorm1d = BatchNorm<1>;
using BatchNorm2d = BatchNorm<2>;
using BatchNorm3d = BatchNorm<3>;

struct LayerNormOptions {
    double eps = 1e-5;
    bool elementwise_affine = true;
    bool bias = true;
};

class LayerNorm : public detail::Affine {
public:
    explicit LayerNorm(const Dims& normalized_shape, const LayerNormOptions& options = {});
    /// `LayerNorm({4})` could otherwise be a move as well.
    template <detail::Integer Size>
    explicit LayerNorm(const Size (&shape)[1]) : LayerNorm(Dims(shape[0])) {}
    Tensor forward(const Tensor& x) override;

private:
    Dims shape_;
    double eps_;
};

struct GroupNormOptions {
    double eps = 1e-5;
    bool affine = true;
};

class GroupNorm : public detail::Affine {
public:
    GroupNorm(std::int64_t num_groups, std::int64_t num_channels, const GroupNormOptions& options = {});
    Tensor forward(const Tensor& x) override;

private:
    std::int64_t groups_;
    double eps_;
};

struct RMSNormOptions {
    std::optional<double> eps{};  ///< By default the machine epsilon of the input's type.
    bool elementwise_affine = true;
};

class RMSNorm : public Layer {
public:
    explicit RMSNorm(const Dims& normalized_shape, const RMSNormOptions& options = {});
    template <detail::Integer Size>
    explicit RMSNorm(const Size (&shape)[1]) : RMSNorm(Dims(shape[0])) {}
    void members(Members& add) override;
    Tensor forward(const Tensor& x) override;

    Parameter weight;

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
