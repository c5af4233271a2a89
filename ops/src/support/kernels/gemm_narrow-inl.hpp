// Products with a side too short for the tiles: few rows, one term, or tiny matrices.

#include "support/kernels/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {

template <class T, class B>
HWY_INLINE T sign_of(const Gemm<T, B>& p) {
    return p.subtract ? -1 : 1;
}

/// What a row of the product is added to, or null.
template <class T, class B>
HWY_INLINE const T* addend_of(const Gemm<T, B>& p, std::int64_t row) {
    return p.accumulate ? p.c + row * p.c_stride : p.bias;
}

/// Finishes a part of `c` from sums in rows that lie `stride` apart.
template <class T, class B>
HWY_INLINE void store_elements(const Gemm<T, B>& p, std::int64_t row, std::int64_t rows, std::int64_t column,
                               std::int64_t columns, const T* sums, std::int64_t stride) {
    for (std::int64_t i = row; i < row + rows; ++i, sums += stride) {
        const T* const addend = addend_of(p, i);
        for (std::int64_t j = 0; j < columns; ++j) {
            p.c[i * p.c_stride + column + j] = addend ? sums[j] * sign_of(p) + addend[column + j] : sums[j];
        }
    }
}

/// Dot products of contiguous rows of `a` with contiguous columns of `b`, which need no packing. The columns lie
/// `step` apart.
template <class T, int rows, int columns, class B>
HWY_INLINE void multiply_dots(const Gemm<T, B>& p, std::int64_t row, std::int64_t column, std::int64_t step) {
    const Tag<T> d;
    // Narrower targets keep the widest one's order of addition. A single row reads `b` once and from afar, so it takes
    // whole cache lines. More rows have no registers for that, and take the parts of the lines in several passes.
    constexpr int parts = widest_lanes<T> / lanes<T>;
    constexpr int together = rows == 1 && parts == 2 ? 2 : 1;
    constexpr int count = rows * columns;
    const MatrixView<T> a = p.a.from(row, 0);
    const MatrixView<B> b{p.b.from(0, column).data, 1, step * p.b.column_stride};
    Vec<T> sums[parts][count];
    // Several passes take a stretch at a time, so that the later ones find it in the first-level cache.
    const std::int64_t stretch = together == parts ? p.k : 1024 / std::int64_t{sizeof(T)};
    std::int64_t end = 0;
    do {
        const std::int64_t begin = std::exchange(end, std::min(end + stretch, p.k));
        for (int first = 0; first < parts; first += together) {
            Vec<T> partial[together][count];
#pragma GCC unroll 16
            for (int i = 0; i < together * count; ++i)
                partial[i / count][i % count] =
                    together == parts || begin == 0 ? hn::Zero(d) : sums[first + i / count][i % count];
            const auto add_terms = [&](int part, auto terms) HWY_ATTR {
#pragma GCC unroll 16
                for (int i = 0; i < count; ++i) {
                    partial[part][i] =
                        hn::MulAdd(terms.load(a.data + i / columns * a.row_stride),
                                   load_wide(terms, b.data + i % columns * b.column_stride), partial[part][i]);
                }
            };
            std::int64_t at = begin + first * lanes<T>;
            for (; at + together * lanes<T> <= end; at += widest_lanes<T>) {
#pragma GCC unroll 2
                for (int part = 0; part < together; ++part) add_terms(part, WholeVector<T>{at + part * lanes<T>});
            }
#pragma GCC unroll 16
            for (int i = 0; i < together * count; ++i)
                sums[first + i / count][i % count] = partial[i / count][i % count];
            for (int part = first; part < first + together && at < end; ++part, at += lanes<T>) {
                const PartVector<T> rest{at, std::min(lanes<T>, end - at)};
#pragma GCC unroll 1
                for (int i = 0; i < count; ++i) {
                    sums[part][i] = hn::MulAdd(rest.load(a.from(i / columns, 0).data),
                                               load_wide(rest, b.from(0, i % columns).data), sums[part][i]);
                }
            }
        }
    } while (end < p.k);
    T totals[count];
#pragma GCC unroll 16
    for (int i = 0; i < count; ++i) {
#pragma GCC unroll 4
        for (int half = parts / 2; half > 0; half /= 2) {
            for (int part = 0; part < half; ++part) sums[part][i] = sums[part][i] + sums[part + half][i];
        }
        totals[i] = fold_lanes(d, sums[0][i]);
    }
#pragma GCC unroll 4
    for (int j = 0; j < columns; ++j) store_elements(p, row, rows, column + j * step, 1, totals + j, columns);
}

template <class T, int columns, class B>
HWY_NOINLINE void multiply_dot_columns(const Gemm<T, B>& p, std::int64_t column, std::int64_t step) {
    constexpr int rows = lanes<T> == widest_lanes<T> ? 4 : 2;
    std::int64_t row = 0;
    for (; row + rows <= p.m; row += rows) multiply_dots<T, rows, columns>(p, row, column, step);
    for (; row < p.m; ++row) multiply_dots<T, 1, columns>(p, row, column, step);
}

/// A column times a contiguous row. Writing is all the work, so it goes in the order of memory.
template <class T>
HWY_NOINLINE HWY_FLATTEN void multiply_outer(const Gemm<T>& product) {
    const Gemm<T> p = product;
    for (std::int64_t row = 0; row < p.m; ++row) {
        const Vec<T> factor = hn::Set(Tag<T>(), *p.a.from(row, 0).data * sign_of(p));
        const T* const addend = addend_of(p, row);
        T* const c = p.c + row * p.c_stride;
        const auto finish = [&](auto part) HWY_ATTR {
            part.store(factor * part.load(p.b.data) + (addend ? part.load(addend) : hn::Zero(Tag<T>())), c);
        };
        std::int64_t at = 0;
#pragma GCC unroll 4
        for (; at + lanes<T> <= p.n; at += lanes<T>) finish(WholeVector<T>{at});
        // Where nothing is added to `c`, the last vector may overlap the one before.
        const bool overlaps = !p.accumulate && at > 0;
        if (at < p.n) overlaps ? finish(WholeVector<T>{p.n - lanes<T>}) : finish(PartVector<T>{at, p.n - at});
    }
}

inline constexpr std::int64_t tiny_side = 4;

/// Tiles of 4 by 4 on operands of any strides. Past an edge a tile repeats the last row or column.
template <class T>
HWY_NOINLINE HWY_FLATTEN void multiply_tiny(const Gemm<T>& product, const GemmBatch& batch) {
    const hn::CappedTag<T, tiny_side> d;
    constexpr auto width = static_cast<std::int64_t>(hn::MaxLanes(decltype(d)()));
    Gemm<T> p = product;
    // A whole vector may spill into the rows below, if they follow without a gap and are yet to be written.
    const bool spills = !p.accumulate && !p.bias && p.c_stride == p.n && p.n <= width;
    const T* const end = p.c + batch.count * p.m * p.c_stride;
    const auto multiply_tile = [&](std::int64_t row, std::int64_t column) HWY_ATTR {
        const std::int64_t rows = std::min(tiny_side, p.m - row);
        const std::int64_t columns = std::min(width, p.n - column);
        MatrixView<T> a = p.a.from(row, 0);
        MatrixView<T> b = p.b.from(0, column);
        hn::Vec<decltype(d)> sums[] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
        for (std::int64_t left = p.k; left > 0; --left, a = a.from(0, 1), b = b.from(1, 0)) {
            auto right = hn::Set(d, *b.from(0, columns - 1).data);
#pragma GCC unroll 4
            for (std::int64_t j = width - 2; j >= 0; --j) {
                right =
                    hn::IfThenElse(hn::FirstN(d, j + 1), hn::Set(d, *b.from(0, std::min(j, columns - 1)).data), right);
            }
#pragma GCC unroll 4
            for (std::int64_t i = 0; i < tiny_side; ++i) {
                sums[i] = hn::MulAdd(hn::Set(d, *a.from(std::min(i, rows - 1), 0).data), right, sums[i]);
            }
        }
        T* const c = p.c + row * p.c_stride;
        HWY_ALIGN T tile[tiny_side * width];
        const bool fits = spills && end - c >= (tiny_side - 1) * p.n + width;
#pragma GCC unroll 4
        for (std::int64_t i = 0; i < tiny_side; ++i) hn::StoreU(sums[i], d, fits ? c + i * p.n : tile + i * width);
        if (!fits) store_elements(p, row, rows, column, columns, tile, width);
    };
    for (; p.c < end; p.a.data += batch.a_step, p.b.data += batch.b_step, p.c += p.m * p.c_stride) {
        for (std::int64_t row = 0; row < p.m; row += tiny_side) {
            for (std::int64_t column = 0; column < p.n; column += width) multiply_tile(row, column);
        }
    }
}

}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
