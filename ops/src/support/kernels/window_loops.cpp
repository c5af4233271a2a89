#include "support/kernels/window_loops.hpp"

#include <limits>
#include <spool/detail/parallel.hpp>

#include "support/kernels/lookahead.hpp"
#include "support/kernels/unfolding.hpp"

#define HWY_TARGET_INCLUDE "support/kernels/window_loops.cpp"
#include "support/kernels/transpose-inl.hpp"
#include "support/kernels/unfolding-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

// A tile of the output lives in registers: 24 of AVX-512's 32, or 12 of 16 elsewhere.
constexpr int tile_rows = 6;
constexpr int tile_vectors = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3 ? 4 : 2;

/// Taps that are summed in registers before they join the output. It fixes the rounding on every target.
constexpr std::int64_t tap_block = 192;

/// A few vectors' worth of positions, one block of taps, and a few rows.
template <class T>
struct TapTile {
    const T* taps;
    std::span<const std::int64_t> offsets;
    const T* weights;
    std::int64_t weight_stride;
    const T* bias;
    bool accumulate;
    T* out;
    std::int64_t out_stride;
    T* last;  // The last vector of each row has a place of its own, so that a tile needs no partial stores.
    std::int64_t last_stride;
};

template <class T, int rows, int vectors>
HWY_NOINLINE void weigh_tile(const TapTile<T>& tile) {
    const Tag<T> d;
    Vec<T> sums[rows][vectors];
#pragma GCC unroll 32
    for (int i = 0; i < rows * vectors; ++i) sums[i / vectors][i % vectors] = hn::Set(d, tile.bias[i / vectors]);

    const std::int64_t weight_stride = tile.weight_stride;
    const T* weight = tile.weights;
    for (const std::int64_t offset : tile.offsets) {
        Vec<T> values[vectors];
#pragma GCC unroll 8
        for (int v = 0; v < vectors; ++v) values[v] = hn::LoadU(d, tile.taps + offset + v * lanes<T>);
#pragma GCC unroll 8
        for (int r = 0; r < rows; ++r) {
            const Vec<T> factor = hn::Set(d, weight[r * weight_stride]);
#pragma GCC unroll 8
            for (int v = 0; v < vectors; ++v) sums[r][v] = hn::MulAdd(factor, values[v], sums[r][v]);
        }
        ++weight;
    }

    const auto place = [out = tile.out, out_stride = tile.out_stride, last = tile.last, last_stride = tile.last_stride](
                           int r, int v) {
        return v + 1 < vectors ? out + r * out_stride + v * lanes<T> : last + r * last_stride;
    };
    if (tile.accumulate) {
#pragma GCC unroll 32
        for (int i = 0; i < rows * vectors; ++i) {
            Vec<T>& sum = sums[i / vectors][i % vectors];
            sum = sum + hn::LoadU(d, place(i / vectors, i % vectors));
        }
    }
#pragma GCC unroll 32
    for (int i = 0; i < rows * vectors; ++i) {
        hn::StoreU(sums[i / vectors][i % vectors], d, place(i / vectors, i % vectors));
    }
}

/// For tiles of 1, 2, 4 or 6 rows.
template <class T, int vectors = tile_vectors>
HWY_INLINE auto tile_kernel(std::int64_t rows, std::int64_t needed_vectors) {
    if constexpr (vectors > 1) {
        if (needed_vectors < vectors) return tile_kernel<T, vectors - 1>(rows, needed_vectors);
    }
    static constexpr void (*kernels[])(const TapTile<T>&) = {weigh_tile<T, 1, vectors>, weigh_tile<T, 2, vectors>,
                                                             weigh_tile<T, 4, vectors>, weigh_tile<T, 6, vectors>};
    return kernels[rows / 2];
}

/// The height of the next tile. Eight rows are better cut in halves than into six and two.
constexpr std::int64_t rows_to_take(std::int64_t left) {
    return left >= tile_rows && left != 8 ? tile_rows : left >= 4 ? 4 : left >= 2 ? 2 : 1;
}

template <class T>
void weigh(const TapArrays<T>& taps, const WeightedRows<T>& weighted) {
    static constexpr T no_bias[tile_rows] = {};
    const auto [rows, weights, bias, out, out_stride, upcoming] = weighted;
    const std::int64_t count = std::ssize(taps.offsets);
    const std::int64_t vectors = ceil_div(taps.length, lanes<T>);
    const std::int64_t ragged = taps.length % lanes<T>;
    const Scratch<T> ends(ragged == 0 ? 0 : rows * lanes<T>);
    const std::int64_t tiles = ceil_div(rows, tile_rows) * ceil_div(count, tap_block) * ceil_div(vectors, tile_vectors);
    Lookahead ahead;
    ahead.add<T>({upcoming.data(), 0, 1}, 1, std::ssize(upcoming));
    const std::int64_t lines_for_tile = ceil_div(std::ssize(upcoming) / tiles, widest_lanes<T>);
    // With few taps the stores set the pace, and they are fastest along few rows at a time.
    const std::int64_t row_block = count <= 32 ? tile_rows : rows;
    for (std::int64_t top = 0; top < rows; top += row_block) {
        const std::int64_t bottom = std::min(top + row_block, rows);
        for (std::int64_t tap = 0; tap < count; tap += tap_block) {
            const auto offsets = taps.offsets.subspan(tap, std::min(tap_block, count - tap));
            for (std::int64_t done = 0, width = 0; done < vectors; done += width) {
                // A last panel of one vector would be slow, so it takes one from the panel before.
                const std::int64_t left = vectors - done;
                width = tile_vectors > 2 && left == tile_vectors + 1 ? 3 : std::min<std::int64_t>(left, tile_vectors);
                const bool spills = ragged > 0 && width == left;
                for (std::int64_t row = top, height = 0; row < bottom; row += height) {
                    height = rows_to_take(bottom - row);
                    T* const first = out + row * out_stride + done * lanes<T>;
                    ahead.fetch(lines_for_tile);
                    tile_kernel<T>(height,
                                   width)({.taps = taps.data + done * lanes<T>,
                                           .offsets = offsets,
                                           .weights = weights + row * count + tap,
                                           .weight_stride = count,
                                           .bias = tap == 0 && bias ? bias + row : no_bias,
                                           .accumulate = tap > 0,
                                           .out = first,
                                           .out_stride = out_stride,
                                           .last = spills ? &ends[row * lanes<T>] : first + (width - 1) * lanes<T>,
                                           .last_stride = spills ? lanes<T> : out_stride});
                }
            }
        }
    }
    for (std::int64_t row = 0; ragged > 0 && row < rows; ++row) {
        store_first(hn::Load(Tag<T>(), &ends[row * lanes<T>]), out + row * out_stride + taps.length - ragged, ragged);
    }
}

template <class T>
void sum_pairs(const SparseSums& sums, const T* a, const T* b, T* out, bool accumulate) {
    const Tag<T> d;
    constexpr int vectors = pair_width<T> / lanes<T>;
    const SparseSums::Pair* pair = sums.pairs.data();
    for (const std::int32_t end : sums.ends) {
        Vec<T> sum[vectors];
#pragma GCC unroll 8
        for (int v = 0; v < vectors; ++v) sum[v] = hn::Zero(d);
        for (const SparseSums::Pair* const last = sums.pairs.data() + end; pair < last; ++pair) {
#pragma GCC unroll 8
            for (int v = 0; v < vectors; ++v) {
                sum[v] = hn::MulAdd(hn::Load(d, a + pair->a + v * lanes<T>), hn::Load(d, b + pair->b + v * lanes<T>),
                                    sum[v]);
            }
        }
#pragma GCC unroll 8
        for (int v = 0; v < vectors; ++v, out += lanes<T>) {
            hn::Store(accumulate ? sum[v] + hn::Load(d, out) : sum[v], d, out);
        }
    }
}

/// Adds up the widest vector's worth of partial sums, pairwise.
template <class T>
HWY_INLINE T fold_line(T* partial) {
    const Tag<T> d;
    for (std::int64_t half = widest_lanes<T> / 2; half >= lanes<T>; half /= 2) {
        for (std::int64_t i = 0; i < half; i += lanes<T>) {
            hn::Store(hn::Load(d, partial + i) + hn::Load(d, partial + half + i), d, partial + i);
        }
    }
    return fold_lanes(d, hn::Load(d, partial));
}

/// The dot products of `values` with `count` arrays. Narrower targets take the widest one's lanes in several passes,
/// which keeps its order of addition.
template <class T, int count>
HWY_NOINLINE void dot_with_taps(const TapArrays<T>& taps, std::size_t first, const T* values, T* totals) {
    const Tag<T> d;
    const std::int64_t length = taps.length;
    const T* arrays[count];
    for (int i = 0; i < count; ++i) arrays[i] = taps.data + taps.offsets[first + i];
    HWY_ALIGN T partial[count][widest_lanes<T>];
#pragma GCC unroll 1
    for (std::int64_t lane = 0; lane < widest_lanes<T>; lane += lanes<T>) {
        Vec<T> sums[count];
#pragma GCC unroll 8
        for (int i = 0; i < count; ++i) sums[i] = hn::Zero(d);
        std::int64_t at = lane;
        for (; at + lanes<T> <= length; at += widest_lanes<T>) {
            const Vec<T> value = hn::LoadU(d, values + at);
#pragma GCC unroll 8
            for (int i = 0; i < count; ++i) sums[i] = hn::MulAdd(value, hn::LoadU(d, arrays[i] + at), sums[i]);
        }
        if (at < length) {
            const Vec<T> value = load_first(values + at, length - at);
            const auto inside = hn::FirstN(d, static_cast<std::size_t>(length - at));
#pragma GCC unroll 8
            for (int i = 0; i < count; ++i) {
                sums[i] = hn::MulAdd(value, hn::IfThenElseZero(inside, hn::LoadU(d, arrays[i] + at)), sums[i]);
            }
        }
#pragma GCC unroll 8
        for (int i = 0; i < count; ++i) hn::Store(sums[i], d, partial[i] + lane);
    }
#pragma GCC unroll 1
    for (int i = 0; i < count; ++i) totals[first + i] = fold_line(partial[i]);
}

template <class T>
T correlate(const TapArrays<T>& taps, const T* values, T* sums) {
    std::size_t tap = 0;
    for (; tap + 8 <= taps.offsets.size(); tap += 8) dot_with_taps<T, 8>(taps, tap, values, sums);
    for (; tap + 3 <= taps.offsets.size(); tap += 3) dot_with_taps<T, 3>(taps, tap, values, sums);
    for (; tap < taps.offsets.size(); ++tap) dot_with_taps<T, 1>(taps, tap, values, sums);
    return sum_terms<T>(taps.length, [values](std::int64_t i) HWY_ATTR { return values[i]; });
}

template <class T>
void maximize(const TapArrays<T>& taps, const T* labels, T* largest, T* winners) {
    const Tag<T> d;
    const T* const data = taps.data;
    const auto offsets = taps.offsets;
    for_vectors<T>(taps.length, [&](auto part) HWY_ATTR {
        Vec<T> best = hn::LoadU(d, data + offsets[0] + part.at);
        Vec<T> winner = hn::LoadU(d, labels + offsets[0] + part.at);
        for (const std::int64_t offset : offsets.subspan(1)) {
            const Vec<T> value = hn::LoadU(d, data + offset + part.at);
            const auto wins = hn::Or(hn::Or(hn::Gt(value, best), hn::IsNaN(value)), hn::Lt(winner, hn::Zero(d)));
            best = hn::IfThenElse(wins, value, best);
            winner = hn::IfThenElse(wins, hn::LoadU(d, labels + offset + part.at), winner);
        }
        part.store(best, largest);
        part.store(winner, winners);
    });
}

/// Blends `vectors` vectors of each row at a time. The last of them overlap the ones before.
template <int vectors, class D, class T>
HWY_INLINE void blend_by(D d, const BandMatrix<T>& bands, const T* in, T* out, std::int64_t length) {
    constexpr auto width = static_cast<std::int64_t>(hn::MaxLanes(D()));
    const T one = 1;
    const T* weights = bands.weights ? bands.weights : &one;
    const std::int64_t weight_step = bands.weights ? 1 : 0;
    for (const std::int64_t *bounds = bands.bounds, *end = bounds + 2 * bands.rows; bounds < end; bounds += 2) {
        const Interval rows{bounds[0], bounds[1]};
        for (std::int64_t next = 0; next < length; next += vectors * width) {
            const std::int64_t at = std::min(next, length - vectors * width);
            hn::Vec<D> sums[vectors];
#pragma GCC unroll 8
            for (int v = 0; v < vectors; ++v) sums[v] = hn::Zero(d);
            for (std::int64_t r = 0; r < rows.size(); ++r) {
                const auto weight = hn::Set(d, weights[r * weight_step]);
                const T* const row = in + (rows.begin + r) * length + at;
#pragma GCC unroll 8
                for (int v = 0; v < vectors; ++v) sums[v] = hn::MulAdd(weight, hn::LoadU(d, row + v * width), sums[v]);
            }
#pragma GCC unroll 8
            for (int v = 0; v < vectors; ++v) hn::StoreU(sums[v], d, out + at + v * width);
        }
        weights += rows.size() * weight_step;
        out += length;
    }
}

template <class T>
void blend(const BandMatrix<T>& bands, const T* in, T* out, std::int64_t length) {
    if (length >= 4 * lanes<T>) return blend_by<4>(Tag<T>(), bands, in, out, length);
    if (length >= lanes<T>) return blend_by<1>(Tag<T>(), bands, in, out, length);
    blend_by<1>(hn::CappedTag<T, 1>(), bands, in, out, length);
}

template <class T>
constexpr WindowLoops<T> loops{weigh<T>, sum_pairs<T>,   correlate<T>, maximize<T>,
                               blend<T>, copy_matrix<T>, unfold<T>,    fold<T>};

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

SPOOL_DISPATCH_FLOATS(window_loops, loops)
