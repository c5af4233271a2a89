// Functions that decay to zero, on vectors. They pass NaN on. The exponential is 0 where it would be denormal, since
// arithmetic on denormals is slow.
#if defined(SPOOL_DECAY_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_DECAY_INL
#undef SPOOL_DECAY_INL
#else
#define SPOOL_DECAY_INL
#endif

#include "support/kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {

/// `exp(x)` for `x <= 0`.
template <class T>
HWY_INLINE Pack<T> exp_nonpositive(Pack<T> x) {
    const Octaves<T> split(x);
    return where(x < -Format<T>::exp_bound, 0, split.exp_r() * split.power());
}

template <class T>
HWY_INLINE Vec<T> exp_nonpositive(Vec<T> x) {
    return exp_nonpositive(Pack<T>(x)).raw;
}

/// The standard normal distribution's mass beyond `|x|`, divided by `exp(-x² / 2)`.
template <class T>
HWY_INLINE Pack<T> scaled_normal_tail(Pack<T> x) {
    // With u = k / (k + |x|), the ratio to u is smooth. These are its Chebyshev interpolants in u - 1/2, up to where
    // the exponential vanishes, with relative errors of 1e-7 and 3e-16.
    const Pack<T> k = Pack<T>::single ? 3 : 5;
    const Pack<T> u = k / (k + abs(x));
    return u *
           polynomial(u - 0.5,
                      {-0.0253840741, 0.0403014337, 0.0232880638, -0.0741895961, -0.0559010419, 0.126034943,
                       0.306692442, 0.339554592, 0.243027889},
                      {0.0004688895927990325, 0.00080787343989480339, -0.0026832838271961523, -0.0012089830723699808,
                       0.0054466419639430734, 0.0022595341136343768,  -0.0090359933053113194, -0.0065331938205065259,
                       0.01366137773817951,   0.020384053763906963,   -0.0121599049912724,    -0.055797742168758884,
                       -0.040850922713482121, 0.076630448239256113,   0.26617685525710532,    0.44235928766186465,
                       0.52806517174257326,   0.50165305067461819,    0.39624449277599438,    0.26615300115602128,
                       0.15383860995001258});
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
