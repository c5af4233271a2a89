// The three products of convolution over an `Unfolding`, one piece of one image at a time.
#include "convolution/kernels/convolution.hpp"
#include "support/kernels/conv_scratch.hpp"
#include "support/kernels/unfolding.hpp"

namespace spool::detail {
namespace {

/// Threads share out the channels of a small batch in blocks of about this many rows of a matrix product.
inline constexpr Index block_rows = 96;

/// A group's input channels in blocks, which are unfolded together.
struct ChannelBlocks {
    /// The channels of a block, where both are counted on through all groups and images.
    [[nodiscard]] Interval operator[](Index block) const {
        const Index group_start = block / count * channels;
        const Index first = block % count * size;
        return {group_start + first, group_start + std::min(first + size, channels)};
    }

    Index channels;
    Index planes;  ///< Of each channel.
    Index size = std::min(channels, ceil_div(block_rows, planes));
    Index count = ceil_div(channels, size);
};

/// A weight as [tap along the height, plane, output channel], where planes count on through all groups. For one tap,
/// the rows then match the planes of an `Unfolding`.
template <class T>
struct WeightByTaps {
    /// Whether the output channels are too few to be padded to whole vectors.
    [[nodiscard]] bool is_narrow() const { return s.out_channels < line_size<T> / 2; }
    [[nodiscard]] Index at(Index tap, Index plane) const { return (tap * planes + plane) * width; }
    [[nodiscard]] Index size() const { return at(s.windows[1].kernel, 0); }

    /// Copies to whichever of the two is not constant. On the way, a run of a few neighbouring kernels of height by
    /// width is transposed, for all output channels of a group.
    template <class Weight, class ByTaps>
    void copy_between(Weight* weight, ByTaps* by_taps) const {
        constexpr bool inwards = std::is_const_v<Weight>;
        const auto copy = window_loops(T{}).copy;
        const Index height = s.windows[1].kernel;
        const Index columns = s.windows[2].kernel;
        const Index most_terms = std::min(ceil_div(block_rows, height * columns) * height * columns, s.terms());
        const Index runs = ceil_div(s.terms(), most_terms);
        parallel_for(s.groups * runs, grain_for(most_terms * width), [&](Index begin, Index end) {
            const ZeroedScratch<T> rows(most_terms * width);
            for (Index run = begin; run < end; ++run) {
                const Index skipped = run / runs * s.terms();
                const Index first = run % runs * most_terms;
                const Index terms = std::min(most_terms, s.terms() - first);
                Weight* const kernels = weight + skipped * s.out_channels + first;
                if constexpr (inwards) copy({kernels, 1, s.terms()}, terms, s.out_channels, rows.data(), width);
                for (Index term = 0, plane = (skipped + first) / height; term < terms; plane += columns) {
                    for (Index tap = 0; tap < height; ++tap, term += columns) {
                        ByTaps* const line = by_taps + at(tap, plane);
                        if constexpr (inwards) std::copy_n(&rows[term * width], columns * width, line);
                        if constexpr (!inwards) std::copy_n(line, columns * width, &rows[term * width]);
                    }
                }
                if constexpr (!inwards) copy({rows.data(), 1, width}, s.out_channels, terms, kernels, s.terms());
            }
        });
    }

    const ConvSizes& s;
    Index width = is_narrow() ? s.out_channels : whole_lines<T>(s.out_channels);
    Index planes = s.groups * s.terms() / s.windows[1].kernel;
};

/// What one thread needs to add pieces of images to the weight's gradient. The sums are a `WeightByTaps`, and after it
/// a row for each group's bias.
template <class T>
class WeightAdder {
public:
    WeightAdder(const ConvSizes& s, const Unfolding& layout, const T* input, const T* output)
        : s_(s), unfolding_(layout), input_(input), output_(output) {
        for (Index tap = 0; layout_.is_narrow() && tap < s.windows[1].kernel; ++tap) {
            for (Index plane = 0; plane < blocks_.size * layout.planes(); ++plane) {
                offsets_.push_back(plane * layout.plane_size() + layout.row_offset(tap));
            }
        }
    }

    /// Sets the part of `sums` that belongs to `blocks` to the total over `samples`, which are pieces of images.
    void sum(Interval samples, Interval blocks, T* sums) {
        clear(blocks, sums);
        for (Index sample = samples.begin; sample < samples.end; ++sample) {
            unfolding_.select(sample % unfolding_.pieces());
            const Index image = sample / unfolding_.pieces();
            for (Index block = blocks.begin; block < blocks.end; ++block) {
                add_block(image, block, block == blocks.begin, sums);
            }
        }
    }

private:
    void clear(Interval blocks, T* sums) const {
        const Index first = blocks_[blocks.begin].begin * unfolding_.planes();
        const Index end = blocks_[blocks.end - 1].end * unfolding_.planes();
        for (Index tap = 0; tap < s_.windows[1].kernel; ++tap) {
            std::fill(sums + layout_.at(tap, first), sums + layout_.at(tap, end), T{0});
        }
        const auto bias_from = [&](Index block) {
            return sums + layout_.size() + ceil_div(block, blocks_.count) * layout_.width;
        };
        std::fill(bias_from(blocks.begin), bias_from(blocks.end), T{0});
    }

    /// The planes of some channels. Those of a pointwise convolution are the input itself, if no vector reads them.
    MatrixView<T> unfold(Interval channels) {
        const Index inputs = s_.windows.inputs();
        if (s_.windows.is_pointwise() && !layout_.is_narrow()) {
            return {input_ + channels.begin * inputs + unfolding_.outputs().begin, inputs, 1};
        }
        loops_.unfold(unfolding_, input_, s_.input_size(), channels, T{0}, unfolded_.data());
        return {unfolded_.data(), unfolding_.plane_size(), 1};
    }

    void add_block(Index image, Index block, bool first, T* sums) {
        const Interval channels = blocks_[block];
        const Index group = block / blocks_.count;
        const Index skipped = image * s_.groups * s_.in_channels;
        const MatrixView<T> unfolded = unfold({skipped + channels.begin, skipped + channels.end});

        const Index positions = s_.windows.outputs();
        const MatrixView<T> gradient{
            output_ + (image * s_.groups + group) * s_.out_channels * positions + unfolding_.outputs().begin, positions,
            1};
        const Interval planes{channels.begin * unfolding_.planes(), channels.end * unfolding_.planes()};
        // A group's first block looks after its bias.
        T* const bias = block % blocks_.count == 0 ? sums + layout_.size() + group * layout_.width : nullptr;
        if (layout_.is_narrow()) return add_dots(gradient, planes, sums, bias);
        if (first || bias) {
            loops_.copy(gradient.transposed(), unfolding_.outputs().size(), s_.out_channels, buffer_.data(),
                        layout_.width);
        }
        add_products(unfolded, planes, sums, bias);
    }

    /// Vectors run along the positions.
    void add_dots(MatrixView<T> gradient, Interval planes, T* sums, T* bias) {
        const TapArrays<T> taps{unfolded_.data(), offsets_, unfolding_.outputs().size()};
        for (Index k = 0; k < s_.out_channels; ++k) {
            const T total = loops_.correlate(taps, gradient.from(k, 0).data, buffer_.data());
            if (bias) bias[k] += total;
            for (Index tap = 0; tap < s_.windows[1].kernel; ++tap) {
                const T* const dots = &buffer_[tap * blocks_.size * unfolding_.planes()];
                for (Index p = 0; p < planes.size(); ++p) sums[layout_.at(tap, planes.begin + p) + k] += dots[p];
            }
        }
    }

    /// Vectors run along the output channels of the transposed gradient in `buffer_`.
    void add_products(MatrixView<T> unfolded, Interval planes, T* sums, T* bias) {
        const auto add = [&](Index rows, MatrixView<T> a, T* to) {
            gemm<T>(rows, half_lines<T>(s_.out_channels), unfolding_.outputs().size(), a,
                    {buffer_.data(), layout_.width, 1}, {to, layout_.width}, {.accumulate = true});
        };
        for (Index tap = 0; tap < s_.windows[1].kernel; ++tap) {
            add(planes.size(), unfolded.from(0, unfolding_.row_offset(tap)), sums + layout_.at(tap, planes.begin));
        }
        const T one = 1;
        if (bias) add(1, {&one, 0, 0}, bias);
    }

    const WindowLoops<T>& loops_ = window_loops(T{});
    const ConvSizes& s_;
    Unfolding unfolding_;
    const T* input_;
    const T* output_;
    ChannelBlocks blocks_{s_.in_channels, unfolding_.planes()};
    WeightByTaps<T> layout_{s_};
    ZeroedScratch<T> unfolded_{unfolding_.size(blocks_.size)};
    ZeroedScratch<T> buffer_{layout_.is_narrow() ? blocks_.size * s_.windows.taps()
                                                 : unfolding_.most_outputs() * layout_.width};
    PoolVector<Index> offsets_;
};

/// Each unfolded piece times the output's gradient, summed over the batch.
template <class T>
void compute_weight(const ConvSizes& s, const T* input, const T* output, T* weight, T* bias) {
    const Unfolding unfolding(s.windows, std::max(s.in_channels, s.out_channels / s.windows[2].kernel));
    const WeightByTaps<T> layout{s};
    const Index size = layout.size() + s.groups * layout.width;
    const Index blocks = s.groups * ChannelBlocks{s.in_channels, unfolding.planes()}.count;
    const Index vectors = ceil_div(unfolding.most_outputs(), line_size<T>);
    const Index samples = s.batch * unfolding.pieces();
    SlabSums<T> slabs(samples, std::max(grain_for_products(vectors, size), 32 / vectors), size);

    const Index grain = grain_for_products(vectors * samples / slabs.count(), size / blocks);
    parallel_for(slabs.count() * blocks, grain, [&](Index item, Index end) {
        WeightAdder<T> adder(s, unfolding, input, output);
        while (item < end) {
            const Index slab = item / blocks;
            const Interval taken{item % blocks, std::min(blocks, end - slab * blocks)};
            adder.sum({slabs.first_sample(slab), slabs.first_sample(slab + 1)}, taken, slabs.sum(slab));
            item += taken.size();
        }
    });

    const T* const total = slabs.total();
    layout.copy_between(weight, total);
    for (Index group = 0; bias && group < s.groups; ++group) {
        std::copy_n(total + layout.size() + group * layout.width, s.out_channels, bias + group * s.out_channels);
    }
}

template <class T>
void compute_output(const ConvSizes& s, const T* input, const T* weight, const T* bias, T* output) {
    const Unfolding layout(s.windows, s.in_channels);
    const PoolVector<Index> offsets = layout.tap_offsets(s.in_channels);
    const Index positions = s.windows.outputs();
    const Index blocks = ceil_div(s.out_channels, block_rows);
    const Index grain = grain_for_products(whole_lines<T>(layout.most_outputs()) / line_size<T>,
                                           s.terms() * (std::min(s.out_channels, block_rows) + 2));

    parallel_for(s.batch * s.groups * layout.pieces() * blocks, grain, [&](Index item, Index end) {
        Unfolding unfolding = layout;
        const ZeroedScratch<T> unfolded(layout.size(s.in_channels));
        while (item < end) {
            const Index image = item / blocks / layout.pieces();  // Each group counts as an image.
            unfolding.select(item / blocks % layout.pieces());
            window_loops(T{}).unfold(unfolding, input, s.input_size(),
                                     {image * s.in_channels, (image + 1) * s.in_channels}, T{0}, unfolded.data());

            const Index taken = std::min(end - item, blocks - item % blocks);
            const Index row = item % blocks * block_rows;
            const Index channel = image % s.groups * s.out_channels + row;
            item += taken;
            T* const out = output + (image * s.out_channels + row) * positions + unfolding.outputs().begin;
            window_loops(T{}).weigh({unfolded.data(), offsets, unfolding.outputs().size()},
                                    std::min(taken * block_rows, s.out_channels - row), weight + channel * s.terms(),
                                    bias ? bias + channel : nullptr, {out, positions});
        }
    });
}

/// Computes the gradient of the unfolded input, and folds that.
template <class T>
void spread_and_fold(const ConvSizes& s, const T* output, const T* weight, T* input) {
    const Unfolding layout(s.windows, s.in_channels);
    const ChannelBlocks blocks{s.in_channels, layout.planes()};
    const Index positions = s.windows.outputs();
    const WeightByTaps<T> order{s};
    const Scratch<T> by_taps(order.size());
    order.copy_between(weight, by_taps.data());

    const Index grain =
        grain_for_products(ceil_div(positions, line_size<T>), blocks.size * s.windows.taps() * (s.out_channels + 8));
    parallel_for(s.batch * s.groups * blocks.count, grain, [&](Index begin, Index end) {
        Unfolding unfolding = layout;
        const Scratch<T> unfolded(layout.size(blocks.size));
        for (Index block = begin; block < end; ++block) {
            const Interval channels = blocks[block];
            const Index plane = channels.begin * layout.planes() % order.planes;
            const T* const gradient = output + block / blocks.count * s.out_channels * positions;
            std::fill(input + channels.begin * s.windows.inputs(), input + channels.end * s.windows.inputs(), T{0});
            for (Index piece = 0; piece < layout.pieces(); ++piece) {
                unfolding.select(piece);
                std::fill_n(unfolded.data(), channels.size() * layout.channel_size(), T{0});
                for (Index tap = 0; tap < s.windows[1].kernel; ++tap) {
                    gemm<T>(channels.size() * layout.planes(), unfolding.outputs().size(), s.out_channels,
                            {&by_taps[order.at(tap, plane)], order.width, 1},
                            {gradient + unfolding.outputs().begin, positions, 1},
                            {unfolded.data() + layout.row_offset(tap), layout.plane_size()}, {.accumulate = true});
                }
                window_loops(T{}).fold(unfolding, unfolded.data(), channels, input);
            }
        }
    });
}

template <class T>
void compute_input(const ConvSizes& s, const T* output, const T* weight, T* input) {
    const bool dense = std::ranges::all_of(s.windows, [](const WindowAxis& axis) { return axis.stride == 1; });
    // Reversing unfolds the output's channels, which only pays if enough input channels use each copy. It also
    // multiplies all the padding that a much smaller output needs.
    const bool reverses = dense && s.out_channels <= 8 * s.in_channels && s.windows.inputs() <= 2 * s.windows.outputs();
    (reverses ? convolve_reversed<T, compute_output<T>> : spread_and_fold<T>)(s, output, weight, input);
}

}  // namespace

constexpr ConvMethod direct_method{{compute_output<float>, compute_input<float>, compute_weight<float>},
                                   {compute_output<double>, compute_input<double>, compute_weight<double>}};

}  // namespace spool::detail
