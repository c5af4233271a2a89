// The largest or the mean element of each window. An input is [batch, channels, spatial...], with or without the
// batch. Each list has one number for every spatial axis, or one for all.
//
//     Tensor y = max_pool2d(x, 3, {.stride = 2, .padding = 1});
#pragma once

#include <optional>
#include <spool/tensor.hpp>

namespace spool {

struct MaxPoolOptions {
    Dims stride{};     ///< The kernel's size if empty.
    Dims padding = 0;  ///< At most half the window. It never wins.
    Dims dilation = 1;
    bool ceil_mode = false;  ///< Keeps a last window that hangs over the end.
};

/// The first of equal elements wins and gets the gradient. A NaN beats every number.
Tensor max_pool1d(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool2d(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool3d(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options = {});

struct MaxPoolResult {
    Tensor values;
    Tensor indices;  ///< Where each value lies in its channel, counted in row-major order over the spatial axes.
};

MaxPoolResult max_pool1d_with_indices(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options = {});
MaxPoolResult max_pool2d_with_indices(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options = {});
MaxPoolResult max_pool3d_with_indices(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options = {});

struct AvgPoolOptions {
    Dims stride{};                                   ///< The kernel's size if empty.
    Dims padding = 0;                                ///< Zeros, on at most half the window.
    bool ceil_mode = false;                          ///< Keeps a last window that hangs over the end.
    bool count_include_pad = true;                   ///< Whether the padding counts in the divisor.
    std::optional<std::int64_t> divisor_override{};  ///< Divides each sum in place of the count.
};

Tensor avg_pool1d(const Tensor& x, const Dims& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool2d(const Tensor& x, const Dims& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool3d(const Tensor& x, const Dims& kernel_size, const AvgPoolOptions& options = {});

/// Adaptive pooling spreads `output_size` windows evenly over each axis. A size of -1 keeps that of `x`.
Tensor adaptive_avg_pool1d(const Tensor& x, const Dims& output_size);
Tensor adaptive_avg_pool2d(const Tensor& x, const Dims& output_size);
Tensor adaptive_avg_pool3d(const Tensor& x, const Dims& output_size);

Tensor adaptive_max_pool1d(const Tensor& x, const Dims& output_size);
Tensor adaptive_max_pool2d(const Tensor& x, const Dims& output_size);
Tensor adaptive_max_pool3d(const Tensor& x, const Dims& output_size);

MaxPoolResult adaptive_max_pool1d_with_indices(const Tensor& x, const Dims& output_size);
MaxPoolResult adaptive_max_pool2d_with_indices(const Tensor& x, const Dims& output_size);
MaxPoolResult adaptive_max_pool3d_with_indices(const Tensor& x, const Dims& output_size);

}  // namespace spool
