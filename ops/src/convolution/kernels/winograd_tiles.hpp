// The tiles of Winograd's method: how a batch is cut into them, and their way between an image and its 16 points.
#pragma once

#include "convolution/kernels/convolution.hpp"
#include "convolution/kernels/winograd_transforms.hpp"
#include "support/kernels/conv_scratch.hpp"
#include "support/kernels/window_loops.hpp"

namespace spool::detail::winograd {

/// Each slice of a volume counts as an image. Its input has the channels of each tap along the depth, one tap after
/// another.
inline std::int64_t stacked_channels(const ConvSizes& s) { return s.windows[0].kernel * s.in_channels; }

/// Cuts the batch into blocks that stay in the cache: a few small images, or a few rows of tiles of a large one.
class TileBlocks {
public:
    explicit TileBlocks(const ConvSizes& s)
        : image_rows(ceil_div(s.windows[1].output, 2)),
          columns(ceil_div(s.windows[2].output, 2)),
          unit_rows_(image_rows * columns <= block_tiles ? image_rows : 1),
          units_(s.batch * s.windows[0].output * image_rows / unit_rows_),
          count_(ceil_div(units_, std::max<std::int64_t>(block_tiles / (unit_rows_ * columns), 1))) {
        if (count_ > 1) count_ = std::min(count_ + count_ % 2, units_);  // An odd one would leave a thread idle.
    }

    [[nodiscard]] std::int64_t count() const { return count_; }
    [[nodiscard]] std::int64_t most_rows() const { return ceil_div(units_, count_) * unit_rows_; }
    [[nodiscard]] std::int64_t most_tiles() const { return most_rows() * columns; }
    /// A block's rows of tiles, counted on through the batch.
    [[nodiscard]] Interval rows(std::int64_t block) const {
        return {units_ * block / count_ * unit_rows_, units_ * (block + 1) / count_ * unit_rows_};
    }
    [[nodiscard]] std::int64_t tiles(std::int64_t block) const { return rows(block).size() * columns; }

    std::int64_t image_rows, columns;  ///< Of tiles.

private:
    static constexpr std::int64_t block_tiles = 64;

    std::int64_t unit_rows_, units_, count_;
};

inline std::int64_t block_grain(const ConvSizes& s, const TileBlocks& blocks) {
    return grain_for_products(blocks.most_tiles(), stacked_channels(s) * s.out_channels);
}

/// Where a matrix of [rows, channels] for each point lies. Rows are padded to whole vectors.
template <class T>
struct PointLayout {
    PointLayout(std::int64_t rows, std::int64_t channels)
        : width(whole_lines<T>(channels)), stride(odd_lines<T>(rows * width)) {}

    [[nodiscard]] std::int64_t size() const { return winograd_points * stride; }
    [[nodiscard]] MatrixView<T> matrix(const T* points, std::int64_t point) const {
        return {points + point * stride, width, 1};
    }

    std::int64_t width, stride;
};

/// One block of the input or the output, as transformed tiles. On the way, a band of one image at a time is held with
/// its channels last.
template <class T, int tile_size>
class Tiles {
public:
    /// Tiles of 4x4 read the input, and those of 2x2 are the output.
    static constexpr bool of_input = tile_size == 4;

    Tiles(const ConvSizes& s, const TileBlocks& blocks)
        : blocks_(blocks),
          depth_(of_input ? s.windows[0] : WindowAxis{s.windows[0].output, s.windows[0].output}),
          channels_(of_input ? s.in_channels : s.out_channels),
          height_(of_input ? s.windows[1].input : s.windows[1].output),
          width_(of_input ? s.windows[2].input : s.windows[2].output),
          top_(of_input ? -s.windows[1].padding : 0),
          left_(of_input ? -s.windows[2].padding : 0),
          layout_(blocks.most_tiles(), depth_.kernel * channels_),
          points_(layout_.size()),
          band_((std::min(2 * blocks.most_rows() + 2, height_) + 1) * width_ * layout_.width) {}

    [[nodiscard]] MatrixView<T> matrix(std::int64_t point) const { return layout_.matrix(points_.data(), point); }
    [[nodiscard]] T* data(std::int64_t point) const { return points_.data() + point * layout_.stride; }
    [[nodiscard]] std::int64_t width() const { return layout_.width; }

    void read(const T* tensor, std::int64_t block, typename WinogradTransforms<T>::Into transform) {
        for_bands(block, [&](const Band& band) {
            for (std::int64_t tap = 0; tap < depth_.kernel; ++tap) {
                const std::int64_t z = depth_.source(band.slice, tap);
                const T zero = 0;
                const MatrixView<T> from = z < 0 || z >= depth_.input
                                               ? MatrixView<T>{&zero, 0, 0}
                                               : MatrixView<T>{tensor + first_of(band, z), 1, volume()};
                copy_(from, band.size, channels_, pixels() + tap * channels_, width());
            }
            for_tiles(band, transform);
        });
    }

    void write(T* tensor, std::int64_t block, typename WinogradTransforms<T>::Back transform) {
        for_bands(block, [&](const Band& band) {
            for_tiles(band, transform);
            copy_({pixels(), 1, width()}, channels_, band.size, tensor + first_of(band, band.slice), volume());
        });
    }

private:
    /// The part of a block that lies in one image.
    struct Band {
        Interval tile_rows;
        Interval rows;
        std::int64_t sample, slice;
        std::int64_t size;  // Its elements in a channel.
        T* points;
    };

    [[nodiscard]] std::int64_t volume() const { return depth_.input * height_ * width_; }
    /// Where a band starts in slice `z` of the first channel.
    [[nodiscard]] std::int64_t first_of(const Band& band, std::int64_t z) const {
        return band.sample * channels_ * volume() + (z * height_ + band.rows.begin) * width_;
    }

    /// The first row of `band_` stands for all that lies outside the image: zeros to read, or a place to write to.
    [[nodiscard]] T* outside() const { return band_.data(); }
    [[nodiscard]] T* pixels() const { return band_.data() + width_ * width(); }

    template <class Visit>
    void for_bands(std::int64_t block, const Visit& visit) const {
        const Interval all = blocks_.rows(block);
        for (std::int64_t row = all.begin; row < all.end;) {
            const std::int64_t image = row / blocks_.image_rows;
            const std::int64_t skipped = image * blocks_.image_rows;
            const Interval tile_rows{row - skipped, std::min(all.end - skipped, blocks_.image_rows)};
            const Interval rows{std::clamp<std::int64_t>(top_ + 2 * tile_rows.begin, 0, height_),
                                std::clamp<std::int64_t>(top_ + 2 * (tile_rows.end - 1) + tile_size, 0, height_)};
            visit(Band{tile_rows, rows, image / depth_.output, image % depth_.output, rows.size() * width_,
                       points_.data() + (row - all.begin) * blocks_.columns * width()});
            row += tile_rows.size();
        }
    }

    template <class Visit>
    void for_tiles(const Band& band, const Visit& visit) const {
        T* points = band.points;
        for (std::int64_t row = band.tile_rows.begin; row < band.tile_rows.end; ++row) {
            T* starts[tile_size];
            for (int i = 0; i < tile_size; ++i) {
                const std::int64_t y = top_ + 2 * row + i;
                starts[i] = band.rows.contains(y) ? pixels() + (y - band.rows.begin) * width_ * width() : nullptr;
            }
            for (std::int64_t column = 0, count = 0; column < blocks_.columns; column += count) {
                // Tiles that reach past neither side go together.
                const std::int64_t room = width_ - (left_ + 2 * column) - tile_size;
                count = left_ + 2 * column < 0 || room < 0 ? 1 : std::min(room / 2 + 1, blocks_.columns - column);
                T* tile[tile_size * tile_size];
                for (int j = 0; j < tile_size; ++j) {
                    const std::int64_t x = left_ + 2 * column + j;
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
    const TileBlocks& blocks_;
    WindowAxis depth_;
    std::int64_t channels_, height_, width_, top_, left_;
    PointLayout<T> layout_;
    ZeroedScratch<T> points_;
    ZeroedScratch<T> band_;
};

}  // namespace spool::detail::winograd
