#include "support/kernels/window_loops.hpp"

#include <limits>
#include <spool/detail/parallel.hpp>
#include <spool/detail/simd_targets.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "support/kernels/window_loops.cpp"
#include <hwy/foreach_target.h>

#include "support/kernels/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

// A tile of the output lives in registers: 24 of AVX-512's 32, or 12 of 16 elsewhere.
constexpr int tile_rows = 6;
constexpr int tile_vectors = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3 ? 4 : 2;

/// Taps that are summed in registers before they join the output. It fixes the rounding on every target.
constexpr std::int64_t tap_block = 192;

/// Fetches an array into the second-level cache, a few lines at each step.
template <class T>
struct Fetcher {
    std::span<const T> array;
    std::size_t step_size;
    std::size_t done = 0;

    HWY_INLINE void step() {
        for (const std::size_t end = std::min(done + step_size, array.size()); done < end; done += widest_lanes<T>) {
            __builtin_prefetch(array.data() + done, 0, 2);
        }
    }
};

/// A few vectors' worth of positions, and one block of taps.
template <class T>
struct Panel {
    const T* taps;
    std::span<const std::int64_t> offsets;
    const T* weights;
    std::int64_t weight_stride;
    const T* bias;
    bool accumulate;
    T* out;
    std::int64_t out_stride;
    std::int64_t last_lanes;  // Positions in the last vector.
    Fetcher<T>& fetcher;
};

template <class T, int rows, int vectors>
HWY_INLINE void weigh_tile(const Panel<T>& panel, std::int64_t row) {
    const Tag<T> d;
    Vec<T> sums[rows][vectors];
#pragma GCC unroll 32
    for (int i = 0; i < rows * vectors; ++i) {
        sums[i / vectors][i % vectors] = panel.bias ? hn::Set(d, panel.bias[row + i / vectors]) : hn::Zero(d);
    }

    const std::int64_t weight_stride = panel.weight_stride;
    const T* weight = panel.weights + row * weight_stride;
    for (const std::int64_t offset : panel.offsets) {
        Vec<T> values[vectors];
#pragma GCC unroll 8
        for (int v = 0; v < vectors; ++v) values[v] = hn::LoadU(d, panel.taps + offset + v * lanes<T>);
#pragma GCC unroll 8
        for (int r = 0; r < rows; ++r) {
            const Vec<T> factor = hn::Set(d, weight[r * weight_stride]);
#pragma GCC unroll 8
            for (int v = 0; v < vectors; ++v) sums[r][v] = hn::MulAdd(factor, values[v], sums[r][v]);
        }
        ++weight;
    }

    const bool accumulate = panel.accumulate;
    const std::int64_t last_lanes = panel.last_lanes;
    const std::int64_t out_stride = panel.out_stride;
    T* const first = panel.out + row * out_stride;
#pragma GCC unroll 32
    for (int i = 0; i < rows * vectors; ++i) {
        const int v = i % vectors;
        T* const out = first + i / vectors * out_stride;
        const auto finish = [&](auto part, Vec<T> sum)
                                HWY_ATTR { part.store(accumulate ? hn::Add(sum, part.load(out)) : sum, out); };
        if (v + 1 < vectors || last_lanes == lanes<T>) {
            finish(WholeVector<T>{v * lanes<T>}, sums[i / vectors][v]);
        } else {
            finish(PartVector<T>{v * lanes<T>, last_lanes}, sums[i / vectors][v]);
        }
    }
}

/// Covers the rows with the tallest tiles that fit.
template <class T, int vectors, int rows = tile_rows>
HWY_INLINE void weigh_rows(const Panel<T>& panel, std::int64_t row, std::int64_t end) {
    // Eight rows are better cut in halves than into six and two.
    for (; row + rows <= end && (rows != tile_rows || end - row != 8); row += rows) {
        panel.fetcher.step();
        weigh_tile<T, rows, vectors>(panel, row);
    }
    if constexpr (rows > 1) {
        if (row < end) weigh_rows<T, vectors, rows == tile_rows ? 4 : rows / 2>(panel, row, end);
    }
}

template <class T, int vectors = tile_vectors>
HWY_INLINE void weigh_panel(const Panel<T>& panel, std::int64_t needed_vectors, std::int64_t row, std::int64_t end) {
    if constexpr (vectors > 1) {
        if (needed_vectors < vectors) return weigh_panel<T, vectors - 1>(panel, needed_vectors, row, end);
    }
    weigh_rows<T, vectors>(panel, row, end);
}

template <class T>
void weigh(const TapArrays<T>& taps, const WeightedRows<T>& weighted) {
    const auto [rows, weights, bias, out, out_stride, upcoming] = weighted;
    const std::int64_t count = std::ssize(taps.offsets);
    const std::int64_t vectors = ceil_div(taps.length, lanes<T>);
    const std::int64_t tiles = ceil_div(rows, tile_rows) * ceil_div(count, tap_block) * ceil_div(vectors, tile_vectors);
    Fetcher<T> fetcher{upcoming, upcoming.size() / static_cast<std::size_t>(tiles)};
    // With few taps the stores set the pace, and they are fastest along few rows at a time.
    const std::int64_t row_block = count <= 32 ? tile_rows : rows;
    for (std::int64_t row = 0; row < rows; row += row_block) {
        for (std::int64_t tap = 0; tap < count; tap += tap_block) {
            const auto offsets = taps.offsets.subspan(tap, std::min(tap_block, count - tap));
            for (std::int64_t done = 0, width = 0; done < vectors; done += width) {
                // A last panel of one vector would be slow, so it takes one from the panel before.
                const std::int64_t left = vectors - done;
                width = tile_vectors > 2 && left == tile_vectors + 1 ? 3 : std::min<std::int64_t>(left, tile_vectors);
                const Panel<T> panel{.taps = taps.data + done * lanes<T>,
                                     .offsets = offsets,
                                     .weights = weights + tap,
                                     .weight_stride = count,
                                     .bias = tap == 0 ? bias : nullptr,
                                     .accumulate = tap > 0,
                                     .out = out + done * lanes<T>,
                                     .out_stride = out_stride,
                                     .last_lanes = std::min(lanes<T>, taps.length - (done + width - 1) * lanes<T>),
                                     .fetcher = fetcher};
                weigh_panel(panel, width, row, std::min(row + row_block, rows));
            }
        }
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
            hn::Store(accumulate ? hn::Add(sum[v], hn::Load(d, out)) : sum[v], d, out);
        }
    }
}

/// Sums `count` series at once. `add(i, part, sum)` adds one vector of terms of series `i`. Narrower targets keep the
/// widest one's lanes in several vectors, and so its order of addition.
template <class T, int count, class Add>
HWY_INLINE void sum_series(std::int64_t length, T* totals, const Add& add) {
    constexpr int parts = widest_lanes<T> / lanes<T>;
    Vec<T> sums[parts][count];
#pragma GCC unroll 64
    for (int i = 0; i < parts * count; ++i) sums[i / count][i % count] = hn::Zero(Tag<T>());
    std::int64_t at = 0;
    for (; at + widest_lanes<T> <= length; at += widest_lanes<T>) {
#pragma GCC unroll 64
        for (int i = 0; i < parts * count; ++i) {
            Vec<T>& sum = sums[i / count][i % count];
            sum = add(i % count, WholeVector<T>{at + i / count * lanes<T>}, sum);
        }
    }
#pragma GCC unroll 64
    for (int i = 0; i < parts * count; ++i) {
        const std::int64_t first = at + i / count * lanes<T>;
        Vec<T>& sum = sums[i / count][i % count];
        if (first < length) sum = add(i % count, PartVector<T>{first, std::min(lanes<T>, length - first)}, sum);
    }
#pragma GCC unroll 8
    for (int i = 0; i < count; ++i) {
        for (int half = parts / 2; half > 0; half /= 2) {
            for (int part = 0; part < half; ++part) sums[part][i] = hn::Add(sums[part][i], sums[part + half][i]);
        }
        totals[i] = fold_lanes(Tag<T>(), sums[0][i]);
    }
}

template <class T, int count>
HWY_INLINE void correlate_taps(const TapArrays<T>& taps, std::size_t first, const T* values, T* sums) {
    const T* arrays[count];
    for (int i = 0; i < count; ++i) arrays[i] = taps.data + taps.offsets[first + i];
    sum_series<T, count>(taps.length, sums + first, [&](int i, auto part, Vec<T> sum) HWY_ATTR {
        return hn::MulAdd(part.load(values), part.load(arrays[i]), sum);
    });
}

template <class T>
T correlate(const TapArrays<T>& taps, const T* values, T* sums) {
    constexpr int group = 3;
    std::size_t tap = 0;
    for (; tap + group <= taps.offsets.size(); tap += group) correlate_taps<T, group>(taps, tap, values, sums);
    for (; tap < taps.offsets.size(); ++tap) correlate_taps<T, 1>(taps, tap, values, sums);
    T total = 0;
    sum_series<T, 1>(taps.length, &total,
                     [&](int, auto part, Vec<T> sum) HWY_ATTR { return hn::Add(sum, part.load(values)); });
    return total;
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

template <class T>
void copy(MatrixView<T> from, std::int64_t rows, std::int64_t columns, T* to, std::int64_t to_stride) {
    copy_matrix(from, rows, columns, to, to_stride);
}

template <class T>
constexpr WindowLoops<T> loops{weigh<T>, sum_pairs<T>, correlate<T>, maximize<T>, copy<T>};

constexpr std::tuple both_loops{loops<float>, loops<double>};
const auto* window_loop_table() { return &both_loops; }

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail {

HWY_EXPORT(window_loop_table);

template <class T>
const WindowLoops<T>& window_loops() {
    return std::get<WindowLoops<T>>(*HWY_DYNAMIC_DISPATCH(window_loop_table)());
}

template const WindowLoops<float>& window_loops();
template const WindowLoops<double>& window_loops();

}  // namespace spool::detail
#endif
