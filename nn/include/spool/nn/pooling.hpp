// Pooling and resizing layers over one to three spatial axes.
#pragma once

#include <array>
#include <spool/nn/containers.hpp>
#include <spool/ops/interpolate.hpp>
#include <spool/ops/pooling.hpp>

namespace spool::nn {

/// The largest element of each window, as `max_pool2d` and its kin give it.
template <int axes>
struct MaxPool : Lambda {
    explicit MaxPool(const Dims& kernel_size, const MaxPoolOptions& options = {})
        : Lambda(this, std::get<axes - 1>(std::array{max_pool1d, max_pool2d, max_pool3d}), kernel_size, options) {}
    /// For `MaxPool1d({2})`, which could otherwise be a move as well.
    template <detail::Integer Size>
    explicit MaxPool(const Size (&kernel_size)[1]) : MaxPool(Dims(kernel_size[0])) {}
    [[nodiscard]] std::string kind() const override { return "MaxPool" + std::to_string(axes) + "d"; }
};

/// The mean of each window, as `avg_pool2d` and its kin give it.
template <int axes>
struct AvgPool : Lambda {
    explicit AvgPool(const Dims& kernel_size, const AvgPoolOptions& options = {})
        : Lambda(this, std::get<axes - 1>(std::array{avg_pool1d, avg_pool2d, avg_pool3d}), kernel_size, options) {}
    template <detail::Integer Size>
    explicit AvgPool(const Size (&kernel_size)[1]) : AvgPool(Dims(kernel_size[0])) {}
    [[nodiscard]] std::string kind() const override { return "AvgPool" + std::to_string(axes) + "d"; }
};

/// The means of `output_size` windows, whatever the input's size.
template <int axes>
struct AdaptiveAvgPool : Lambda {
    explicit AdaptiveAvgPool(const Dims& output_size)
        : Lambda(this, std::get<axes - 1>(std::array{adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d}),
                 output_size) {}
    template <detail::Integer Size>
    explicit AdaptiveAvgPool(const Size (&output_size)[1]) : AdaptiveAvgPool(Dims(output_size[0])) {}
    [[nodiscard]] std::string kind() const override { return "AdaptiveAvgPool" + std::to_string(axes) + "d"; }
};

/// `MaxPool` over one, two or three spatial axes.
using MaxPool1d = MaxPool<1>;
using MaxPool2d = MaxPool<2>;
using MaxPool3d = MaxPool<3>;
/// `AvgPool` over one, two or three spatial axes.
using AvgPool1d = AvgPool<1>;
using AvgPool2d = AvgPool<2>;
using AvgPool3d = AvgPool<3>;
/// `AdaptiveAvgPool` over one, two or three spatial axes.
using AdaptiveAvgPool1d = AdaptiveAvgPool<1>;
using AdaptiveAvgPool2d = AdaptiveAvgPool<2>;
using AdaptiveAvgPool3d = AdaptiveAvgPool<3>;

/// `interpolate` as a layer.
struct Upsample : Lambda {
    explicit Upsample(const InterpolateOptions& options);
};

}  // namespace spool::nn
