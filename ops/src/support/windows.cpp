#include "support/windows.hpp"

#include <spool/detail/fail.hpp>

namespace spool::detail {

PoolVector<Link> links_of(const Windows& windows) {
    PoolVector<Link> links{{0, 0, 0}};
    for (const WindowAxis& axis : windows) {
        PoolVector<Link> along;
        for (Index o = 0; o < axis.output; ++o) {
            const Interval taps = axis.taps_inside(o);
            for (Index t = taps.begin; t < taps.end; ++t) along.push_back({o, t, axis.source(o, t)});
        }
        PoolVector<Link> longer(links.size() * along.size());
        Link* next = longer.data();
        for (const Link link : links) {
            const Link first{link.output * axis.output, link.tap * axis.kernel, link.input * axis.input};
            for (const Link step : along)
                *next++ = {first.output + step.output, first.tap + step.tap, first.input + step.input};
        }
        links = std::move(longer);
    }
    return links;
}

Dims per_axis(std::string_view op, std::string_view option, const Dims& values, Index rank, Index least, Index most) {
    if (values.rank() != 1 && values.rank() != rank) {
        fail<ShapeError>(op, ": ", option, " needs one number, or one for each of ", rank, " axes, not ", values);
    }
    for (const Index value : values) {
        if (value < least || value > most) {
            fail<ShapeError>(op, ": ", option, " must be from ", least, " to ", most, ", not ", values);
        }
    }
    return values.rank() == rank ? values : Dims(Shape::filled(rank, values[0]));
}

void check_spatial_input(std::string_view op, const Tensor& x, Index rank) {
    if (x.dim() != rank + 1 && x.dim() != rank + 2) {
        fail<ShapeError>(op, ": needs an input of ", rank + 1, " or ", rank + 2, " dimensions, not ", x.shape());
    }
    if (std::count(x.shape().end() - rank, x.shape().end(), 0) > 0) {
        fail<ShapeError>(op, ": an input of ", x.shape(), " has an empty spatial axis");
    }
}

Shape with_outputs(Shape shape, const Windows& windows, Index rank) {
    for (Index a = 0; a < rank; ++a) shape.end()[a - rank] = windows.spatial(a, rank).output;
    return shape;
}

PoolSteps::PoolSteps(std::string_view op, Index rank, const Dims& kernel_sizes, const Dims& strides,
                     const Dims& paddings, const Dims& dilations)
    : kernel_size(per_axis(op, "kernel_size", kernel_sizes, rank, 1)),
      stride(strides.empty() ? kernel_size : per_axis(op, "stride", strides, rank, 1)),
      padding(per_axis(op, "padding", paddings, rank, 0)),
      dilation(per_axis(op, "dilation", dilations, rank, 1)) {}

Windows PoolSteps::over(std::string_view op, const Tensor& x, bool ceil_mode) const {
    const Index rank = kernel_size.rank();
    check_spatial_input(op, x, rank);
    Windows windows{};
    for (Index a = 0; a < rank; ++a) {
        WindowAxis& axis = windows.spatial(a, rank);
        axis = {.input = x.size(a - rank),
                .kernel = kernel_size[a],
                .stride = stride[a],
                .padding = padding[a],
                .dilation = dilation[a]};
        if (axis.padding > axis.span() / 2) {
            fail<ShapeError>(op, ": a padding of ", padding, " is more than half a kernel of ", kernel_size);
        }
        const Index room = axis.input + 2 * axis.padding - axis.span() + (ceil_mode ? axis.stride - 1 : 0);
        if (room < 0) {
            fail<ShapeError>(op, ": a kernel of ", kernel_size, " with dilation ", dilation,
                             " does not fit an input of ", x.shape(), " with padding ", padding);
        }
        axis.output = room / axis.stride + 1;
        // Rounding up must not add a window that starts past the input.
        if (ceil_mode && axis.source(axis.output - 1, 0) >= axis.input) --axis.output;
    }
    return windows;
}

Dims adaptive_sizes(std::string_view op, const Tensor& x, const Dims& output_size, Index rank) {
    check_spatial_input(op, x, rank);
    Dims sizes = per_axis(op, "output_size", output_size, rank, -1);
    for (Index a = 0; a < rank; ++a) {
        if (sizes[a] == -1) sizes[a] = x.size(a - rank);
    }
    return sizes;
}

Interval adaptive_window(Index o, Index outputs, Index inputs) {
    // The whole part is taken out first, so that the products stay small.
    const Index whole = inputs / outputs;
    const Index rest = inputs % outputs;
    return {o * whole + o * rest / outputs, (o + 1) * whole + ceil_div((o + 1) * rest, outputs)};
}

}  // namespace spool::detail
