// The engine's own SIMD kernels, for the best instruction set that the processor has.
#pragma once

#include <spool/detail/map.hpp>
#include <tuple>

namespace spool::detail {

/// Sums run in `double`, or in a wrapping integer.
template <class T>
using SumOf = std::conditional_t<std::is_floating_point_v<T>, double, std::uint64_t>;

template <class T>
struct SumKernels {
    SumOf<T> (*sum)(const T* values, std::int64_t count);
    /// `out[c]` becomes the sum of column `c`, for rows that lie `stride` apart.
    void (*sum_columns)(const T* values, std::int64_t rows, std::int64_t columns, std::int64_t stride, T* out);
    double (*sum_of_squares)(const T* values, std::int64_t count, double scale);
};

struct EngineKernels {
    MapKernel add;
    MapKernel mul;
    /// The first input times the second, and times the third.
    MapKernel mul_twice;
    /// Multiplies by the `double` that the context points to.
    MapKernel scale;
    std::tuple<SumKernels<float>, SumKernels<double>, SumKernels<std::int64_t>> sums;
};

const EngineKernels& engine_kernels();

}  // namespace spool::detail
