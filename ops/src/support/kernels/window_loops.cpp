#include "support/kernels/window_loops.hpp"

#include <limits>
#include <spool/detail/parallel.hpp>

#include "support/kernels/unfolding.hpp"

#define HWY_TARGET_INCLUDE "support/kernels/window_loops.cpp"
#include "support/kernels/gemm_tiles-inl.hpp"
#include "support/kernels/transpose-inl.hpp"
#include "support/kernels/unfolding-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

/// Taps that are summed in registers before they join the output. It fixes the rounding on every target.
constexpr Index tap_block = 192;

template <class T>
void weigh(const TapArrays<T>& taps, Index rows, const T* weights, const T* bias, Rows<T> out) {
    const Index count = std::ssize(taps.offsets);
    // With few taps the stores set the pace, and they are fastest along few rows at a time.
    const Index row_block = count <= 32 ? tile_rows : rows;
    TapPanel<T> panel{};
    panel.c_stride = panel.addend_stride = out.stride;
    panel.sign = 1;
    for (Index top = 0; top < rows; top += row_block) {
        panel.rows = std::min(row_block, rows - top);
        for (Index tap = 0; tap < count; tap += tap_block) {
            panel.depth = std::min(tap_block, count - tap);
            panel.a = {weights + top * count + tap, count, 1};
            panel.b_offsets = taps.offsets.data() + tap;
            panel.row_bias = bias && tap == 0 ? bias + top : nullptr;
            for (Index column = 0; column < taps.length; column += panel.width) {
                const bool wide = rows == 1 && column + row_vectors * lanes<T> <= taps.length;
                panel.width = wide ? row_vectors * lanes<T> : next_width<T>(taps.length - column);
                panel.b = taps.data + column;
                panel.c = out[top] + column;
                panel.addend = tap > 0 ? panel.c : nullptr;
                wide ? multiply_rows<T, row_vectors, 1>(panel, 0) : multiply_panel<T>(panel);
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
            hn::Store(accumulate ? sum[v] + hn::Load(d, out) : sum[v], d, out);
        }
    }
}

/// Adds up the widest vector's worth of partial sums, pairwise.
template <class T>
HWY_INLINE T fold_line(T* partial) {
    const Tag<T> d;
    for (Index half = widest_lanes<T> / 2; half >= lanes<T>; half /= 2) {
        for (Index i = 0; i < half; i += lanes<T>) {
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
    const Index length = taps.length;
    const T* arrays[count];
    for (int i = 0; i < count; ++i) arrays[i] = taps.data + taps.offsets[first + i];
    HWY_ALIGN T partial[count][widest_lanes<T>];
#pragma GCC unroll 1
    for (Index lane = 0; lane < widest_lanes<T>; lane += lanes<T>) {
        Vec<T> sums[count];
#pragma GCC unroll 8
        for (int i = 0; i < count; ++i) sums[i] = hn::Zero(d);
        Index at = lane;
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
    return sum_terms<T>(taps.length, [values](Index i) HWY_ATTR { return values[i]; });
}

template <class T>
void maximize(const TapArrays<T>& taps, const T* labels, T* largest, T* winners) {
    const Tag<T> d;
    const T* const data = taps.data;
    const auto offsets = taps.offsets;
    for_vectors<T>(taps.length, [&](auto part) HWY_ATTR {
        Vec<T> best = hn::LoadU(d, data + offsets[0] + part.at);
        Vec<T> winner = hn::LoadU(d, labels + offsets[0] + part.at);
        for (const Index offset : offsets.subspan(1)) {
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
HWY_INLINE void blend_by(D d, const BandMatrix<T>& bands, const T* in, T* out, Index length) {
    constexpr auto width = static_cast<Index>(hn::MaxLanes(D()));
    const T one = 1;
    const T* weights = bands.weights.empty() ? &one : bands.weights.data();
    const Index weight_step = bands.weights.empty() ? 0 : 1;
    for (const Interval rows : bands.runs) {
        for (Index next = 0; next < length; next += vectors * width) {
            const Index at = std::min(next, length - vectors * width);
            hn::Vec<D> sums[vectors];
#pragma GCC unroll 8
            for (int v = 0; v < vectors; ++v) sums[v] = hn::Zero(d);
            for (Index r = 0; r < rows.size(); ++r) {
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
void blend(const BandMatrix<T>& bands, const T* in, T* out, Index length) {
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
