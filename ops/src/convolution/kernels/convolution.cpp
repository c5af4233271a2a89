#include "convolution/kernels/convolution.hpp"

#include <utility>

namespace spool::detail {
namespace {

bool is_flat(const Windows& windows) {
    const WindowAxis& depth = windows[0];
    return depth.input == 1 && depth.output == 1 && depth.kernel == 1 && depth.padding == 0;
}

bool suits_winograd(const ConvSizes& s) {
    const auto is_dense = [](const WindowAxis& axis) {
        return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1 && axis.padding <= 2 && axis.output > 1;
    };
    // With fewer channels or outputs, the transforms cost more than they save.
    return s.windows[0].stride == 1 && is_dense(s.windows[1]) && is_dense(s.windows[2]) && s.groups == 1 &&
           std::min(s.in_channels, s.out_channels) >= 16 && s.batch * s.windows.outputs() >= 96;
}

bool suits_stencil(const ConvSizes& s) {
    const auto keeps_size = [](const WindowAxis& axis) {
        return axis.stride == 1 && axis.output == axis.input && axis.padding < axis.span() && axis.span() <= axis.input;
    };
    // Smaller images leave too many lanes empty, and the masks of larger ones would not stay in the cache.
    const Index size = s.windows.inputs();
    return s.in_channels == 1 && s.out_channels == 1 && s.groups >= 8 && is_flat(s.windows) &&
           keeps_size(s.windows[1]) && keeps_size(s.windows[2]) && size >= 96 && size * s.windows[2].kernel <= 65536;
}

bool suits_depthwise(const ConvSizes& s) {
    // Longer rows fill the direct kernel's vectors, and larger images would not stay in the cache.
    return s.in_channels == 1 && s.out_channels == 1 && s.groups >= 16 && s.windows.outputs() <= 256 &&
           s.windows.inputs() <= 1024 && s.windows.taps() <= 1024;
}

}  // namespace

ConvSizes ConvSizes::reversed() const {
    ConvSizes result{batch, groups, out_channels, in_channels, windows};
    for (WindowAxis& axis : result.windows) {
        std::swap(axis.input, axis.output);
        axis.padding = axis.span() - 1 - axis.padding;
    }
    return result;
}

const ConvMethod& fastest_method(const ConvSizes& sizes) {
    if (suits_winograd(sizes)) return winograd_method;
    if (suits_stencil(sizes)) return stencil_method();
    if (suits_depthwise(sizes)) return depthwise_method;
    return sizes.windows.outputs() < 12 && sizes.out_channels >= 8 ? lowered_method : direct_method;
}

}  // namespace spool::detail
