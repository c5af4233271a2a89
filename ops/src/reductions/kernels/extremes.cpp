#include <spool/detail/parallel.hpp>
#include <spool/detail/storage.hpp>

#include "reductions/kernels/reductions.hpp"

#define HWY_TARGET_INCLUDE "reductions/kernels/extremes.cpp"
#include <spool/detail/simd-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

/// Whether `offer` is the more extreme number, or the first NaN.
template <Extreme wanted, class T>
HWY_INLINE bool beats(T offer, T best) {
    // NOLINTNEXTLINE(misc-redundant-expression): suits integers too.
    return !(wanted == Extreme::greatest ? offer <= best : offer >= best) && best == best;
}

/// The extreme of a row, the same whichever vector width finds it: zero has no sign, and NaN no payload.
template <Extreme wanted, std::floating_point T>
HWY_INLINE T row_extreme(const T* row, std::int64_t size) {
    const Tag<T> d;
    Vec<T> first = hn::Set(d, row[0]);
    Vec<T> second = first;
    auto unordered = hn::IsNaN(first);
    const auto offer = [&unordered](Vec<T>& best, Vec<T> values) HWY_ATTR {
        unordered = hn::Or(unordered, hn::IsNaN(values));
        best = wanted == Extreme::greatest ? hn::Max(best, values) : hn::Min(best, values);
    };
    std::int64_t at = 0;
    for (; at + 2 * lanes<T> <= size; at += 2 * lanes<T>) {
        offer(first, hn::LoadU(d, row + at));
        offer(second, hn::LoadU(d, row + at + lanes<T>));
    }
    for (; at < size; at += lanes<T>) {
        const std::int64_t count = std::min(size - at, lanes<T>);
        offer(first, hn::IfThenElse(first_lanes<T>(count), load_first(row + at, count), first));
    }
    if (!hn::AllFalse(d, unordered)) return std::numeric_limits<T>::quiet_NaN();
    offer(first, second);
    return hn::GetLane(wanted == Extreme::greatest ? hn::MaxOfLanes(d, first) : hn::MinOfLanes(d, first)) + 0;
}

template <Extreme wanted, std::integral T>
T row_extreme(const T* row, std::int64_t size) {
    T best = row[0];
    for (std::int64_t i = 1; i < size; ++i) best = beats<wanted>(row[i], best) ? row[i] : best;
    return best;
}

/// Where a row first has its extreme. It is there, so the search ends before the zeros that fill the last vector.
template <class T>
HWY_INLINE std::int64_t find_extreme(const T* row, std::int64_t size, T extreme) {
    if constexpr (std::is_floating_point_v<T>) {
        const Tag<T> d;
        for (std::int64_t at = 0;; at += lanes<T>) {
            const Vec<T> values = size - at >= lanes<T> ? hn::LoadU(d, row + at) : load_first(row + at, size - at);
            const auto found = hn::Or(hn::Eq(values, hn::Set(d, extreme)), hn::IsNaN(values));
            if (!hn::AllFalse(d, found)) return at + hn::FindFirstTrue(d, found);
        }
    } else {
        return std::find(row, row + size, extreme) - row;
    }
}

template <Extreme wanted, class T>
void column_extremes(const T* in, std::int64_t rows, std::int64_t columns, std::int64_t step, T* HWY_RESTRICT best,
                     std::int64_t* HWY_RESTRICT indices) {
    std::copy_n(in, columns, best);
    if (indices) std::fill_n(indices, columns, 0);
    for (std::int64_t row = 1; row < rows; ++row) {
        const T* const offers = in + row * step;
        for (std::int64_t i = 0; indices && i < columns; ++i) {
            indices[i] = beats<wanted>(offers[i], best[i]) ? row : indices[i];
        }
        for (std::int64_t i = 0; i < columns; ++i) {
            const T offer = offers[i], held = best[i];
            best[i] = beats<wanted>(offer, held) ? offer : held;
        }
    }
}

/// Searches the lines [begin, end), which count through `outer` and `inner`. `indices` may be null.
template <Extreme wanted, class T>
void search_lines(const T* in, const Around& around, std::int64_t begin, std::int64_t end, T* values,
                  std::int64_t* indices) {
    const std::int64_t size = around.size;
    const std::int64_t inner = around.inner;
    if (inner == 1) {
        for (std::int64_t line = begin; line < end; ++line) {
            const T extreme = row_extreme<wanted>(in + line * size, size);
            if (indices) indices[line] = find_extreme(in + line * size, size, extreme);
            values[line] = extreme;
        }
        return;
    }
    constexpr std::int64_t columns_at_once = 1024;
    for (std::int64_t line = begin; line < end;) {
        const std::int64_t column = line % inner;
        const std::int64_t columns = std::min({end - line, inner - column, columns_at_once});
        column_extremes<wanted>(in + (line - column) * size + column, size, columns, inner, values + line,
                                indices ? indices + line : nullptr);
        line += columns;
    }
}

Tensor search(const Tensor& x, const Around& around, Extreme extreme, const Shape& shape, std::int64_t* indices) {
    const Tensor in = packed(x), values = allocate(shape, x.dtype());
    visit(x.dtype(), [&]<class Stored>(Stored) {
        // Booleans are searched as the bytes that they are.
        using T = std::conditional_t<sizeof(Stored) == 1, std::uint8_t, Stored>;
        const auto lines =
            extreme == Extreme::greatest ? search_lines<Extreme::greatest, T> : search_lines<Extreme::least, T>;
        parallel_for(values.numel(), grain_for(around.size), [&](std::int64_t begin, std::int64_t end) {
            lines(raw<T>(in), around, begin, end, raw_mut<T>(values), indices);
        });
    });
    return values;
}

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

SPOOL_DISPATCH(extreme_search, search)
