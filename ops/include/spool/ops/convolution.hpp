// Convolutions and their transposes. An input is [batch, channels, spatial...], with or without the batch.
//
//     Tensor y = conv2d(images, weight, bias, {.stride = 2, .padding = {1, 0}});
#pragma once

#include <spool/tensor.hpp>
#include <string>
#include <string_view>

namespace spool {

/// The zeros on both sides of each spatial axis: one number, a list, `"valid"` for none, or `"same"` for as many as
/// keep the size. If "same" needs an odd number, the extra one goes at the end.
class ConvPadding {
public:
    ConvPadding() = default;
    template <detail::Integer T>
    ConvPadding(T size) : sizes_(size) {}
    ConvPadding(std::initializer_list<detail::AnyInteger> sizes) : sizes_(sizes) {}
    ConvPadding(const Shape& sizes) : sizes_(sizes) {}
    template <detail::Integer T>
    ConvPadding(const std::vector<T>& sizes) : sizes_(sizes) {}
    ConvPadding(std::string_view name);
    ConvPadding(const char* name) : ConvPadding(std::string_view(name)) {}
    ConvPadding(const std::string& name) : ConvPadding(std::string_view(name)) {}

    /// Whether it is "same".
    [[nodiscard]] bool is_same() const { return same_; }
    /// The zeros on each side. It is 0 for "same", whose sizes depend on the kernel.
    [[nodiscard]] const Dims& sizes() const { return sizes_; }

private:
    Dims sizes_ = 0;
    bool same_ = false;
};

/// The options of `conv2d` and its kin. Each list has one number for every spatial axis, or one for all.
struct ConvOptions {
    Dims stride = 1;          ///< The step from one window to the next.
    ConvPadding padding{};    ///< Zeros on both sides of the input.
    Dims dilation = 1;        ///< The step between the kernel's taps.
    std::int64_t groups = 1;  ///< Splits the channels into groups that do not mix.
};

/// Cross-correlation with a `weight` of [out_channels, in_channels / groups, kernel...], plus a `bias` of
/// [out_channels] if it is defined.
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});

/// The options of `conv_transpose2d` and its kin.
struct ConvTransposeOptions {
    Dims stride = 1;          ///< The factor by which the output grows.
    Dims padding = 0;         ///< Cut from both sides of the output.
    Dims output_padding = 0;  ///< Added to its end. Less than the stride or the dilation.
    std::int64_t groups = 1;  ///< Splits the channels into groups that do not mix.
    Dims dilation = 1;        ///< The step between the kernel's taps.
};

/// A convolution's gradient for its input, with a `weight` of [in_channels, out_channels / groups, kernel...].
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});

}  // namespace spool
