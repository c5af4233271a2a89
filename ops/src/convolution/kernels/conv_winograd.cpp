// 3x3 convolution by Winograd's method. The output is cut into 2x2 tiles. Once tiles and kernels are transformed, the
// sum over the channels is one matrix product for each of 16 points. Vectors run along the channels.
#include "convolution/kernels/convolution.hpp"
#include "convolution/kernels/winograd_transforms.hpp"
#include "support/kernels/conv_scratch.hpp"
#include "support/kernels/window_loops.hpp"

namespace spool::detail {
namespace {

constexpr Index taps = 9;

/// Neighbouring kernels that are transposed together, so that they fill whole vectors.
constexpr Index kernels_in_group = 16;

/// The point that enters all four outputs of a tile with the factor 1, as a bias does.
constexpr Index bias_point = 5;

/// Each slice of a volume counts as an image. Its input has the channels of each tap along the depth, one tap after
/// another.
Index stacked_channels(const ConvSizes& s) { return s.windows[0].kernel * s.in_channels; }

/// Cuts the batch into blocks that stay in the cache: a few small images, or a few rows of tiles of a large one.
class TileBlocks {
public:
    explicit TileBlocks(const ConvSizes& s)
        : image_rows(ceil_div(s.windows[1].output, 2)),
          columns(ceil_div(s.windows[2].output, 2)),
          unit_rows_(image_rows * columns <= block_tiles ? image_rows : 1),
          units_(s.batch * s.windows[0].output * image_rows / unit_rows_),
          count_(ceil_div(units_, std::max<Index>(block_tiles / (unit_rows_ * columns), 1))) {
        if (count_ > 1) count_ = std::min(count_ + count_ % 2, units_);  // An odd one would leave a thread idle.
    }

    [[nodiscard]] Index count() const { return count_; }
    [[nodiscard]] Index most_rows() const { return ceil_div(units_, count_) * unit_rows_; }
    [[nodiscard]] Index most_tiles() const { return most_rows() * columns; }
    /// A block's rows of tiles, counted on through the batch.
    [[nodiscard]] Interval rows(Index block) const {
        return {units_ * block / count_ * unit_rows_, units_ * (block + 1) / count_ * unit_rows_};
    }
    [[nodiscard]] Index tiles(Index block) const { return rows(block).size() * columns; }

    Index image_rows, columns;  ///< Of tiles.

private:
    static constexpr Index block_tiles = 64;

    Index unit_rows_, units_, count_;
};

Index block_grain(const ConvSizes& s, const TileBlocks& blocks) {
    return grain_for_products(blocks.most_tiles(), stacked_channels(s) * s.out_channels);
}

/// Where a matrix of [rows, channels] for each point lies. Rows are padded to whole vectors.
template <class T>
struct PointLayout {
    [[nodiscard]] Index size() const { return winograd_points * stride; }
    [[nodiscard]] MatrixView<T> matrix(const T* points, Index point) const {
        return {points + point * stride, width, 1};
    }

    Index rows, channels;
    Index width = whole_lines<T>(channels);
    Index stride = odd_lines<T>(rows * width);
};

/// One block of the input or the output, as transformed tiles. On the way, a band of one image at a time is held with
/// its channels last.
template <class T, int tile_size>
class Tiles {
public:
    /// Tiles of 4x4 read the input, and those of 2x2 are the output.
    static constexpr bool of_input = tile_size == 4;

    Tiles(const ConvSizes& s, const TileBlocks& blocks) : s_(s), blocks_(blocks) {}

    [[nodiscard]] MatrixView<T> matrix(Index point) const { return layout_.matrix(points_.data(), point); }
    [[nodiscard]] T* data(Index point) const { return points_.data() + point * layout_.stride; }
    [[nodiscard]] Index width() const { return layout_.width; }

    void read(const T* tensor, Index block) {
        for_bands(block, [&](const Band& band) {
            for (Index tap = 0; tap < depth_.kernel; ++tap) {
                const Index z = depth_.source(band.slice, tap);
                const T zero = 0;
                const MatrixView<T> from = z < 0 || z >= depth_.input
                                               ? MatrixView<T>{&zero, 0, 0}
                                               : MatrixView<T>{tensor + first_of(band, z), 1, volume()};
                copy_(from, band.size, channels_, pixels() + tap * channels_, width());
            }
            for_tiles(band, of_input ? transforms_.input : transforms_.output_gradient);
        });
    }

    void write(T* tensor, Index block) {
        for_bands(block, [&](const Band& band) {
            for_tiles(band, transforms_.output);
            copy_({pixels(), 1, width()}, channels_, band.size, tensor + first_of(band, band.slice), volume());
        });
    }

private:
    /// The part of a block that lies in one image.
    struct Band {
        Interval tile_rows;
        Interval rows;
        Index sample, slice;
        Index size;  // Its elements in a channel.
        T* points;
    };

    [[nodiscard]] WindowAxis axis(std::size_t a) const {
        return of_input ? s_.windows[a] : WindowAxis{s_.windows[a].output, s_.windows[a].output};
    }
    [[nodiscard]] Index volume() const { return depth_.input * height_ * width_; }
    /// Where a band starts in slice `z` of the first channel.
    [[nodiscard]] Index first_of(const Band& band, Index z) const {
        return band.sample * channels_ * volume() + (z * height_ + band.rows.begin) * width_;
    }

    /// The first row of `band_` stands for all that lies outside the image: zeros to read, or a place to write to.
    [[nodiscard]] T* outside() const { return band_.data(); }
    [[nodiscard]] T* pixels() const { return band_.data() + width_ * width(); }

    template <class Visit>
    void for_bands(Index block, const Visit& visit) const {
        const Interval all = blocks_.rows(block);
        for (Index row = all.begin; row < all.end;) {
            const Index image = row / blocks_.image_rows;
            const Index skipped = image * blocks_.image_rows;
            const Interval tile_rows{row - skipped, std::min(all.end - skipped, blocks_.image_rows)};
            const Interval rows{std::clamp<Index>(top_ + 2 * tile_rows.begin, 0, height_),
                                std::clamp<Index>(top_ + 2 * (tile_rows.end - 1) + tile_size, 0, height_)};
            visit(Band{tile_rows, rows, image / depth_.output, image % depth_.output, rows.size() * width_,
                       points_.data() + (row - all.begin) * blocks_.columns * width()});
            row += tile_rows.size();
        }
    }

    template <class Visit>
    void for_tiles(const Band& band, const Visit& visit) const {
        T* points = band.points;
        for (Index row = band.tile_rows.begin; row < band.tile_rows.end; ++row) {
            T* starts[tile_size];
            for (int i = 0; i < tile_size; ++i) {
                const Index y = top_ + 2 * row + i;
                starts[i] = band.rows.contains(y) ? pixels() + (y - band.rows.begin) * width_ * width() : nullptr;
            }
            for (Index column = 0, count = 0; column < blocks_.columns; column += count) {
                // Tiles that reach past neither side go together.
                const Index room = width_ - (left_ + 2 * column) - tile_size;
                count = left_ + 2 * column < 0 || room < 0 ? 1 : std::min(room / 2 + 1, blocks_.columns - column);
                T* tile[tile_size * tile_size];
                for (int j = 0; j < tile_size; ++j) {
                    const Index x = left_ + 2 * column + j;
                    for (int i = 0; i < tile_size; ++i) {
                        tile[i * tile_size + j] =
                            starts[i] && x >= 0 && x < width_ ? starts[i] + x * width() : outside();
                    }
                }
                visit(tile, points, TileRun{layout_.stride, depth_.kernel * channels_, count, width()});
                points += count * width();
            }
        }
    }

    decltype(WindowLoops<T>::copy) copy_ = window_loops(T{}).copy;
    const WinogradTransforms<T>& transforms_ = winograd_transforms(T{});
    const ConvSizes& s_;
    const TileBlocks& blocks_;
    WindowAxis depth_ = axis(0);
    Index channels_ = of_input ? s_.in_channels : s_.out_channels;
    Index height_ = axis(1).input, width_ = axis(2).input;
    Index top_ = -axis(1).padding, left_ = -axis(2).padding;
    PointLayout<T> layout_{blocks_.most_tiles(), depth_.kernel* channels_};
    ZeroedScratch<T> points_{layout_.size()};
    ZeroedScratch<T> band_{(std::min(2 * blocks_.most_rows() + 2, height_) + 1) * width_ * layout_.width};
};

/// The place among the `stacked_channels` of a kernel that is counted as in a weight, with the depth innermost.
Index stacked_place(const ConvSizes& s, Index kernel, bool mirrored) {
    const Index depth = s.windows[0].kernel;
    return (mirrored ? depth - 1 - kernel % depth : kernel % depth) * s.in_channels + kernel / depth;
}

/// The transformed weight, in panels of output channels that a matrix product reads in place.
template <class T>
class Kernels {
public:
    static constexpr Index panel_width = 4 * line_size<T>;

    /// A `mirrored` weight is that of the convolution which `s` reverses, so it has the input channels first.
    Kernels(const ConvSizes& s, const T* weight, bool mirrored) : s_(s) {
        const Index group = mirrored ? s.windows[0].kernel : kernels_in_group;
        const Index groups = ceil_div(stacked_channels(s), group);
        const Index grain = grain_for(group * winograd_points * layout_.width);
        parallel_for(panels() * groups, grain, [&](Index begin, Index end) {
            const ZeroedScratch<T> transposed(group * taps * layout_.width);
            for (Index item = begin; item < end; ++item) {
                const Index first = item % groups * group;
                transform(weight, mirrored, item / groups, {first, std::min(first + group, stacked_channels(s))},
                          transposed.data());
            }
        });
    }

    [[nodiscard]] Index panels() const { return ceil_div(s_.out_channels, panel_width); }
    [[nodiscard]] Index columns(Index panel) const {
        return std::min(panel_width, s_.out_channels - panel * panel_width);
    }
    [[nodiscard]] MatrixView<T> matrix(Index panel, Index point) const {
        return layout_.matrix(&points_[panel * layout_.size()], point);
    }

private:
    void transform(const T* weight, bool mirrored, Index panel, Interval kernels, T* transposed) const {
        const MatrixView<T> from{weight + kernels.begin * taps * (mirrored ? s_.out_channels : 1), 1,
                                 mirrored ? s_.windows.taps() : s_.terms()};
        window_loops(T{}).copy(from.from(0, panel * panel_width), kernels.size() * taps, columns(panel), transposed,
                               layout_.width);
        for (Index kernel = kernels.begin; kernel < kernels.end; ++kernel) {
            const Index c = stacked_place(s_, kernel, mirrored);
            const T* tile[taps];
            for (Index t = 0; t < taps; ++t, transposed += layout_.width)
                tile[mirrored ? taps - 1 - t : t] = transposed;
            winograd_transforms(T{}).weight(tile, &points_[panel * layout_.size() + c * layout_.width],
                                            {layout_.stride, layout_.width});
        }
    }

    const ConvSizes& s_;
    PointLayout<T> layout_{stacked_channels(s_), std::min(s_.out_channels, panel_width)};
    Scratch<T> points_{panels() * layout_.size()};
};

template <class T, bool mirrored = false>
void compute_output(const ConvSizes& s, const T* input, const T* weight, const T* bias, T* output) {
    const Kernels<T> kernels(s, weight, mirrored);
    const ZeroedScratch<T> padded_bias(whole_lines<T>(s.out_channels));
    if (bias) std::copy_n(bias, s.out_channels, padded_bias.data());

    const TileBlocks blocks(s);
    parallel_for(blocks.count(), block_grain(s, blocks), [&](Index begin, Index end) {
        Tiles<T, 4> in(s, blocks);
        Tiles<T, 2> out(s, blocks);
        for (Index block = begin; block < end; ++block) {
            in.read(input, block);
            for (Index point = 0; point < winograd_points; ++point) {
                for (Index panel = 0; panel < kernels.panels(); ++panel) {
                    const Index k = panel * Kernels<T>::panel_width;
                    gemm<T>(blocks.tiles(block), half_lines<T>(kernels.columns(panel)), stacked_channels(s),
                            in.matrix(point), kernels.matrix(panel, point), {out.data(point) + k, out.width()},
                            {.bias = bias && point == bias_point ? &padded_bias[k] : nullptr});
                }
            }
            out.write(output, block);
        }
    });
}

template <class T>
void compute_input(const ConvSizes& s, const T* output, const T* weight, T* input) {
    compute_output<T, true>(s.reversed(), output, weight, nullptr, input);
}

template <class T>
void transform_weight_gradient(const ConvSizes& s, const PointLayout<T>& layout, const T* points, T* weight) {
    constexpr Index group = kernels_in_group;
    const Index grain = grain_for(group * winograd_points * layout.width);
    parallel_for(ceil_div(stacked_channels(s), group), grain, [&](Index begin, Index end) {
        const Index row = odd_lines<T>(layout.width);
        const Scratch<T> kernels(group * taps * row);
        for (Index first = begin * group; first < end * group; first += group) {
            const Index count = std::min(group, stacked_channels(s) - first);
            for (Index c = 0; c < count; ++c) {
                T* tile[taps];
                for (Index t = 0; t < taps; ++t) tile[t] = &kernels[(c * taps + t) * row];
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
    const PointLayout<T> layout{stacked_channels(s), s.out_channels};
    const TileBlocks blocks(s);
    const Index size = layout.size() + (bias ? layout.width : 0);  // The bias comes last.
    SlabSums<T> slabs(blocks.count(), block_grain(s, blocks), size);

    parallel_for(slabs.count(), 1, [&](Index begin, Index end) {
        Tiles<T, 4> in(s, blocks);
        Tiles<T, 2> out(s, blocks);
        for (Index slab = begin; slab < end; ++slab) {
            if (half_lines<T>(s.out_channels) < layout.width) {
                std::fill_n(slabs.sum(slab), size, T{0});  // No product sets the last lanes.
            }
            for (Index block = slabs.first_sample(slab); block < slabs.first_sample(slab + 1); ++block) {
                in.read(input, block);
                out.read(output, block);
                const auto add = [&](Index rows, MatrixView<T> a, Index point, Index at) {
                    gemm<T>(rows, half_lines<T>(s.out_channels), blocks.tiles(block), a, out.matrix(point),
                            {slabs.sum(slab) + at, layout.width}, {.accumulate = block > slabs.first_sample(slab)});
                };
                for (Index point = 0; point < winograd_points; ++point) {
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
