// Convolution layers over one to three spatial axes.
//
//     nn::Conv2d conv(3, 64, 7, {.stride = 2, .padding = 3, .bias = false});
#pragma once

#include <spool/nn/module.hpp>
#include <spool/ops/convolution.hpp>
#include <spool/ops/rearrange.hpp>

namespace spool::nn {

/// Each list has one number for every spatial axis, or one for all.
struct ConvOptions {
    Dims stride = 1;
    ConvPadding padding{};
    Dims dilation = 1;
    std::int64_t groups = 1;
    bool bias = true;
    PadMode padding_mode = PadMode::constant;
};

/// The weight is [out_channels, in_channels / groups, kernel...].
template <int axes>
class Conv : public detail::Affine {
public:
    Conv(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size, const ConvOptions& options = {});
    [[nodiscard]] std::string kind() const override { return "Conv" + std::to_string(axes) + "d"; }
    Tensor forward(const Tensor& x) override;

private:
    ConvOptions options_;
};

using Conv1d = Conv<1>;
using Conv2d = Conv<2>;
using Conv3d = Conv<3>;

struct ConvTransposeOptions {
    Dims stride = 1;
    Dims padding = 0;
    Dims output_padding = 0;
    std::int64_t groups = 1;
    bool bias = true;
    Dims dilation = 1;
};

/// The weight is [in_channels, out_channels / groups, kernel...].
template <int axes>
class ConvTranspose : public detail::Affine {
public:
    ConvTranspose(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
                  const ConvTransposeOptions& options = {});
    [[nodiscard]] std::string kind() const override { return "ConvTranspose" + std::to_string(axes) + "d"; }
    Tensor forward(const Tensor& x) override;

private:
    ConvTransposeOptions options_;
};

using ConvTranspose1d = ConvTranspose<1>;
using ConvTranspose2d = ConvTranspose<2>;
using ConvTranspose3d = ConvTranspose<3>;

}  // namespace spool::nn
