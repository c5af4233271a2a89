#include "kernels/gemm.hpp"

#include <array>
#include <spool/detail/parallel.hpp>
#include <spool/detail/pool.hpp>
#include <spool/detail/simd_targets.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

// A tile of c lives in registers: 24 of AVX-512's 32, or 12 of 16 elsewhere.
constexpr int tile_rows = 6;
constexpr int tile_vectors = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3 ? 4 : 2;

/// Terms that are summed in registers before they join `c`. It fixes the rounding, so it is the same on every target.
constexpr std::int64_t depth_block = 256;
constexpr std::int64_t row_block = 516;
/// Multiply-adds that cost as much as one element of light work.
constexpr std::int64_t products_per_element = 12;

template <class T>
struct Tile {
    std::int64_t rows, depth;
    MatrixView<T> a;
    const T* b;  // Rows of whole vectors.
    std::int64_t b_stride;
    T* c;
    std::int64_t c_stride;
    const T* addend;  // The bias, `c` itself, or null.
    std::int64_t addend_stride;
    std::int64_t last_lanes;  // Columns in the last vector.
};

template <class T, int rows, int vectors>
HWY_INLINE void multiply_tile(const Tile<T>& tile, std::int64_t first_row) {
    const Tag<T> d;
    Vec<T> sums[rows][vectors];
#pragma GCC unroll 32
    for (int i = 0; i < rows * vectors; ++i) sums[i / vectors][i % vectors] = hn::Zero(d);

    const auto [first, a_row, a_column] = tile.a.from(first_row, 0);
    const T* a = first;
    const T* b = tile.b;
    const std::int64_t b_stride = tile.b_stride;
    for (std::int64_t left = tile.depth; left > 0; --left, a += a_column, b += b_stride) {
        Vec<T> right[vectors];
#pragma GCC unroll 8
        for (int v = 0; v < vectors; ++v) right[v] = hn::LoadU(d, b + v * lanes<T>);
#pragma GCC unroll 8
        for (int r = 0; r < rows; ++r) {
            const Vec<T> factor = hn::Set(d, a[r * a_row]);
#pragma GCC unroll 8
            for (int v = 0; v < vectors; ++v) sums[r][v] = hn::MulAdd(factor, right[v], sums[r][v]);
        }
    }

    const std::int64_t c_stride = tile.c_stride;
    const std::int64_t addend_stride = tile.addend_stride;
    const std::int64_t last_lanes = tile.last_lanes;
    T* const c = tile.c + first_row * c_stride;
    const T* const addend = tile.addend ? tile.addend + first_row * addend_stride : nullptr;
#pragma GCC unroll 32
    for (int i = 0; i < rows * vectors; ++i) {
        const int r = i / vectors;
        const int v = i % vectors;
        const auto finish = [&](auto part, Vec<T> sum) HWY_ATTR {
            part.store(addend ? hn::Add(sum, part.load(addend + r * addend_stride)) : sum, c + r * c_stride);
        };
        if (v + 1 < vectors || last_lanes == lanes<T>) {
            finish(WholeVector<T>{v * lanes<T>}, sums[r][v]);
        } else {
            finish(PartVector<T>{v * lanes<T>, last_lanes}, sums[r][v]);
        }
    }
}

/// Covers the rows with the tallest tiles that fit.
template <class T, int vectors, int rows = tile_rows>
HWY_NOINLINE void multiply_rows(const Tile<T>& tile, std::int64_t row) {
    for (; row + rows <= tile.rows; row += rows) multiply_tile<T, rows, vectors>(tile, row);
    if constexpr (rows > 1) {
        if (row < tile.rows) multiply_rows<T, vectors, rows == tile_rows ? 4 : rows / 2>(tile, row);
    }
}

template <class T, int vectors = tile_vectors>
HWY_INLINE void multiply_panel(const Tile<T>& tile, std::int64_t needed_vectors) {
    if constexpr (vectors > 1) {
        if (needed_vectors < vectors) return multiply_panel<T, vectors - 1>(tile, needed_vectors);
    }
    multiply_rows<T, vectors>(tile, 0);
}

/// Rows [row, row + rows) of the columns [first_column, last_column).
template <class T>
void multiply_block(const Gemm<T>& p, std::int64_t row, std::int64_t rows, std::int64_t first_column,
                    std::int64_t last_column) {
    constexpr std::int64_t panel_width = tile_vectors * lanes<T>;
    HWY_ALIGN T panel[depth_block * panel_width];
    for (std::int64_t term = 0; term < p.k; term += depth_block) {
        const std::int64_t depth = std::min(depth_block, p.k - term);
        for (std::int64_t column = first_column; column < last_column; column += panel_width) {
            const std::int64_t width = std::min(panel_width, last_column - column);
            const std::int64_t vectors = ceil_div(width, lanes<T>);
            const MatrixView<T> b = p.b.from(term, column);
            T* const c = p.c + row * p.c_stride + column;
            const bool adds_to_c = p.accumulate || term > 0;
            const T* const bias = p.bias ? p.bias + column : nullptr;
            Tile<T> tile{.rows = rows,
                         .depth = depth,
                         .a = p.a.from(row, term),
                         .b = b.data,
                         .b_stride = b.row_stride,
                         .c = c,
                         .c_stride = p.c_stride,
                         .addend = adds_to_c ? c : bias,
                         .addend_stride = adds_to_c ? p.c_stride : 0,
                         .last_lanes = width - (vectors - 1) * lanes<T>};
            // Rows that lie far apart evict each other from the cache, which matters once many tiles read them.
            const bool scattered = b.row_stride > panel_width && rows > 4 * tile_rows && depth * b.row_stride > 8192;
            if (b.column_stride != 1 || tile.last_lanes < lanes<T> || scattered) {
                tile.b = panel;
                tile.b_stride = vectors * lanes<T>;
                for (std::int64_t i = 1; tile.last_lanes < lanes<T> && i <= depth; ++i) {
                    hn::Store(hn::Zero(Tag<T>()), Tag<T>(), panel + i * tile.b_stride - lanes<T>);
                }
                copy_matrix(b, depth, width, panel, tile.b_stride);
            }
            multiply_panel(tile, vectors);
        }
    }
}

template <class T>
void multiply_by_tiles(const Gemm<T>& p) {
    constexpr std::int64_t panel_width = tile_vectors * lanes<T>;
    const std::int64_t work = p.m * p.n * p.k / products_per_element;
    if (p.m <= row_block && work < 2 * parallel_grain) return multiply_block(p, 0, p.m, 0, p.n);

    const std::int64_t panels = ceil_div(p.n, panel_width);
    const std::int64_t threads = available_threads();
    std::int64_t blocks = ceil_div(p.m, row_block);
    // Threads share out panels where those divide evenly, since each block of rows packs its panels again.
    if (blocks * panels % threads != 0 && blocks * panels < 8 * threads) blocks = ceil_div(blocks, threads) * threads;
    const std::int64_t rows = ceil_div(ceil_div(p.m, blocks), tile_rows) * tile_rows;
    const std::int64_t items = ceil_div(p.m, rows) * panels;
    parallel_for(items, grain_for(work / items), [&](std::int64_t item, std::int64_t end) HWY_ATTR {
        while (item < end) {
            const std::int64_t row = item / panels * rows;
            const std::int64_t first = item % panels;
            const std::int64_t count = std::min(end - item, panels - first);
            multiply_block(p, row, std::min(rows, p.m - row), first * panel_width,
                           std::min((first + count) * panel_width, p.n));
            item += count;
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
void multiply(Gemm<T> p) {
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

void gemm_f32(const Gemm<float>& product) { multiply(product); }
void gemm_f64(const Gemm<double>& product) { multiply(product); }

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
