#include <spool/detail/dims.hpp>
#include <spool/nn/convolution.hpp>

#include "common.hpp"

namespace spool::nn {
namespace {

Dims for_each_axis(const std::string& layer, std::string_view option, const Dims& values, int axes,
                   std::int64_t least) {
    if (values.rank() != 1 && values.rank() != axes)
        detail::fail(layer, ": ", option, " needs 1 or ", axes, " numbers, not ", values);
    for (const std::int64_t value : values) {
        if (value < least) detail::fail(layer, ": ", option, " must be at least ", least, ", not ", values);
    }
    return values.rank() == 1 ? Dims(Shape::filled(axes, values[0])) : values;
}

/// Draws a weight of [rows, columns / groups, kernel...], and a bias unless its size is 0.
void draw_filters(detail::Affine& filters, std::int64_t rows, std::int64_t columns, std::int64_t groups,
                  const Shape& kernel, std::int64_t biases) {
    const std::string layer = filters.kind();
    detail::require_positive(layer, "the count of channels", std::min(rows, columns));
    if (rows % detail::require_positive(layer, "groups", groups) != 0 || columns % groups != 0) {
        detail::fail(layer, ": ", groups, " groups do not divide both ", rows, " and ", columns, " channels");
    }
    const Shape shape = detail::followed_by({rows, columns / groups}, kernel);
    filters.weight = detail::fan_in_uniform(shape, shape.numel() / rows);
    if (biases > 0) filters.bias = detail::fan_in_uniform({biases}, shape.numel() / rows);
}

/// For `pad`, which counts from the last axis.
Dims explicit_padding(const std::string& layer, const ConvOptions& options, const Shape& weight, int axes) {
    const Dims sizes = for_each_axis(layer, "padding", options.padding.sizes(), axes, 0);
    Dims amounts;
    for (int axis = axes - 1; axis >= 0; --axis) {
        const std::int64_t total =
            options.padding.is_same() ? options.dilation[axis] * (weight[axis + 2] - 1) : 2 * sizes[axis];
        amounts.push_back(total / 2);
        amounts.push_back(total - total / 2);
    }
    return amounts;
}

}  // namespace

template <int axes>
Conv<axes>::Conv(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
                 const ConvOptions& options)
    : options_(options) {
    const std::string name = Conv::kind();
    options_.stride = for_each_axis(name, "stride", options.stride, axes, 1);
    options_.dilation = for_each_axis(name, "dilation", options.dilation, axes, 1);
    if (options.padding.is_same() && options_.stride != Shape::filled(axes, 1))
        detail::fail(name, ": \"same\" padding needs a stride of 1");
    draw_filters(*this, out_channels, in_channels, options.groups,
                 for_each_axis(name, "kernel_size", kernel_size, axes, 1), options.bias ? out_channels : 0);
    built_from<Conv>(in_channels, out_channels, kernel_size, options);
}

template <int axes>
Tensor Conv<axes>::forward(const Tensor& x) {
    constexpr auto convolve = std::array{conv1d, conv2d, conv3d}[axes - 1];
    if (options_.padding_mode == PadMode::constant) {
        return convolve(x, current_weight(), bias,
                        {options_.stride, options_.padding, options_.dilation, options_.groups});
    }
    const Tensor padded =
        pad(x, explicit_padding(kind(), options_, weight.shape(), axes), {.mode = options_.padding_mode});
    return convolve(padded, current_weight(), bias, {options_.stride, 0, options_.dilation, options_.groups});
}

template <int axes>
ConvTranspose<axes>::ConvTranspose(std::int64_t in_channels, std::int64_t out_channels, const Dims& kernel_size,
                                   const ConvTransposeOptions& options)
    : options_(options) {
    draw_filters(*this, in_channels, out_channels, options.groups,
                 for_each_axis(ConvTranspose::kind(), "kernel_size", kernel_size, axes, 1),
                 options.bias ? out_channels : 0);
    output_dim_ = 1;
    built_from<ConvTranspose>(in_channels, out_channels, kernel_size, options);
}

template <int axes>
Tensor ConvTranspose<axes>::forward(const Tensor& x) {
    constexpr auto convolve = std::array{conv_transpose1d, conv_transpose2d, conv_transpose3d}[axes - 1];
    return convolve(x, current_weight(), bias,
                    {options_.stride, options_.padding, options_.output_padding, options_.groups, options_.dilation});
}

template class Conv<1>;
template class Conv<2>;
template class Conv<3>;
template class ConvTranspose<1>;
template class ConvTranspose<2>;
template class ConvTranspose<3>;

}  // namespace spool::nn
