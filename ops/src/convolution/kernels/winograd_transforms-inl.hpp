// The loops behind `WinogradTransforms`.
#include <spool/detail/simd-inl.hpp>

#include "convolution/kernels/winograd_transforms.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

template <class V>
HWY_INLINE V half_of(V value) {
    return value * hn::Set(hn::DFromV<V>(), 0.5);
}

// Each rule is one of the matrices, applied to a row or a column of a tile.

struct InputRule {
    static constexpr int from = 4, to = 4;
    template <class V>
    static HWY_INLINE void apply(const V* x, V* p) {
        p[0] = x[0] - x[2];
        p[1] = x[1] + x[2];
        p[2] = x[2] - x[1];
        p[3] = x[3] - x[1];
    }
};

struct WeightRule {
    static constexpr int from = 3, to = 4;
    template <class V>
    static HWY_INLINE void apply(const V* w, V* p) {
        const V ends = w[0] + w[2];
        p[0] = w[0];
        p[1] = half_of(ends + w[1]);
        p[2] = half_of(ends - w[1]);
        p[3] = w[2];
    }
};

struct OutputRule {
    static constexpr int from = 4, to = 2;
    template <class V>
    static HWY_INLINE void apply(const V* p, V* y) {
        y[0] = p[1] + p[2] + p[0];
        y[1] = p[1] - p[2] + p[3];
    }
};

struct OutputGradientRule {
    static constexpr int from = 2, to = 4;
    template <class V>
    static HWY_INLINE void apply(const V* g, V* p) {
        p[0] = g[0];
        p[1] = g[0] + g[1];
        p[2] = g[0] - g[1];
        p[3] = g[1];
    }
};

struct WeightGradientRule {
    static constexpr int from = 4, to = 3;
    template <class V>
    static HWY_INLINE void apply(const V* p, V* w) {
        const V middle = half_of(p[1] + p[2]);
        w[0] = middle + p[0];
        w[1] = half_of(p[1] - p[2]);
        w[2] = middle + p[3];
    }
};

/// Applies the rule to the rows and then to the columns of a tile, whose element `i` is read at `source(i)`.
template <class Rule, class T, class Source, class Target>
HWY_INLINE void transform(std::int64_t channels, const Source& source, const Target& target) {
    const Tag<T> d;
    for (std::int64_t c = 0; c < channels; c += lanes<T>) {
        Vec<T> rows[Rule::from][Rule::to];
        Vec<T> in[Rule::from];
        Vec<T> out[Rule::to];
#pragma GCC unroll 4
        for (int y = 0; y < Rule::from; ++y) {
#pragma GCC unroll 4
            for (int x = 0; x < Rule::from; ++x) in[x] = hn::LoadU(d, source(y * Rule::from + x) + c);
            Rule::apply(in, rows[y]);
        }
#pragma GCC unroll 4
        for (int x = 0; x < Rule::to; ++x) {
#pragma GCC unroll 4
            for (int y = 0; y < Rule::from; ++y) in[y] = rows[y][x];
            Rule::apply(in, out);
#pragma GCC unroll 4
            for (int y = 0; y < Rule::to; ++y) hn::StoreU(out[y], d, target(y * Rule::to + x) + c);
        }
    }
}

template <class Rule, class T>
void into(const T* const* tile, T* points, TileRun run) {
    for (std::int64_t at = 0, t = 0; t < run.count; ++t, at += run.step) {
        transform<Rule, T>(
            run.channels, [=](int i) { return tile[i] + 2 * at; }, [=](int i) { return points + at + i * run.stride; });
    }
}

template <class Rule, class T>
void back(const T* points, T* const* tile, TileRun run) {
    for (std::int64_t at = 0, t = 0; t < run.count; ++t, at += run.step) {
        transform<Rule, T>(
            run.channels, [=](int i) { return points + at + i * run.stride; }, [=](int i) { return tile[i] + 2 * at; });
    }
}

template <class T>
constexpr WinogradTransforms<T> transforms{into<InputRule, T>, into<WeightRule, T>, back<OutputRule, T>,
                                           into<OutputGradientRule, T>, back<WeightGradientRule, T>};

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
