#include "runtime/kernels.hpp"

#include <spool/detail/simd_targets.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/kernels.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <spool/detail/simd-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

struct Add {
    static HWY_INLINE auto apply(auto a, auto b) { return hn::Add(a, b); }
};

struct Mul {
    static HWY_INLINE auto apply(auto a, auto b) { return hn::Mul(a, b); }
};

template <class Function, class T>
HWY_INLINE void combine_as(const MapChunk& chunk) {
    const T* const a = static_cast<const T*>(chunk.in[0]);
    const T* const b = static_cast<const T*>(chunk.in[1]);
    T* const out = static_cast<T*>(chunk.out[0]);
    if (chunk.count == 1) {  // A masked store would stall the next op's load.
        *out = hn::GetLane(Function::apply(hn::Set(Tag<T>(), *a), hn::Set(Tag<T>(), *b)));
        return;
    }
    for_vectors<T>(chunk.count,
                   [&](auto part) HWY_ATTR { part.store(Function::apply(part.load(a), part.load(b)), out); });
}

template <class Function>
void combine(const MapChunk& chunk) {
    chunk.dtype == DType::f32 ? combine_as<Function, float>(chunk) : combine_as<Function, double>(chunk);
}

template <class T>
HWY_INLINE void mul_twice_as(const MapChunk chunk) {
    for_vectors<T>(chunk.count, [&](auto part) HWY_ATTR {
        const auto load = [&](int k) HWY_ATTR { return part.load(static_cast<const T*>(chunk.in[k])); };
        const Vec<T> products[] = {hn::Mul(load(0), load(1)), hn::Mul(load(0), load(2))};
        if (chunk.out[0]) part.store(products[0], static_cast<T*>(chunk.out[0]));
        if (chunk.out[1]) part.store(products[1], static_cast<T*>(chunk.out[1]));
    });
}

void mul_twice(const MapChunk& chunk) {
    chunk.dtype == DType::f32 ? mul_twice_as<float>(chunk) : mul_twice_as<double>(chunk);
}

void repeat(const void* element, std::size_t bytes, std::int64_t count, void* to) {
    const auto spread = [&]<class Unit>(Unit unit) {
        std::memcpy(&unit, element, sizeof unit);
        return unit * (~std::uint64_t{0} / static_cast<Unit>(-1));
    };
    const std::uint64_t word = bytes == 4   ? spread(std::uint32_t{})
                               : bytes == 8 ? spread(std::uint64_t{})
                               : bytes == 2 ? spread(std::uint16_t{})
                                            : spread(std::uint8_t{});
    const Tag<std::uint64_t> d;
    const std::int64_t words = (count * static_cast<std::int64_t>(bytes) + 7) / 8;
#pragma GCC unroll 4
    for (std::int64_t at = 0; at < words; at += lanes<std::uint64_t>)
        hn::StoreU(hn::Set(d, word), d, static_cast<std::uint64_t*>(to) + at);
}

/// In the widest blocks that fit a row. The last one may overlap the one before it.
template <std::int64_t block = std::max<std::int64_t>(lanes<std::uint8_t>, 16)>
void copy_rows(std::byte* to, std::int64_t to_step, const std::byte* from, std::int64_t from_step, std::int64_t rows,
               std::int64_t bytes) {
    if constexpr (block > 16) {
        if (bytes < block) return copy_rows<block / 2>(to, to_step, from, from_step, rows, bytes);
    }
    typedef char Block __attribute__((vector_size(block), aligned(1), may_alias));
    for (; rows > 0; --rows, to += to_step, from += from_step) {
        const auto copy = [&](std::int64_t at) HWY_ATTR {
            *reinterpret_cast<Block*>(to + at) = *reinterpret_cast<const Block*>(from + at);
        };
        for (std::int64_t at = 0; at < bytes - block; at += block) copy(at);
        copy(bytes - block);
    }
}

/// In `double`, so that a factor outside the range of `float` still gives the right product.
template <class T>
void scale_as(const MapChunk& chunk) {
    const double factor = *static_cast<const double*>(chunk.context);
    const T* const in = static_cast<const T*>(chunk.in[0]);
    T* const out = static_cast<T*>(chunk.out[0]);
    const std::int64_t count = chunk.count;
    for (std::int64_t i = 0; i < count; ++i) out[i] = static_cast<T>(in[i] * factor);
}

void scale(const MapChunk& chunk) { chunk.dtype == DType::f32 ? scale_as<float>(chunk) : scale_as<double>(chunk); }

constexpr EngineKernels kernels{.add = combine<Add>,
                                .mul = combine<Mul>,
                                .mul_twice = mul_twice,
                                .scale = scale,
                                .repeat = repeat,
                                .copy_rows = copy_rows<>};

const EngineKernels* table() { return &kernels; }

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail {

HWY_EXPORT(table);
const EngineKernels& engine_kernels() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace spool::detail
#endif
