// The three products of a convolution, on contiguous memory. None of the sizes is zero.
#pragma once

#include "windows.hpp"

namespace spool::detail {

/// Relates an input of [batch, groups * in_channels, inputs...], a weight of [groups * out_channels, in_channels,
/// kernel...] and an output of [batch, groups * out_channels, outputs...].
struct ConvSizes {
    std::int64_t batch;
    std::int64_t groups;
    std::int64_t in_channels;   ///< Of one group.
    std::int64_t out_channels;  ///< Of one group.
    Windows windows;
};

/// Each product computes one of the three tensors from the other two. A bias may be null.
template <class T>
struct ConvKernels {
    void (*output)(const ConvSizes&, const T* input, const T* weight, const T* bias, T* output);
    void (*input)(const ConvSizes&, const T* output, const T* weight, T* input);
    /// The bias gets the sum of each output channel.
    void (*weight)(const ConvSizes&, const T* input, const T* output, T* weight, T* bias);
};

/// The fastest way to compute a convolution of these sizes.
template <class T>
ConvKernels<T> conv_kernels(const ConvSizes& sizes);

}  // namespace spool::detail
