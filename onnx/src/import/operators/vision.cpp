// Sampling images on grids and in boxes, and choosing among boxes.
#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {
namespace {

Tensor sample_on_grid(const Call& call) {
    // Opset 20 renamed the modes.
    constexpr GridSampleMode modes[]{GridSampleMode::bilinear, GridSampleMode::nearest, GridSampleMode::bicubic,
                                     GridSampleMode::bilinear, GridSampleMode::bicubic};
    const Tensor& x = call[0];
    const Tensor y = grid_sample(
        as_real(x), call[1],
        {.mode = modes[call.choice<std::size_t>("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"})],
         .padding_mode = call.choice<GridPadding>("padding_mode", {"zeros", "border", "reflection"}),
         .align_corners = call.flag("align_corners")});
    return is_floating(x.dtype()) ? y : y.to(x.dtype());
}

/// Takes the two entries around each sample along an axis of `x`, and weighs them. That axis becomes two: the bins,
/// and the taps in each.
Tensor weighted_taps(const Tensor& x, std::int64_t axis, double start, double length, std::int64_t bins,
                     std::int64_t ratio) {
    const double samples = ratio > 0 ? static_cast<double>(ratio) : std::ceil(length / static_cast<double>(bins));
    if (!(std::isfinite(start + length) && samples * static_cast<double>(bins) <= 1 << 20))
        fail<ShapeError>("cannot sample a box of the length ", length, " from ", start);
    const auto count = static_cast<std::int64_t>(std::max(samples, 1.0));
    const auto size = static_cast<double>(x.size(axis));
    std::vector<std::int64_t> entries;
    std::vector<double> weights;
    for (std::int64_t i = 0; i < bins * count; ++i) {
        const double position = start + (static_cast<double>(i) + 0.5) * length / static_cast<double>(bins * count);
        const double share = samples < 1 || position < -1 || position > size ? 0 : 1;
        const double inside = std::clamp(position, 0.0, size - 1);
        const double below = std::floor(inside);
        entries.push_back(static_cast<std::int64_t>(below));
        entries.push_back(static_cast<std::int64_t>(std::min(below + 1, size - 1)));
        weights.push_back(share * (1 - (inside - below)));
        weights.push_back(share * (inside - below));
    }
    const Tensor factors = along_axis(tensor(weights).to(x.dtype()), axis, x.dim());
    return unflatten(index_select(x, axis, tensor(entries)) * factors, axis, {bins, 2 * count});
}

Tensor align_regions(const Call& call) {
    const Tensor& x = call[0];
    if (x.dim() != 4 || x.size(2) == 0 || x.size(3) == 0)
        fail<ShapeError>("needs [batch, channels, height, width], not ", x.shape());
    const std::int64_t count = call[2].numel();
    require_shape("the rois", call[1], {count, 4});
    const Dims bins{call.integer("output_height", 1), call.integer("output_width", 1)};
    if (bins.numel() == 0) fail<ShapeError>("the output cannot be ", bins);
    const bool takes_greatest = call.choice<bool>("mode", {"avg", "max"});
    const bool is_shifted =
        call.opset >= 16 && !call.choice<bool>("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"});
    const std::vector<double> corners = (call[1].detach() * call.real("spatial_scale", 1)).to_vector<double>();
    const std::vector<std::int64_t> images = call[2].to_vector<std::int64_t>();

    Tensors regions;
    for (std::int64_t n = 0; n < count; ++n) {
        Tensor region = select(x, 0, images[n]);
        for (const std::int64_t axis : {1, 2}) {
            const double start = corners[4 * n + 2 - axis];
            const double length = corners[4 * n + 4 - axis] - start;
            // A weight is never negative, so the greatest of the weighted corners can be found axis by axis too.
            const Tensor taps =
                weighted_taps(region, axis, start - (is_shifted ? 0.5 : 0), is_shifted ? length : std::max(length, 1.0),
                              bins[axis - 1], call.integer("sampling_ratio", 0));
            region = takes_greatest ? amax(taps, axis + 1) : mean(taps, axis + 1) * 2;
        }
        regions.push_back(region);
    }
    return regions.empty() ? zeros({0, x.size(1), bins[0], bins[1]}, x.dtype()) : stack(regions);
}

struct Box {
    Box(const float* numbers, bool is_centred) {
        for (const int axis : {0, 1}) {
            const float a = numbers[axis];
            const float b = numbers[axis + 2];
            low[axis] = is_centred ? a - b / 2 : std::min(a, b);
            high[axis] = is_centred ? a + b / 2 : std::max(a, b);
        }
    }

    /// The intersection over the union.
    [[nodiscard]] float overlap(const Box& other) const {
        float shared = 1;
        for (const int axis : {0, 1})
            shared *= std::max(std::min(high[axis], other.high[axis]) - std::max(low[axis], other.low[axis]), 0.F);
        return shared > 0 ? shared / (area() + other.area() - shared) : 0;
    }
    [[nodiscard]] float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }

    float low[2];
    float high[2];
};

Tensor suppress_overlaps(const Call& call) {
    const Tensor& scores = call[1];
    if (scores.dim() != 3) fail<ShapeError>("the scores must be [batch, classes, boxes], not ", scores.shape());
    const std::int64_t count = scores.size(2);
    require_shape("the boxes", call[0], {scores.size(0), count, 4});
    const std::int64_t most = call.has(2) ? call.integer_in(2) : 0;
    const float most_overlap = call.has(3) ? call.number_in(3).as<float>() : 0;
    const double least_score = call.has(4) ? call.number_in(4).as<double>() : -std::numeric_limits<double>::infinity();
    const bool is_centred = call.flag("center_point_box");
    const std::vector<float> numbers = call[0].to_vector<float>();
    const std::vector<double> values = scores.to_vector<double>();

    std::vector<std::int64_t> chosen;
    for (std::int64_t row = 0; row * count < scores.numel(); ++row) {
        const std::int64_t image = row / scores.size(1);
        const auto score = [&](std::int64_t box) { return values[row * count + box]; };
        std::vector<std::int64_t> order;
        for (std::int64_t box = 0; box < count; ++box) {
            if (score(box) > least_score) order.push_back(box);
        }
        std::ranges::sort(order, {}, [&](std::int64_t box) { return std::pair(-score(box), box); });
        std::vector<Box> kept;
        for (auto next = order.begin(); next != order.end() && std::ssize(kept) < most; ++next) {
            const Box box(&numbers[4 * (image * count + *next)], is_centred);
            if (std::ranges::any_of(kept, [&](const Box& better) { return box.overlap(better) > most_overlap; }))
                continue;
            kept.push_back(box);
            chosen.insert(chosen.end(), {image, row % scores.size(1), *next});
        }
    }
    return tensor(chosen, {chosen.size() / 3, 3});
}

}  // namespace

Family vision_family() {
    return {
        {"GridSample", {with_grad, with_grad}, sample_on_grid},
        {"AffineGrid",
         {with_grad, no_grad},
         [](const Call& c) { return affine_grid(c[0], c.integers_in(1), c.flag("align_corners")); }},
        {"RoiAlign", {with_grad, no_grad, no_grad}, align_regions},
        {"NonMaxSuppression", {no_grad, no_grad, no_grad, no_grad, no_grad}, suppress_overlaps, {own_type}},
    };
}

}  // namespace spool::detail::onnx_operators
