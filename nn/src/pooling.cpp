#include <array>
#include <spool/nn/pooling.hpp>

namespace spool::nn {

template <int axes>
MaxPool<axes>::MaxPool(const Dims& kernel_size, const MaxPoolOptions& options)
    : Lambda(this, std::array{max_pool1d, max_pool2d, max_pool3d}[axes - 1], kernel_size, options) {}

template <int axes>
AvgPool<axes>::AvgPool(const Dims& kernel_size, const AvgPoolOptions& options)
    : Lambda(this, std::array{avg_pool1d, avg_pool2d, avg_pool3d}[axes - 1], kernel_size, options) {}

template <int axes>
AdaptiveAvgPool<axes>::AdaptiveAvgPool(const Dims& output_size)
    : Lambda(this, std::array{adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d}[axes - 1], output_size) {}

Upsample::Upsample(const InterpolateOptions& options) : Lambda(this, interpolate, options) {}

template struct MaxPool<1>;
template struct MaxPool<2>;
template struct MaxPool<3>;
template struct AvgPool<1>;
template struct AvgPool<2>;
template struct AvgPool<3>;
template struct AdaptiveAvgPool<1>;
template struct AdaptiveAvgPool<2>;
template struct AdaptiveAvgPool<3>;

}  // namespace spool::nn
