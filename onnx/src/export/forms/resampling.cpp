// Resizing, and sampling on a grid.
#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

/// Nothing if the op was given sizes.
std::optional<double> factor_along(const Call& c, std::int64_t axis) {
    const char* const name = std::array{"scales_d", "scales_h", "scales_w"}[axis + 3 - c.rank()];
    return c.is_set(name) ? std::optional(c.real(name)) : std::nullopt;
}

/// It takes either `scales` or `sizes`.
Expr resize_node(Call& c, const Tensor& scales, const Expr& sizes, const io::OnnxAttributes& attributes) {
    const Expr nothing = c.opset() < 13 ? c.write.constant(zeros({0})) : Expr();
    return node("Resize", {c[0], nothing, scales.defined() ? c.write.constant(scales) : nothing, sizes}, attributes);
}

/// The size of the result along an axis, as a vector of one.
Expr new_size(Call& c, std::int64_t axis) {
    const PerRun<std::int64_t> sizes = by_entry(c.output_shapes())[axis];
    const std::optional<double> factor = factor_along(c, axis);
    if (!factor || c.fixed_size(0, axis)) return c.list(sizes);
    // In f64, as the op does it, even if the model is written in f32.
    const Name exact = c.add({"Constant", {}, {}, {{"value", io::OnnxTensor(tensor({*factor}))}}}, 1)[0];
    return (c[0].size(axis).to(io::OnnxType::f64) * Expr(c.write, exact, DType::f64)).to(DType::i64);
}

/// The scales for all axes, if each is a whole number. Up to 40, all ways to round a position then agree.
std::optional<Tensor> whole_scales(const Call& c) {
    std::vector<float> scales{1, 1};
    for (std::int64_t axis = 2; axis < c.rank(); ++axis) {
        const PerRun<std::int64_t> sizes = by_entry(c.output_shapes())[axis];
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
Expr nearest_entries(Call& c, const Expr& x, std::int64_t axis, bool is_centred) {
    const Expr count = squeeze(new_size(c, axis), {0}), from = x.size(axis).to(DType::f32);
    const Expr ratio = from / count.to(DType::f32), places = range(count).to(DType::f32);
    const std::optional<double> factor = c.flag("recompute_scale_factor") ? std::nullopt : factor_along(c, axis);
    Expr step = factor ? 1 / *factor : ratio;
    const Expr ignores_factor = node("Or", {ratio == 1, ratio == 0.5});
    if (factor && !is_centred) step = where(ignores_factor, ratio, step);
    return take(x, axis, node("Min", {(is_centred ? places + 0.5 : places) * step, from - 1}).to(DType::i64));
}

Expr by_nearest(Call& c, bool is_centred) {
    if (const auto scales = is_floating(c.result_type()) ? whole_scales(c) : std::nullopt)
        return resize_node(c, *scales, {},
                           {{"nearest_mode", "floor"}, {"coordinate_transformation_mode", "asymmetric"}});
    Expr x = c.given(0);
    for (std::int64_t axis = 2; axis < c.rank(); ++axis) x = nearest_entries(c, x, axis, is_centred);
    return x;
}

Expr resized(Call& c) {
    const auto mode = static_cast<InterpolateMode>(c.integer("mode"));
    if (mode <= InterpolateMode::nearest_exact) return by_nearest(c, mode == InterpolateMode::nearest_exact);
    if (!is_floating(c.result_type())) c.refuse("it blends only floats in ONNX");
    if (mode == InterpolateMode::area) return adaptive_pool(c, c[0], c.rank() - 2, true);

    const bool aligns = c.flag("align_corners");
    io::OnnxAttributes attributes{{"mode", mode == InterpolateMode::bicubic ? "cubic" : "linear"},
                                  {"coordinate_transformation_mode", aligns ? "align_corners" : "half_pixel"}};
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
        return resize_node(c, tensor(scales), {}, attributes);
    }
    Exprs sizes{node("Slice", {c[0].shape(), Ints{0}, Ints{2}})};
    for (std::int64_t axis = 2; axis < c.rank(); ++axis) sizes.push_back(new_size(c, axis));
    return resize_node(c, {}, concat(sizes, 0), attributes);
}

/// One axis of an imported model's `Resize`.
Expr resized_again(Call& c) {
    const auto& transform = c.get<std::string>("transform");
    if (transform == "half_pixel_symmetric") c.need_opset(19);
    if (transform == "tf_crop_and_resize") c.refuse("a Resize that crops is not exported again");
    const io::OnnxAttributes attributes{{"nearest_mode", c.get<std::string>("rounding")},
                                        {"coordinate_transformation_mode", transform}};
    const Tensor is_resized = arange(c.rank()) == c.axis();
    if (c.is_set("scale"))
        return resize_node(c, where(is_resized, scalar(c.real("scale"), DType::f32), 1), {}, attributes);
    const Expr size = c.list(c.in_each_run("size"));
    return resize_node(c, {}, where(c.write.constant(is_resized), size, c[0].shape()), attributes);
}

Expr sampled_on_grid(Call& c) {
    c.need_opset(c.rank() == 4 ? 16 : 20);
    const std::string mode = std::array{"linear", "nearest", "cubic"}[c.integer("mode")];
    const std::string padding = std::array{"zeros", "border", "reflection"}[c.integer("padding_mode")];
    return node("GridSample", {c[0], c[1]},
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
