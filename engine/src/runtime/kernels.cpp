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

template <class T>
SumOf<T> sum(const T* values, std::int64_t count) {
    return sum_terms<SumOf<T>>(count, [values](std::int64_t i) HWY_ATTR { return values[i]; });
}

template <class T>
double sum_of_squares(const T* values, std::int64_t count, double factor) {
    return sum_terms<double>(count, [values, factor](std::int64_t i) HWY_ATTR {
        const double scaled = static_cast<double>(values[i]) * factor;
        return scaled * scaled;
    });
}

/// Sums `width` columns with their totals in registers, and leaves the remaining ones to half that width.
template <class T, std::int64_t width = 32>
void sum_columns(const T* values, std::int64_t rows, std::int64_t columns, std::int64_t stride, T* out) {
    std::int64_t first = 0;
    for (; first + width <= columns; first += width) {
        SumOf<T> totals[width] = {};
        for (std::int64_t row = 0; row < rows; ++row) {
            const T* const from = values + row * stride + first;
#pragma GCC unroll 8
            for (std::int64_t c = 0; c < width; ++c) totals[c] += static_cast<SumOf<T>>(from[c]);
        }
        for (std::int64_t c = 0; c < width; ++c) out[first + c] = static_cast<T>(totals[c]);
    }
    if constexpr (width > 1) {
        if (first < columns) sum_columns<T, width / 2>(values + first, rows, columns - first, stride, out + first);
    }
}

template <class T>
constexpr SumKernels<T> sum_kernels{sum<T>, sum_columns<T>, sum_of_squares<T>};

constexpr EngineKernels kernels{.add = combine<Add>,
                                .mul = combine<Mul>,
                                .mul_twice = mul_twice,
                                .scale = scale,
                                .sums = {sum_kernels<float>, sum_kernels<double>, sum_kernels<std::int64_t>}};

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
