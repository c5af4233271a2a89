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
inline constexpr std::int64_t max_window_size = (std::int64_t{1} << 31) - 1;

/// The integers in [begin, end).
struct Interval {
    std::int64_t begin = 0;
    std::int64_t end = 0;

    [[nodiscard]] std::int64_t size() const { return end - begin; }
    [[nodiscard]] bool contains(std::int64_t i) const { return begin <= i && i < end; }
};

/// Those `i` in [0, count) for which `first + i * step` lies in [0, size).
inline Interval steps_within(std::int64_t first, std::int64_t step, std::int64_t count, std::int64_t size) {
    const auto steps_to = [&](std::int64_t bound) {
        const std::int64_t distance = std::max<std::int64_t>(bound - first, 0);
        return std::min(count, step == 1 ? distance : ceil_div(distance, step));
    };
    return {steps_to(0), steps_to(size)};
}

/// Along one axis, tap `t` of output `o` reads the input at `source(o, t)`. Whatever lies outside it is padding.
struct WindowAxis {
    std::int64_t input = 1;
    std::int64_t output = 1;
    std::int64_t kernel = 1;
    std::int64_t stride = 1;
    std::int64_t padding = 0;  ///< Before the input. That after it follows from `output`.
    std::int64_t dilation = 1;

    [[nodiscard]] std::int64_t source(std::int64_t o, std::int64_t t) const {
        return o * stride - padding + t * dilation;
    }
    /// From the first tap to the last.
    [[nodiscard]] std::int64_t span() const { return dilation * (kernel - 1) + 1; }
    [[nodiscard]] Interval taps_inside(std::int64_t o) const {
        return steps_within(source(o, 0), dilation, kernel, input);
    }
    [[nodiscard]] Interval outputs_inside(std::int64_t t) const {
        return steps_within(source(0, t), stride, output, input);
    }
};

/// Depth, height and width. With fewer spatial axes, the first ones have size 1.
struct Windows : std::array<WindowAxis, 3> {
    [[nodiscard]] std::int64_t inputs() const { return product(&WindowAxis::input); }
    [[nodiscard]] std::int64_t outputs() const { return product(&WindowAxis::output); }
    [[nodiscard]] std::int64_t taps() const { return product(&WindowAxis::kernel); }
    /// Whether each output reads just the input at its own position.
    [[nodiscard]] bool is_pointwise() const {
        return std::ranges::all_of(*this, [](const WindowAxis& axis) {
            return axis.kernel == 1 && axis.stride == 1 && axis.padding == 0 && axis.output == axis.input;
        });
    }

    /// Number `axis` of the last `rank`.
    WindowAxis& spatial(std::int64_t axis, std::int64_t rank) { return end()[axis - rank]; }
    [[nodiscard]] const WindowAxis& spatial(std::int64_t axis, std::int64_t rank) const { return end()[axis - rank]; }

private:
    [[nodiscard]] std::int64_t product(std::int64_t WindowAxis::* size) const {
        return (*this)[0].*size * (*this)[1].*size * (*this)[2].*size;
    }
};

/// A tap of a window that falls inside the input.
struct Link {
    std::int64_t output, tap, input;
};

PoolVector<Link> links_of(const Windows& windows);

/// An option as one number for each of `rank` axes, each in [least, most].
Dims per_axis(std::string_view op, std::string_view option, const Dims& values, std::int64_t rank, std::int64_t least,
              std::int64_t most = max_window_size);

/// Checks that `x` is [batch, channels, spatial...] or [channels, spatial...], with no empty spatial axis.
void check_spatial_input(std::string_view op, const Tensor& x, std::int64_t rank);

inline Shape last_sizes(const Shape& shape, std::int64_t rank) { return {shape.end() - rank, shape.end()}; }

inline Shape with_last_sizes(Shape shape, const Shape& sizes) {
    std::ranges::copy(sizes, shape.end() - sizes.rank());
    return shape;
}

/// `shape` with its last `rank` sizes replaced by the windows' outputs.
Shape with_outputs(Shape shape, const Windows& windows, std::int64_t rank);

/// The options of a pooling op, checked and with one number for each axis.
struct PoolSteps {
    PoolSteps(std::string_view op, std::int64_t rank, const Dims& kernel_sizes, const Dims& strides,
              const Dims& paddings, const Dims& dilations);

    [[nodiscard]] Windows over(std::string_view op, const Tensor& x, bool ceil_mode) const;

    Dims kernel_size, stride, padding, dilation;
};

/// The sizes that adaptive pooling makes of the last `rank` axes of `x`.
Dims adaptive_sizes(std::string_view op, const Tensor& x, const Dims& output_size, std::int64_t rank);

/// Window `o` of the `outputs` that cover `inputs` evenly.
Interval adaptive_window(std::int64_t o, std::int64_t outputs, std::int64_t inputs);

}  // namespace spool::detail
