// What convolution and pooling share: a window that slides over up to three spatial axes.
#pragma once

#include <algorithm>
#include <array>
#include <spool/detail/parallel.hpp>
#include <spool/detail/pool.hpp>
#include <spool/tensor.hpp>
#include <string_view>

namespace spool::detail {

using Index = std::int64_t;

/// The bound on a window's size and steps. The product of two such numbers cannot overflow.
inline constexpr Index max_window_size = (Index{1} << 31) - 1;

/// The integers in [begin, end).
struct Interval {
    Index begin = 0;
    Index end = 0;

    [[nodiscard]] Index size() const { return end - begin; }
    [[nodiscard]] bool contains(Index i) const { return begin <= i && i < end; }
};

/// Those `i` in [0, count) for which `first + i * step` lies in [0, size).
inline Interval steps_within(Index first, Index step, Index count, Index size) {
    const auto steps_to = [&](Index bound) {
        const Index distance = std::max<Index>(bound - first, 0);
        return std::min(count, step == 1 ? distance : ceil_div(distance, step));
    };
    return {steps_to(0), steps_to(size)};
}

/// Along one axis, tap `t` of output `o` reads the input at `source(o, t)`. Whatever lies outside it is padding.
struct WindowAxis {
    Index input = 1;
    Index output = 1;
    Index kernel = 1;
    Index stride = 1;
    Index padding = 0;  ///< Before the input. That after it follows from `output`.
    Index dilation = 1;

    [[nodiscard]] Index source(Index o, Index t) const { return o * stride - padding + t * dilation; }
    /// From the first tap to the last.
    [[nodiscard]] Index span() const { return dilation * (kernel - 1) + 1; }
    [[nodiscard]] Interval taps_inside(Index o) const { return steps_within(source(o, 0), dilation, kernel, input); }
    [[nodiscard]] Interval outputs_inside(Index t) const { return steps_within(source(0, t), stride, output, input); }
};

/// Depth, height and width. With fewer spatial axes, the first ones have size 1.
struct Windows : std::array<WindowAxis, 3> {
    [[nodiscard]] Index inputs() const { return product(&WindowAxis::input); }
    [[nodiscard]] Index outputs() const { return product(&WindowAxis::output); }
    [[nodiscard]] Index taps() const { return product(&WindowAxis::kernel); }
    /// Whether each output reads just the input at its own position.
    [[nodiscard]] bool is_pointwise() const {
        return std::ranges::all_of(*this, [](const WindowAxis& axis) {
            return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0 && axis.output == axis.input;
        });
    }

    /// Number `axis` of the last `rank`.
    WindowAxis& spatial(Index axis, Index rank) { return end()[axis - rank]; }
    [[nodiscard]] const WindowAxis& spatial(Index axis, Index rank) const { return end()[axis - rank]; }

private:
    [[nodiscard]] Index product(Index WindowAxis::* size) const {
        return (*this)[0].*size * (*this)[1].*size * (*this)[2].*size;
    }
};

/// A tap of a window that falls inside the input.
struct Link {
    Index output, tap, input;
};

PoolVector<Link> links_of(const Windows& windows);

/// An option as one number for each of `rank` axes, each in [least, most].
Dims per_axis(std::string_view op, std::string_view option, const Dims& values, Index rank, Index least,
              Index most = max_window_size);

/// Checks that `x` is [batch, channels, spatial...] or [channels, spatial...], with no empty spatial axis.
void check_spatial_input(std::string_view op, const Tensor& x, Index rank);

inline Shape last_sizes(const Shape& shape, Index rank) { return {shape.end() - rank, shape.end()}; }

inline Shape with_last_sizes(Shape shape, const Shape& sizes) {
    std::ranges::copy(sizes, shape.end() - sizes.rank());
    return shape;
}

/// `shape` with its last `rank` sizes replaced by the windows' outputs.
Shape with_outputs(Shape shape, const Windows& windows, Index rank);

/// The options of a pooling op, checked and with one number for each axis.
struct PoolSteps {
    PoolSteps(std::string_view op, Index rank, const Dims& kernel_sizes, const Dims& strides, const Dims& paddings,
              const Dims& dilations);

    [[nodiscard]] Windows over(std::string_view op, const Tensor& x, bool ceil_mode) const;

    Dims kernel_size, stride, padding, dilation;
};

/// The sizes that adaptive pooling makes of the last `rank` axes of `x`.
Dims adaptive_sizes(std::string_view op, const Tensor& x, const Dims& output_size, Index rank);

/// Window `o` of the `outputs` that cover `inputs` evenly.
Interval adaptive_window(Index o, Index outputs, Index inputs);

}  // namespace spool::detail
