// 3x3 convolution by Winograd's method. The output is cut into 2x2 tiles. Once tiles and kernels are transformed, the
// sum over the channels is one matrix product for each of 16 points. Vectors run along the channels.
#include "convolution/kernels/winograd_tiles.hpp"

namespace spool::detail {
namespace {

using namespace winograd;

constexpr std::int64_t taps = 9;

/// Neighbouring kernels that are transposed together, so that they fill whole vectors.
constexpr std::int64_t kernels_in_group = 16;

/// The point that enters all four outputs of a tile with the factor 1, as a bias does.
constexpr std::int64_t bias_point = 5;

/// The place among the `stacked_channels` of a kernel that is counted as in a weight, with the depth innermost.
std::int64_t stacked_place(const ConvSizes& s, std::int64_t kernel, bool mirrored) {
    const std::int64_t depth = s.windows[0].kernel;
    return (mirrored ? depth - 1 - kernel % depth : kernel % depth) * s.in_channels + kernel / depth;
}

/// The transformed weight, in panels of output channels that a matrix product reads in place.
template <class T>
class Kernels {
public:
    static constexpr std::int64_t panel_width = 4 * line_size<T>;

    /// A `mirrored` weight is that of the convolution which `s` reverses, so it has the input channels first.
    Kernels(const ConvSizes& s, const T* weight, bool mirrored)
        : s_(s),
          layout_(stacked_channels(s), std::min(s.out_channels, panel_width)),
          points_(panels() * layout_.size()) {
        const std::int64_t group = mirrored ? s.windows[0].kernel : kernels_in_group;
        const std::int64_t groups = ceil_div(stacked_channels(s), group);
        const std::int64_t grain = grain_for(group * winograd_points * layout_.width);
        parallel_for(panels() * groups, grain, [&](std::int64_t begin, std::int64_t end) {
            const ZeroedScratch<T> transposed(group * taps * layout_.width);
            for (std::int64_t item = begin; item < end; ++item) {
                const std::int64_t first = item % groups * group;
                transform(weight, mirrored, item / groups, {first, std::min(first + group, stacked_channels(s))},
                          transposed.data());
            }
        });
    }

    [[nodiscard]] std::int64_t panels() const { return ceil_div(s_.out_channels, panel_width); }
    [[nodiscard]] std::int64_t columns(std::int64_t panel) const {
        return std::min(panel_width, s_.out_channels - panel * panel_width);
    }
    [[nodiscard]] MatrixView<T> matrix(std::int64_t panel, std::int64_t point) const {
        return layout_.matrix(&points_[panel * layout_.size()], point);
    }

private:
    void transform(const T* weight, bool mirrored, std::int64_t panel, Interval kernels, T* transposed) const {
        const MatrixView<T> from{weight + kernels.begin * taps * (mirrored ? s_.out_channels : 1), 1,
                                 mirrored ? s_.windows.taps() : s_.terms()};
        window_loops(T{}).copy(from.from(0, panel * panel_width), kernels.size() * taps, columns(panel), transposed,
                               layout_.width);
        for (std::int64_t kernel = kernels.begin; kernel < kernels.end; ++kernel) {
            const std::int64_t c = stacked_place(s_, kernel, mirrored);
            const T* tile[taps];
            for (std::int64_t t = 0; t < taps; ++t, transposed += layout_.width)
                tile[mirrored ? taps - 1 - t : t] = transposed;
            winograd_transforms(T{}).weight(tile, &points_[panel * layout_.size() + c * layout_.width],
                                            {layout_.stride, layout_.width});
        }
    }

    const ConvSizes& s_;
    PointLayout<T> layout_;
    Scratch<T> points_;
};

template <class T, bool mirrored = false>
void compute_output(const ConvSizes& s, const T* input, const T* weight, const T* bias, T* output) {
    const WinogradTransforms<T>& transforms = winograd_transforms(T{});
    const Kernels<T> kernels(s, weight, mirrored);
    const ZeroedScratch<T> padded_bias(whole_lines<T>(s.out_channels));
    if (bias) std::copy_n(bias, s.out_channels, padded_bias.data());

    const TileBlocks blocks(s);
    parallel_for(blocks.count(), block_grain(s, blocks), [&](std::int64_t begin, std::int64_t end) {
        Tiles<T, 4> in(s, blocks);
        Tiles<T, 2> out(s, blocks);
        for (std::int64_t block = begin; block < end; ++block) {
            in.read(input, block, transforms.input);
            for (std::int64_t point = 0; point < winograd_points; ++point) {
                for (std::int64_t panel = 0; panel < kernels.panels(); ++panel) {
                    const std::int64_t k = panel * Kernels<T>::panel_width;
                    gemm<T>(blocks.tiles(block), half_lines<T>(kernels.columns(panel)), stacked_channels(s),
                            in.matrix(point), kernels.matrix(panel, point), {out.data(point) + k, out.width()},
                            {.bias = bias && point == bias_point ? &padded_bias[k] : nullptr});
                }
            }
            out.write(output, block, transforms.output);
        }
    });
}

template <class T>
void compute_input(const ConvSizes& s, const T* output, const T* weight, T* input) {
    compute_output<T, true>(s.reversed(), output, weight, nullptr, input);
}

template <class T>
void transform_weight_gradient(const ConvSizes& s, const PointLayout<T>& layout, const T* points, T* weight) {
    constexpr std::int64_t group = kernels_in_group;
    const std::int64_t grain = grain_for(group * winograd_points * layout.width);
    parallel_for(ceil_div(stacked_channels(s), group), grain, [&](std::int64_t begin, std::int64_t end) {
        const std::int64_t row = odd_lines<T>(layout.width);
        const Scratch<T> kernels(group * taps * row);
        for (std::int64_t first = begin * group; first < end * group; first += group) {
            const std::int64_t count = std::min(group, stacked_channels(s) - first);
            for (std::int64_t c = 0; c < count; ++c) {
                T* tile[taps];
                for (std::int64_t t = 0; t < taps; ++t) tile[t] = &kernels[(c * taps + t) * row];
                winograd_transforms(T{}).weight_gradient(
                    tile, points + stacked_place(s, first + c, false) * layout.width, {layout.stride, layout.width});
            }
            window_loops(T{}).copy({kernels.data(), 1, row}, s.out_channels, count * taps, weight + first * taps,
                                   s.terms());
        }
    });
}

template <class T>
void compute_weight(const ConvSizes& s, const T* input, const T* output, T* weight, T* bias) {
    const WinogradTransforms<T>& transforms = winograd_transforms(T{});
    const PointLayout<T> layout(stacked_channels(s), s.out_channels);
    const TileBlocks blocks(s);
    const std::int64_t size = layout.size() + (bias ? layout.width : 0);  // The bias comes last.
    SlabSums<T> slabs(blocks.count(), block_grain(s, blocks), size);

    parallel_for(slabs.count(), 1, [&](std::int64_t begin, std::int64_t end) {
        Tiles<T, 4> in(s, blocks);
        Tiles<T, 2> out(s, blocks);
        for (std::int64_t slab = begin; slab < end; ++slab) {
            if (half_lines<T>(s.out_channels) < layout.width) {
                std::fill_n(slabs.sum(slab), size, T{0});  // No product sets the last lanes.
            }
            for (std::int64_t block = slabs.first_sample(slab); block < slabs.first_sample(slab + 1); ++block) {
                in.read(input, block, transforms.input);
                out.read(output, block, transforms.output_gradient);
                const auto add = [&](std::int64_t rows, MatrixView<T> a, std::int64_t point, std::int64_t at) {
                    gemm<T>(rows, half_lines<T>(s.out_channels), blocks.tiles(block), a, out.matrix(point),
                            {slabs.sum(slab) + at, layout.width}, {.accumulate = block > slabs.first_sample(slab)});
                };
                for (std::int64_t point = 0; point < winograd_points; ++point) {
                    add(stacked_channels(s), in.matrix(point).transposed(), point, point * layout.stride);
                }
                const T one = 1;
                if (bias) add(1, {&one, 0, 0}, bias_point, layout.size());
            }
        }
    });

    const T* const total = slabs.total();
    transform_weight_gradient(s, layout, total, weight);
    if (bias) std::copy_n(total + layout.size(), s.out_channels, bias);
}

}  // namespace

constexpr ConvMethod winograd_method{{compute_output<float>, compute_input<float>, compute_weight<float>},
                                     {compute_output<double>, compute_input<double>, compute_weight<double>}};

}  // namespace spool::detail
