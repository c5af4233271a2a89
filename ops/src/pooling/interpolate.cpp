// Each mode of interpolation says, for one axis, which inputs an output reads and with which weights.
#include <spool/ops/interpolate.hpp>

#include "pooling/resample.hpp"
#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

using Mode = InterpolateMode;

struct Axis {
    Index input, output;
    double step;  ///< From one output to the next, in inputs.
    bool align_corners;

    /// Where output `o` lies, if input `i` lies at `i`.
    [[nodiscard]] double position(Index o) const {
        return align_corners ? step * static_cast<double>(o) : step * (static_cast<double>(o) + 0.5) - 0.5;
    }
    [[nodiscard]] Index clamped(double index) const {
        return static_cast<Index>(std::clamp(index, 0.0, static_cast<double>(input - 1)));
    }
};

void add_copy(Bands& bands, Index source) { bands.sources.push_back({source, source + 1}); }

/// Adds an output that weighs the inputs from `first` on. One that lies outside repeats the edge.
void add_weighted(Bands& bands, const Axis& axis, double first, std::initializer_list<double> weights) {
    Interval sources{axis.clamped(first), axis.clamped(first)};
    for (const double weight : weights) {
        if (axis.clamped(first++) == sources.end) {
            bands.weights.push_back(0);
            ++sources.end;
        }
        bands.weights.back() += weight;
    }
    bands.sources.push_back(sources);
}

/// The nearest modes round in f32, as PyTorch does, so that positions on a boundary fall on the same side.
Index nearest_source(const Axis& axis, Index o, bool exact) {
    if (!exact && axis.output == axis.input) return o;
    if (!exact && axis.output == 2 * axis.input) return o / 2;
    return axis.clamped((static_cast<float>(o) + (exact ? 0.5F : 0)) * static_cast<float>(axis.step));
}

void add_linear(Bands& bands, const Axis& axis, Index o) {
    const double position = std::max(axis.position(o), 0.0);
    const double t = position - std::floor(position);
    add_weighted(bands, axis, std::floor(position), {1 - t, t});
}

double triangle(double distance) { return std::max(1 - std::abs(distance), 0.0); }

/// Keys' cubic filter, whose slope at a distance of 1 is `a`.
double cubic(double distance, double a) {
    const double d = std::abs(distance);
    if (d < 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? (((d - 5) * d + 8) * d - 4) * a : 0;
}

void add_cubic(Bands& bands, const Axis& axis, Index o) {
    constexpr double a = -0.75;
    const double below = std::floor(axis.position(o));
    const double t = axis.position(o) - below;
    add_weighted(bands, axis, below - 1, {cubic(t + 1, a), cubic(t, a), cubic(1 - t, a), cubic(2 - t, a)});
}

/// Stretches a filter of the given radius to the step, cuts it at the edges, and scales what is left to a sum of 1.
void add_filtered(Bands& bands, const Axis& axis, Index o, double radius, double (*filter)(double)) {
    const double stretch = std::max(axis.step, 1.0);
    const double centre = axis.step * (static_cast<double>(o) + 0.5);
    const Interval sources{axis.clamped(centre - radius * stretch + 0.5),
                           axis.clamped(centre + radius * stretch - 0.5) + 1};
    double total = 0;
    for (Index i = sources.begin; i < sources.end; ++i) {
        total += bands.weights.emplace_back(filter((static_cast<double>(i) + 0.5 - centre) / stretch));
    }
    if (total != 0)
        std::for_each(bands.weights.end() - sources.size(), bands.weights.end(), [=](double& w) { w /= total; });
    bands.sources.push_back(sources);
}

void add_output(Bands& bands, const Axis& axis, Index o, const InterpolateOptions& options) {
    const bool exact = options.mode == Mode::nearest_exact;
    if (exact || options.mode == Mode::nearest) return add_copy(bands, nearest_source(axis, o, exact));
    // As in PyTorch, an axis that keeps its size is copied whatever the factor, except by the plain cubic.
    if (axis.output == axis.input && (options.antialias || options.mode != Mode::bicubic)) return add_copy(bands, o);
    if (options.mode != Mode::bicubic) {
        return options.antialias ? add_filtered(bands, axis, o, 1, triangle) : add_linear(bands, axis, o);
    }
    if (!options.antialias) return add_cubic(bands, axis, o);
    add_filtered(bands, axis, o, 2, [](double distance) { return cubic(distance, -0.5); });
}

void check_mode(const Op& op, const Tensor& x, const InterpolateOptions& options) {
    const Mode mode = options.mode;
    const bool planar = mode == Mode::bilinear || mode == Mode::bicubic;
    const Index axes = planar ? 2 : mode == Mode::linear ? 1 : mode == Mode::trilinear ? 3 : 0;
    if (axes != 0 && x.dim() != axes + 2) {
        op.fail("this mode needs an input of ", axes + 2, " dimensions, not ", x.shape());
    }
    if (options.align_corners && axes == 0) op.fail<Error>("align_corners is for the linear and cubic modes");
    if (options.antialias && !planar) op.fail<Error>("antialias is for the modes bilinear and bicubic");
}

/// The factor for one axis, counted back from the last, which is -1.
std::optional<double> factor_of(const Tensor& x, const InterpolateOptions& options, Index axis) {
    const std::span<const double> factors = options.scale_factor.values();
    if (factors.size() == 1 && -axis <= x.dim() - 2) return factors[0];
    return -axis <= std::ssize(factors) ? std::optional(factors.end()[axis]) : std::nullopt;
}

Dims output_sizes(const Op& op, const Tensor& x, const InterpolateOptions& options) {
    const Index rank = x.dim() - 2;
    const Index factors = std::ssize(options.scale_factor.values());
    if (options.size.empty() == (factors == 0)) op.fail<Error>("needs either a size or a scale_factor");
    if (factors == 0) return per_axis(op.name(), "size", options.size, rank, 1);
    if (factors != 1 && factors != rank) op.fail(factors, " scale factors do not fit an input of ", x.shape());
    Dims sizes;
    for (Index axis = -rank; axis < 0; ++axis) {
        const double factor = factor_of(x, options, axis).value_or(1);
        const double size = std::floor(static_cast<double>(x.size(axis)) * factor);
        if (std::isnan(size) || size < 1 || size > max_window_size) {
            op.fail("a scale_factor of ", factor, " gives a size of ", size, " for an input of ", x.shape());
        }
        sizes.push_back(static_cast<Index>(size));
    }
    return sizes;
}

Axis axis_of(const Tensor& x, const InterpolateOptions& options, Index axis, Index size) {
    const auto from = static_cast<double>(x.size(axis));
    const auto to = static_cast<double>(size);
    const std::optional<double> factor = options.recompute_scale_factor ? std::nullopt : factor_of(x, options, axis);
    const double between_corners = size > 1 ? (from - 1) / (to - 1) : 0;
    const double step = options.align_corners ? between_corners : factor ? 1 / *factor : from / to;
    return {x.size(axis), size, step, options.align_corners};
}

Tensor interpolate_floats(const Tensor& x, const Dims& sizes, const InterpolateOptions& options) {
    if (options.mode == Mode::area) return adaptive_means(x, sizes);
    Axis axes[3];
    for (Index a = 0; a < sizes.rank(); ++a) axes[a] = axis_of(x, options, a - sizes.rank(), sizes[a]);
    return resample(x, sizes, [&](Bands& bands, Index a, Index o) { add_output(bands, axes[a], o, options); });
}

}  // namespace

const Definition detail::interpolate_op{"interpolate"};

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
    if (is_bf16(x)) return interpolate(widen(x), options);
    // An attribute holds no list of reals, so the factors go by the names that PyTorch's kernels give them.
    Op op(interpolate_op, x, attribute("size", options.size), attribute("scales_d", factor_of(x, options, -3)),
          attribute("scales_h", factor_of(x, options, -2)), attribute("scales_w", factor_of(x, options, -1)),
          attribute("mode", options.mode), attribute("align_corners", options.align_corners),
          attribute("recompute_scale_factor", options.recompute_scale_factor),
          attribute("antialias", options.antialias));
    if (x.dim() < 3 || x.dim() > 5) op.fail("needs an input of 3, 4 or 5 dimensions, not ", x.shape());
    check_spatial_input(op.name(), x, x.dim() - 2);
    check_mode(op, x, options);
    const Dims sizes = output_sizes(op, x, options);
    if (is_floating(x.dtype())) return op.result(interpolate_floats(x, sizes, options));
    Tensor rounded = round(interpolate_floats(x.to(DType::f64), sizes, options));
    if (x.dtype() == DType::u8) rounded = clamp(std::move(rounded), 0, 255);  // A cubic overshoots.
    return op.result(rounded.to(x.dtype()));
}

}  // namespace spool
