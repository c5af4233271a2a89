// Convolution over an `Unfolding`, one piece of one image at a time.
#include "kernels/conv_scratch.hpp"
#include "kernels/convolution.hpp"
#include "kernels/unfolding.hpp"
#include "kernels/window_loops.hpp"

namespace spool::detail {
namespace {

/// Threads share out the channels of a small batch in blocks of about this many rows of a matrix product.
constexpr std::int64_t block_rows = 96;

template <class T>
void compute_output(const ConvSizes& s, const T* input, const T* weight, const T* bias, T* output) {
    const WindowLoops<T>& loops = window_loops<T>();
    const Unfolding layout(s.windows, s.in_channels);
    const PoolVector<std::int64_t> offsets = layout.tap_offsets(s.in_channels);
    const std::int64_t positions = s.windows.outputs();
    const std::int64_t blocks = ceil_div(s.out_channels, block_rows);
    const std::int64_t grain = grain_for_products(whole_lines<T>(layout.most_outputs()) / line_size<T>,
                                                  s.terms() * (std::min(s.out_channels, block_rows) + 2));

    parallel_for(s.batch * s.groups * layout.pieces() * blocks, grain, [&](std::int64_t item, std::int64_t end) {
        Unfolding unfolding = layout;
        const ZeroedScratch<T> unfolded(layout.size(s.in_channels));
        while (item < end) {
            const std::int64_t image = item / blocks / layout.pieces();  // Each group counts as an image.
            unfolding.select(item / blocks % layout.pieces());
            unfolding.unfold(input, s.input_size(), {image * s.in_channels, (image + 1) * s.in_channels}, T{0},
                             unfolded.data());

            const std::int64_t taken = std::min(end - item, blocks - item % blocks);
            const std::int64_t row = item % blocks * block_rows;
            const std::int64_t channel = image % s.groups * s.out_channels + row;
            loops.weigh({unfolded.data(), offsets, unfolding.outputs().size()},
                        std::min(taken * block_rows, s.out_channels - row), weight + channel * s.terms(),
                        bias ? bias + channel : nullptr,
                        output + (image * s.out_channels + row) * positions + unfolding.outputs().begin, positions);
            item += taken;
        }
    });
}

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

/// Calls `visit(element, tap, plane, k)` for each element of a weight: its tap along the height, the plane that it
/// reads, counted on through all groups, and its output channel within the group.
template <class Visit>
void for_weights(const ConvSizes& s, const Visit& visit) {
    const std::int64_t rows = s.windows[1].kernel;
    const std::int64_t columns = s.windows[2].kernel;
    const std::int64_t planes = s.terms() / rows;
    parallel_for(s.groups * s.out_channels, grain_for(4 * s.terms()), [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t channel = begin; channel < end; ++channel) {
            const std::int64_t first = channel / s.out_channels * planes;
            const std::int64_t k = channel % s.out_channels;
            std::int64_t element = channel * s.terms();
            for (std::int64_t plane = first; plane < first + planes; plane += columns) {
                for (std::int64_t y = 0; y < rows; ++y) {
                    for (std::int64_t x = 0; x < columns; ++x) visit(element++, y, plane + x, k);
                }
            }
        }
    });
}

/// With strides of 1, the input's gradient is a convolution too.
template <class T>
void convolve_reversed(const ConvSizes& s, const T* output, const T* weight, T* input) {
    const std::int64_t taps = s.windows.taps();
    const Scratch<T> mirrored(s.groups * s.out_channels * s.terms());
    for (std::int64_t group = 0; group < s.groups; ++group) {
        for (std::int64_t k = 0; k < s.out_channels; ++k) {
            for (std::int64_t c = 0; c < s.in_channels; ++c, weight += taps) {
                const std::int64_t kernel = (group * s.in_channels + c) * s.out_channels + k;
                std::reverse_copy(weight, weight + taps, mirrored.data() + kernel * taps);
            }
        }
    }
    compute_output<T>(s.reversed(), output, mirrored.data(), nullptr, input);
}

/// Computes the gradient of the unfolded input, and folds that.
template <class T>
void spread_and_fold(const ConvSizes& s, const T* output, const T* weight, T* input) {
    const Unfolding layout(s.windows, s.in_channels);
    const ChannelBlocks blocks(s, layout);
    const std::int64_t positions = s.windows.outputs();
    const std::int64_t all_planes = s.groups * s.in_channels * layout.planes();
    const Scratch<T> by_tap(s.groups * s.out_channels * s.terms());
    for_weights(s, [&](std::int64_t element, std::int64_t tap, std::int64_t plane, std::int64_t k) {
        by_tap[(tap * all_planes + plane) * s.out_channels + k] = weight[element];
    });

    const std::int64_t grain =
        grain_for_products(ceil_div(positions, line_size<T>), blocks.size * s.windows.taps() * (s.out_channels + 8));
    parallel_for(s.batch * s.groups * blocks.count, grain, [&](std::int64_t begin, std::int64_t end) {
        Unfolding unfolding = layout;
        const Scratch<T> unfolded(layout.size(blocks.size));
        for (std::int64_t block = begin; block < end; ++block) {
            const Interval channels = blocks[block];
            const std::int64_t plane = channels.begin * layout.planes() % all_planes;
            const T* const gradient = output + block / blocks.count * s.out_channels * positions;
            std::fill(input + channels.begin * s.windows.inputs(), input + channels.end * s.windows.inputs(), T{0});
            for (std::int64_t piece = 0; piece < layout.pieces(); ++piece) {
                unfolding.select(piece);
                std::fill_n(unfolded.data(), channels.size() * layout.channel_size(), T{0});
                for (std::int64_t tap = 0; tap < s.windows[1].kernel; ++tap) {
                    gemm(Gemm<T>{.m = channels.size() * layout.planes(),
                                 .n = unfolding.outputs().size(),
                                 .k = s.out_channels,
                                 .a = {&by_tap[(tap * all_planes + plane) * s.out_channels], s.out_channels, 1},
                                 .b = {gradient + unfolding.outputs().begin, positions, 1},
                                 .c = unfolded.data() + layout.row_offset(tap),
                                 .c_stride = layout.plane_size(),
                                 .accumulate = true});
                }
                unfolding.fold(unfolded.data(), channels, input);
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
    reverses ? convolve_reversed(s, output, weight, input) : spread_and_fold(s, output, weight, input);
}

/// The weight's gradient in the layout that suits its products: [tap along the height, plane, output channel], and
/// after that [group, output channel] for the bias.
template <class T>
struct WeightSums {
    explicit WeightSums(const ConvSizes& s)
        : narrow(s.out_channels < line_size<T> / 2),
          width(narrow ? s.out_channels : whole_lines<T>(s.out_channels)),
          planes(s.groups * s.terms() / s.windows[1].kernel),
          first_bias(at(s.windows[1].kernel, 0)),
          size(first_bias + s.groups * width) {}

    [[nodiscard]] std::int64_t at(std::int64_t tap, std::int64_t plane) const { return (tap * planes + plane) * width; }

    bool narrow;  ///< The output channels would not fill a vector.
    std::int64_t width, planes, first_bias, size;
};

/// What one thread needs to add pieces of images to the weight's gradient.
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
          buffer_(layout_.narrow ? blocks_.size * s.windows.taps() : layout.most_outputs() * layout_.width) {
        for (std::int64_t tap = 0; layout_.narrow && tap < s.windows[1].kernel; ++tap) {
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
            return sums + layout_.first_bias + ceil_div(block, blocks_.count) * layout_.width;
        };
        std::fill(bias_from(blocks.begin), bias_from(blocks.end), T{0});
    }

    void add_block(std::int64_t image, std::int64_t block, bool first, T* sums) {
        const Interval channels = blocks_[block];
        const std::int64_t group = block / blocks_.count;
        const std::int64_t skipped = image * s_.groups * s_.in_channels;
        unfolding_.unfold(input_, s_.input_size(), {skipped + channels.begin, skipped + channels.end}, T{0},
                          unfolded_.data());

        const std::int64_t positions = s_.windows.outputs();
        const MatrixView<T> gradient{
            output_ + (image * s_.groups + group) * s_.out_channels * positions + unfolding_.outputs().begin, positions,
            1};
        const Interval planes{channels.begin * unfolding_.planes(), channels.end * unfolding_.planes()};
        // A group's first block looks after its bias.
        T* const bias = block % blocks_.count == 0 ? sums + layout_.first_bias + group * layout_.width : nullptr;
        if (layout_.narrow) return add_dots(gradient, planes, sums, bias);
        if (first || bias) {
            loops_.copy(gradient.transposed(), unfolding_.outputs().size(), s_.out_channels, buffer_.data(),
                        layout_.width);
        }
        add_products(planes, sums, bias);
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
    void add_products(Interval planes, T* sums, T* bias) {
        const auto add = [&](std::int64_t rows, MatrixView<T> a, T* to) {
            gemm(Gemm<T>{.m = rows,
                         .n = layout_.width,
                         .k = unfolding_.outputs().size(),
                         .a = a,
                         .b = {buffer_.data(), layout_.width, 1},
                         .c = to,
                         .c_stride = layout_.width,
                         .accumulate = true});
        };
        for (std::int64_t tap = 0; tap < s_.windows[1].kernel; ++tap) {
            add(planes.size(), {unfolded_.data() + unfolding_.row_offset(tap), unfolding_.plane_size(), 1},
                sums + layout_.at(tap, planes.begin));
        }
        const T one = 1;
        if (bias) add(1, {&one, 0, 0}, bias);
    }

    const WindowLoops<T>& loops_ = window_loops<T>();
    const ConvSizes& s_;
    Unfolding unfolding_;
    ChannelBlocks blocks_;
    WeightSums<T> layout_;
    const T* input_;
    const T* output_;
    ZeroedScratch<T> unfolded_;
    ZeroedScratch<T> buffer_;
    PoolVector<std::int64_t> offsets_;
};

template <class T>
void compute_weight(const ConvSizes& s, const T* input, const T* output, T* weight, T* bias) {
    const Unfolding unfolding(s.windows, std::max(s.in_channels, s.out_channels / s.windows[2].kernel));
    const WeightSums<T> layout(s);
    const std::int64_t blocks = s.groups * ChannelBlocks(s, unfolding).count;
    const std::int64_t vectors = ceil_div(unfolding.most_outputs(), line_size<T>);
    const std::int64_t samples = s.batch * unfolding.pieces();
    SlabSums<T> slabs(samples, std::max(grain_for_products(vectors, layout.size), 32 / vectors), layout.size);

    const std::int64_t grain = grain_for_products(vectors * samples / slabs.count(), layout.size / blocks);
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
    for_weights(s, [&](std::int64_t element, std::int64_t tap, std::int64_t plane, std::int64_t k) {
        weight[element] = total[layout.at(tap, plane) + k];
    });
    for (std::int64_t group = 0; bias && group < s.groups; ++group) {
        std::copy_n(total + layout.first_bias + group * layout.width, s.out_channels, bias + group * s.out_channels);
    }
}

}  // namespace

template <class T>
ConvKernels<T> direct_kernels() {
    return {compute_output<T>, compute_input<T>, compute_weight<T>};
}

template ConvKernels<float> direct_kernels();
template ConvKernels<double> direct_kernels();

}  // namespace spool::detail
