// Small matrix products that fetch the next task's operands from memory while they multiply.
#if defined(SPOOL_LOOKAHEAD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_LOOKAHEAD_INL
#undef SPOOL_LOOKAHEAD_INL
#else
#define SPOOL_LOOKAHEAD_INL
#endif

#include <array>
#include <spool/detail/simd-inl.hpp>

#include "support/kernels/gemm.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {

/// A queue of rows to prefetch. The processor cannot foresee short rows that lie far apart, and asking for them all at
/// once would stall it just as reading them does.
template <class T>
class Lookahead {
public:
    void add(MatrixView<T> matrix, std::int64_t rows, std::int64_t columns) {
        if (!matrix.data || matrix.column_stride != 1) return;
        queue_.at(size_++) = {matrix.data, matrix.row_stride, rows, columns};
    }

    /// Asks for about `lines` cache lines.
    HWY_INLINE void fetch(std::int64_t lines) {
        if (size_ == 0) return;
        Pending next = queue_[size_ - 1];
        for (; lines > 0 && next.rows > 0; --next.rows, next.row += next.stride) {
            for (std::int64_t at = 0; at < next.columns; at += widest_lanes<T>, --lines) {
                __builtin_prefetch(next.row + at, 0, 2);
            }
        }
        queue_[size_ - 1] = next;
        if (next.rows == 0) --size_;
    }

private:
    struct Pending {
        const T* row;
        std::int64_t stride, rows, columns;
    };

    std::array<Pending, 12> queue_{};
    std::size_t size_ = 0;
};

/// `rows` rows of `c` from `row` on, and two vectors of its columns.
template <class T, int rows>
HWY_INLINE void multiply_small_tile(const Gemm<T>& p, std::int64_t row, std::int64_t column) {
    const Tag<T> d;
    Vec<T> sums[rows][2];
    T* const c = p.c + row * p.c_stride + column;
#pragma GCC unroll 16
    for (int i = 0; i < 2 * rows; ++i) {
        sums[i / 2][i % 2] = p.accumulate ? hn::LoadU(d, c + i / 2 * p.c_stride + i % 2 * lanes<T>) : hn::Zero(d);
    }
    const T* a = p.a.from(row, 0).data;
    const T* b = p.b.data + column;
    for (std::int64_t left = p.k; left > 0; --left, a += p.a.column_stride, b += p.b.row_stride) {
        const Vec<T> right[] = {hn::LoadU(d, b), hn::LoadU(d, b + lanes<T>)};
#pragma GCC unroll 8
        for (int r = 0; r < rows; ++r) {
            const Vec<T> factor = hn::Set(d, a[r * p.a.row_stride]);
            sums[r][0] = hn::MulAdd(factor, right[0], sums[r][0]);
            sums[r][1] = hn::MulAdd(factor, right[1], sums[r][1]);
        }
    }
#pragma GCC unroll 16
    for (int i = 0; i < 2 * rows; ++i) hn::StoreU(sums[i / 2][i % 2], d, c + i / 2 * p.c_stride + i % 2 * lanes<T>);
}

/// `gemm` for a `b` with contiguous rows, and no bias. Sizes that are large, or not in whole tiles, go to `gemm`
/// itself.
template <class T>
HWY_NOINLINE void multiply_and_fetch(const Gemm<T> p, Lookahead<T>& ahead) {
    constexpr int rows = lanes<T> == widest_lanes<T> ? 8 : 4;
    if (p.m % 8 != 0 || p.n % (2 * widest_lanes<T>) != 0 || p.m > 256 || p.k > 256) return gemm(p);
    const std::int64_t lines = 1 + p.k * rows * lanes<T> / widest_lanes<T> / 8;  // One for each 16 cycles.
    for (std::int64_t row = 0; row < p.m; row += rows) {
        for (std::int64_t column = 0; column < p.n; column += 2 * lanes<T>) {
            ahead.fetch(lines);
            multiply_small_tile<T, rows>(p, row, column);
        }
    }
}

}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
