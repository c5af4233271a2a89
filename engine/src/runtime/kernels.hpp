// The engine's own SIMD kernels, for the best instruction set that the processor has.
#pragma once

#include <spool/detail/map.hpp>
#include <tuple>

namespace spool::detail {

inline constexpr std::int64_t max_summed_columns = 1024;

/// Each adds in an order that depends on the sizes alone.
template <class T>
struct SumKernels {
    using Index = std::int64_t;
    /// Sums run in `double`, or in a wrapping integer.
    using Sum = std::conditional_t<std::is_floating_point_v<T>, double, std::uint64_t>;
    using Out = std::conditional_t<std::is_floating_point_v<T>, T, std::int64_t>;

    Sum (*sum)(const T* values, Index count);
    void (*sum_rows)(const T* values, Index rows, Index size, Out* out);
    /// `out[c]` becomes the sum of column `c`, for rows that lie `stride` apart.
    void (*sum_columns)(const T* values, Index rows, Index columns, Index stride, Out* out);
    /// For floats only.
    double (*sum_of_squares)(const T* values, Index count, double scale);
};

struct EngineKernels {
    MapKernel add;
    MapKernel mul;
    /// The first input times the second, and times the third.
    MapKernel mul_twice;
    /// Multiplies by the `double` that the context points to.
    MapKernel scale;
    /// Writes `count` copies of an element of `bytes`, and goes on to the end of the aligned block of 64 bytes.
    void (*repeat)(const void* element, std::size_t bytes, std::int64_t count, void* to);
    /// Copies `rows` runs of `bytes` each, at least 16, which start `to_step` and `from_step` bytes apart.
    void (*copy_rows)(std::byte* to, std::int64_t to_step, const std::byte* from, std::int64_t from_step,
                      std::int64_t rows, std::int64_t bytes);
    std::tuple<SumKernels<float>, SumKernels<double>, SumKernels<std::int64_t>, SumKernels<std::uint8_t>> sums;
};

const EngineKernels& engine_kernels();

}  // namespace spool::detail
