// The inner loops of the matrix product.
#include <spool/detail/parallel.hpp>
#include <spool/detail/simd-inl.hpp>

#include "support/kernels/lookahead.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {

// A tile of c lives in registers: 24 of AVX-512's 32, or 12 of 16 elsewhere.
constexpr int tile_rows = 6;
constexpr int tile_vectors = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3 ? 4 : 2;
/// A single row takes a wider tile, to have enough independent sums.
constexpr int row_vectors = 8;

template <class T>
constexpr std::int64_t panel_width = tile_vectors * lanes<T>;

/// Terms that are summed in registers before they join `c`. It fixes the rounding, so it is the same on every target.
constexpr std::int64_t depth_block = 256;

/// Whether a row of `b` may end within a vector. Elsewhere such rows are packed, and padded with zeros.
constexpr bool masked_loads = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;

/// Columns of `b` and `c` that one tile spans, over any number of rows.
template <class T>
struct Panel {
    std::int64_t rows, width, depth;
    MatrixView<T> a;
    const T* b;
    std::int64_t b_stride;
    T* c;
    std::int64_t c_stride;
    const T* addend;  // The bias, `c` itself, or null.
    std::int64_t addend_stride;
    T sign;  // Of the product, where there is an addend.
    Lookahead* ahead;
};

/// The rows of `b` lie at listed offsets, as the taps of a sliding window do.
template <class T>
struct TapPanel : Panel<T> {
    const std::int64_t* b_offsets;
    const T* row_bias;  // One for each row, or null.
};

/// Finishes rows of `c` from sums in memory, where there are no masks for a part of a vector. A row's last vector
/// overlaps the one before, and a row that is shorter than a vector takes narrower ones.
template <class T, class D = Tag<T>>
HWY_NOINLINE void store_ragged(const Panel<T>& panel, std::int64_t row, int rows, const T* sums, std::int64_t stride) {
    const D d;
    constexpr auto step = static_cast<std::int64_t>(hn::MaxLanes(D()));
    if constexpr (step > 1) {
        if (panel.width < step) return store_ragged<T, hn::Half<D>>(panel, row, rows, sums, stride);
    }
    const Panel<T> p = panel;
    for (const std::int64_t end = row + rows; row < end; ++row, sums += stride) {
        const auto finished = [&](std::int64_t at) HWY_ATTR {
            const auto sum = hn::LoadU(d, sums + at);
            return p.addend ? hn::MulAdd(sum, hn::Set(d, p.sign), hn::LoadU(d, p.addend + row * p.addend_stride + at))
                            : sum;
        };
        const auto last = finished(p.width - step);
        for (std::int64_t at = 0; at + step < p.width; at += step)
            hn::StoreU(finished(at), d, p.c + row * p.c_stride + at);
        hn::StoreU(last, d, p.c + row * p.c_stride + p.width - step);
    }
}

/// Sums of `rows` rows and `vectors` vectors of `c`. Unless it is `whole`, the last vector may be a part of one.
template <class T, int rows, int vectors, bool whole, class AnyPanel = Panel<T>>
class Tile {
public:
    static constexpr bool of_taps = std::is_same_v<AnyPanel, TapPanel<T>>;

    HWY_INLINE Tile(const AnyPanel& panel, std::int64_t row) : panel_(panel), row_(row) {
#pragma GCC unroll 32
        for (int i = 0; i < rows * vectors; ++i) sums_[i / vectors][i % vectors] = splat(first_term(i / vectors));
    }

    HWY_INLINE void prefetch_c(std::int64_t row) const { prefetch_row(panel_.c + (row_ + row) * panel_.c_stride); }

    HWY_INLINE void add_term() {
        const Tag<T> d;
        if constexpr (of_taps) b_ = panel_.b + panel_.b_offsets[tap_++];
        Vec<T> right[vectors];
#pragma GCC unroll 8
        for (int v = 0; v < vectors; ++v) {
            right[v] = !whole && masked_loads && v + 1 == vectors ? last_.load(b_) : hn::LoadU(d, b_ + v * lanes<T>);
        }
#pragma GCC unroll 8
        for (int r = 0; r < rows; ++r) {
            const Vec<T> factor = hn::Set(d, a_.data[r * a_.row_stride]);
#pragma GCC unroll 8
            for (int v = 0; v < vectors; ++v) sums_[r][v] = hn::MulAdd(factor, right[v], sums_[r][v]);
        }
        a_.data += a_.column_stride;
        b_ += b_stride_;
    }

    /// Where `b` is packed, this asks for it three terms ahead.
    HWY_INLINE void add_term_and_prefetch() {
        prefetch_row(b_ + 3 * panel_width<T>);
        add_term();
    }

    HWY_INLINE void store() {
        if constexpr (!whole && !masked_loads && lanes<T> > 1) {
            if (last_.count < lanes<T>) {
                HWY_ALIGN T spilled[rows * vectors * lanes<T>];
#pragma GCC unroll 32
                for (int i = 0; i < rows * vectors; ++i)
                    hn::Store(sums_[i / vectors][i % vectors], Tag<T>(), spilled + i * lanes<T>);
                return store_ragged(panel_, row_, rows, spilled, vectors * lanes<T>);
            }
        }
        if (panel_.addend) {
            const Vec<T> sign = hn::Set(Tag<T>(), panel_.sign);
            for_each_sum(panel_.addend, panel_.addend_stride, [&](Vec<T>& sum, auto part, const T* addend) HWY_ATTR {
                sum = hn::MulAdd(sum, sign, part.load(addend));
            });
        }
        for_each_sum(panel_.c, panel_.c_stride, [](Vec<T>& sum, auto part, T* c) HWY_ATTR { part.store(sum, c); });
    }

private:
    [[nodiscard]] HWY_INLINE T first_term([[maybe_unused]] int row) const {
        if constexpr (of_taps) return panel_.row_bias ? panel_.row_bias[row_ + row] : 0;
        return 0;
    }

    /// Calls `body(sum, part, row)` with the tile's rows of a matrix like `c`.
    template <class Element, class Body>
    HWY_INLINE void for_each_sum(Element* row, std::int64_t stride, const Body& body) {
        row += row_ * stride;
#pragma GCC unroll 8
        for (int r = 0; r < rows; ++r, row += stride) {
#pragma GCC unroll 8
            for (int v = 0; v < vectors; ++v) {
                if (whole || !masked_loads || v + 1 < vectors) {
                    body(sums_[r][v], WholeVector<T>{v * lanes<T>}, row);
                } else if constexpr (masked_loads) {
                    body(sums_[r][v], last_, row);
                }
            }
        }
    }

    static HWY_INLINE void prefetch_row(const T* row) {
        for (int v = 0; v < vectors * lanes<T>; v += widest_lanes<T>) __builtin_prefetch(row + v);
    }

    const AnyPanel& panel_;
    std::int64_t row_;
    std::int64_t tap_ = 0;
    MatrixView<T> a_ = panel_.a.from(row_, 0);
    const T* b_ = panel_.b;
    std::int64_t b_stride_ = panel_.b_stride;
    PartVector<T> last_{(vectors - 1) * lanes<T>, panel_.width - (vectors - 1) * lanes<T>};
    Vec<T> sums_[rows][vectors];
};

/// Asks for a line for each 16 cycles that a tile of `sums` vectors will take.
template <class T>
HWY_NOINLINE void fetch_for_tile(const Panel<T>& panel, int sums) {
    panel.ahead->fetch(1 + panel.depth * sums * lanes<T> / widest_lanes<T> / 16);
}

template <class T, int rows, int vectors, class AnyPanel>
HWY_INLINE void multiply_tile(const AnyPanel& panel, std::int64_t row) {
    if (panel.ahead) fetch_for_tile(panel, rows * vectors);
    Tile<T, rows, vectors, false, AnyPanel> tile(panel, row);
    for (int r = 0; r < rows && panel.addend == panel.c && panel.depth >= 32; ++r) tile.prefetch_c(r);
    for (std::int64_t left = panel.depth; left > 0; --left) tile.add_term();
    tile.store();
}

/// Covers the rows with the tallest tiles that fit, except that eight rows are better taken as four and four.
template <class T, int vectors, int rows, class AnyPanel>
HWY_NOINLINE void multiply_rows(const AnyPanel& panel, std::int64_t row) {
    for (; row + rows <= panel.rows && (rows != tile_rows || row + 8 != panel.rows); row += rows) {
        multiply_tile<T, rows, vectors>(panel, row);
    }
    if constexpr (rows > 1) {
        if (row < panel.rows) multiply_rows<T, vectors, rows == tile_rows ? 4 : rows / 2>(panel, row);
    }
}

/// The width of the next panel. A last panel of one vector would be slow, so it takes one from the one before.
template <class T>
HWY_INLINE std::int64_t next_width(std::int64_t columns_left) {
    const bool gives = tile_vectors > 2 && ceil_div(columns_left, lanes<T>) == tile_vectors + 1;
    return gives ? panel_width<T> - lanes<T> : std::min(panel_width<T>, columns_left);
}

template <class T, int vectors = tile_vectors, class AnyPanel>
HWY_INLINE void multiply_panel(const AnyPanel& panel) {
    if constexpr (vectors > 1) {
        if (panel.width <= (vectors - 1) * lanes<T>) return multiply_panel<T, vectors - 1>(panel);
    }
    // Tiles of one vector need more rows to have enough independent sums.
    multiply_rows<T, vectors, vectors == 1 ? 8 : tile_rows>(panel, 0);
}

/// A full tile of a product whose operands lie beyond the near caches. Asked for all at once, they would stall it, so
/// it asks for a few lines between its terms: first its own part of `c`, then what the next panel and strip will read.
template <class T>
HWY_NOINLINE void multiply_far_tile(const Panel<T>& panel, std::int64_t row, Lookahead& next_b, Lookahead& next_a) {
    constexpr int terms_between = 8;
    Tile<T, tile_rows, tile_vectors, true> tile(panel, row);
    std::int64_t left = panel.depth;
    for (int turn = 0; left >= terms_between; left -= terms_between, ++turn) {
        if (turn < tile_rows) {
            tile.prefetch_c(turn);
        } else if (!next_b.fetch(4) && !next_a.fetch(4)) {
            break;
        }
#pragma GCC unroll 1
        for (int term = 0; term < terms_between; ++term) tile.add_term_and_prefetch();
    }
    for (; left > 0; --left) tile.add_term_and_prefetch();
    tile.store();
}

/// For a panel of the full width.
template <class T>
HWY_INLINE void multiply_far_panel(const Panel<T>& panel, Lookahead& next_b, Lookahead& next_a) {
    std::int64_t row = 0;
    for (; row + tile_rows <= panel.rows && row + 8 != panel.rows; row += tile_rows)
        multiply_far_tile(panel, row, next_b, next_a);
    if (row < panel.rows) multiply_rows<T, tile_vectors, 4>(panel, row);
}

}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
