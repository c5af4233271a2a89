#include "normalization/kernels/cosine.hpp"

#include <spool/detail/simd_targets.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "normalization/kernels/cosine.cpp"
#include <hwy/foreach_target.h>

#include "support/kernels/lines-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

/// An operand's gradient is `g * pull * (other * its unit * toward - own * unit * away)`.
enum Note : std::uint8_t { unit_note, pull_note, toward_note, away_note, notes_each };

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
            const Vec<T> value = hn::Mul(part.load(x), unit);
            return hn::Mul(value, value);
        });
    });
    const Vec<T> one = splat<T>(1);
    const Vec<T> root = hn::Sqrt(scaled.squares);
    const Vec<T> length = hn::Div(root, scaled.unit);
    const auto raised = hn::Lt(length, splat(eps));
    const Vec<T> inverse = hn::IfThenZeroElse(hn::And(raised, hn::Eq(root, splat<T>(0))), hn::Div(one, root));
    return {scaled.unit, inverse, hn::IfThenElse(raised, hn::Div(length, splat(eps)), one),
            hn::IfThenElse(raised, splat(1 / eps), hn::Mul(inverse, scaled.unit))};
}

struct Cosine {
    template <class T>
    static void apply(Line<T> line) {
        const auto eps = static_cast<T>(*static_cast<const double*>(line.context()));
        const T* const a = line.in(0);
        const T* const b = line.in(1);
        const Length<T> lengths[] = {length_of(line, a, eps), length_of(line, b, eps)};
        const Vec<T> dot = line.sum([&](auto part) HWY_ATTR {
            return hn::Mul(hn::Mul(part.load(a), lengths[0].unit), hn::Mul(part.load(b), lengths[1].unit));
        });
        const Vec<T> cosine = hn::Mul(hn::Mul(hn::Mul(dot, lengths[0].inverse), lengths[1].inverse),
                                      hn::Mul(lengths[0].share, lengths[1].share));
        line.put(cosine, line.out(0));
        for (int k = 0; k < 2; ++k) {
            line.put(lengths[k].unit, line.out(1), k * notes_each + unit_note);
            line.put(lengths[k].pull, line.out(1), k * notes_each + pull_note);
            line.put(hn::Mul(lengths[1 - k].inverse, lengths[1 - k].share), line.out(1), k * notes_each + toward_note);
            line.put(hn::Mul(lengths[k].inverse, cosine), line.out(1), k * notes_each + away_note);
        }
    }
};

struct CosineGradients {
    template <class T>
    static void apply(Line<T> line) {
        for (int k = 0; k < 2; ++k) {
            if (!line.has_out(k)) continue;
            const auto note = [&](int operand, Note which)
                                  HWY_ATTR { return line.get(line.in(2), operand * notes_each + which); };
            const Vec<T> own_unit = note(k, unit_note);
            const Vec<T> other_unit = note(1 - k, unit_note);
            const Vec<T> toward = note(k, toward_note);
            const Vec<T> away = note(k, away_note);
            const Vec<T> factor = hn::Mul(note(k, pull_note), line.get(line.in(3)));
            line.each([&, own = line.in(k), other = line.in(1 - k), out = line.out(k)](auto part) HWY_ATTR {
                const Vec<T> along = hn::Mul(hn::Mul(part.load(own), own_unit), away);
                part.store(hn::Mul(hn::MulSub(hn::Mul(part.load(other), other_unit), toward, along), factor), out);
            });
        }
    }
};

constexpr CosineKernels kernels{.forward = line_kernel<Cosine>, .backward = line_kernel<CosineGradients>};

const CosineKernels* table() { return &kernels; }

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail {

HWY_EXPORT(table);
const CosineKernels& cosine_kernels() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace spool::detail
#endif
