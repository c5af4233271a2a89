// Pieces for kernels on Highway. A kernel file includes this once for each instruction set, so the guard toggles.
#if defined(SPOOL_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_SIMD_INL
#undef SPOOL_SIMD_INL
#else
#define SPOOL_SIMD_INL
#endif

#include <hwy/highway.h>

#include <cstring>
#include <spool/detail/map.hpp>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;
template <class T>
inline constexpr std::int64_t lanes = static_cast<std::int64_t>(hn::MaxLanes(Tag<T>()));

/// The lanes of the widest instruction set. A sum that keeps this many partial sums on every set, and folds them
/// in one order, has the same bits on all.
template <class T>
inline constexpr std::int64_t widest_lanes = 64 / sizeof(T);

/// Loads `count` elements, at most a vector's worth, and zeros in the other lanes.
template <class T>
HWY_INLINE Vec<T> load_first(const T* from, std::int64_t count) {
    const Tag<T> d;
#if HWY_TARGET <= HWY_AVX2 && HWY_ARCH_X86
    // Only AVX-512 promises that masked lanes never fault. Within one page they cannot.
    if (HWY_TARGET != HWY_AVX2 || (count > 0 && reinterpret_cast<std::uintptr_t>(from) % 4096 <= 4096 - 32)) {
        return hn::MaskedLoad(hn::FirstN(d, static_cast<std::size_t>(count)), d, from);
    }
#endif
    HWY_ALIGN T buffer[lanes<T>] = {};
    std::memcpy(buffer, from, static_cast<std::size_t>(count) * sizeof(T));
    return hn::Load(d, buffer);
}

/// Stores the first `count` lanes.
template <class T>
HWY_INLINE void store_first(Vec<T> value, T* to, std::int64_t count) {
    const Tag<T> d;
#if HWY_TARGET <= HWY_AVX3 && HWY_ARCH_X86
    hn::BlendedStore(value, hn::FirstN(d, static_cast<std::size_t>(count)), d, to);
#else
    HWY_ALIGN T buffer[lanes<T>];
    hn::Store(value, d, buffer);
    for (std::int64_t i = 0; i < lanes<T>; ++i) {
        if (i < count) to[i] = buffer[i];
    }
#endif
}

/// Loads and stores one whole vector at an offset.
template <class T>
struct WholeVector {
    std::int64_t at;
    HWY_INLINE Vec<T> load(const T* array) const { return hn::LoadU(Tag<T>(), array + at); }
    HWY_INLINE void store(Vec<T> value, T* array) const { hn::StoreU(value, Tag<T>(), array + at); }
};

/// The same for the elements that are left at the end of an array.
template <class T>
struct PartVector {
    std::int64_t at;
    std::int64_t count;
    HWY_INLINE Vec<T> load(const T* array) const { return load_first(array + at, count); }
    HWY_INLINE void store(Vec<T> value, T* array) const { store_first(value, array + at, count); }
};

/// Runs `body(part)` over `count` elements: `part.store(hn::Neg(part.load(x)), y)`.
template <class T, class Body>
HWY_INLINE void for_vectors(std::int64_t count, const Body& body) {
    std::int64_t at = 0;
    for (; at + lanes<T> <= count; at += lanes<T>) body(WholeVector<T>{at});
    if (at < count) body(PartVector<T>{at, count - at});
}

/// Adds up an array of partial sums pairwise, in a fixed order.
template <class T, std::size_t count>
HWY_INLINE T fold_sums(T (&partial)[count]) {
    for (std::size_t half = count / 2; half > 0; half /= 2) {
        for (std::size_t i = 0; i < half; ++i) partial[i] += partial[i + half];
    }
    return partial[0];
}

/// The same for the lanes of one vector.
template <class D>
HWY_INLINE hn::TFromD<D> fold_lanes(D /*tag*/, hn::Vec<D> partial) {
#if HWY_TARGET != HWY_SCALAR
    if constexpr (hn::MaxLanes(D()) > 1) {
        const hn::Half<D> half;
        return fold_lanes(half, hn::Add(hn::LowerHalf(half, partial), hn::UpperHalf(half, partial)));
    }
#endif
    return hn::GetLane(partial);
}

/// The sum of `term(i)` over [0, count) in the type `Sum`, with the same bits on every instruction set.
template <class Sum, class Term>
HWY_INLINE Sum sum_terms(std::int64_t count, const Term& term) {
    constexpr std::int64_t width = 16;
    Sum partial[width] = {};
    std::int64_t at = 0;
    for (; at + width <= count; at += width) {
#pragma GCC unroll 1  // Left as a loop, it becomes whole vectors.
        for (std::int64_t i = 0; i < width; ++i) partial[i] += static_cast<Sum>(term(at + i));
    }
    Sum total = at > 0 ? fold_sums(partial) : Sum{0};
    for (; at < count; ++at) total += static_cast<Sum>(term(at));
    return total;
}

}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
