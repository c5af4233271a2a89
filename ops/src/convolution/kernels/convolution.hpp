// The three products of a convolution, on contiguous memory. None of the sizes is zero. The method, and the order in
// which it adds, depend on the sizes alone.
#pragma once

#include <tuple>

#include "support/windows.hpp"

namespace spool::detail {

/// Relates an input of [batch, groups * in_channels, inputs...], a weight of [groups * out_channels, in_channels,
/// kernel...] and an output of [batch, groups * out_channels, outputs...].
struct ConvSizes {
    Index batch;
    Index groups;
    Index in_channels;   ///< Of one group.
    Index out_channels;  ///< Of one group.
    Windows windows;

    /// The products that one output element sums.
    [[nodiscard]] Index terms() const { return in_channels * windows.taps(); }
    [[nodiscard]] Index input_size() const { return batch * groups * in_channels * windows.inputs(); }
    /// The convolution from the output back to the input, for strides of 1. Its kernel is this one's mirror image.
    [[nodiscard]] ConvSizes reversed() const;
};

/// Each product computes one of the three tensors from the other two. A bias may be null.
template <class T>
struct ConvKernels {
    void (*output)(const ConvSizes&, const T* input, const T* weight, const T* bias, T* output);
    void (*input)(const ConvSizes&, const T* output, const T* weight, T* input);
    /// The bias gets the sum of each output channel.
    void (*weight)(const ConvSizes&, const T* input, const T* output, T* weight, T* bias);
};

/// With strides of 1, the input's gradient is a convolution too, which `compute_output` computes.
template <class T, auto compute_output>
void convolve_reversed(const ConvSizes& s, const T* output, const T* weight, T* input) {
    const Index taps = s.windows.taps();
    const Scratch<T> mirrored(s.groups * s.out_channels * s.terms());
    parallel_each(s.groups * s.in_channels, grain_for(s.out_channels * taps), [&](Index channel) {
        const T* kernel =
            weight + channel / s.in_channels * s.out_channels * s.terms() + channel % s.in_channels * taps;
        for (Index k = 0; k < s.out_channels; ++k, kernel += s.terms()) {
            std::reverse_copy(kernel, kernel + taps, &mirrored[(channel * s.out_channels + k) * taps]);
        }
    });
    compute_output(s.reversed(), output, mirrored.data(), nullptr, input);
}

/// One way to convolve, in each floating type.
using ConvMethod = std::tuple<ConvKernels<float>, ConvKernels<double>>;

/// For any sizes. Vectors run along the output's positions.
extern const ConvMethod direct_method;
/// For outputs too small to fill a vector: one matrix product for the whole batch.
extern const ConvMethod lowered_method;
/// For a kernel that is 3x3 across, with strides and dilations of 1, in one group: 4 multiplications in place of 9.
extern const ConvMethod winograd_method;
/// For small images with one input and one output channel in each group. Vectors run along the channels.
extern const ConvMethod depthwise_method;
/// For flat images that keep their size, with one input and one output channel in each group.
const ConvMethod& stencil_method();

/// The fastest of them for these sizes.
const ConvMethod& fastest_method(const ConvSizes& sizes);

}  // namespace spool::detail
