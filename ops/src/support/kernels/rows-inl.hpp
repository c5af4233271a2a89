// Sums of one contiguous row. A sum has the same bits on every instruction set.
#if defined(SPOOL_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_ROWS_INL
#undef SPOOL_ROWS_INL
#else
#define SPOOL_ROWS_INL
#endif

#include <algorithm>
#include <spool/detail/simd-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {

template <class T>
HWY_INLINE Vec<T> splat(T value) {
    return hn::Set(Tag<T>(), value);
}

template <class T>
HWY_INLINE hn::Mask<Tag<T>> first_lanes(std::int64_t count) {
    return hn::FirstN(Tag<T>(), static_cast<std::size_t>(count));
}

/// The sum of the vectors `term(part)` over the elements [at, end).
template <class T, class Term>
HWY_INLINE T sum_block(std::int64_t at, std::int64_t end, const Term& term) {
    constexpr int parts = widest_lanes<T> / lanes<T>;
    Vec<T> sums[parts];
#pragma GCC unroll 4
    for (int part = 0; part < parts; ++part) sums[part] = hn::Zero(Tag<T>());
    for (; at + widest_lanes<T> <= end; at += widest_lanes<T>) {
#pragma GCC unroll 2
        for (int part = 0; part < parts; ++part) {
            sums[part] = hn::Add(sums[part], term(WholeVector<T>{at + part * lanes<T>}));
        }
    }
#pragma GCC unroll 2
    for (int part = 0; part < parts; ++part, at += lanes<T>) {
        if (at >= end) break;
        const std::int64_t count = std::min(lanes<T>, end - at);
        sums[part] = hn::Add(sums[part], hn::IfThenElseZero(first_lanes<T>(count), term(PartVector<T>{at, count})));
    }
    for (int half = parts / 2; half > 0; half /= 2) {
        for (int part = 0; part < half; ++part) sums[part] = hn::Add(sums[part], sums[part + half]);
    }
    return fold_lanes(Tag<T>(), sums[0]);
}

/// The same over [0, count). Short blocks join in f64, so that a long row loses no accuracy.
template <class T, class Term>
HWY_INLINE double sum_row(std::int64_t count, const Term& term) {
    constexpr std::int64_t block = 512;
    double total = 0;
    for (std::int64_t at = 0; at < count; at += block) total += sum_block<T>(at, std::min(at + block, count), term);
    return total;
}

}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
