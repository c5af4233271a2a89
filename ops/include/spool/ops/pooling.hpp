// The largest or the mean element of each window. An input is [batch, channels, spatial...], with or without the
// batch. Each list has one number for every spatial axis, or one for all.
//
//     Tensor y = max_pool2d(x, 3, {.stride = 2, .padding = 1});
#pragma once

#include <optional>
#include <spool/tensor.hpp>

namespace spool {

/// The options of `max_pool2d` and its kin.
struct MaxPoolOptions {
    Dims stride{};           ///< The kernel's size if empty.
    Dims padding = 0;        ///< At most half the window. It never wins.
    Dims dilation = 1;       ///< The step between a window's elements.
    bool ceil_mode = false;  ///< Keeps a last window that hangs over the end.
};

/// The largest of each window. The first of equal elements gets the gradient. A NaN beats every number.
Tensor max_pool1d(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool2d(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool3d(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options = {});

/// The largest elements, and where they were found.
struct MaxPoolResult {
    Tensor values;   ///< The largest element of each window.
    Tensor indices;  ///< Where each value lies in its channel, counted in row-major order over the spatial axes.
};

/// Max pooling that also tells where each value was found.
MaxPoolResult max_pool1d_with_indices(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options = {});
MaxPoolResult max_pool2d_with_indices(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options = {});
MaxPoolResult max_pool3d_with_indices(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options = {});

/// The options of `avg_pool2d` and its kin.
struct AvgPoolOptions {
    Dims stride{};                                   ///< The kernel's size if empty.
    Dims padding = 0;                                ///< Zeros, on at most half the window.
    bool ceil_mode = false;                          ///< Keeps a last window that hangs over the end.
    bool count_include_pad = true;                   ///< Whether the padding counts in the divisor.
    std::optional<std::int64_t> divisor_override{};  ///< Divides each sum in place of the count.
};

/// The mean of each window.
Tensor avg_pool1d(const Tensor& x, const Dims& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool2d(const Tensor& x, const Dims& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool3d(const Tensor& x, const Dims& kernel_size, const AvgPoolOptions& options = {});

/// The means of `output_size` windows, spread evenly over each axis. A size of -1 keeps that of `x`.
Tensor adaptive_avg_pool1d(const Tensor& x, const Dims& output_size);
Tensor adaptive_avg_pool2d(const Tensor& x, const Dims& output_size);
Tensor adaptive_avg_pool3d(const Tensor& x, const Dims& output_size);

/// The largest element of each such window.
Tensor adaptive_max_pool1d(const Tensor& x, const Dims& output_size);
Tensor adaptive_max_pool2d(const Tensor& x, const Dims& output_size);
Tensor adaptive_max_pool3d(const Tensor& x, const Dims& output_size);

/// The same, with where each was found.
MaxPoolResult adaptive_max_pool1d_with_indices(const Tensor& x, const Dims& output_size);
MaxPoolResult adaptive_max_pool2d_with_indices(const Tensor& x, const Dims& output_size);
MaxPoolResult adaptive_max_pool3d_with_indices(const Tensor& x, const Dims& output_size);

}  // namespace spool
