#include "reductions/kernels/statistics.hpp"

#include <spool/detail/simd_targets.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reductions/kernels/statistics.cpp"
#include <hwy/foreach_target.h>

#include "support/kernels/lines-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

/// An element's deviation is `(x * unit - origin) - offset`, and its derivative is `slope` times that.
enum Note : std::uint8_t { unit_note, origin_note, offset_note, slope_note };

struct Spread {
    template <class T>
    static void apply(Line<T> line) {
        const auto form = *static_cast<const SpreadForm*>(line.context());
        const T* const x = line.in(0);
        const Vec<T> zero = splat<T>(0);
        Vec<T> origin = zero;
        Vec<T> offset = zero;
        const ScaledSquares<T> scaled = squares_in_range(line, x, [&](Vec<T> unit) HWY_ATTR {
            const auto from_origin = [&](auto part) HWY_ATTR { return hn::MulSub(part.load(x), unit, origin); };
            if (form.centered) {
                // Measured from one of its own elements, a constant has no rounding error to pass for a spread.
                origin = hn::Mul(line.get(x), unit);
                offset = hn::Div(line.sum(from_origin), splat(static_cast<T>(line.size())));
            }
            return line.sum([&](auto part) HWY_ATTR {
                const Vec<T> deviation = hn::Sub(from_origin(part), offset);
                return hn::Mul(deviation, deviation);
            });
        });
        const Vec<T> divisor = splat(static_cast<T>(form.divisor));
        const Vec<T> variance = hn::Div(scaled.squares, divisor);
        const Vec<T> root = hn::Sqrt(variance);
        const Vec<T> slope = form.root
                                 ? hn::IfThenZeroElse(hn::Eq(root, zero), hn::Div(splat<T>(1), hn::Mul(root, divisor)))
                                 : hn::Div(hn::Div(splat<T>(2), divisor), scaled.unit);
        line.put(hn::Div(form.root ? root : hn::Div(variance, scaled.unit), scaled.unit), line.out(0));
        line.put(scaled.unit, line.out(1), unit_note);
        line.put(origin, line.out(1), origin_note);
        line.put(offset, line.out(1), offset_note);
        line.put(slope, line.out(1), slope_note);
    }
};

struct SpreadBackward {
    template <class T>
    static void apply(Line<T> line) {
        const T* const x = line.in(0);
        T* const dx = line.out(0);
        const Vec<T> unit = line.get(line.in(1), unit_note);
        const Vec<T> origin = line.get(line.in(1), origin_note);
        const Vec<T> offset = line.get(line.in(1), offset_note);
        const Vec<T> slope = line.get(line.in(1), slope_note);
        const Vec<T> g = line.get(line.in(2));
        line.each([=](auto part) HWY_ATTR {
            const Vec<T> deviation = hn::Sub(hn::MulSub(part.load(x), unit, origin), offset);
            part.store(hn::Mul(hn::Mul(deviation, slope), g), dx);
        });
    }
};

struct TiesBackward {
    template <class T>
    static void apply(Line<T> line) {
        const T* const x = line.in(0);
        T* const dx = line.out(0);
        const Vec<T> best = line.get(line.in(1));
        const auto wins = [=](auto part)
                              HWY_ATTR { return hn::IfThenElseZero(hn::Eq(part.load(x), best), splat<T>(1)); };
        const Vec<T> share = hn::Div(line.get(line.in(2)), line.sum(wins));
        line.each([=](auto part) HWY_ATTR { part.store(hn::Mul(wins(part), share), dx); });
    }
};

constexpr StatisticsKernels kernels{.spread = line_kernel<Spread>,
                                    .spread_backward = line_kernel<SpreadBackward>,
                                    .ties_backward = line_kernel<TiesBackward>};

const StatisticsKernels* table() { return &kernels; }

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail {

HWY_EXPORT(table);
const StatisticsKernels& statistics_kernels() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace spool::detail
#endif
