#include <spool/detail/gemm.hpp>

#include <spool/detail/parallel.hpp>
#include <spool/detail/pool.hpp>

#define HWY_TARGET_INCLUDE "support/kernels/gemm.cpp"
#include "support/kernels/gemm_narrow-inl.hpp"
#include "support/kernels/gemm_tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

/// One row times a `b` that is too large for the cache takes fewer, so that the prefetcher can follow each row of `b`.
constexpr std::int64_t streaming_depth = 16;
/// A block of `b` stays in the second-level cache while strips of `a` pass over it.
constexpr std::int64_t block_bytes = std::int64_t{512} << 10;
constexpr std::int64_t strip_rows = 48;
/// Multiply-adds that cost as much as one element of light work.
constexpr std::int64_t products_per_element = 12;

/// The product for some rows and columns of `c`.
template <class T, class B>
Gemm<T, B> part_of(Gemm<T, B> p, std::int64_t row, std::int64_t rows, std::int64_t column, std::int64_t columns) {
    p.m = std::min(rows, p.m - row);
    p.n = std::min(columns, p.n - column);
    p.a = p.a.from(row, 0);
    p.b = p.b.from(0, column);
    p.c += row * p.c_stride + column;
    if (p.bias) p.bias += column;
    return p;
}

/// Copies `b` of [depth, width] into rows of whole vectors that lie `stride` apart.
template <class T, class B>
HWY_NOINLINE void pack_panel(MatrixView<B> b, std::int64_t depth, std::int64_t width, T* to, std::int64_t stride) {
    for (std::int64_t i = 1; !masked_loads && width < stride && i <= depth; ++i) {
        hn::Store(hn::Zero(Tag<T>()), Tag<T>(), to + i * stride - lanes<T>);
    }
    copy_matrix(b, depth, width, to, stride);
}

/// A part of `c`, with `b` read in place if it is of that type. `a` starts at the part's first row.
template <class T, class B>
HWY_INLINE Panel<T> panel_of(const Gemm<T, B>& p, MatrixView<T> a, std::int64_t row, std::int64_t rows,
                             std::int64_t column, std::int64_t width) {
    T* const c = p.c + row * p.c_stride + column;
    const T* const bias = p.bias ? p.bias + column : nullptr;
    const T* b = nullptr;
    if constexpr (std::is_same_v<T, B>) b = p.b.from(0, column).data;
    return {.rows = rows,
            .width = width,
            .depth = p.k,
            .a = a,
            .b = b,
            .b_stride = p.b.row_stride,
            .c = c,
            .c_stride = p.c_stride,
            .addend = p.accumulate ? c : bias,
            .addend_stride = p.accumulate ? p.c_stride : 0,
            .sign = sign_of(p),
            .ahead = p.ahead};
}

/// Adds what the panel at `column` will read of `b` for the first time, or else the next block's first panel.
template <class T, class B>
void add_next_panel(Lookahead& ahead, const Gemm<T, B>& p, std::int64_t row, std::int64_t column,
                    std::int64_t next_depth) {
    if (row == 0 && column < p.n) ahead.add(p.b.from(0, column), p.k, std::min(panel_width<T>, p.n - column));
    if (row + strip_rows >= p.m && column == p.n) ahead.add(p.b.from(p.k, 0), next_depth, panel_width<T>);
}

/// Adds the strip of `a` from `row` on, or else the next block's first strip.
template <class T, class B>
void add_next_strip(Lookahead& ahead, const Gemm<T, B>& p, std::int64_t row, std::int64_t next_depth) {
    if (row < p.m) return ahead.add(p.a.from(row, 0), std::min(strip_rows, p.m - row), p.k);
    ahead.add(p.a.from(0, p.k), std::min(strip_rows, p.m), next_depth);
}

/// Whether the tiles can read `b` where it lies.
template <class T, class B>
HWY_INLINE bool has_whole_rows(const Gemm<T, B>& p) {
    return std::is_same_v<T, B> && p.b.column_stride == 1 && (masked_loads || p.n % lanes<T> == 0);
}

/// A product whose `b` fits the cache. An operand is packed if there is space for it, and read in place otherwise.
/// `next_depth` more terms follow in both operands.
template <class T, class B>
HWY_NOINLINE void multiply_block(const Gemm<T, B>& p, T* a_space, T* b_space, std::int64_t next_depth) {
    const bool is_far = p.k >= 48 && (next_depth > 0 ||
                                      (p.m * p.k + p.k * p.n + p.m * p.n) * std::int64_t{sizeof(T)} > block_bytes / 2);
    for (std::int64_t row = 0; row < p.m; row += strip_rows) {
        const std::int64_t rows = std::min(strip_rows, p.m - row);
        MatrixView<T> a = p.a.from(row, 0);
        Lookahead next_a;
        if (is_far) add_next_strip(next_a, p, row + rows, next_depth);
        if (a_space) {
            copy_matrix(a.transposed(), p.k, rows, a_space, strip_rows);
            a = {a_space, 1, strip_rows};
        }
        for (std::int64_t column = 0, width = 0; column < p.n; column += width) {
            const bool wide = p.m == 1 && !b_space && column + row_vectors * lanes<T> <= p.n;
            width = wide ? row_vectors * lanes<T> : next_width<T>(p.n - column);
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
                Lookahead next_b;
                add_next_panel(next_b, p, row, column + width, next_depth);
                multiply_far_panel(panel, next_b, next_a);
            } else {
                multiply_panel<T>(panel);
            }
        }
    }
}

/// Whether `rows` rows that lie `stride` apart are too spread out for the first-level cache and the prefetcher.
template <class T>
bool is_scattered(std::int64_t rows, std::int64_t stride) {
    return stride > panel_width<T> && rows * stride > 32768 / std::int64_t{sizeof(T)};
}

template <class T, class B>
HWY_NOINLINE void multiply_in_blocks(const Gemm<T, B>& p, std::int64_t depth) {
    // Columns that share few of the cache's sets repay packing sooner.
    const bool crowded = p.a.column_stride % (4 * widest_lanes<T>) == 0;
    const bool packs_a = p.a.row_stride == 1 && p.m > tile_rows && p.n > (crowded ? 2 : 4) * panel_width<T> &&
                         is_scattered<T>(depth, p.a.column_stride);
    // A vector that straddles two cache lines costs two loads, for each tile that reads it.
    const bool straddles = p.m > strip_rows && p.n > lanes<T> && p.b.row_stride % lanes<T> != 0;
    const bool packs_b =
        straddles || !has_whole_rows(p) || (p.m > 4 * tile_rows && is_scattered<T>(depth, p.b.row_stride));
    if (!packs_a && !packs_b && p.k == depth) return multiply_block<T>(p, nullptr, nullptr, 0);

    const std::int64_t panels = ceil_div(p.n, panel_width<T>);
    const std::int64_t blocks = ceil_div(panels * panel_width<T> * depth * std::int64_t{sizeof(T)}, block_bytes);
    const std::int64_t columns = blocks == 1 ? panels * panel_width<T> : ceil_div(panels, blocks) * panel_width<T>;
    const Scratch<T> a_space(packs_a ? depth * strip_rows : 0);
    const Scratch<T> b_space(packs_b ? depth * columns : 0);
    for (std::int64_t column = 0; column < p.n; column += columns) {
        Gemm<T, B> block = part_of(p, 0, p.m, column, columns);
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
template <class T, class B>
std::pair<std::int64_t, std::int64_t> share_for(const Gemm<T, B>& p, std::int64_t threads) {
    // Packing a column of `b` costs about as much as 12 rows of products, and fetching a row of `a` as 8 columns.
    const auto cost = [](auto share) { return (share.first + 12) * (share.second + 8); };
    std::pair best{p.m, p.n};
    for (std::int64_t down = 1; down <= threads; ++down) {
        const std::pair share{ceil_div(p.m, down), ceil_div(p.n, threads / down * lanes<T>) * lanes<T>};
        if (cost(share) < cost(best)) best = share;
    }
    return best;
}

template <class T, class B>
void multiply_by_tiles(const Gemm<T, B>& p) {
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
    parallel_each(ceil_div(p.m, share.first) * across, 1, [&](std::int64_t cell) HWY_ATTR {
        const auto [rows, columns] = share;
        Gemm<T, B> part = part_of(p, cell / across * rows, rows, cell % across * columns, columns);
        part.ahead = nullptr;
        multiply_in_blocks(part, depth);
    });
}

/// With few rows, transposing `b` would cost more than folding each dot product's lanes.
template <class T, class B>
bool suits_dots(const Gemm<T, B>& p) {
    return p.m <= 32 && p.k >= 16 * p.m && p.a.column_stride == 1 && p.b.row_stride == 1;
}

template <class T, class B>
void multiply_by_dots(const Gemm<T, B>& p) {
    constexpr int group = 4;
    const std::int64_t work = group * p.k * std::max<std::int64_t>(p.m, 4) / products_per_element;
    // A group takes a column from each quarter. The prefetcher follows four long streams, but not short neighbours.
    parallel_for(p.n / group, grain_for(work), [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
        for (std::int64_t column = begin; column < end; ++column)
            multiply_dot_columns<T, group>(p, column, p.n / group);
    });
    for (std::int64_t column = p.n / group * group; column < p.n; ++column) multiply_dot_columns<T, 1>(p, column, 1);
}

template <class T>
HWY_NOINLINE void multiply(const Gemm<T>& product) {
    Gemm<T> p = product;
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
             .accumulate = p.accumulate,
             .subtract = p.subtract};
    }
    if (p.k == 1 && p.b.column_stride == 1) {
        return parallel_for(p.m, grain_for(p.n), [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
            multiply_outer(part_of(p, begin, end - begin, 0, p.n));
        });
    }
    if (suits_dots(p)) return multiply_by_dots(p);
    multiply_by_tiles(p);
}

/// A product of a few tiles takes less time than planning for it would.
constexpr std::int64_t small_side = 64;

template <class T>
HWY_NOINLINE void multiply_small(const Gemm<T>& p) {
    alignas(block_alignment) T packed[small_side * panel_width<T>];
    for (std::int64_t column = 0, width = 0; column < p.n; column += width) {
        width = next_width<T>(p.n - column);
        Panel<T> panel = panel_of(p, p.a, 0, p.m, column, width);
        if (!has_whole_rows(p)) {
            panel.b = packed;
            panel.b_stride = ceil_div(width, lanes<T>) * lanes<T>;
            pack_panel(p.b.from(0, column), p.k, width, packed, panel.b_stride);
        }
        multiply_panel<T>(panel);
    }
}

void multiply_bf16(const Gemm<float, BFloat16>& p) {
    if (p.n > 1 && p.k > 1) return suits_dots(p) ? multiply_by_dots(p) : multiply_by_tiles(p);
    const Scratch<float> vector(p.k * p.n);  // A vector has kernels of its own, and is quickly widened.
    copy_matrix(p.n == 1 ? p.b.transposed() : p.b, std::min<std::int64_t>(p.k, 1), p.k * p.n, vector.data(), 0);
    gemm(Gemm<float>{p.m, p.n, p.k, p.a, {vector.data(), p.n, 1}, p.c, p.c_stride, p.bias, p.accumulate, p.subtract});
}

/// Chooses a kernel once for the whole batch.
template <class T, class B>
void multiply_each(Gemm<T, B> p, const GemmBatch& batch) {
    if (p.m == 0 || p.n == 0) return;
    void (*kernel)(const Gemm<T, B>&) = nullptr;
    if constexpr (std::is_same_v<T, B>) {
        const bool is_small = p.k > 0 && std::max({p.m, p.n, p.k}) <= small_side;
        if (is_small && p.n <= tiny_side && p.k <= 2 * tiny_side) return multiply_tiny(p, batch);
        const bool is_one_panel = p.m <= small_side && p.n <= panel_width<T> && p.k <= depth_block && has_whole_rows(p);
        const bool is_outer = is_small && p.k == 1 && p.b.column_stride == 1;
        const bool skips_plan = ((is_small && p.m > 1) || is_one_panel) && p.n > 1 && !suits_dots(p);
        kernel = is_outer ? multiply_outer<T> : skips_plan ? multiply_small<T> : multiply<T>;
    } else {
        kernel = multiply_bf16;
    }
    for (std::int64_t left = batch.count; left > 0; --left) {
        kernel(p);
        p.a.data += batch.a_step;
        p.b.data += batch.b_step;
        p.c += p.m * p.c_stride;
    }
}

void gemm_f32(const Gemm<float>& product, const GemmBatch& batch) { multiply_each(product, batch); }
void gemm_f64(const Gemm<double>& product, const GemmBatch& batch) { multiply_each(product, batch); }
void gemm_bf16(const Gemm<float, BFloat16>& product, const GemmBatch& batch) { multiply_each(product, batch); }

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail {

HWY_EXPORT(gemm_f32);
HWY_EXPORT(gemm_f64);
HWY_EXPORT(gemm_bf16);

void gemm(const Gemm<float>& product, const GemmBatch& batch) { HWY_DYNAMIC_DISPATCH(gemm_f32)(product, batch); }
void gemm(const Gemm<double>& product, const GemmBatch& batch) { HWY_DYNAMIC_DISPATCH(gemm_f64)(product, batch); }
void gemm(const Gemm<float, BFloat16>& product, const GemmBatch& batch) {
    HWY_DYNAMIC_DISPATCH(gemm_bf16)(product, batch);
}

}  // namespace spool::detail
#endif
