// Compiles convolution's own vector loops in one go, since much of a kernel file's time goes into Highway's headers.
#include <spool/detail/simd_targets.hpp>
#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "convolution/kernels/conv_loops.cpp"
#include <hwy/foreach_target.h>

#include "convolution/kernels/conv_stencil-inl.hpp"
#include "convolution/kernels/winograd_transforms-inl.hpp"

namespace spool::detail::HWY_NAMESPACE {
namespace {

constexpr std::tuple loops{by_stencil, transforms<float>, transforms<double>};
const auto* conv_loop_table() { return &loops; }

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE

#if HWY_ONCE
namespace spool::detail {

HWY_EXPORT(conv_loop_table);

const ConvMethod& stencil_method() { return std::get<ConvMethod>(*HWY_DYNAMIC_DISPATCH(conv_loop_table)()); }

template <class T>
const WinogradTransforms<T>& winograd_transforms() {
    return std::get<WinogradTransforms<T>>(*HWY_DYNAMIC_DISPATCH(conv_loop_table)());
}

template const WinogradTransforms<float>& winograd_transforms();
template const WinogradTransforms<double>& winograd_transforms();

}  // namespace spool::detail
#endif
