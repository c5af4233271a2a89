#include "kernels/convolution.hpp"

#include <spool/detail/pool.hpp>

#include "kernels/gemm.hpp"

namespace spool::detail {
namespace {

/// Calls `visit(column, input)` with the offsets of each element that unfolding `channels` channels copies.
template <class Visit>
void for_unfolded(const Windows& windows, std::int64_t channels, const Visit& visit) {
    const auto& [depth, height, width] = static_cast<const std::array<WindowAxis, 3>&>(windows);
    for (std::int64_t row = 0; row < channels * windows.taps(); ++row) {
        const std::int64_t channel = row / windows.taps();
        const std::int64_t tz = row / (width.kernel * height.kernel) % depth.kernel;
        const std::int64_t ty = row / width.kernel % height.kernel;
        const std::int64_t tx = row % width.kernel;
        const Interval zs = depth.outputs_inside(tz);
        const Interval ys = height.outputs_inside(ty);
        const Interval xs = width.outputs_inside(tx);
        for (std::int64_t z = zs.begin; z < zs.end; ++z) {
            for (std::int64_t y = ys.begin; y < ys.end; ++y) {
                const std::int64_t to = ((row * depth.output + z) * height.output + y) * width.output;
                const std::int64_t from =
                    ((channel * depth.input + depth.source(z, tz)) * height.input + height.source(y, ty)) * width.input;
                for (std::int64_t x = xs.begin; x < xs.end; ++x) visit(to + x, from + width.source(x, tx));
            }
        }
    }
}

template <class T>
void unfold(const ConvSizes& s, const T* image, T* columns) {
    std::fill_n(columns, s.in_channels * s.windows.taps() * s.windows.outputs(), T{0});
    for_unfolded(s.windows, s.in_channels, [&](std::int64_t to, std::int64_t from) { columns[to] = image[from]; });
}

template <class T>
void compute_output(const ConvSizes& s, const T* input, const T* weight, const T* bias, T* output) {
    const std::int64_t terms = s.in_channels * s.windows.taps();
    const std::int64_t positions = s.windows.outputs();
    parallel_for(s.batch * s.groups, grain_for(terms * positions), [&](std::int64_t begin, std::int64_t end) {
        const Scratch<T> columns(Shape{terms, positions}.numel());
        for (std::int64_t i = begin; i < end; ++i) {
            const std::int64_t first = i % s.groups * s.out_channels;
            T* const out = output + i * s.out_channels * positions;
            for (std::int64_t k = 0; k < s.out_channels; ++k) {
                std::fill_n(out + k * positions, positions, bias ? bias[first + k] : T{0});
            }
            unfold(s, input + i * s.in_channels * s.windows.inputs(), columns.data());
            gemm(Gemm<T>{s.out_channels,
                         positions,
                         terms,
                         {weight + first * terms, terms, 1},
                         {columns.data(), positions, 1},
                         out,
                         positions,
                         nullptr,
                         true});
        }
    });
}

template <class T>
void compute_input(const ConvSizes& s, const T* output, const T* weight, T* input) {
    const std::int64_t terms = s.in_channels * s.windows.taps();
    const std::int64_t positions = s.windows.outputs();
    parallel_for(s.batch * s.groups, grain_for(terms * positions), [&](std::int64_t begin, std::int64_t end) {
        const Scratch<T> columns(Shape{terms, positions}.numel());
        for (std::int64_t i = begin; i < end; ++i) {
            gemm(Gemm<T>{terms,
                         positions,
                         s.out_channels,
                         {weight + i % s.groups * s.out_channels * terms, 1, terms},
                         {output + i * s.out_channels * positions, positions, 1},
                         columns.data(),
                         positions});
            T* const image = input + i * s.in_channels * s.windows.inputs();
            std::fill_n(image, s.in_channels * s.windows.inputs(), T{0});
            for_unfolded(s.windows, s.in_channels,
                         [&](std::int64_t from, std::int64_t to) { image[to] += columns[from]; });
        }
    });
}

template <class T>
void compute_weight(const ConvSizes& s, const T* input, const T* output, T* weight, T* bias) {
    const std::int64_t terms = s.in_channels * s.windows.taps();
    const std::int64_t positions = s.windows.outputs();
    const Scratch<T> columns(Shape{terms, positions}.numel());
    if (bias) std::fill_n(bias, s.groups * s.out_channels, T{0});
    for (std::int64_t i = 0; i < s.batch * s.groups; ++i) {
        const std::int64_t first = i % s.groups * s.out_channels;
        const T* const out = output + i * s.out_channels * positions;
        unfold(s, input + i * s.in_channels * s.windows.inputs(), columns.data());
        gemm(Gemm<T>{s.out_channels,
                     terms,
                     positions,
                     {out, positions, 1},
                     {columns.data(), 1, positions},
                     weight + first * terms,
                     terms,
                     nullptr,
                     i >= s.groups});
        for (std::int64_t k = 0; bias && k < s.out_channels; ++k) {
            bias[first + k] += static_cast<T>(std::accumulate(out + k * positions, out + (k + 1) * positions, 0.0));
        }
    }
}

}  // namespace

template <class T>
ConvKernels<T> conv_kernels(const ConvSizes& /*sizes*/) {
    return {compute_output<T>, compute_input<T>, compute_weight<T>};
}

template ConvKernels<float> conv_kernels(const ConvSizes&);
template ConvKernels<double> conv_kernels(const ConvSizes&);

}  // namespace spool::detail
