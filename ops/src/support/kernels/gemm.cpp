#include "support/kernels/gemm.hpp"

#include <array>
#include <spool/detail/parallel.hpp>
#include <spool/detail/pool.hpp>
#include <spool/detail/simd_targets.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "support/kernels/gemm.cpp"
#include <hwy/foreach_target.h>

#include "support/kernels/gemm_tiles-inl.hpp"
#include "support/kernels/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

/// Terms that are summed in registers before they join `c`. It fixes the rounding, so it is the same on every target.
constexpr std::int64_t depth_block = 256;
/// One row times a `b` that is too large for the cache takes fewer, so that the prefetcher can follow each row of `b`.
constexpr std::int64_t streaming_depth = 16;
/// A block of `b` stays in the second-level cache while strips of `a` pass over it.
constexpr std::int64_t block_bytes = std::int64_t{512} << 10;
constexpr std::int64_t strip_rows = 48;
/// Multiply-adds that cost as much as one element of light work.
constexpr std::int64_t products_per_element = 12;

/// The product for some rows and columns of `c`.
template <class T>
Gemm<T> part_of(Gemm<T> p, std::int64_t row, std::int64_t rows, std::int64_t column, std::int64_t columns) {
    p.m = std::min(rows, p.m - row);
    p.n = std::min(columns, p.n - column);
    p.a = p.a.from(row, 0);
    p.b = p.b.from(0, column);
    p.c += row * p.c_stride + column;
    if (p.bias) p.bias += column;
    return p;
}

/// Copies `b` of [depth, width] into rows of whole vectors that lie `stride` apart.
template <class T>
void pack_panel(MatrixView<T> b, std::int64_t depth, std::int64_t width, T* to, std::int64_t stride) {
    for (std::int64_t i = 1; !masked_loads && width < stride && i <= depth; ++i) {
        hn::Store(hn::Zero(Tag<T>()), Tag<T>(), to + i * stride - lanes<T>);
    }
    copy_matrix(b, depth, width, to, stride);
}

/// A part of `c`, with `b` read in place. `a` starts at the part's first row.
template <class T>
HWY_INLINE Panel<T> panel_of(const Gemm<T>& p, MatrixView<T> a, std::int64_t row, std::int64_t rows,
                             std::int64_t column, std::int64_t width) {
    T* const c = p.c + row * p.c_stride + column;
    const T* const bias = p.bias ? p.bias + column : nullptr;
    return {.rows = rows,
            .width = width,
            .depth = p.k,
            .a = a,
            .b = p.b.from(0, column).data,
            .b_stride = p.b.row_stride,
            .c = c,
            .c_stride = p.c_stride,
            .addend = p.accumulate ? c : bias,
            .addend_stride = p.accumulate ? p.c_stride : 0};
}

/// What the panels from `column` on will read of `b` for the first time, or else the next block's first panel.
template <class T>
Upcoming<T> next_panel(const Gemm<T>& p, std::int64_t row, std::int64_t column, std::int64_t next_depth) {
    if (row == 0 && column < p.n) return {p.b.from(0, column), p.k, std::min(panel_width<T>, p.n - column)};
    if (row + strip_rows >= p.m && column == p.n) return {p.b.from(p.k, 0), next_depth, panel_width<T>};
    return {};
}

/// The strip of `a` from `row` on, or else the next block's first strip.
template <class T>
Upcoming<T> next_strip(const Gemm<T>& p, std::int64_t row, std::int64_t next_depth) {
    if (row < p.m) return {p.a.from(row, 0), std::min(strip_rows, p.m - row), p.k};
    return {p.a.from(0, p.k), std::min(strip_rows, p.m), next_depth};
}

/// A product whose `b` fits the cache. An operand is packed if there is space for it, and read in place otherwise.
/// `next_depth` more terms follow in both operands.
template <class T>
HWY_INLINE void multiply_block(const Gemm<T>& p, T* a_space, T* b_space, std::int64_t next_depth) {
    const bool is_far = p.k >= 48 && (next_depth > 0 ||
                                      (p.m * p.k + p.k * p.n + p.m * p.n) * std::int64_t{sizeof(T)} > block_bytes / 2);
    for (std::int64_t row = 0; row < p.m; row += strip_rows) {
        const std::int64_t rows = std::min(strip_rows, p.m - row);
        MatrixView<T> a = p.a.from(row, 0);
        Upcoming<T> next_a = is_far ? next_strip(p, row + rows, next_depth) : Upcoming<T>();
        if (a_space) {
            copy_matrix(a.transposed(), p.k, rows, a_space, strip_rows);
            a = {a_space, 1, strip_rows};
        }
        for (std::int64_t column = 0, width = 0; column < p.n; column += width) {
            const bool wide = p.m == 1 && !b_space && column + row_vectors * lanes<T> <= p.n;
            width = wide ? row_vectors * lanes<T> : std::min(panel_width<T>, p.n - column);
            // A last panel of one vector would be slow, so it takes one from the panel before.
            if (tile_vectors > 2 && !wide && ceil_div(p.n - column, lanes<T>) == tile_vectors + 1) width -= lanes<T>;
            Panel<T> panel = panel_of(p, a, row, rows, column, width);
            if (b_space) {
                T* const packed = p.m > strip_rows ? b_space + column * p.k : b_space;  // One strip keeps no panel.
                panel.b = packed;
                panel.b_stride = ceil_div(width, lanes<T>) * lanes<T>;
                if (row == 0) pack_panel(p.b.from(0, column), p.k, width, packed, panel.b_stride);
            }
            if (wide) {
                multiply_rows<T, row_vectors, 1>(panel, 0);
            } else if (is_far && width == panel_width<T>) {
                multiply_far_panel(panel, next_panel(p, row, column + width, next_depth), next_a);
            } else {
                multiply_panel(panel);
            }
        }
    }
}

/// Whether `rows` rows that lie `stride` apart are too spread out for the first-level cache and the prefetcher.
template <class T>
bool is_scattered(std::int64_t rows, std::int64_t stride) {
    return stride > panel_width<T> && rows * stride > 32768 / std::int64_t{sizeof(T)};
}

template <class T>
void multiply_in_blocks(const Gemm<T>& p, std::int64_t depth) {
    // Columns that share few of the cache's sets repay packing sooner.
    const bool crowded = p.a.column_stride % (4 * widest_lanes<T>) == 0;
    const bool packs_a = p.a.row_stride == 1 && p.m > tile_rows && p.n > (crowded ? 2 : 4) * panel_width<T> &&
                         is_scattered<T>(depth, p.a.column_stride);
    // A vector that straddles two cache lines costs two loads, for each tile that reads it.
    const bool straddles = p.m > strip_rows && p.n > lanes<T> && p.b.row_stride % lanes<T> != 0;
    const bool packs_b = straddles || p.b.column_stride != 1 || (!masked_loads && p.n % lanes<T> != 0) ||
                         (p.m > 4 * tile_rows && is_scattered<T>(depth, p.b.row_stride));
    if (!packs_a && !packs_b && p.k == depth) return multiply_block<T>(p, nullptr, nullptr, 0);

    const std::int64_t panels = ceil_div(p.n, panel_width<T>);
    const std::int64_t blocks = ceil_div(panels * panel_width<T> * depth * std::int64_t{sizeof(T)}, block_bytes);
    const std::int64_t columns = blocks == 1 ? panels * panel_width<T> : ceil_div(panels, blocks) * panel_width<T>;
    const Scratch<T> a_space(packs_a ? depth * strip_rows : 0);
    const Scratch<T> b_space(packs_b ? depth * columns : 0);
    for (std::int64_t column = 0; column < p.n; column += columns) {
        Gemm<T> block = part_of(p, 0, p.m, column, columns);
        for (std::int64_t term = 0; term < p.k; term += depth) {
            block.k = std::min(depth, p.k - term);
            block.a = p.a.from(0, term);
            block.b = p.b.from(term, column);
            multiply_block(block, packs_a ? a_space.data() : nullptr, packs_b ? b_space.data() : nullptr,
                           std::min(depth, p.k - term - block.k));
            block.accumulate = true;
        }
    }
}

/// The rows and columns of `c` for each of `threads`: the grid whose largest cell takes the least time.
template <class T>
std::pair<std::int64_t, std::int64_t> share_for(const Gemm<T>& p, std::int64_t threads) {
    // Packing a column of `b` costs about as much as 12 rows of products, and fetching a row of `a` as 8 columns.
    const auto cost = [](auto share) { return (share.first + 12) * (share.second + 8); };
    std::pair best{p.m, p.n};
    for (std::int64_t down = 1; down <= threads; ++down) {
        const std::pair share{ceil_div(p.m, down), ceil_div(p.n, threads / down * lanes<T>) * lanes<T>};
        if (cost(share) < cost(best)) best = share;
    }
    return best;
}

template <class T>
void multiply_by_tiles(const Gemm<T>& p) {
    const bool streams = p.m == 1 && p.b.column_stride == 1 && p.n * std::int64_t{sizeof(T)} >= 1024 &&
                         p.n * p.k * std::int64_t{sizeof(T)} > block_bytes;
    const std::int64_t most_depth = streams ? streaming_depth : depth_block;
    const std::int64_t depth = p.k <= most_depth ? p.k : ceil_div(p.k, ceil_div(p.k, most_depth));
    // Fewer rows than a tile's still read all of `b`.
    const std::int64_t work = std::max<std::int64_t>(p.m, 4) * p.n * p.k / products_per_element;
    const std::int64_t threads =
        work < 2 * parallel_grain ? 1 : std::min<std::int64_t>(available_threads(), work / parallel_grain);
    if (threads == 1) return multiply_in_blocks(p, depth);

    const auto share = share_for(p, threads);
    const std::int64_t across = ceil_div(p.n, share.second);
    parallel_for(ceil_div(p.m, share.first) * across, 1, [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
        const auto [rows, columns] = share;
        for (std::int64_t cell = begin; cell < end; ++cell) {
            multiply_in_blocks(part_of(p, cell / across * rows, rows, cell % across * columns, columns), depth);
        }
    });
}

/// Dot products of contiguous rows of `a` with contiguous columns of `b`, which need no packing.
template <class T, int rows, int columns>
HWY_INLINE void multiply_dots(const Gemm<T>& p, std::int64_t row, std::int64_t column) {
    const Tag<T> d;
    constexpr int parts = widest_lanes<T> / lanes<T>;
    constexpr int count = rows * columns;
    const MatrixView<T> a = p.a.from(row, 0);
    const MatrixView<T> b = p.b.from(0, column);
    Vec<T> sums[parts][count];
    // Narrower targets take the widest one's lanes in several passes, which keeps its order of addition.
    for (int part = 0; part < parts; ++part) {
        Vec<T> partial[count];
#pragma GCC unroll 16
        for (int i = 0; i < count; ++i) partial[i] = hn::Zero(d);
        const auto add_terms = [&](auto terms) HWY_ATTR {
#pragma GCC unroll 16
            for (int i = 0; i < count; ++i) {
                partial[i] = hn::MulAdd(terms.load(a.data + i / columns * a.row_stride),
                                        terms.load(b.data + i % columns * b.column_stride), partial[i]);
            }
        };
        std::int64_t at = part * lanes<T>;
        for (const std::int64_t depth = p.k; at + lanes<T> <= depth; at += widest_lanes<T>)
            add_terms(WholeVector<T>{at});
        if (at < p.k) add_terms(PartVector<T>{at, p.k - at});
#pragma GCC unroll 16
        for (int i = 0; i < count; ++i) sums[part][i] = partial[i];
    }
#pragma GCC unroll 16
    for (int i = 0; i < count; ++i) {
        for (int half = parts / 2; half > 0; half /= 2) {
            for (int part = 0; part < half; ++part) sums[part][i] = hn::Add(sums[part][i], sums[part + half][i]);
        }
        const T sum = fold_lanes(d, sums[0][i]);
        T& out = p.c[(row + i / columns) * p.c_stride + column + i % columns];
        out = p.accumulate ? sum + out : p.bias ? sum + p.bias[column + i % columns] : sum;
    }
}

template <class T, int columns>
HWY_NOINLINE void multiply_dot_columns(const Gemm<T>& p, std::int64_t column) {
    constexpr int rows = tile_vectors;
    std::int64_t row = 0;
    for (; row + rows <= p.m; row += rows) multiply_dots<T, rows, columns>(p, row, column);
    for (; row < p.m; ++row) multiply_dots<T, 1, columns>(p, row, column);
}

template <class T>
void multiply_by_dots(const Gemm<T>& p) {
    constexpr int group = 4;
    const std::int64_t work = group * p.k * std::max<std::int64_t>(p.m, 4) / products_per_element;
    parallel_for(p.n / group, grain_for(work), [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
        for (std::int64_t g = begin; g < end; ++g) multiply_dot_columns<T, group>(p, g * group);
    });
    for (std::int64_t column = p.n / group * group; column < p.n; ++column) multiply_dot_columns<T, 1>(p, column);
}

template <class T>
HWY_NOINLINE void multiply(Gemm<T> p) {
    if (p.m == 0 || p.n == 0) return;
    // One column would fill one lane of each vector, so it is computed as the transposed row.
    const bool as_row = p.n == 1 && p.m > 1 && p.c_stride == 1;
    if (!p.accumulate && (p.k == 0 || (as_row && p.bias))) {
        for (std::int64_t row = 0; row < p.m; ++row) {
            for (std::int64_t column = 0; column < p.n; ++column)
                p.c[row * p.c_stride + column] = p.bias ? p.bias[column] : 0;
        }
        p.accumulate = true;
    }
    if (p.k == 0) return;
    if (as_row) {
        p = {.m = 1,
             .n = p.m,
             .k = p.k,
             .a = p.b.transposed(),
             .b = p.a.transposed(),
             .c = p.c,
             .c_stride = p.m,
             .accumulate = p.accumulate};
    }
    // With few rows, transposing `b` would cost more than folding each dot product's lanes.
    const bool few_rows = p.m <= 32 && p.k >= 16 * p.m;
    if (few_rows && p.a.column_stride == 1 && p.b.row_stride == 1) return multiply_by_dots(p);
    multiply_by_tiles(p);
}

/// A product of a few tiles takes less time than planning for it would.
template <class T>
HWY_INLINE void multiply_any(const Gemm<T>& p) {
    const bool is_one_panel = p.m > 1 && p.m <= strip_rows && p.n > 1 && p.n <= panel_width<T> && p.k > 1 && p.k <= 64;
    const bool in_place = p.b.column_stride == 1 && p.b.row_stride != 1 && (masked_loads || p.n % lanes<T> == 0);
    if (!is_one_panel || !in_place) return multiply(p);
    multiply_panel(panel_of(p, p.a, 0, p.m, 0, p.n));
}

void gemm_f32(const Gemm<float>& product) { multiply_any(product); }
void gemm_f64(const Gemm<double>& product) { multiply_any(product); }

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail {

HWY_EXPORT(gemm_f32);
HWY_EXPORT(gemm_f64);

void gemm(const Gemm<float>& product) { HWY_DYNAMIC_DISPATCH(gemm_f32)(product); }
void gemm(const Gemm<double>& product) { HWY_DYNAMIC_DISPATCH(gemm_f64)(product); }

}  // namespace spool::detail
#endif
