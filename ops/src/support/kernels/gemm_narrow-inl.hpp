// Products with a side too short for the tiles: few rows, one term, or tiny matrices.
#if defined(SPOOL_GEMM_NARROW_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_GEMM_NARROW_INL
#undef SPOOL_GEMM_NARROW_INL
#else
#define SPOOL_GEMM_NARROW_INL
#endif

#include <algorithm>
#include <spool/detail/simd-inl.hpp>

#include "support/kernels/gemm.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {

template <class T>
HWY_INLINE T sign_of(const Gemm<T>& p) {
    return p.subtract ? -1 : 1;
}

/// What a row of the product is added to, or null.
template <class T>
HWY_INLINE const T* addend_of(const Gemm<T>& p, std::int64_t row) {
    return p.accumulate ? p.c + row * p.c_stride : p.bias;
}

template <class T>
HWY_INLINE void store_element(const Gemm<T>& p, std::int64_t row, std::int64_t column, T sum) {
    const T* const addend = addend_of(p, row);
    p.c[row * p.c_stride + column] = addend ? sum * sign_of(p) + addend[column] : sum;
}

/// Dot products of contiguous rows of `a` with contiguous columns of `b`, which need no packing.
template <class T, int rows, int columns>
HWY_INLINE void multiply_dots(const Gemm<T>& p, std::int64_t row, std::int64_t column) {
    const Tag<T> d;
    // Narrower targets keep the widest one's order of addition. A single row reads `b` once and from afar, so it takes
    // whole cache lines. More rows have no registers for that, and take the parts of the lines in several passes.
    constexpr int parts = widest_lanes<T> / lanes<T>;
    constexpr int together = rows == 1 && parts == 2 ? 2 : 1;
    constexpr int count = rows * columns;
    const MatrixView<T> a = p.a.from(row, 0);
    const MatrixView<T> b = p.b.from(0, column);
    Vec<T> sums[parts][count];
    for (int first = 0; first < parts; first += together) {
        Vec<T> partial[together][count];
#pragma GCC unroll 16
        for (int i = 0; i < together * count; ++i) partial[i / count][i % count] = hn::Zero(d);
        const auto add_terms = [&](int part, auto terms) HWY_ATTR {
#pragma GCC unroll 16
            for (int i = 0; i < count; ++i) {
                partial[part][i] = hn::MulAdd(terms.load(a.data + i / columns * a.row_stride),
                                              terms.load(b.data + i % columns * b.column_stride), partial[part][i]);
            }
        };
        std::int64_t at = first * lanes<T>;
        for (const std::int64_t depth = p.k; at + together * lanes<T> <= depth; at += widest_lanes<T>) {
#pragma GCC unroll 2
            for (int part = 0; part < together; ++part) add_terms(part, WholeVector<T>{at + part * lanes<T>});
        }
#pragma GCC unroll 2
        for (int part = 0; part < together; ++part, at += lanes<T>) {
            if (at < p.k) add_terms(part, PartVector<T>{at, std::min(lanes<T>, p.k - at)});
        }
#pragma GCC unroll 16
        for (int i = 0; i < together * count; ++i) sums[first + i / count][i % count] = partial[i / count][i % count];
    }
    T totals[count];
#pragma GCC unroll 16
    for (int i = 0; i < count; ++i) {
        for (int half = parts / 2; half > 0; half /= 2) {
            for (int part = 0; part < half; ++part) sums[part][i] = hn::Add(sums[part][i], sums[part + half][i]);
        }
        totals[i] = fold_lanes(d, sums[0][i]);
    }
    for (int i = 0; i < count; ++i) store_element(p, row + i / columns, column + i % columns, totals[i]);
}

template <class T, int columns>
HWY_NOINLINE void multiply_dot_columns(const Gemm<T>& p, std::int64_t column) {
    constexpr int rows = lanes<T> == widest_lanes<T> ? 4 : 2;
    std::int64_t row = 0;
    for (; row + rows <= p.m; row += rows) multiply_dots<T, rows, columns>(p, row, column);
    for (; row < p.m; ++row) multiply_dots<T, 1, columns>(p, row, column);
}

/// A column times a contiguous row. Writing is all the work, so it goes in the order of memory.
template <class T>
HWY_NOINLINE void multiply_outer(const Gemm<T>& product) {
    const Gemm<T> p = product;
    for (std::int64_t row = 0; row < p.m; ++row) {
        const Vec<T> factor = hn::Set(Tag<T>(), *p.a.from(row, 0).data * sign_of(p));
        const T* const addend = addend_of(p, row);
        T* const c = p.c + row * p.c_stride;
        for_vectors<T>(p.n, [&](auto part) HWY_ATTR {
            part.store(hn::Add(hn::Mul(factor, part.load(p.b.data)), addend ? part.load(addend) : hn::Zero(Tag<T>())),
                       c);
        });
    }
}

inline constexpr std::int64_t tiny_side = 4;

/// Tiles of 4 by 4 on operands of any strides. Past an edge a tile repeats the last row or column, and stores nothing.
template <class T>
HWY_NOINLINE void multiply_tiny(const Gemm<T>& p) {
    const hn::CappedTag<T, tiny_side> d;
    constexpr auto width = static_cast<std::int64_t>(hn::MaxLanes(decltype(d)()));
    const bool is_plain = !p.accumulate && !p.bias;
    for (std::int64_t column = 0; column < p.n; column += width) {
        const std::int64_t columns = std::min(width, p.n - column);
        for (std::int64_t row = 0; row < p.m; row += tiny_side) {
            const std::int64_t rows = std::min(tiny_side, p.m - row);
            MatrixView<T> a = p.a.from(row, 0);
            MatrixView<T> b = p.b.from(0, column);
            hn::Vec<decltype(d)> sums[] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
            for (std::int64_t left = p.k; left > 0; --left, a = a.from(0, 1), b = b.from(1, 0)) {
                HWY_ALIGN T right[width];
#pragma GCC unroll 4
                for (std::int64_t j = 0; j < width; ++j) right[j] = *b.from(0, std::min(j, columns - 1)).data;
#pragma GCC unroll 4
                for (std::int64_t i = 0; i < tiny_side; ++i) {
                    sums[i] =
                        hn::MulAdd(hn::Set(d, *a.from(std::min(i, rows - 1), 0).data), hn::Load(d, right), sums[i]);
                }
            }
            HWY_ALIGN T tile[tiny_side][width];
#pragma GCC unroll 4
            for (std::int64_t i = 0; i < tiny_side; ++i) hn::Store(sums[i], d, tile[i]);
            for (std::int64_t i = 0; i < rows; ++i) {
                T* const c = p.c + (row + i) * p.c_stride + column;
                if (!is_plain) {
                    for (std::int64_t j = 0; j < columns; ++j) store_element(p, row + i, column + j, tile[i][j]);
                    continue;
                }
#pragma GCC unroll 4
                for (std::int64_t j = 0; j < width; ++j) {
                    if (j < columns) c[j] = tile[i][j];
                }
            }
        }
    }
}

}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
