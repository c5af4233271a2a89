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
    /// The filter's response at a distance from its centre.
    [[nodiscard]] double weight(double distance) const {
        const double d = std::abs(distance);
        if (filter == Filter::linear) return std::max(1 - d, 0.0);
        if (d <= 1) return 1 + d * d * ((cubic_a + 2) * d - cubic_a - 3);
        return d < 2 ? cubic_a * (d - 1) * (d - 2) * (d - 2) : 0;
    }

    const Call& call;
    bool has_modes = call.opset >= 11 && !is_upsample(call);
    Filter filter = call.choice<Filter>("mode", {"nearest", call.opset < 7 ? "bilinear" : "linear", "cubic"});
    Transform transform =
        has_modes ? call.choice<Transform>("coordinate_transformation_mode", transform_names) : Transform::asymmetric;
    /// Opset 10 has no such mode: it rounds down to enlarge, and up to shrink.
    Rounding rounding = has_modes ? call.choice<Rounding>("nearest_mode", rounding_names) : Rounding::down;
    bool antialias = call.flag("antialias");
    bool exclude_outside = call.flag("exclude_outside");
    double cubic_a = call.real("cubic_coeff_a", -0.75);
    double extrapolation = call.real("extrapolation_value", 0);
};

struct Axis {
    std::int64_t number;
    std::int64_t input;
    std::int64_t output;
    double length;                       ///< The output's size before it is rounded.
    std::optional<float> given_scale{};  ///< If the file has one.
    double crop_start = 0;
    double crop_end = 1;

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

Axis scaled_by(const Tensor& x, std::int64_t number, double scale) {
    if (!(scale > 0 && scale <= max_elements)) fail<ShapeError>("a scale cannot be ", scale);
    const double length = scale * static_cast<double>(x.size(number));
    // A scale has only the digits of an f32, and 10 entries by 0.7 are meant to be 7.
    const bool is_near = static_cast<float>(length) == static_cast<float>(std::round(length));
    return {number, x.size(number), checked_size(is_near ? std::round(length) : length), length, scale};
}

Axis sized_to(const Tensor& x, std::int64_t number, double length) {
    return {number, x.size(number), checked_size(std::round(length)), length};
}

void keep_aspect(std::vector<Axis>& axes, const Call& call) {
    const auto aspect = call.choice<Aspect>("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (aspect == Aspect::stretch) return;
    if (std::ranges::count(axes, 0, &Axis::input) > 0) fail<ShapeError>("an empty axis has no aspect ratio to keep");
    const auto [least, greatest] = std::ranges::minmax(axes, {}, &Axis::scale);
    const Axis& leader = aspect == Aspect::not_larger ? least : greatest;
    for (Axis& axis : axes) {
        const double length = leader.length * static_cast<double>(axis.input) / static_cast<double>(leader.input);
        axis = sized_to(call[0], axis.number, length);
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
    const Dims numbers = wrap_axes(call.integers("axes", axis_range(0, x.dim())), x.dim());
    const std::vector<double> scales = scales_of(call);
    const Dims sizes = call.has(3) ? call.integers_in(3) : Dims();
    if (scales.empty() == sizes.empty() || scales.size() + sizes.size() != numbers.size()) {
        fail<ShapeError>("needs either scales or sizes for ", numbers.size(), " axes, not ", scales.size(), " and ",
                         sizes.size());
    }
    std::vector<Axis> axes;
    for (const double scale : scales) axes.push_back(scaled_by(x, numbers[std::ssize(axes)], scale));
    for (const std::int64_t size : sizes)
        axes.push_back(sized_to(x, numbers[std::ssize(axes)], static_cast<double>(size)));
    if (!sizes.empty()) keep_aspect(axes, call);
    if (settings.transform == Transform::crop) apply_crop(axes, call.reals_in(1));
    std::erase_if(axes, [](const Axis& axis) { return axis.is_unchanged(); });
    return axes;
}

/// Where in the input each place of the output lies. The steps are ONNX Runtime's, in `f32`, so that a place on the
/// boundary between two entries falls on the same side.
Tensor nearest_positions(const Axis& axis, Transform transform) {
    const Tensor places = arange(axis.output, DType::f32);
    const float factor = axis.given_scale.value_or(axis.scale());
    if (transform == Transform::asymmetric) return places / factor;
    if (transform == Transform::shifted) return (places + 0.5) / factor;
    if (transform == Transform::half_pixel || (transform == Transform::pytorch && axis.output > 1))
        return (places + 0.5) / factor - 0.5;
    if (transform == Transform::symmetric) {
        const auto size = static_cast<float>(axis.input);
        const float offset = size / 2 * (1 - static_cast<float>(axis.output) / (factor * size));
        return ((places.to(DType::f64) + 0.5) / factor + offset - 0.5).to(DType::f32);
    }
    Tensor positions = zeros({axis.output});
    std::int64_t place = 0;
    for (float& position : positions.mutable_data<float>())
        position = static_cast<float>(axis.source(place++, transform));
    return positions;
}

Tensor take_nearest(const Tensor& x, const Axis& axis, const Settings& settings) {
    const Rounding rounding = !settings.has_modes && axis.scale() < 1 ? Rounding::up : settings.rounding;
    // The scope lets the exporter write this as a `Resize` again, for any size.
    Op op(resize_nearest_op, x, attribute("dim", axis.number), attribute("size", axis.output),
          attribute("scale", std::optional<double>(axis.given_scale)),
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
        settings.rounding == Rounding::down) {
        return InterpolateOptions{.scale_factor = factors};
    }
    if (settings.filter != Filter::linear || transform > Transform::align_corners) return std::nullopt;
    constexpr InterpolateMode modes[]{InterpolateMode::linear, InterpolateMode::bilinear, InterpolateMode::trilinear};
    return InterpolateOptions{
        .scale_factor = factors, .mode = modes[x.dim() - 3], .align_corners = transform == Transform::align_corners};
}

Tensor resize(const Call& call) {
    const Tensor& x = call[0];
    const Settings settings{call};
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
