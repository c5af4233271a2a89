// Convolution layers over one to three spatial axes.
//
//     nn::Conv2d conv(3, 64, 7, {.stride = 2, .padding = 3, .bias = false});
#pragma once

#include <spool/nn/weight_norm.hpp>
#include <spool/ops/convolution.hpp>
#include <spool/ops/rearrange.hpp>

namespace spool::nn {

/// The options of `Conv`. Each list has one number for every spatial axis, or one for all.
struct ConvOptions {
    Dims stride = 1;                           ///< The step from one window to the next.
    ConvPadding padding{};                     ///< Added on both sides of the input.
    Dims dilation = 1;                         ///< The step between the kernel's taps.
    std::int64_t groups = 1;                   ///< Splits the channels into groups that do not mix.
    bool bias = true;                          ///< Whether the layer has one.
    PadMode padding_mode = PadMode::constant;  ///< What the padding holds. PyTorch's "zeros" is `constant`.
};

/// A convolution with its `bias`, and a `weight` of [out_channels, in_channels / groups, kernel...].
template <int axes>
class Conv : public Normalizable {
public:
    Conv(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size, const ConvOptions& options = {});
    [[nodiscard]] std::string kind() const override { return "Conv" + std::to_string(axes) + "d"; }
    Tensor forward(const Tensor& x) override;

private:
    ConvOptions options_;
};

using Conv1d = Conv<1>;  ///< Over sequences: [batch, channels, length].
using Conv2d = Conv<2>;  ///< Over images: [batch, channels, rows, columns].
using Conv3d = Conv<3>;  ///< Over volumes.

/// The options of `ConvTranspose`. Each list has one number for every spatial axis, or one for all.
struct ConvTransposeOptions {
    Dims stride = 1;          ///< The factor by which the output grows.
    Dims padding = 0;         ///< Cut from both sides of the output.
    Dims output_padding = 0;  ///< Added to its end. Less than the stride or the dilation.
    std::int64_t groups = 1;  ///< Splits the channels into groups that do not mix.
    bool bias = true;         ///< Whether the layer has one.
    Dims dilation = 1;        ///< The step between the kernel's taps.
};

/// A transposed convolution with its `bias`, and a `weight` of [in_channels, out_channels / groups, kernel...].
template <int axes>
class ConvTranspose : public Normalizable {
public:
    ConvTranspose(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
                  const ConvTransposeOptions& options = {});
    [[nodiscard]] std::string kind() const override { return "ConvTranspose" + std::to_string(axes) + "d"; }
    Tensor forward(const Tensor& x) override;

private:
    ConvTransposeOptions options_;
};

using ConvTranspose1d = ConvTranspose<1>;  ///< Over sequences.
using ConvTranspose2d = ConvTranspose<2>;  ///< Over images.
using ConvTranspose3d = ConvTranspose<3>;  ///< Over volumes.

}  // namespace spool::nn
