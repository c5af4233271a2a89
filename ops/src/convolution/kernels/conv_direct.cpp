// Convolution over an `Unfolding`, one piece of one image at a time.
#include "convolution/kernels/conv_direct.hpp"

namespace spool::detail {
namespace {

template <class T>
void compute_output(const ConvSizes& s, const T* input, const T* weight, const T* bias, T* output) {
    const WindowLoops<T>& loops = window_loops(T{});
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
            item += taken;
            // A whole image that comes next is fetched while this one is multiplied.
            const std::int64_t size = s.in_channels * s.windows.inputs();
            const bool fetches = item < end && layout.pieces() == 1 && size <= layout.size(s.in_channels);
            loops.weigh({unfolded.data(), offsets, unfolding.outputs().size()},
                        {.rows = std::min(taken * block_rows, s.out_channels - row),
                         .weights = weight + channel * s.terms(),
                         .bias = bias ? bias + channel : nullptr,
                         .out = output + (image * s.out_channels + row) * positions + unfolding.outputs().begin,
                         .out_stride = positions,
                         .upcoming = {input + (image + 1) * size, static_cast<std::size_t>(fetches ? size : 0)}});
        }
    });
}

/// With strides of 1, the input's gradient is a convolution too.
template <class T>
void convolve_reversed(const ConvSizes& s, const T* output, const T* weight, T* input) {
    const std::int64_t taps = s.windows.taps();
    const Scratch<T> mirrored(s.groups * s.out_channels * s.terms());
    parallel_for(s.groups * s.in_channels, grain_for(s.out_channels * taps), [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t channel = begin; channel < end; ++channel) {
            const T* kernel =
                weight + channel / s.in_channels * s.out_channels * s.terms() + channel % s.in_channels * taps;
            for (std::int64_t k = 0; k < s.out_channels; ++k, kernel += s.terms()) {
                std::reverse_copy(kernel, kernel + taps, &mirrored[(channel * s.out_channels + k) * taps]);
            }
        }
    });
    compute_output<T>(s.reversed(), output, mirrored.data(), nullptr, input);
}

/// Computes the gradient of the unfolded input, and folds that.
template <class T>
void spread_and_fold(const ConvSizes& s, const T* output, const T* weight, T* input) {
    const Unfolding layout(s.windows, s.in_channels);
    const ChannelBlocks blocks(s, layout);
    const std::int64_t positions = s.windows.outputs();
    const WeightByTaps<T> order(s);
    const Scratch<T> by_taps(order.size());
    order.from_weight(weight, by_taps.data());

    const std::int64_t grain =
        grain_for_products(ceil_div(positions, line_size<T>), blocks.size * s.windows.taps() * (s.out_channels + 8));
    parallel_for(s.batch * s.groups * blocks.count, grain, [&](std::int64_t begin, std::int64_t end) {
        Unfolding unfolding = layout;
        const Scratch<T> unfolded(layout.size(blocks.size));
        for (std::int64_t block = begin; block < end; ++block) {
            const Interval channels = blocks[block];
            const std::int64_t plane = channels.begin * layout.planes() % order.planes();
            const T* const gradient = output + block / blocks.count * s.out_channels * positions;
            std::fill(input + channels.begin * s.windows.inputs(), input + channels.end * s.windows.inputs(), T{0});
            for (std::int64_t piece = 0; piece < layout.pieces(); ++piece) {
                unfolding.select(piece);
                std::fill_n(unfolded.data(), channels.size() * layout.channel_size(), T{0});
                for (std::int64_t tap = 0; tap < s.windows[1].kernel; ++tap) {
                    gemm<T>(channels.size() * layout.planes(), unfolding.outputs().size(), s.out_channels,
                            {&by_taps[order.at(tap, plane)], order.width(), 1},
                            {gradient + unfolding.outputs().begin, positions, 1},
                            {unfolded.data() + layout.row_offset(tap), layout.plane_size()}, {.accumulate = true});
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

}  // namespace

constexpr ConvMethod direct_method{{compute_output<float>, compute_input<float>, direct_weight_gradient<float>},
                                   {compute_output<double>, compute_input<double>, direct_weight_gradient<double>}};

}  // namespace spool::detail
