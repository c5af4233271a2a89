// Resizing, and sampling on a grid.
#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

using io::OnnxType;

/// Nothing if the op was given sizes.
std::optional<double> factor_along(const Call& c, std::int64_t axis) {
    const char* const name = std::array{"scales_d", "scales_h", "scales_w"}[axis + 3 - c.rank()];
    return c.is_set(name) ? std::optional(c.real(name)) : std::nullopt;
}

Name by_scales(Call& c, const Name& scales, const io::OnnxAttributes& attributes) {
    return c.write("Resize", {c[0], c.opset() < 13 ? c.constant(zeros({0})) : "", scales}, attributes);
}

Name by_sizes(Call& c, const Name& sizes, const io::OnnxAttributes& attributes) {
    const Name nothing = c.opset() < 13 ? c.constant(zeros({0})) : "";
    return c.write("Resize", {c[0], nothing, nothing, sizes}, attributes);
}

/// The size of the result along an axis, as a vector of one.
Name new_size(Call& c, std::int64_t axis) {
    const PerRun<std::int64_t> sizes = by_entry(c.output_shapes()).value()[axis];
    const std::optional<double> factor = factor_along(c, axis);
    if (!factor || c.fixed_size(0, axis)) return c.list(sizes);
    // In f64, as the op does it, even if the model is written in f32.
    const Name exact = c.write("Constant", {}, {{"value", io::OnnxTensor(tensor({*factor}))}});
    const Name length = c.write("Mul", {c.write.cast(c.write.size_of(c[0], axis), OnnxType::f64), exact});
    return c.write.cast(length, OnnxType::i64);
}

/// The scales for all axes, if each is a whole number. Up to 40, all ways to round a position then agree.
std::optional<Tensor> whole_scales(const Call& c) {
    std::vector<float> scales{1, 1};
    for (std::int64_t axis = 2; axis < c.rank(); ++axis) {
        const PerRun<std::int64_t> sizes = by_entry(c.output_shapes()).value()[axis];
        const auto size = is_fixed(sizes) ? c.fixed_size(0, axis) : std::nullopt;
        const double ratio = size ? static_cast<double>(sizes[0]) / static_cast<double>(*size) : 0;
        const double scale = factor_along(c, axis).value_or(ratio);
        if (scale < 1 || scale > 40 || scale != std::floor(scale)) return std::nullopt;
        scales.push_back(static_cast<float>(scale));
    }
    return tensor(scales);
}

/// `Resize` divides a place by the scale, and the op multiplies it by the inverse. On the boundary between two entries
/// they may round to different sides, so this takes the op's own steps.
Name nearest_entries(Call& c, const Name& x, std::int64_t axis, bool is_centred) {
    const auto real = [&](double value) { return c.write.number(value, DType::f32); };
    const Name count = c.write.squeeze(new_size(c, axis), {0});
    const Name from = c.write.cast(c.write.size_of(x, axis), OnnxType::f32);
    const Name ratio = c.write("Div", {from, c.write.cast(count, OnnxType::f32)});
    const std::optional<double> factor = c.flag("recompute_scale_factor") ? std::nullopt : factor_along(c, axis);
    Name step = factor ? real(1 / *factor) : ratio;
    if (factor && !is_centred) {
        const Name ignores_factor =
            c.write("Or", {c.write("Equal", {ratio, real(1)}), c.write("Equal", {ratio, real(0.5)})});
        step = c.write("Where", {ignores_factor, ratio, step});
    }
    Name places = c.write.cast(c.write.range(count), OnnxType::f32);
    if (is_centred) places = c.write("Add", {places, real(0.5)});
    const Name positions = c.write("Min", {c.write("Mul", {places, step}), c.write("Sub", {from, real(1)})});
    return c.write("Gather", {x, c.write.cast(positions, OnnxType::i64)}, {{"axis", axis}});
}

Name by_nearest(Call& c, bool is_centred) {
    if (const auto scales = is_floating(c.result_type()) ? whole_scales(c) : std::nullopt) {
        return by_scales(
            c, c.constant(*scales),
            {{"nearest_mode", std::string("floor")}, {"coordinate_transformation_mode", std::string("asymmetric")}});
    }
    Name x = c.input(0);
    for (std::int64_t axis = 2; axis < c.rank(); ++axis) x = nearest_entries(c, x, axis, is_centred);
    return x;
}

Name resized(Call& c) {
    const auto mode = static_cast<InterpolateMode>(c.integer("mode"));
    if (mode <= InterpolateMode::nearest_exact) return by_nearest(c, mode == InterpolateMode::nearest_exact);
    if (!is_floating(c.result_type())) c.refuse("it blends only floats in ONNX");
    if (mode == InterpolateMode::area) return adaptive_pool(c, c[0], c.rank() - 2, true);

    const bool aligns = c.flag("align_corners");
    io::OnnxAttributes attributes{
        {"mode", std::string(mode == InterpolateMode::bicubic ? "cubic" : "linear")},
        {"coordinate_transformation_mode", std::string(aligns ? "align_corners" : "half_pixel")}};
    if (c.flag("antialias")) {
        c.need_opset(18);
        if (aligns) c.refuse("ONNX aligns the corners of an antialiased result in another way");
        attributes.insert({{"antialias", 1}, {"exclude_outside", 1}, {"cubic_coeff_a", -0.5}});
    }
    if (c.is_set("scales_w") && !c.flag("recompute_scale_factor") && !aligns) {
        std::vector<float> scales{1, 1};
        for (std::int64_t axis = 2; axis < c.rank(); ++axis) {
            // An f32 just below the factor would round a whole size down.
            const double factor = factor_along(c, axis).value();
            const auto near = static_cast<float>(factor);
            scales.push_back(near < factor ? std::nextafter(near, 2 * near) : near);
        }
        return by_scales(c, c.constant(tensor(scales)), attributes);
    }
    Names sizes{c.write("Slice", {c.write("Shape", {c[0]}), c.write.ints({0}), c.write.ints({2})})};
    for (std::int64_t axis = 2; axis < c.rank(); ++axis) sizes.push_back(new_size(c, axis));
    return by_sizes(c, c.write.concat(sizes, 0), attributes);
}

/// One axis of an imported model's `Resize`.
Name resized_again(Call& c) {
    const auto& transform = c.get<std::string>("transform");
    if (transform == "half_pixel_symmetric") c.need_opset(19);
    if (transform == "tf_crop_and_resize") c.refuse("a Resize that crops is not exported again");
    const io::OnnxAttributes attributes{{"nearest_mode", c.get<std::string>("rounding")},
                                        {"coordinate_transformation_mode", transform}};
    const Tensor is_resized = arange(c.rank()) == c.axis();
    if (c.is_set("scale"))
        return by_scales(c, c.constant(where(is_resized, scalar(c.real("scale"), DType::f32), 1)), attributes);
    const Name size = c.list(c.in_each_run<std::int64_t>("size"));
    return by_sizes(c, c.write("Where", {c.constant(is_resized), size, c.write("Shape", {c[0]})}), attributes);
}

Name sampled_on_grid(Call& c) {
    c.need_opset(c.rank() == 4 ? 16 : 20);
    const std::string mode = std::array{"linear", "nearest", "cubic"}[c.integer("mode")];
    const std::string padding = std::array{"zeros", "border", "reflection"}[c.integer("padding_mode")];
    return c.write("GridSample", {c[0], c[1]},
                   {{"mode", c.opset() < 20 && mode != "nearest" ? "bi" + mode : mode},
                    {"padding_mode", padding},
                    {"align_corners", std::int64_t{c.flag("align_corners")}}});
}

}  // namespace

Family resampling_forms() {
    return {{interpolate_op, resized},
            {onnx_operators::resize_nearest_op, resized_again},
            {grid_sample_op, sampled_on_grid}};
}

}  // namespace spool::detail::onnx_export
