// What the three products of direct convolution share.
#pragma once

#include "convolution/kernels/convolution.hpp"
#include "support/kernels/conv_scratch.hpp"
#include "support/kernels/unfolding.hpp"
#include "support/kernels/window_loops.hpp"

namespace spool::detail {

/// Threads share out the channels of a small batch in blocks of about this many rows of a matrix product.
inline constexpr std::int64_t block_rows = 96;

/// A group's input channels in blocks, which are unfolded together.
struct ChannelBlocks {
    ChannelBlocks(const ConvSizes& s, const Unfolding& layout)
        : channels(s.in_channels),
          size(std::min(channels, ceil_div(block_rows, layout.planes()))),
          count(ceil_div(channels, size)) {}

    /// The channels of a block, where both are counted on through all groups and images.
    [[nodiscard]] Interval operator[](std::int64_t block) const {
        const std::int64_t group_start = block / count * channels;
        const std::int64_t first = block % count * size;
        return {group_start + first, group_start + std::min(first + size, channels)};
    }

    std::int64_t channels, size, count;
};

/// A weight as [tap along the height, plane, output channel], where planes count on through all groups. For one tap,
/// the rows then match the planes of an `Unfolding`.
template <class T>
class WeightByTaps {
public:
    explicit WeightByTaps(const ConvSizes& s)
        : s_(s),
          width_(is_narrow() ? s.out_channels : whole_lines<T>(s.out_channels)),
          planes_(s.groups * s.terms() / s.windows[1].kernel) {}

    /// Whether the output channels are too few to be padded to whole vectors.
    [[nodiscard]] bool is_narrow() const { return s_.out_channels < line_size<T> / 2; }
    [[nodiscard]] std::int64_t width() const { return width_; }
    [[nodiscard]] std::int64_t planes() const { return planes_; }
    [[nodiscard]] std::int64_t at(std::int64_t tap, std::int64_t plane) const {
        return (tap * planes_ + plane) * width_;
    }
    [[nodiscard]] std::int64_t size() const { return at(s_.windows[1].kernel, 0); }

    void from_weight(const T* weight, T* by_taps) const {
        for_runs([&](const Run& run, T* rows) {
            window_loops(T{}).copy({weight + run.first_element, 1, s_.terms()}, run.terms, s_.out_channels, rows,
                                   width_);
            for_lines(run, [&](std::int64_t row, std::int64_t to, std::int64_t size) {
                std::copy_n(rows + row, size, by_taps + to);
            });
        });
    }

    void to_weight(const T* by_taps, T* weight) const {
        for_runs([&](const Run& run, T* rows) {
            for_lines(run, [&](std::int64_t row, std::int64_t from, std::int64_t size) {
                std::copy_n(by_taps + from, size, rows + row);
            });
            window_loops(T{}).copy({rows, 1, width_}, s_.out_channels, run.terms, weight + run.first_element,
                                   s_.terms());
        });
    }

private:
    /// A few neighbouring kernels of height by width, for all output channels of a group.
    struct Run {
        std::int64_t first_element, first_plane, terms;
    };

    /// Calls `visit(run, rows)`, with room for the run's transpose.
    template <class Visit>
    void for_runs(const Visit& visit) const {
        const std::int64_t area = s_.windows[1].kernel * s_.windows[2].kernel;
        const std::int64_t terms = std::min(ceil_div(block_rows, area) * area, s_.terms());
        const std::int64_t runs = ceil_div(s_.terms(), terms);
        parallel_for(s_.groups * runs, grain_for(terms * width_), [&](std::int64_t begin, std::int64_t end) {
            const ZeroedScratch<T> rows(terms * width_);
            for (std::int64_t run = begin; run < end; ++run) {
                const std::int64_t skipped = run / runs * s_.terms();
                const std::int64_t term = run % runs * terms;
                visit(Run{skipped * s_.out_channels + term, (skipped + term) / s_.windows[1].kernel,
                          std::min(terms, s_.terms() - term)},
                      rows.data());
            }
        });
    }

    /// Calls `visit(offset in the transpose, offset here, size)` for each line of each kernel.
    template <class Visit>
    void for_lines(const Run& run, const Visit& visit) const {
        const std::int64_t columns = s_.windows[2].kernel;
        for (std::int64_t term = 0, plane = run.first_plane; term < run.terms; plane += columns) {
            for (std::int64_t tap = 0; tap < s_.windows[1].kernel; ++tap, term += columns) {
                visit(term * width_, at(tap, plane), columns * width_);
            }
        }
    }

    const ConvSizes& s_;
    std::int64_t width_, planes_;
};

template <class T>
void direct_weight_gradient(const ConvSizes& s, const T* input, const T* output, T* weight, T* bias);

}  // namespace spool::detail
