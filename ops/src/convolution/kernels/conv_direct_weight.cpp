// The weight's gradient in direct convolution: each unfolded piece times the output's gradient, summed over the batch.
#include "convolution/kernels/conv_direct.hpp"

namespace spool::detail {
namespace {

/// What one thread needs to add pieces of images to the weight's gradient. The sums are a `WeightByTaps`, and after it
/// a row for each group's bias.
template <class T>
class WeightAdder {
public:
    WeightAdder(const ConvSizes& s, const Unfolding& layout, const T* input, const T* output)
        : s_(s),
          unfolding_(layout),
          blocks_(s, layout),
          layout_(s),
          input_(input),
          output_(output),
          unfolded_(layout.size(blocks_.size)),
          buffer_(layout_.is_narrow() ? blocks_.size * s.windows.taps() : layout.most_outputs() * layout_.width()) {
        for (std::int64_t tap = 0; layout_.is_narrow() && tap < s.windows[1].kernel; ++tap) {
            for (std::int64_t plane = 0; plane < blocks_.size * layout.planes(); ++plane) {
                offsets_.push_back(plane * layout.plane_size() + layout.row_offset(tap));
            }
        }
    }

    /// Sets the part of `sums` that belongs to `blocks` to the total over `samples`, which are pieces of images.
    void sum(Interval samples, Interval blocks, T* sums) {
        clear(blocks, sums);
        for (std::int64_t sample = samples.begin; sample < samples.end; ++sample) {
            unfolding_.select(sample % unfolding_.pieces());
            const std::int64_t image = sample / unfolding_.pieces();
            for (std::int64_t block = blocks.begin; block < blocks.end; ++block) {
                add_block(image, block, block == blocks.begin, sums);
            }
        }
    }

private:
    void clear(Interval blocks, T* sums) const {
        const std::int64_t first = blocks_[blocks.begin].begin * unfolding_.planes();
        const std::int64_t end = blocks_[blocks.end - 1].end * unfolding_.planes();
        for (std::int64_t tap = 0; tap < s_.windows[1].kernel; ++tap) {
            std::fill(sums + layout_.at(tap, first), sums + layout_.at(tap, end), T{0});
        }
        const auto bias_from = [&](std::int64_t block) {
            return sums + layout_.size() + ceil_div(block, blocks_.count) * layout_.width();
        };
        std::fill(bias_from(blocks.begin), bias_from(blocks.end), T{0});
    }

    /// The planes of some channels. Those of a pointwise convolution are the input itself, if no vector reads them.
    MatrixView<T> unfold(Interval channels) {
        const std::int64_t inputs = s_.windows.inputs();
        if (s_.windows.is_pointwise() && !layout_.is_narrow()) {
            return {input_ + channels.begin * inputs + unfolding_.outputs().begin, inputs, 1};
        }
        unfolding_.unfold(input_, s_.input_size(), channels, T{0}, unfolded_.data());
        return {unfolded_.data(), unfolding_.plane_size(), 1};
    }

    void add_block(std::int64_t image, std::int64_t block, bool first, T* sums) {
        const Interval channels = blocks_[block];
        const std::int64_t group = block / blocks_.count;
        const std::int64_t skipped = image * s_.groups * s_.in_channels;
        const MatrixView<T> unfolded = unfold({skipped + channels.begin, skipped + channels.end});

        const std::int64_t positions = s_.windows.outputs();
        const MatrixView<T> gradient{
            output_ + (image * s_.groups + group) * s_.out_channels * positions + unfolding_.outputs().begin, positions,
            1};
        const Interval planes{channels.begin * unfolding_.planes(), channels.end * unfolding_.planes()};
        // A group's first block looks after its bias.
        T* const bias = block % blocks_.count == 0 ? sums + layout_.size() + group * layout_.width() : nullptr;
        if (layout_.is_narrow()) return add_dots(gradient, planes, sums, bias);
        if (first || bias) {
            loops_.copy(gradient.transposed(), unfolding_.outputs().size(), s_.out_channels, buffer_.data(),
                        layout_.width());
        }
        add_products(unfolded, planes, sums, bias);
    }

    /// Vectors run along the positions.
    void add_dots(MatrixView<T> gradient, Interval planes, T* sums, T* bias) {
        const std::int64_t taps = s_.windows[1].kernel;
        const std::int64_t planes_in_block = blocks_.size * unfolding_.planes();
        for (std::int64_t k = 0; k < s_.out_channels; ++k) {
            const T total = loops_.correlate({unfolded_.data(), offsets_, unfolding_.outputs().size()},
                                             gradient.from(k, 0).data, buffer_.data());
            if (bias) bias[k] += total;
            for (std::int64_t tap = 0; tap < taps; ++tap) {
                for (std::int64_t p = 0; p < planes.size(); ++p) {
                    sums[layout_.at(tap, planes.begin + p) + k] += buffer_[tap * planes_in_block + p];
                }
            }
        }
    }

    /// Vectors run along the output channels of the transposed gradient in `buffer_`.
    void add_products(MatrixView<T> unfolded, Interval planes, T* sums, T* bias) {
        const auto add = [&](std::int64_t rows, MatrixView<T> a, T* to) {
            gemm<T>(rows, half_lines<T>(s_.out_channels), unfolding_.outputs().size(), a,
                    {buffer_.data(), layout_.width(), 1}, {to, layout_.width()}, {.accumulate = true});
        };
        for (std::int64_t tap = 0; tap < s_.windows[1].kernel; ++tap) {
            add(planes.size(), unfolded.from(0, unfolding_.row_offset(tap)), sums + layout_.at(tap, planes.begin));
        }
        const T one = 1;
        if (bias) add(1, {&one, 0, 0}, bias);
    }

    const WindowLoops<T>& loops_ = window_loops(T{});
    const ConvSizes& s_;
    Unfolding unfolding_;
    ChannelBlocks blocks_;
    WeightByTaps<T> layout_;
    const T* input_;
    const T* output_;
    ZeroedScratch<T> unfolded_;
    ZeroedScratch<T> buffer_;
    PoolVector<std::int64_t> offsets_;
};

}  // namespace

template <class T>
void direct_weight_gradient(const ConvSizes& s, const T* input, const T* output, T* weight, T* bias) {
    const Unfolding unfolding(s.windows, std::max(s.in_channels, s.out_channels / s.windows[2].kernel));
    const WeightByTaps<T> layout(s);
    const std::int64_t size = layout.size() + s.groups * layout.width();
    const std::int64_t blocks = s.groups * ChannelBlocks(s, unfolding).count;
    const std::int64_t vectors = ceil_div(unfolding.most_outputs(), line_size<T>);
    const std::int64_t samples = s.batch * unfolding.pieces();
    SlabSums<T> slabs(samples, std::max(grain_for_products(vectors, size), 32 / vectors), size);

    const std::int64_t grain = grain_for_products(vectors * samples / slabs.count(), size / blocks);
    parallel_for(slabs.count() * blocks, grain, [&](std::int64_t item, std::int64_t end) {
        WeightAdder<T> adder(s, unfolding, input, output);
        while (item < end) {
            const std::int64_t slab = item / blocks;
            const Interval taken{item % blocks, std::min(blocks, end - slab * blocks)};
            adder.sum({slabs.first_sample(slab), slabs.first_sample(slab + 1)}, taken, slabs.sum(slab));
            item += taken.size();
        }
    });

    const T* const total = slabs.total();
    layout.to_weight(total, weight);
    for (std::int64_t group = 0; bias && group < s.groups; ++group) {
        std::copy_n(total + layout.size() + group * layout.width(), s.out_channels, bias + group * s.out_channels);
    }
}

template void direct_weight_gradient(const ConvSizes&, const float*, const float*, float*, float*);
template void direct_weight_gradient(const ConvSizes&, const double*, const double*, double*, double*);

}  // namespace spool::detail
