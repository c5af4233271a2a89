// Each axis gives a few taps for each point, and the result adds up every combination of them.
#include <spool/ops/grids.hpp>

#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

/// For each point, an entry and its weight.
struct GridTap {
    Tensor index;
    Tensor weight;
};

/// Mirrors positions until they lie inside, if the padding is a reflection, and holds them at the edges.
Tensor brought_inside(Tensor position, std::int64_t size, const GridSampleOptions& options) {
    if (options.padding_mode == GridPadding::reflection && size > 1) {
        const double margin = options.align_corners ? 0 : 0.5;
        const double span = static_cast<double>(size - 1) + 2 * margin;
        const Tensor folded = remainder(position + margin, 2 * span);
        position = where(folded > span, 2 * span - folded, folded) - margin;
    }
    return clamp(std::move(position), 0, size - 1);
}

/// Keys' cubic filter with a slope of -0.75, for the four entries around a position that lies `t` past the second.
std::vector<Tensor> cubic_weights(const Tensor& t) {
    const auto inner = [](const Tensor& d) { return (d * 1.25 - 2.25) * square(d) + 1; };
    const Tensor rest = 1 - t;
    return {t * square(rest) * -0.75, inner(t), inner(rest), rest * square(t) * -0.75};
}

/// With zeros as the padding, the indices count in an input that has a zero before and after the axis.
std::vector<GridTap> taps_along(const Tensor& coordinate, std::int64_t size, const GridSampleOptions& options) {
    const bool has_zeros = options.padding_mode == GridPadding::zeros;
    const bool is_cubic = options.mode == GridSampleMode::bicubic;
    const auto length = static_cast<double>(size);
    Tensor position =
        options.align_corners ? (coordinate + 1) * ((length - 1) / 2) : (coordinate + 1) * (length / 2) - 0.5;
    if (!has_zeros && !is_cubic) position = brought_inside(std::move(position), size, options);

    const bool is_nearest = options.mode == GridSampleMode::nearest;
    const Tensor whole = is_nearest ? round(position) : floor(position.detach());
    // The nearest entry's weight is 1, with a derivative of 0.
    const Tensor t = is_nearest ? whole - whole.detach() : position - whole;
    const std::vector<Tensor> weights = is_nearest ? std::vector{t + 1}
                                        : is_cubic ? cubic_weights(t)
                                                   : std::vector{1 - t, t};
    std::vector<GridTap> taps;
    for (const Tensor& weight : weights) {
        const Tensor entry = whole.detach() + (std::ssize(taps) - (is_cubic ? 1 : 0));
        const Tensor index = has_zeros  ? clamp(entry + 1, 0, size + 1)
                             : is_cubic ? brought_inside(entry, size, options)
                                        : clamp(entry, 0, size - 1);
        taps.push_back({index.to(DType::i64), weight});
    }
    return taps;
}

/// The centres of `count` cells from -1 to 1.
Tensor cell_centres(std::int64_t count, bool align_corners, DType dtype) {
    const Tensor steps = scalar(align_corners ? count - 1 : count, dtype);
    return (arange(count, dtype) * 2 - (count - 1)) / clamp(steps, 1);
}

}  // namespace

const Definition detail::grid_sample_op{"grid_sample"};

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
    Op op(grid_sample_op, x, grid, attribute("mode", options.mode), attribute("padding_mode", options.padding_mode),
          attribute("align_corners", options.align_corners));
    const std::int64_t axes = x.dim() - 2;
    if (axes < 1 || axes > 3 || grid.dim() != x.dim() || grid.size(0) != x.size(0) || grid.size(-1) != axes) {
        op.fail("needs [batch, channels, spatial...] and [batch, spatial..., axes] with one to three axes, not ",
                x.shape(), " and ", grid.shape());
    }
    if (std::count(x.shape().begin() + 2, x.shape().end(), 0) > 0) op.fail("cannot sample the empty ", x.shape());
    const DType dtype = wider(x.dtype(), grid.dtype());
    if (!is_floating(wider(x.dtype())) || !is_floating(wider(grid.dtype())))
        op.fail<Error>("needs floats, not ", x.dtype(), " and ", grid.dtype());

    Tensor source = as_type(x, dtype);
    if (options.padding_mode == GridPadding::zeros) source = pad(source, Shape::filled(2 * axes, 1));
    constexpr double far_outside = 1e9;  // An infinity has no fraction to weigh by.
    const Tensor points = clamp(where(isnan(grid), -1, as_type(grid, dtype)), -far_outside, far_outside);
    const Shape batch = followed_by({x.size(0)}, Shape::filled(axes, 1));
    std::vector<GridTap> corners{{reshape(arange(x.size(0)), batch), {}}};
    for (std::int64_t a = 0; a < axes; ++a) {
        const std::vector<GridTap> taps = taps_along(select(points, -1, axes - 1 - a), x.size(a + 2), options);
        for (const GridTap& corner : std::exchange(corners, {})) {
            const Tensor first = corner.index * source.size(a + 2);
            for (const GridTap& tap : taps)
                corners.push_back({first + tap.index, a == 0 ? tap.weight : corner.weight * tap.weight});
        }
    }
    const Tensor channels = flatten(transpose(source, 0, 1), 1);
    Tensor total;
    for (const GridTap& corner : corners) {
        Tensor term = index_select(channels, 1, flatten(corner.index)) * flatten(corner.weight);
        total = total.defined() ? std::move(total) + std::move(term) : std::move(term);
    }
    return op.result(contiguous(transpose(unflatten(std::move(total), 1, corners[0].index.shape()), 0, 1)));
}

Tensor affine_grid(const Tensor& theta, const Shape& size, bool align_corners) {
    Op op("affine_grid", theta, attribute("size", size), attribute("align_corners", align_corners));
    const std::int64_t axes = size.rank() - 2;
    if (axes < 2 || axes > 3 || std::ranges::min(size) < 0 || theta.shape() != Shape{size[0], axes, axes + 1})
        op.fail("needs [batch, 2, 3] for an image or [batch, 3, 4] for a volume, not ", theta.shape(), " for ", size);
    const DType dtype = wider(theta.dtype());
    if (!is_floating(dtype)) op.fail<Error>("needs floats, not ", dtype);

    // Each axis adds its coordinate times its column. Only the last sum has the size of the whole grid.
    Tensor columns = theta;
    for (std::int64_t a = 0; a < axes; ++a) columns = unsqueeze(std::move(columns), 1);
    Tensor grid = select(columns, -1, axes);
    for (std::int64_t a = 0; a < axes; ++a) {
        Tensor coordinates = cell_centres(size[a + 2], align_corners, dtype);
        for (std::int64_t later = a; later < axes; ++later) coordinates = unsqueeze(std::move(coordinates), -1);
        grid = std::move(grid) + coordinates * select(columns, -1, axes - 1 - a);
    }
    return op.result(std::move(grid));
}

}  // namespace spool
