#include "runtime/sum_kernels.hpp"

#include <spool/detail/simd_targets.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/sum_kernels.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <spool/detail/simd-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

template <class T>
struct Sums {
    using Index = std::int64_t;
    using Sum = typename SumKernels<T>::Sum;
    using Out = typename SumKernels<T>::Out;

    static HWY_NOINLINE Sum sum(const T* values, Index count) {
        return sum_terms<Sum>(count, [values](Index i) HWY_ATTR { return values[i]; });
    }

    static double sum_of_squares(const T* values, Index count, double factor) {
        return sum_terms<double>(count, [values, factor](Index i) HWY_ATTR {
            const double scaled = static_cast<double>(values[i]) * factor;
            return scaled * scaled;
        });
    }

    /// With a constant size, the loop over the rows vectorizes.
    static HWY_INLINE void sum_short_rows(const T* values, Index rows, auto size, Out* HWY_RESTRICT out) {
        for (Index row = 0; row < rows; ++row) {
            Sum total = 0;
            for (Index i = 0; i < size % 16; ++i) total += static_cast<Sum>(values[row * size + i]);
            out[row] = static_cast<Out>(total);
        }
    }

    static void sum_rows(const T* values, Index rows, Index size, Out* out) {
        if constexpr (std::is_floating_point_v<T>) {
            if (size == 2) return sum_short_rows(values, rows, std::integral_constant<Index, 2>(), out);
            if (size == 3) return sum_short_rows(values, rows, std::integral_constant<Index, 3>(), out);
            if (size == 4) return sum_short_rows(values, rows, std::integral_constant<Index, 4>(), out);
            if (size < 16) return sum_short_rows(values, rows, size, out);
        }
        for (Index row = 0; row < rows; ++row) out[row] = static_cast<Out>(sum(values + row * size, size));
    }

    /// Reads the rows in their order, a few at a time to touch the totals less often.
    static HWY_NOINLINE void add_rows(const T* values, Index rows, Index columns, Index stride,
                                      Sum* HWY_RESTRICT totals) {
        const auto at = [&](Index row, Index c) HWY_ATTR { return static_cast<Sum>(values[row * stride + c]); };
        for (; std::is_floating_point_v<T> && rows >= 4; rows -= 4, values += 4 * stride) {
            for (Index c = 0; c < columns; ++c) totals[c] += (at(0, c) + at(1, c)) + (at(2, c) + at(3, c));
        }
        for (; rows > 0; --rows, values += stride) {
            for (Index c = 0; c < columns; ++c) totals[c] += at(0, c);
        }
    }

    static void sum_columns(const T* values, Index rows, Index columns, Index stride, Out* out) {
        // Narrow rows are joined end to end, so that they fill whole vectors.
        const Index joined = stride < 32 && rows >= 32 ? 16 : 1;
        const Index width = joined * columns;
        const Index rest = rows % joined;
        HWY_ALIGN Sum totals[max_summed_columns];
        std::fill_n(totals, width, Sum{0});
        add_rows(values, rows / joined, width, joined * stride, totals);
        if (rest > 0) add_rows(values + (rows - rest) * stride, 1, rest * columns, 0, totals);
        for (Index half = width / 2; half >= columns; half /= 2) {
            for (Index c = 0; c < half; ++c) totals[c] += totals[half + c];
        }
        for (Index c = 0; c < columns; ++c) out[c] = static_cast<Out>(totals[c]);
    }

    static constexpr SumKernels<T> kernels() {
        SumKernels<T> all{sum, sum_rows, sum_columns, nullptr};
        if constexpr (std::is_floating_point_v<T>) all.sum_of_squares = sum_of_squares;
        return all;
    }
};

const AllSumKernels* sum_table() {
    static constexpr AllSumKernels all{Sums<float>::kernels(), Sums<double>::kernels(), Sums<std::int64_t>::kernels(),
                                       Sums<std::uint8_t>::kernels()};
    return &all;
}

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail {

HWY_EXPORT(sum_table);
const AllSumKernels& all_sum_kernels() { return *HWY_DYNAMIC_DISPATCH(sum_table)(); }

}  // namespace spool::detail
#endif
