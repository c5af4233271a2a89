#include "runtime/kernels.hpp"

#define HWY_TARGET_INCLUDE "runtime/kernels.cpp"
#include <spool/detail/simd-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

template <bool adds, class T>
HWY_INLINE void combine_as(const MapChunk& chunk) {
    const auto apply = [](Vec<T> x, Vec<T> y) HWY_ATTR { return adds ? x + y : x * y; };
    const T* const a = static_cast<const T*>(chunk.in[0]);
    const T* const b = static_cast<const T*>(chunk.in[1]);
    T* const out = static_cast<T*>(chunk.out[0]);
    if (chunk.count == 1) {  // A masked store would stall the next op's load.
        *out = hn::GetLane(apply(splat(*a), splat(*b)));
        return;
    }
    for_vectors<T>(chunk.count, [&](auto part) HWY_ATTR { part.store(apply(part.load(a), part.load(b)), out); });
}

template <class T>
HWY_INLINE void mul_twice_as(const MapChunk chunk) {
    for_vectors<T>(chunk.count, [&](auto part) HWY_ATTR {
        const auto load = [&](int k) HWY_ATTR { return part.load(static_cast<const T*>(chunk.in[k])); };
        const Vec<T> products[] = {load(0) * load(1), load(0) * load(2)};
        if (chunk.out[0]) part.store(products[0], static_cast<T*>(chunk.out[0]));
        if (chunk.out[1]) part.store(products[1], static_cast<T*>(chunk.out[1]));
    });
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

template <auto on_floats, auto on_doubles>
void by_type(const MapChunk& chunk) {
    chunk.dtype == DType::f32 ? on_floats(chunk) : on_doubles(chunk);
}

template <class T>
struct Sums {
    using Index = std::int64_t;
    using Sum = typename SumKernels<T>::Sum;
    using Out = typename SumKernels<T>::Out;

    static HWY_NOINLINE Sum sum(const T* values, Index count) {
        return sum_terms<Sum>(count, [values](Index i) HWY_ATTR { return values[i]; });
    }

    static double sum_of_squares(const T* values, Index count, double factor) {
        return sum_terms<double>(count, [values, factor](Index i) HWY_ATTR {
            const double scaled = static_cast<double>(values[i]) * factor;
            return scaled * scaled;
        });
    }

    /// With a constant size, the loop over the rows vectorizes.
    static HWY_INLINE void sum_short_rows(const T* values, Index rows, auto size, Out* HWY_RESTRICT out) {
        for (Index row = 0; row < rows; ++row) {
            Sum total = 0;
            for (Index i = 0; i < size % 16; ++i) total += static_cast<Sum>(values[row * size + i]);
            out[row] = static_cast<Out>(total);
        }
    }

    static void sum_rows(const T* values, Index rows, Index size, Out* out) {
        if constexpr (std::is_floating_point_v<T>) {
            if (size == 2) return sum_short_rows(values, rows, std::integral_constant<Index, 2>(), out);
            if (size == 3) return sum_short_rows(values, rows, std::integral_constant<Index, 3>(), out);
            if (size == 4) return sum_short_rows(values, rows, std::integral_constant<Index, 4>(), out);
            if (size < 16) return sum_short_rows(values, rows, size, out);
        }
        for (Index row = 0; row < rows; ++row) out[row] = static_cast<Out>(sum(values + row * size, size));
    }

    /// Reads the rows in their order, a few at a time to touch the totals less often.
    static HWY_NOINLINE void add_rows(const T* values, Index rows, Index columns, Index stride,
                                      Sum* HWY_RESTRICT totals) {
        const auto at = [&](Index row, Index c) HWY_ATTR { return static_cast<Sum>(values[row * stride + c]); };
        for (; std::is_floating_point_v<T> && rows >= 4; rows -= 4, values += 4 * stride) {
            for (Index c = 0; c < columns; ++c) totals[c] += (at(0, c) + at(1, c)) + (at(2, c) + at(3, c));
        }
        for (; rows > 0; --rows, values += stride) {
            for (Index c = 0; c < columns; ++c) totals[c] += at(0, c);
        }
    }

    static void sum_columns(const T* values, Index rows, Index columns, Index stride, Out* out) {
        // Narrow rows are joined end to end, so that they fill whole vectors.
        const Index joined = stride < 32 && rows >= 32 ? 16 : 1;
        const Index width = joined * columns;
        const Index rest = rows % joined;
        HWY_ALIGN Sum totals[max_summed_columns];
        std::fill_n(totals, width, Sum{0});
        add_rows(values, rows / joined, width, joined * stride, totals);
        if (rest > 0) add_rows(values + (rows - rest) * stride, 1, rest * columns, 0, totals);
        for (Index half = width / 2; half >= columns; half /= 2) {
            for (Index c = 0; c < half; ++c) totals[c] += totals[half + c];
        }
        for (Index c = 0; c < columns; ++c) out[c] = static_cast<Out>(totals[c]);
    }

    static constexpr SumKernels<T> kernels() {
        SumKernels<T> all{sum, sum_rows, sum_columns, nullptr};
        if constexpr (std::is_floating_point_v<T>) all.sum_of_squares = sum_of_squares;
        return all;
    }
};

constexpr EngineKernels kernels{.add = by_type<combine_as<true, float>, combine_as<true, double>>,
                                .mul = by_type<combine_as<false, float>, combine_as<false, double>>,
                                .mul_twice = by_type<mul_twice_as<float>, mul_twice_as<double>>,
                                .scale = by_type<scale_as<float>, scale_as<double>>,
                                .repeat = repeat,
                                .copy_rows = copy_rows<>,
                                .sums = {Sums<float>::kernels(), Sums<double>::kernels(), Sums<std::int64_t>::kernels(),
                                         Sums<std::uint8_t>::kernels()}};

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

SPOOL_DISPATCH(engine_kernels, kernels)
