// The SIMD kernels under sums. Each adds in an order that depends on the sizes alone.
#pragma once

#include <cstdint>
#include <tuple>
#include <type_traits>

namespace spool::detail {

inline constexpr std::int64_t max_summed_columns = 1024;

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

using AllSumKernels =
    std::tuple<SumKernels<float>, SumKernels<double>, SumKernels<std::int64_t>, SumKernels<std::uint8_t>>;

const AllSumKernels& all_sum_kernels();

}  // namespace spool::detail
