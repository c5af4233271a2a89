// Convolution, pooling and interpolation.
#include "cases.hpp"

namespace spool::conformance {
namespace {

template <auto convolve>
Outputs convolution(A a) {
    const bool named = a.has("padding") && a.value("padding").text;
    return convolve(a.tensor(), a.tensor("weight"), a.tensor("bias"),
                    {.stride = a.dims("stride", 1),
                     .padding = named ? ConvPadding(a.text("padding")) : ConvPadding(a.dims("padding", 0)),
                     .dilation = a.dims("dilation", 1),
                     .groups = a.integer("groups", 1)});
}

template <auto convolve>
Outputs transposed_convolution(A a) {
    return convolve(a.tensor(), a.tensor("weight"), a.tensor("bias"),
                    {.stride = a.dims("stride", 1),
                     .padding = a.dims("padding", 0),
                     .output_padding = a.dims("output_padding", 0),
                     .groups = a.integer("groups", 1),
                     .dilation = a.dims("dilation", 1)});
}

Outputs both(const MaxPoolResult& result) { return std::vector{result.values, result.indices}; }

template <auto pool, auto with_indices>
Outputs max_pool(A a) {
    const MaxPoolOptions options{.stride = a.dims("stride"),
                                 .padding = a.dims("padding", 0),
                                 .dilation = a.dims("dilation", 1),
                                 .ceil_mode = a.flag("ceil_mode")};
    if (a.flag("return_indices")) return both(with_indices(a.tensor(), a.dims("kernel_size"), options));
    return pool(a.tensor(), a.dims("kernel_size"), options);
}

template <auto pool>
Outputs avg_pool(A a) {
    return pool(a.tensor(), a.dims("kernel_size"),
                {.stride = a.dims("stride"),
                 .padding = a.dims("padding", 0),
                 .ceil_mode = a.flag("ceil_mode"),
                 .count_include_pad = a.flag("count_include_pad", true),
                 .divisor_override = a.optional<std::int64_t>("divisor_override")});
}

Dims output_size(A a) {
    const Value& value = a.value("output_size");
    if (!value.list) return a.dims("output_size");
    Dims sizes;
    for (const Value& size : *value.list) sizes.push_back(size.number ? size.number->as<std::int64_t>() : -1);
    return sizes;
}

template <auto pool, auto with_indices>
Outputs adaptive_max_pool(A a) {
    if (a.flag("return_indices")) return both(with_indices(a.tensor(), output_size(a)));
    return pool(a.tensor(), output_size(a));
}

ScaleFactors scale_factors(A a) {
    if (!a.has("scale_factor")) return {};
    const Value& value = a.value("scale_factor");
    if (!value.list) return a.real("scale_factor", 1);
    std::vector<double> factors;
    for (const Value& factor : *value.list) factors.push_back(factor.number.value().as<double>());
    return factors;
}

Outputs interpolation(A a) {
    using enum InterpolateMode;
    const std::map<std::string, InterpolateMode> modes{
        {"nearest", nearest},   {"nearest-exact", nearest_exact}, {"linear", linear},
        {"bilinear", bilinear}, {"trilinear", trilinear},         {"bicubic", bicubic},
        {"area", area}};
    return interpolate(a.tensor(), {.size = a.dims("size"),
                                    .scale_factor = scale_factors(a),
                                    .mode = modes.at(a.text("mode", "nearest")),
                                    .align_corners = a.flag("align_corners"),
                                    .recompute_scale_factor = a.flag("recompute_scale_factor"),
                                    .antialias = a.flag("antialias")});
}

const Family convolution_family({
    {"conv1d", convolution<conv1d>},
    {"conv2d", convolution<conv2d>},
    {"conv3d", convolution<conv3d>},
    {"conv_transpose1d", transposed_convolution<conv_transpose1d>},
    {"conv_transpose2d", transposed_convolution<conv_transpose2d>},
    {"conv_transpose3d", transposed_convolution<conv_transpose3d>},
    {"max_pool1d", max_pool<max_pool1d, max_pool1d_with_indices>},
    {"max_pool2d", max_pool<max_pool2d, max_pool2d_with_indices>},
    {"max_pool3d", max_pool<max_pool3d, max_pool3d_with_indices>},
    {"avg_pool1d", avg_pool<avg_pool1d>},
    {"avg_pool2d", avg_pool<avg_pool2d>},
    {"avg_pool3d", avg_pool<avg_pool3d>},
    {"adaptive_avg_pool1d", [](A a) { return adaptive_avg_pool1d(a.tensor(), output_size(a)); }},
    {"adaptive_avg_pool2d", [](A a) { return adaptive_avg_pool2d(a.tensor(), output_size(a)); }},
    {"adaptive_avg_pool3d", [](A a) { return adaptive_avg_pool3d(a.tensor(), output_size(a)); }},
    {"adaptive_max_pool1d", adaptive_max_pool<adaptive_max_pool1d, adaptive_max_pool1d_with_indices>},
    {"adaptive_max_pool2d", adaptive_max_pool<adaptive_max_pool2d, adaptive_max_pool2d_with_indices>},
    {"adaptive_max_pool3d", adaptive_max_pool<adaptive_max_pool3d, adaptive_max_pool3d_with_indices>},
    {"interpolate", interpolation},
});

}  // namespace
}  // namespace spool::conformance
