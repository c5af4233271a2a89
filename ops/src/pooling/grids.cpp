// `grid_sample` gives its input a margin and holds each position within that, so no tap needs a check of its own.
#include <spool/detail/subgraph.hpp>
#include <spool/ops/grids.hpp>

#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

using enum GridSampleMode;

/// Wide enough for all the taps of a point.
constexpr Index margin_of(GridSampleMode mode) { return mode == bicubic ? 4 : 2; }

/// Mirrors positions until they lie inside, if the padding is a reflection.
Tensor reflected(Tensor position, Index size, const GridSampleOptions& options) {
    if (options.padding_mode != GridPadding::reflection || size == 1) return position;
    const double edge = options.align_corners ? 0 : 0.5;
    const double span = static_cast<double>(size - 1) + 2 * edge;
    const Tensor folded = remainder(std::move(position) + edge, 2 * span);
    return where(folded > span, 2 * span - folded, folded) - edge;
}

Tensor with_margins(Tensor x, const GridSampleOptions& options) {
    const Index margin = margin_of(options.mode);
    if (options.padding_mode == GridPadding::zeros) return pad(x, Shape::filled(2 * (x.dim() - 2), margin));
    for (Index dim = 2; dim < x.dim(); ++dim) {
        const Tensor entries = reflected(arange(x.size(dim) + 2 * margin, DType::f64) - margin, x.size(dim), options);
        x = index_select(x, dim, clamp(entries, 0, x.size(dim) - 1).to(DType::i64));
    }
    return x;
}

/// Where the coordinates lie along an axis, if entry `i` lies at `i`.
Tensor positions_along(Tensor coordinate, Index size, const GridSampleOptions& options) {
    const auto half = static_cast<double>(options.align_corners ? size - 1 : size) / 2;
    Tensor position = (std::move(coordinate) + 1) * half;
    position = reflected(options.align_corners ? std::move(position) : std::move(position) - 0.5, size, options);
    if (options.mode == bicubic) return clamp(std::move(position), -3, size + 1);
    const bool has_zeros = options.padding_mode == GridPadding::zeros;
    return clamp(std::move(position), has_zeros ? -2 : 0, has_zeros ? size : size - 1);
}

/// The weights of neighbouring entries. The cubic is Keys' filter with a slope of -0.75.
Tensors tap_weights(const Tensor& position, const Tensor& whole, GridSampleMode mode) {
    if (mode == nearest) return {whole - whole.detach() + 1};  // It has a derivative, which is 0.
    const Tensor t = position - whole, rest = 1 - t;
    if (mode == bilinear) return {rest, t};
    const auto inner = [](const Tensor& d) { return (d * 1.25 - 2.25) * square(d) + 1; };
    return {t * square(rest) * -0.75, inner(t), inner(rest), rest * square(t) * -0.75};
}

/// Reads `source`, which has its margins, at `positions` of [batch, axes, points]. That gives [batch, channels,
/// points].
Tensor blend(const Tensor& source, const Tensor& positions, GridSampleMode mode) {
    const Tensor whole = mode == nearest ? round(positions) : floor(positions.detach());
    const Tensor starts = whole.detach().to(DType::i64) + (margin_of(mode) - (mode == bicubic ? 1 : 0));
    const Tensors weights = tap_weights(positions, whole, mode);
    const Tensor channels = flatten(transpose(source, 0, 1), 1);
    const auto from_axis = [&](const auto& self, Index a, const Tensor& index) -> Tensor {
        if (a == positions.size(1)) return unflatten(index_select(channels, 1, flatten(index)), 1, index.shape());
        const Tensor first = index * source.size(a + 2) + select(starts, 1, a);
        Tensor total;
        for (Index k = 0; k < std::ssize(weights); ++k) {
            Tensor term = self(self, a + 1, first + k) * select(weights.begin()[k], 1, a);
            total = k == 0 ? std::move(term) : std::move(total) + std::move(term);
        }
        return total;
    };
    return contiguous(transpose(from_axis(from_axis, 0, unsqueeze(arange(source.size(0)), 1)), 0, 1));
}

/// The bilinear `blend` of image `i`. It writes `values` or, going backward, reads them as gradients and adds to
/// `grads`. All tensors are contiguous. It takes a channel at a time, which then stays in the cache.
template <class T, bool backward>
void blend_image(Index i, const Tensor& source, const Tensor& positions, const Tensor& values,
                 const std::array<Tensor, 2>& grads) {
    const auto part = [i](const Tensor& x) {
        return x.defined() ? raw_mut<T>(x) + x.numel() / x.size(0) * i : nullptr;
    };
    const auto height = static_cast<int>(source.size(2)), width = static_cast<int>(source.size(3));
    const Index points = positions.size(2);
    const T *const image = part(source), *const position = part(positions);
    T *const of_image = part(grads[0]), *const of_position = part(grads[1]), *row = part(values);

    // Of the four entries around each point, the first, and how far the point lies past that. In 32 bits, and in arrays
    // of their own, they are found a vector at a time.
    const Scratch<int> corners(points);
    const Scratch<T> downs(points), rights(points);
    constexpr int margin = margin_of(bilinear);
    const auto entry_before = [](T at, int size) {
        const auto cut = static_cast<int>(at);
        return std::min(cut - (static_cast<T>(cut) > at), size - 2 - margin);
    };
    for (Index p = 0; p < points; ++p) {
        const int y = entry_before(position[p], height), x = entry_before(position[points + p], width);
        corners[p] = (y + margin) * width + x + margin;
        downs[p] = position[p] - static_cast<T>(y);
        rights[p] = position[points + p] - static_cast<T>(x);
    }
    using Pair [[gnu::vector_size(2 * sizeof(T)), gnu::aligned(sizeof(T)), gnu::may_alias]] = T;  // Two of a row.
    for (Index channel = 0; channel < source.size(1); ++channel, row += points) {
        for (Index p = 0, first = channel * height * width; p < points; ++p) {
            const T down = downs[p], right = rights[p];
            const Index above = first + corners[p], below = above + width;
            const Pair top{image[above], image[above + 1]}, bottom{image[below], image[below + 1]};
            const Pair between = top * (1 - down) + bottom * down, weights{1 - right, right};
            if constexpr (backward) {
                const Pair shares = weights * row[p], slopes = shares * (bottom - top);
                of_position[points + p] += row[p] * (between[1] - between[0]);
                of_position[p] += slopes[0] + slopes[1];
                if (!of_image) continue;
                *reinterpret_cast<Pair*>(of_image + above) += shares * (1 - down);
                *reinterpret_cast<Pair*>(of_image + below) += shares * down;
            } else {
                row[p] = (between * weights)[0] + (between * weights)[1];
            }
        }
    }
}

template <bool backward>
void blend_images(const Tensor& source, const Tensor& positions, const Tensor& values,
                  const std::array<Tensor, 2>& grads) {
    const auto blend_one = source.dtype() == DType::f32 ? blend_image<float, backward> : blend_image<double, backward>;
    parallel_each(source.size(0), grain_for(8 * values.size(1) * values.size(2)),
                  [&](Index i) { blend_one(i, source, positions, values, grads); });
}

std::array<Tensor, 2> bilinear_gradients(const Tensor& source, const Tensor& positions, const Tensor& g,
                                         Wanted wanted) {
    static constexpr Definition definition = general_op<bilinear_gradients>(
        "bilinear_blend_backward", [](BatchedCall& b) { return folding(b, {0, 0, 0}, {0, 0}); });
    Op op(definition, source, positions, g, attribute("wanted", wanted));
    std::array grads{wants(wanted, 0) ? zeros_like(source) : Tensor(), zeros_like(positions)};
    blend_images<true>(packed(source), packed(positions), packed(g), grads);
    op.end({&grads[0], &grads[1]});
    return grads;
}

Tensor bilinear_blend(const Tensor& source, const Tensor& positions) {
    static constexpr Definition definition =
        general_op<bilinear_blend>("bilinear_blend", [](BatchedCall& b) { return folding(b, {0, 0}, {0}); });
    Op op(definition, source, positions);
    Tensor values = allocate({source.size(0), source.size(1), positions.size(2)}, source.dtype());
    blend_images<false>(packed(source), packed(positions), values, {});
    const auto derivative = [source, positions](BackwardContext& context, Wanted wanted) {
        if (!grad_enabled()) return bilinear_gradients(source, positions, context.output_grad(0), wanted);
        const Tensors own{clone(source), clone(positions)};
        const Tensors grads = grad_at_boundary({blend(own[0], own[1], bilinear)}, {context.output_grad(0)}, own);
        return std::array{grads[0], grads[1]};
    };
    return record(op.as("grid_sample"), std::move(values), {source, positions}, joint_derivative(derivative));
}

/// The centres of `count` cells from -1 to 1.
Tensor cell_centres(Index count, bool align_corners, DType dtype) {
    const Tensor steps = scalar(align_corners ? count - 1 : count, dtype);
    return (arange(count, dtype) * 2 - (count - 1)) / clamp(steps, 1);
}

}  // namespace

const Definition detail::grid_sample_op{"grid_sample"};

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
    Op op(grid_sample_op, x, grid, attribute("mode", options.mode), attribute("padding_mode", options.padding_mode),
          attribute("align_corners", options.align_corners));
    const Index axes = x.dim() - 2;
    if (axes < 1 || axes > 3 || grid.dim() != x.dim() || grid.size(0) != x.size(0) || grid.size(-1) != axes) {
        op.fail("needs [batch, channels, spatial...] and [batch, spatial..., axes] with one to three axes, not ",
                x.shape(), " and ", grid.shape());
    }
    if (std::count(x.shape().begin() + 2, x.shape().end(), 0) > 0) op.fail("cannot sample the empty ", x.shape());
    const DType dtype = wider(x.dtype(), grid.dtype());
    if (!is_floating(wider(x.dtype())) || !is_floating(wider(grid.dtype())))
        op.fail<Error>("needs floats, not ", x.dtype(), " and ", grid.dtype());

    constexpr double far_outside = 1e9;  // An infinity has no fraction to weigh by.
    const Tensor points = clamp(where(isnan(grid), -1, as_type(grid, dtype)), -far_outside, far_outside);
    Tensors along = unbind(flatten(points, 1, axes), -1);
    std::ranges::reverse(along);
    for (Index a = 0; Tensor & axis : along) axis = positions_along(std::move(axis), x.size(2 + a++), options);
    const Tensor source = with_margins(as_type(x, dtype), options), positions = stack(along, 1);
    const bool has_kernel = options.mode == bilinear && axes == 2 && source.size(2) * source.size(3) < (1 << 30);
    Tensor values = has_kernel ? bilinear_blend(source, positions) : blend(source, positions, options.mode);
    return op.result(unflatten(std::move(values), 2, Shape(grid.shape().begin() + 1, grid.shape().end() - 1)));
}

Tensor affine_grid(const Tensor& theta, const Shape& size, bool align_corners) {
    Op op("affine_grid", theta, attribute("size", size), attribute("align_corners", align_corners));
    const Index axes = size.rank() - 2;
    if (axes < 2 || axes > 3 || std::ranges::min(size) < 0 || theta.shape() != Shape{size[0], axes, axes + 1})
        op.fail("needs [batch, 2, 3] for an image or [batch, 3, 4] for a volume, not ", theta.shape(), " for ", size);
    const DType dtype = wider(theta.dtype());
    if (!is_floating(dtype)) op.fail<Error>("needs floats, not ", dtype);

    // Each axis adds its coordinate times its column. Only the last sum has the size of the whole grid.
    Tensor columns = theta;
    for (Index a = 0; a < axes; ++a) columns = unsqueeze(std::move(columns), 1);
    Tensor grid = select(columns, -1, axes);
    for (Index a = 0; a < axes; ++a) {
        Tensor coordinates = cell_centres(size[a + 2], align_corners, dtype);
        for (Index later = a; later < axes; ++later) coordinates = unsqueeze(std::move(coordinates), -1);
        grid = std::move(grid) + coordinates * select(columns, -1, axes - 1 - a);
    }
    return op.result(std::move(grid));
}

}  // namespace spool
