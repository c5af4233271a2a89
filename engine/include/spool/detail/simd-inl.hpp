// Pieces for kernels on Highway. A kernel file names itself, and this header compiles it for each instruction set:
//
//     #define HWY_TARGET_INCLUDE "runtime/kernels.cpp"
//     #include <spool/detail/simd-inl.hpp>
//     ...the kernels and a table of them, in `HWY_NAMESPACE`...
//     SPOOL_DISPATCH(engine_kernels, kernels)
//
// So the guard toggles. Other `-inl` headers have none, and a file includes each of them once.
#include <spool/detail/simd_targets.hpp>
// It reads that choice.
#include <hwy/foreach_target.h>

#if defined(SPOOL_SIMD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_SIMD_INL
#undef SPOOL_SIMD_INL
#else
#define SPOOL_SIMD_INL
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>
#include <spool/detail/map.hpp>

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarators and templates.
#undef SPOOL_CHOOSE
#if HWY_ONCE
#define SPOOL_CHOOSE(name, declarator) \
    HWY_EXPORT(name);                  \
    decltype(*HWY_STATIC_DISPATCH(name)()) declarator { return *HWY_DYNAMIC_DISPATCH(name)(); }
#else
#define SPOOL_CHOOSE(name, declarator)
#endif
#define SPOOL_EXPORT(name, declarator, table) \
    namespace spool::detail {                 \
    namespace HWY_NAMESPACE {                 \
    static auto* name() { return &(table); }  \
    }                                         \
    SPOOL_CHOOSE(name, declarator)            \
    }

/// Defines `accessor()`, which gives the file's `table` for the best instruction set that the processor has.
#define SPOOL_DISPATCH(accessor, table) SPOOL_EXPORT(accessor##_table, accessor(), table)
/// Defines `accessor(float)` and `accessor(double)`, for a table that is a template.
#define SPOOL_DISPATCH_FLOATS(accessor, table)                  \
    SPOOL_EXPORT(accessor##_f32, accessor(float), table<float>) \
    SPOOL_EXPORT(accessor##_f64, accessor(double), table<double>)
// NOLINTEND(bugprone-macro-parentheses)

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
        return fold_lanes(half, hn::LowerHalf(half, partial) + hn::UpperHalf(half, partial));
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
            sums[part] = sums[part] + term(WholeVector<T>{at + part * lanes<T>});
        }
    }
#pragma GCC unroll 2
    for (int part = 0; part < parts; ++part, at += lanes<T>) {
        if (at >= end) break;
        const std::int64_t count = std::min(lanes<T>, end - at);
        sums[part] = sums[part] + hn::IfThenElseZero(first_lanes<T>(count), term(PartVector<T>{at, count}));
    }
    for (int half = parts / 2; half > 0; half /= 2) {
        for (int part = 0; part < half; ++part) sums[part] = sums[part] + sums[part + half];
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
