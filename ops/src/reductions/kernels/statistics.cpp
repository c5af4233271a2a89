#include "reductions/kernels/reductions.hpp"

#define HWY_TARGET_INCLUDE "reductions/kernels/statistics.cpp"
#include "support/kernels/lines-inl.hpp"
#include "support/kernels/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

/// An element's deviation is `(x * unit - origin) - offset`, and its derivative is `slope` times that.
enum Note : std::uint8_t { unit_note, origin_note, offset_note, slope_note };

constexpr auto spread = []<class T>(Line<T> line) HWY_ATTR {
    const auto form = *static_cast<const SpreadForm*>(line.context());
    const T* const x = line.in(0);
    const Vec<T> zero = splat<T>(0);
    Vec<T> origin = zero;
    Vec<T> offset = zero;
    const ScaledSquares<T> scaled = squares_in_range(line, x, [&](Vec<T> unit) HWY_ATTR {
        const auto from_origin = [&](auto part) HWY_ATTR { return hn::MulSub(part.load(x), unit, origin); };
        if (form.centered) {
            // Measured from one of its own elements, a constant has no rounding error to pass for a spread.
            origin = line.get(x) * unit;
            offset = line.sum(from_origin) / splat(static_cast<T>(line.size()));
        }
        return line.sum([&](auto part) HWY_ATTR {
            const Vec<T> deviation = from_origin(part) - offset;
            return deviation * deviation;
        });
    });
    const Vec<T> divisor = splat(static_cast<T>(form.divisor));
    const Vec<T> variance = scaled.squares / divisor;
    const Vec<T> root = hn::Sqrt(variance);
    const Vec<T> slope = form.root ? hn::IfThenZeroElse(hn::Eq(root, zero), splat<T>(1) / (root * divisor))
                                   : splat<T>(2) / divisor / scaled.unit;
    line.put((form.root ? root : variance / scaled.unit) / scaled.unit, line.out(0));
    line.put(scaled.unit, line.out(1), unit_note);
    line.put(origin, line.out(1), origin_note);
    line.put(offset, line.out(1), offset_note);
    line.put(slope, line.out(1), slope_note);
};

constexpr auto spread_backward = []<class T>(Line<T> line) HWY_ATTR {
    const T* const x = line.in(0);
    T* const dx = line.out(0);
    const Vec<T> unit = line.get(line.in(1), unit_note);
    const Vec<T> origin = line.get(line.in(1), origin_note);
    const Vec<T> offset = line.get(line.in(1), offset_note);
    const Vec<T> slope = line.get(line.in(1), slope_note);
    const Vec<T> g = line.get(line.in(2));
    line.each([=](auto part) HWY_ATTR {
        const Vec<T> deviation = hn::MulSub(part.load(x), unit, origin) - offset;
        part.store(deviation * slope * g, dx);
    });
};

constexpr auto ties_backward = []<class T>(Line<T> line) HWY_ATTR {
    const T* const x = line.in(0);
    T* const dx = line.out(0);
    const Vec<T> best = line.get(line.in(1));
    const auto wins = [=](auto part) HWY_ATTR { return hn::IfThenElseZero(hn::Eq(part.load(x), best), splat<T>(1)); };
    const Vec<T> share = line.get(line.in(2)) / line.sum(wins);
    line.each([=](auto part) HWY_ATTR { part.store(wins(part) * share, dx); });
};

/// An operand's gradient is `g * pull * (other * its unit * toward - own * unit * away)`.
enum CosineNote : std::uint8_t { own_unit_note, pull_note, toward_note, away_note, notes_each };

template <class T>
struct Length {
    Vec<T> unit;
    Vec<T> inverse;  ///< Of the length of `x * unit`. It is 0 for a zero vector, whose length is raised.
    Vec<T> share;    ///< The length over the raised one.
    Vec<T> pull;     ///< One over the raised length.
};

template <class T>
HWY_NOINLINE Length<T> length_of(Line<T> line, const T* x, T eps) {
    const ScaledSquares<T> scaled = squares_in_range(line, x, [&](Vec<T> unit) HWY_ATTR {
        return line.sum([&](auto part) HWY_ATTR {
            const Vec<T> value = part.load(x) * unit;
            return value * value;
        });
    });
    const Vec<T> one = splat<T>(1);
    const Vec<T> root = hn::Sqrt(scaled.squares);
    const Vec<T> length = root / scaled.unit;
    const auto raised = hn::Lt(length, splat(eps));
    const Vec<T> inverse = hn::IfThenZeroElse(hn::And(raised, hn::Eq(root, splat<T>(0))), one / root);
    return {scaled.unit, inverse, hn::IfThenElse(raised, length / splat(eps), one),
            hn::IfThenElse(raised, splat(1 / eps), inverse * scaled.unit)};
}

constexpr auto cosines = []<class T>(Line<T> line) HWY_ATTR {
    const auto eps = static_cast<T>(*static_cast<const double*>(line.context()));
    const T* const a = line.in(0);
    const T* const b = line.in(1);
    const Length<T> lengths[] = {length_of(line, a, eps), length_of(line, b, eps)};
    const Vec<T> dot =
        line.sum([&](auto part) HWY_ATTR { return part.load(a) * lengths[0].unit * (part.load(b) * lengths[1].unit); });
    const Vec<T> cosine = dot * lengths[0].inverse * lengths[1].inverse * (lengths[0].share * lengths[1].share);
    line.put(cosine, line.out(0));
    for (int k = 0; k < 2; ++k) {
        line.put(lengths[k].unit, line.out(1), k * notes_each + own_unit_note);
        line.put(lengths[k].pull, line.out(1), k * notes_each + pull_note);
        line.put(lengths[1 - k].inverse * lengths[1 - k].share, line.out(1), k * notes_each + toward_note);
        line.put(lengths[k].inverse * cosine, line.out(1), k * notes_each + away_note);
    }
};

constexpr auto cosine_gradients = []<class T>(Line<T> line) HWY_ATTR {
    for (int k = 0; k < 2; ++k) {
        if (!line.has_out(k)) continue;
        const auto note = [&](int operand, CosineNote which)
                              HWY_ATTR { return line.get(line.in(2), operand * notes_each + which); };
        const Vec<T> own_unit = note(k, own_unit_note);
        const Vec<T> other_unit = note(1 - k, own_unit_note);
        const Vec<T> toward = note(k, toward_note);
        const Vec<T> away = note(k, away_note);
        const Vec<T> factor = note(k, pull_note) * line.get(line.in(3));
        line.each([&, own = line.in(k), other = line.in(1 - k), out = line.out(k)](auto part) HWY_ATTR {
            const Vec<T> along = part.load(own) * own_unit * away;
            part.store(hn::MulSub(part.load(other) * other_unit, toward, along) * factor, out);
        });
    }
};

void manhattan(const double* left, const double* right, const double* own, std::int64_t terms, std::int64_t count,
               double* row) {
    for_vectors<double>(count, [=](auto part) HWY_ATTR {
        Pack<double> total = 0;
        for (std::int64_t i = 0; i < terms; ++i) {
            const Pack<double> other = part.load(right + i * count);
            total = total + (own ? left[i] * sign(part.load(own) - other) : abs(left[i] - other));
        }
        part.store(total.raw, row);
    });
}

constexpr StatisticsKernels kernels{.spread = line_kernel<spread>,
                                    .spread_backward = line_kernel<spread_backward>,
                                    .ties_backward = line_kernel<ties_backward>,
                                    .cosine = line_kernel<cosines>,
                                    .cosine_backward = line_kernel<cosine_gradients>,
                                    .manhattan = manhattan};

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

SPOOL_DISPATCH(statistics_kernels, kernels)
