// Resize. Each axis in turn takes a few of its entries for each place of the output, and weighs them.
#include <spool/detail/op.hpp>

#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {
namespace {

enum class Filter : std::uint8_t { nearest, linear, cubic };
enum class Rounding : std::uint8_t { half_down, half_up, down, up };
enum class Aspect : std::uint8_t { stretch, not_larger, not_smaller };
enum class Transform : std::uint8_t { half_pixel, symmetric, pytorch, align_corners, asymmetric, shifted, crop };

const std::initializer_list<std::string_view> rounding_names{"round_prefer_floor", "round_prefer_ceil", "floor",
                                                             "ceil"};
const std::initializer_list<std::string_view> transform_names{
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
    "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"};

bool is_upsample(const Call& call) { return call.node.op_type == "Upsample"; }

struct Settings {
    explicit Settings(const Call& call)
        : filter(call.choice<Filter>("mode", {"nearest", call.opset < 7 ? "bilinear" : "linear", "cubic"})),
          transform(call.opset < 11 || is_upsample(call)
                        ? Transform::asymmetric
                        : call.choice<Transform>("coordinate_transformation_mode", transform_names)),
          antialias(call.flag("antialias")),
          exclude_outside(call.flag("exclude_outside")),
          cubic_a(call.real("cubic_coeff_a", -0.75)),
          extrapolation(call.real("extrapolation_value", 0)) {
        if (call.opset >= 11 && !is_upsample(call)) rounding = call.choice<Rounding>("nearest_mode", rounding_names);
    }

    /// The filter's response at a distance from its centre.
    [[nodiscard]] double weight(double distance) const {
        const double d = std::abs(distance);
        if (filter == Filter::linear) return std::max(1 - d, 0.0);
        if (d <= 1) return 1 + d * d * ((cubic_a + 2) * d - cubic_a - 3);
        return d < 2 ? cubic_a * (d - 1) * (d - 2) * (d - 2) : 0;
    }

    Filter filter;
    Transform transform;
    std::optional<Rounding> rounding;  ///< Opset 10 has none: it rounds down to enlarge, and up to shrink.
    bool antialias;
    bool exclude_outside;
    double cubic_a;
    double extrapolation;
};

struct Axis {
    std::int64_t number = 0;
    std::int64_t input = 0;
    std::int64_t output = 0;
    double length = 0;  ///< The output's size before it is rounded.
    double crop_start = 0;
    double crop_end = 1;
    float factor = 1;        ///< The scale, as the file has it or as the sizes give it.
    bool is_scaled = false;  ///< Whether the file has it.

    [[nodiscard]] double scale() const { return length / static_cast<double>(input); }
    [[nodiscard]] bool is_whole() const { return length == static_cast<double>(output); }
    [[nodiscard]] bool is_unchanged() const {
        return output == input && is_whole() && crop_start == 0 && crop_end == 1;
    }

    /// Where in the input a place of the output lies. Dividing last keeps exact the places that fall on an entry.
    [[nodiscard]] double source(std::int64_t place, Transform transform) const {
        const auto at = static_cast<double>(place);
        const auto size = static_cast<double>(input);
        const double centre = (at + 0.5) * size / length;
        if (transform == Transform::asymmetric) return at * size / length;
        if (transform == Transform::shifted) return centre;
        if (transform == Transform::half_pixel || (transform == Transform::pytorch && output > 1)) return centre - 0.5;
        if (transform == Transform::symmetric)
            return centre - 0.5 + size / 2 * (1 - static_cast<double>(output) / length);
        if (output == 1) return transform == Transform::crop ? (crop_start + crop_end) / 2 * (size - 1) : 0;
        // Aligning the corners is a crop of the whole.
        return crop_start * (size - 1) + at * (crop_end - crop_start) * (size - 1) / (length - 1);
    }

    [[nodiscard]] bool holds(double position) const {
        return position >= 0 && position <= static_cast<double>(input - 1);
    }
    [[nodiscard]] std::int64_t entry(double position) const {
        return static_cast<std::int64_t>(std::clamp(position, 0.0, static_cast<double>(input - 1)));
    }
};

std::int64_t checked_size(double size) {
    if (!(size >= 0 && size <= max_elements)) fail<ShapeError>("an axis cannot get the size ", size);
    return static_cast<std::int64_t>(size);
}

void apply_scales(std::vector<Axis>& axes, const std::vector<double>& scales) {
    for (std::size_t i = 0; i < axes.size(); ++i) {
        if (!(scales[i] > 0 && scales[i] <= max_elements)) fail<ShapeError>("a scale cannot be ", scales[i]);
        Axis& axis = axes[i];
        axis.length = scales[i] * static_cast<double>(axis.input);
        axis.factor = static_cast<float>(scales[i]);
        axis.is_scaled = true;
        // A scale has only the digits of an f32, and 10 entries by 0.7 are meant to be 7.
        const double nearest = std::round(axis.length);
        axis.output =
            checked_size(static_cast<float>(axis.length) == static_cast<float>(nearest) ? nearest : axis.length);
    }
}

void apply_sizes(std::vector<Axis>& axes, const Dims& sizes, Aspect aspect) {
    for (std::int64_t i = 0; i < sizes.rank(); ++i) {
        axes[i].length = static_cast<double>(sizes[i]);
        axes[i].output = checked_size(axes[i].length);
        axes[i].factor = static_cast<float>(axes[i].scale());
    }
    if (aspect == Aspect::stretch) return;
    if (std::ranges::count(axes, 0, &Axis::input) > 0) fail<ShapeError>("an empty axis has no aspect ratio to keep");
    const auto [least, greatest] = std::ranges::minmax(axes, {}, &Axis::scale);
    const Axis& leader = aspect == Aspect::not_larger ? least : greatest;
    for (Axis& axis : axes) {
        axis.length = leader.length * static_cast<double>(axis.input) / static_cast<double>(leader.input);
        axis.output = checked_size(std::round(axis.length));
        axis.factor = leader.factor;
    }
}

void apply_crop(std::vector<Axis>& axes, const std::vector<double>& region) {
    if (region.size() != 2 * axes.size() || !std::ranges::all_of(region, [](double v) { return std::abs(v) < 1e30; })) {
        fail<ShapeError>("the roi needs a finite start and end for each of ", axes.size(), " axes");
    }
    for (std::size_t i = 0; i < axes.size(); ++i) {
        axes[i].crop_start = region[i];
        axes[i].crop_end = region[axes.size() + i];
    }
}

std::vector<double> scales_of(const Call& call) {
    if (!is_upsample(call)) return call.reals_in(call.opset < 11 ? 1 : 2);
    if (call.opset < 7) return {1, 1, call.real("height_scale", 1), call.real("width_scale", 1)};
    return call.opset < 9 ? call.node.attribute<std::vector<double>>("scales") : call.reals_in(1);
}

/// The axes that change.
std::vector<Axis> plan_axes(const Call& call, const Settings& settings) {
    const Tensor& x = call[0];
    std::vector<Axis> axes;
    for (const std::int64_t number : wrap_axes(call.integers("axes", axis_range(0, x.dim())), x.dim())) {
        axes.push_back({number, x.size(number)});
    }
    const std::vector<double> scales = scales_of(call);
    const Dims sizes = call.has(3) ? call.integers_in(3) : Dims();
    if (scales.empty() == sizes.empty() || scales.size() + sizes.size() != axes.size()) {
        fail<ShapeError>("needs either scales or sizes for ", axes.size(), " axes, not ", scales.size(), " and ",
                         sizes.size());
    }
    if (sizes.empty()) {
        apply_scales(axes, scales);
    } else {
        apply_sizes(axes, sizes,
                    call.choice<Aspect>("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}));
    }
    if (settings.transform == Transform::crop) apply_crop(axes, call.reals_in(1));
    std::erase_if(axes, [](const Axis& axis) { return axis.is_unchanged(); });
    return axes;
}

/// Where in the input each place of the output lies. The steps are ONNX Runtime's, in `f32`, so that a place on the
/// boundary between two entries falls on the same side.
Tensor nearest_positions(const Axis& axis, Transform transform) {
    const Tensor places = arange(axis.output, DType::f32);
    if (transform == Transform::asymmetric) return places / axis.factor;
    if (transform == Transform::shifted) return (places + 0.5) / axis.factor;
    if (transform == Transform::half_pixel || (transform == Transform::pytorch && axis.output > 1))
        return (places + 0.5) / axis.factor - 0.5;
    if (transform == Transform::symmetric) {
        const auto size = static_cast<float>(axis.input);
        const float offset = size / 2 * (1 - static_cast<float>(axis.output) / (axis.factor * size));
        return ((places.to(DType::f64) + 0.5) / axis.factor + offset - 0.5).to(DType::f32);
    }
    Tensor positions = zeros({axis.output});
    std::int64_t place = 0;
    for (float& position : positions.mutable_data<float>())
        position = static_cast<float>(axis.source(place++, transform));
    return positions;
}

Tensor take_nearest(const Tensor& x, const Axis& axis, const Settings& settings) {
    const Rounding rounding = settings.rounding.value_or(axis.scale() < 1 ? Rounding::up : Rounding::down);
    // The scope lets the exporter write this as a `Resize` again, for any size.
    Op op(resize_nearest_op, x, attribute("dim", axis.number), attribute("size", axis.output),
          attribute("scale", axis.is_scaled ? std::optional<double>(axis.factor) : std::nullopt),
          attribute("transform", transform_names.begin()[static_cast<int>(settings.transform)]),
          attribute("rounding", rounding_names.begin()[static_cast<int>(rounding)]));
    const Tensor positions = nearest_positions(axis, settings.transform);
    const Tensor below = floor(positions);
    const Tensor rest = positions - below;
    const Tensor goes_up = rounding == Rounding::half_down ? rest > 0.5
                           : rounding == Rounding::half_up ? rest >= 0.5
                                                           : rest > (rounding == Rounding::up ? 0 : 1);
    return op.result(index_select(x, axis.number, clamp(below.to(DType::i64) + goes_up, 0, axis.input - 1)));
}

Tensor take_weighted(const Tensor& x, const Axis& axis, const Settings& settings) {
    const double narrowing = settings.antialias ? std::min(axis.scale(), 1.0) : 1;
    const double reach = std::ceil((settings.filter == Filter::linear ? 1 : 2) / narrowing);
    const std::int64_t taps = checked_size(2 * reach);
    Tensor indices = zeros({axis.output, taps}, DType::i64);
    Tensor weights = zeros({axis.output, taps}, DType::f64);
    const auto all_indices = indices.mutable_data<std::int64_t>();
    const auto all_weights = weights.mutable_data<double>();
    for (std::int64_t place = 0; place < axis.output; ++place) {
        double position = axis.source(place, settings.transform);
        if (settings.transform == Transform::crop && !axis.holds(position)) position = 0;  // It is replaced later.
        const auto row = all_weights.subspan(place * taps, taps);
        double total = 0;
        for (std::int64_t tap = 0; tap < taps; ++tap) {
            const double at = std::floor(position) - reach + 1 + static_cast<double>(tap);
            all_indices[place * taps + tap] = axis.entry(at);
            row[tap] = settings.exclude_outside && !axis.holds(at) ? 0 : settings.weight((at - position) * narrowing);
            total += row[tap];
        }
        for (double& weight : row) weight /= total == 0 ? 1 : total;
    }
    return sum(take(x, axis.number, indices) * along_axis(weights.to(x.dtype()), axis.number, x.dim()),
               axis.number + 1);
}

Tensor fill_outside(const Tensor& y, const Axis& axis, const Settings& settings) {
    Tensor inside = zeros({axis.output}, DType::boolean);
    std::int64_t place = 0;
    for (bool& holds : inside.mutable_data<bool>()) holds = axis.holds(axis.source(place++, Transform::crop));
    return where(along_axis(inside, axis.number, y.dim()), y, scalar(settings.extrapolation, y.dtype()));
}

/// Spool's own op, for the usual enlarging of images by whole factors.
std::optional<InterpolateOptions> as_interpolation(const Tensor& x, const std::vector<Axis>& axes,
                                                   const Settings& settings) {
    if (axes.empty() || x.dim() < 3 || x.dim() > 5 || !is_floating(x.dtype())) return std::nullopt;
    std::vector<double> factors(x.dim() - 2, 1);
    for (const Axis& axis : axes) {
        if (axis.number < 2 || !axis.is_whole() || axis.output % axis.input != 0) return std::nullopt;
        // From a factor of 41 on, PyTorch's step in `f32` may fall short.
        if (settings.filter == Filter::nearest && axis.scale() > 40) return std::nullopt;
        factors[axis.number - 2] = axis.scale();
    }
    const Transform transform = settings.transform;
    if (settings.filter == Filter::nearest && transform == Transform::asymmetric &&
        settings.rounding.value_or(Rounding::down) == Rounding::down) {
        return InterpolateOptions{.scale_factor = factors};
    }
    if (settings.filter != Filter::linear || transform > Transform::align_corners) return std::nullopt;
    constexpr InterpolateMode modes[]{InterpolateMode::linear, InterpolateMode::bilinear, InterpolateMode::trilinear};
    return InterpolateOptions{
        .scale_factor = factors, .mode = modes[x.dim() - 3], .align_corners = transform == Transform::align_corners};
}

Tensor resize(const Call& call) {
    const Tensor& x = call[0];
    const Settings settings(call);
    const std::vector<Axis> axes = plan_axes(call, settings);
    Shape shape = x.shape();
    for (const Axis& axis : axes) shape[axis.number] = axis.output;
    if (shape.numel() == 0) return reshape(slice(flatten(x), 0, 0, 0), shape);
    if (x.empty()) fail<ShapeError>("cannot make ", shape, " from the empty ", x.shape());
    if (const auto options = as_interpolation(x, axes, settings)) return interpolate(x, *options);

    const bool is_nearest = settings.filter == Filter::nearest;
    Tensor y = is_nearest ? x : as_real(x);
    for (const Axis& axis : axes) y = is_nearest ? take_nearest(y, axis, settings) : take_weighted(y, axis, settings);
    if (settings.transform == Transform::crop) {
        for (const Axis& axis : axes) y = fill_outside(y, axis, settings);
    }
    if (y.dtype() == x.dtype()) return y;
    return round(x.dtype() == DType::u8 ? clamp(y, 0, 255) : y).to(x.dtype());
}

}  // namespace

const Definition resize_nearest_op{"resize_nearest"};

Family resize_family() {
    return {{"Resize", {with_grad, no_grad, no_grad, no_grad}, resize}, {"Upsample", {with_grad, no_grad}, resize}};
}

}  // namespace spool::detail::onnx_operators
