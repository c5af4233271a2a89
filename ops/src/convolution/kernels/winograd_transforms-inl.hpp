// The loops behind `WinogradTransforms`.
#include "convolution/kernels/winograd_transforms.hpp"
#include "support/kernels/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

// Each rule is one of the matrices, applied to a row or a column of a tile.

constexpr auto input_rule = [](const auto* x, auto* p) HWY_ATTR {
    p[0] = x[0] - x[2];
    p[1] = x[1] + x[2];
    p[2] = x[2] - x[1];
    p[3] = x[3] - x[1];
};

constexpr auto weight_rule = [](const auto* w, auto* p) HWY_ATTR {
    p[0] = w[0];
    p[1] = (w[0] + w[2] + w[1]) * 0.5;
    p[2] = (w[0] + w[2] - w[1]) * 0.5;
    p[3] = w[2];
};

constexpr auto output_rule = [](const auto* p, auto* y) HWY_ATTR {
    y[0] = p[1] + p[2] + p[0];
    y[1] = p[1] - p[2] + p[3];
};

constexpr auto output_gradient_rule = [](const auto* g, auto* p) HWY_ATTR {
    p[0] = g[0];
    p[1] = g[0] + g[1];
    p[2] = g[0] - g[1];
    p[3] = g[1];
};

constexpr auto weight_gradient_rule = [](const auto* p, auto* w) HWY_ATTR {
    w[0] = (p[1] + p[2]) * 0.5 + p[0];
    w[1] = (p[1] - p[2]) * 0.5;
    w[2] = (p[1] + p[2]) * 0.5 + p[3];
};

/// Applies the rule, which makes `to` numbers of `from`, to the rows and then to the columns of each tile. It writes to
/// whichever of `tile` and `points` is not constant.
template <auto rule, int from, int to, class Element, class Point>
HWY_FLATTEN void transform(Element* const* tile, Point* points, TileRun run) {
    using T = std::remove_const_t<Element>;
    for (std::int64_t at = 0, t = 0; t < run.count; ++t, at += run.step) {
        const auto places =
            std::pair([=](int i) { return tile[i] + 2 * at; }, [=](int i) { return points + at + i * run.stride; });
        const auto source = std::get<std::is_const_v<Element> ? 0 : 1>(places);
        const auto target = std::get<std::is_const_v<Element> ? 1 : 0>(places);
        for (std::int64_t c = 0; c < run.channels; c += lanes<T>) {
            Pack<T> rows[from][to];
            Pack<T> in[from];
            Pack<T> out[to];
#pragma GCC unroll 4
            for (int y = 0; y < from; ++y) {
#pragma GCC unroll 4
                for (int x = 0; x < from; ++x) in[x] = Pack<T>::load(source(y * from + x) + c);
                rule(in, rows[y]);
            }
#pragma GCC unroll 4
            for (int x = 0; x < to; ++x) {
#pragma GCC unroll 4
                for (int y = 0; y < from; ++y) in[y] = rows[y][x];
                rule(in, out);
#pragma GCC unroll 4
                for (int y = 0; y < to; ++y) out[y].store(target(y * to + x) + c);
            }
        }
    }
}

template <class T>
constexpr WinogradTransforms<T> transforms{transform<input_rule, 4, 4>, transform<weight_rule, 3, 4>,
                                           transform<output_rule, 4, 2>, transform<output_gradient_rule, 2, 4>,
                                           transform<weight_gradient_rule, 4, 3>};

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
