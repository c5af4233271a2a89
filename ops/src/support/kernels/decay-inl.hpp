// Functions that decay to zero, on vectors. They pass NaN on. The exponential is 0 where it would be denormal, since
// arithmetic on denormals is slow.
#if defined(SPOOL_DECAY_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_DECAY_INL
#undef SPOOL_DECAY_INL
#else
#define SPOOL_DECAY_INL
#endif

#include <numbers>

#include "support/kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {

/// The coefficients go from the highest power down.
template <class T, class... Rest>
HWY_INLINE Vec<T> polynomial(Vec<T> x, double highest, Rest... rest) {
    const Tag<T> d;
    Vec<T> sum = constant(d, highest);
    ((sum = hn::MulAdd(sum, x, constant(d, rest))), ...);
    return sum;
}

/// `exp(x)` for `x <= 0`, as `2ⁿ exp(r)` with `|r| <= ln 2 / 2`. It takes half the time of one for any `x`.
template <class T>
HWY_INLINE Vec<T> exp_nonpositive(Vec<T> x) {
    const Tag<T> d;
    constexpr bool single = sizeof(T) == 4;
    constexpr int mantissa_bits = single ? 23 : 52;
    // Adding this rounds to an integer, and leaves the biased exponent of 2ⁿ in the lowest bits.
    const Vec<T> rounder = constant(d, single ? 0x1.8p23 + 127 : 0x1.8p52 + 1023);
    const Vec<T> rounded = hn::MulAdd(x, constant(d, std::numbers::log2e), rounder);
    const Vec<T> n = hn::Sub(rounded, rounder);
    Vec<T> r = hn::NegMulAdd(n, constant(d, 0.693359375), x);  // The first bits of ln 2, so the product is exact.
    r = hn::NegMulAdd(n, constant(d, -2.1219444005469058e-4), r);

    // Chebyshev interpolants of (exp(r) - 1 - r) / r², followed by the two exact terms.
    const Vec<T> exp_r = single ? polynomial<T>(r, 0.00139261761, 0.00836317307, 0.0416665547, 0.16666577, 0.5, 1, 1)
                                : polynomial<T>(r, 2.5100375832561234e-8, 2.7620075879983367e-7, 2.7557268480310026e-6,
                                                2.4801521322368693e-5, 1.9841269863040545e-4, 1.3888888917196719e-3,
                                                8.3333333333300644e-3, 0.041666666666624162, 0.16666666666666667,
                                                0.5000000000000001, 1, 1);
    const Vec<T> power =
        hn::BitCast(d, hn::ShiftLeft<mantissa_bits>(hn::BitCast(hn::RebindToUnsigned<Tag<T>>(), rounded)));
    const auto vanishes = hn::Lt(x, constant(d, single ? -87.3 : -708.3));
    return hn::IfThenZeroElse(vanishes, hn::Mul(exp_r, power));
}

/// The standard normal distribution's mass beyond `|x|`, divided by `exp(-x² / 2)`.
template <class T>
HWY_INLINE Vec<T> scaled_normal_tail(Vec<T> x) {
    const Tag<T> d;
    // With u = k / (k + |x|), the ratio to u is smooth. These are its Chebyshev interpolants in u - 1/2, up to where
    // the exponential vanishes, with relative errors of 1e-7 and 3e-16.
    const Vec<T> k = constant(d, sizeof(T) == 4 ? 3 : 5);
    const Vec<T> u = hn::Div(k, hn::Add(k, hn::Abs(x)));
    const Vec<T> t = hn::Sub(u, constant(d, 0.5));
    if constexpr (sizeof(T) == 4) {
        return hn::Mul(u, polynomial<T>(t, -0.0253840741, 0.0403014337, 0.0232880638, -0.0741895961, -0.0559010419,
                                        0.126034943, 0.306692442, 0.339554592, 0.243027889));
    } else {
        return hn::Mul(
            u, polynomial<T>(t, 0.0004688895927990325, 0.00080787343989480339, -0.0026832838271961523,
                             -0.0012089830723699808, 0.0054466419639430734, 0.0022595341136343768,
                             -0.0090359933053113194, -0.0065331938205065259, 0.01366137773817951, 0.020384053763906963,
                             -0.0121599049912724, -0.055797742168758884, -0.040850922713482121, 0.076630448239256113,
                             0.26617685525710532, 0.44235928766186465, 0.52806517174257326, 0.50165305067461819,
                             0.39624449277599438, 0.26615300115602128, 0.15383860995001258));
    }
}

/// The factor that normalizes weights with this total. Weights that are all zero stay so.
template <class T>
HWY_INLINE Vec<T> reciprocal_or_zero(Vec<T> total) {
    const Tag<T> d;
    return hn::IfThenZeroElse(hn::Eq(total, hn::Zero(d)), hn::Div(constant(d, 1), total));
}

}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
