// Exponentials and logarithms of packs, right for every input. They use only operations that IEEE 754 rounds in one
// way, so every instruction set with a fused multiply-add gives the same bits. tests/ops/coefficients.py makes the
// polynomials.
#include <cmath>
#include <numbers>

#include "support/kernels/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {

/// The rows are the results, the flags of those that stay, and the arguments.
template <class T, class Exact, std::size_t... k>
[[gnu::cold]] HWY_NOINLINE void replace_lanes(T (*rows)[lanes<T>], Exact exact,
                                              std::index_sequence<k...> /*arguments*/) {
    for (std::int64_t i = 0; i < lanes<T>; ++i) {
        if (rows[1][i] == 0) rows[0][i] = static_cast<T>(exact(rows[2 + k][i]...));
    }
}

/// `fast` in the `ordinary` lanes, and `exact(arguments...)` in the rare others. Without a fused multiply-add no lane
/// is ordinary, so `fast` may rely on one. With `long double` for `Wide`, nothing overflows on the way.
template <class Wide = double, class T, class... Packs>
HWY_INLINE Pack<T> or_exactly(Flags<T> ordinary, Pack<T> fast,
                              std::type_identity_t<Wide (*)(Repeat<Wide, Packs>...)> exact, Packs... arguments) {
    constexpr bool fused = HWY_NATIVE_FMA != 0;
    if (fused && HWY_LIKELY(all(ordinary))) return fast;
    T rows[2 + sizeof...(Packs)][lanes<T>];
    (fused ? fast : 0).store(rows[0]);
    (fused ? where(ordinary, 1, 0) : 0).store(rows[1]);
    std::size_t row = 2;
    (arguments.store(rows[row++]), ...);
    replace_lanes(rows, exact, std::index_sequence_for<Packs...>());
    return Pack<T>::load(rows[0]);
}

/// The coefficients go from the highest power down. Odd and even ones take turns, which halves the wait for a result.
template <class T, std::size_t count>
HWY_INLINE Pack<T> polynomial(Pack<T> x, const double (&coefficients)[count]) {
    constexpr std::size_t chains = count < 6 ? 1 : 2;
    const Pack<T> step = chains == 1 ? x : x * x;
    Pack<T> sums[] = {coefficients[0], coefficients[1]};
#pragma GCC unroll 32
    for (std::size_t i = chains; i < count; ++i) sums[i % chains] = fma(sums[i % chains], step, coefficients[i]);
    return chains == 1 ? sums[0] : fma(sums[count % 2], x, sums[1 - count % 2]);
}

template <class T, std::size_t few, std::size_t many>
HWY_INLINE Pack<T> polynomial(Pack<T> x, const double (&for_f32)[few], const double (&for_f64)[many]) {
    if constexpr (Pack<T>::single) {
        return polynomial(x, for_f32);
    } else {
        return polynomial(x, for_f64);
    }
}

template <class T>
struct Format {
    static constexpr bool single = sizeof(T) == 4;
    static constexpr int mantissa_bits = single ? 23 : 52;
    static constexpr int bias = single ? 127 : 1023;
    /// Adding this rounds to an integer, which then lies in the lowest bits.
    static constexpr double rounder = single ? 0x1.8p23 : 0x1.8p52;
    /// Within it, the exponential is a normal number.
    static constexpr double exp_bound = single ? 87.3 : 708.3;
    /// ln 2 in two parts. The first is so short that its product with an exponent is exact.
    static constexpr double ln2_high = single ? 0x1.62e4p-1 : 0x1.62e42feep-1;
    static constexpr double ln2_low = single ? 1.4286068203094173e-6 : 1.9082149292705877e-10;
};

/// `x` as `n ln 2 + r`, with a whole `n` and `|r| <= ln 2 / 2`.
template <class T>
struct Octaves {
    using F = Format<T>;

    /// `power` is larger by `2^raised`, which keeps it a normal number where the exponential is none.
    HWY_INLINE explicit Octaves(Pack<T> x, Pack<T> raised = 0)
        : biased(fma(x, std::numbers::log2e, raised + (F::rounder + F::bias))),
          n(biased - (raised + (F::rounder + F::bias))),
          r_high(fnma(n, F::ln2_high, x)),
          r(fnma(n, F::ln2_low, r_high)) {}

    /// `(exp(r) - 1 - r) / r²`.
    static HWY_INLINE Pack<T> curve(Pack<T> r) {
        return polynomial(r, {0.00139262504, 0.00836323295, 0.0416665524, 0.166665763, 0.5},
                          {2.5100472505694996e-08, 2.7620201591031547e-07, 2.7557268276905696e-06,
                           2.4801521057868204e-05, 0.00019841269863171557, 0.0013888888917367081, 0.008333333333330039,
                           0.041666666666623824, 0.16666666666666669, 0.5000000000000001});
    }
    HWY_INLINE Pack<T> exp_r() const { return fma(fma(curve(r), r, 1), r, 1); }
    /// `2ⁿ`.
    HWY_INLINE Pack<T> power() const { return biased << F::mantissa_bits; }

    Pack<T> biased, n, r_high, r;
};

template <class T>
HWY_INLINE Pack<T> exp(Pack<T> x) {
    Pack<T> raised = 0;
    Pack<T> scale = 1;
    if (HWY_UNLIKELY(!all(abs(x) < Format<T>::exp_bound))) {
        x = clamp(x, -Format<T>::exp_bound - 40, Format<T>::exp_bound + 2);
        raised = where(x < 0, 64, -64);
        scale = where(x < 0, 0x1p-64, 0x1p64);
    }
    const Octaves<T> split(x, raised);
    return split.exp_r() * split.power() * scale;
}

/// `exp(-|x|)`, without a branch.
template <class T>
HWY_INLINE Pack<T> decay(Pack<T> x) {
    const Octaves<T> split(-abs(x), 64);
    return where(abs(x) > Format<T>::exp_bound + 40, 0, split.exp_r() * split.power()) * 0x1p-64;
}

/// For `x` within `exp_bound`.
template <class T>
HWY_INLINE Pack<T> expm1_bounded(Pack<T> x) {
    const Octaves<T> split(x);
    const Pack<T> power = split.power();
    return fma(fma(split.curve(split.r), square(split.r), split.r), power, power - 1);
}

template <class T>
HWY_INLINE Pack<T> expm1(Pack<T> x) {
    const Pack<T> fast = copysign(expm1_bounded(where(x < -40, -40, x)), x);
    return or_exactly(x < Format<T>::exp_bound, fast, std::expm1, x);
}

template <class T>
HWY_INLINE Pack<T> tanh(Pack<T> x) {
    const Pack<T> twice = abs(x + x);
    const Pack<T> grown = expm1_bounded(where(twice > 40, 40, twice));
    return times_sign(grown / (grown + 2), x);
}

template <class T>
HWY_INLINE Pack<T> sigmoid(Pack<T> x) {
    const Pack<T> small = decay(x);
    return where(x < 0, small, 1) / (1 + small);
}

/// A normal number as `2ᵉ (1 + f)`, with `1 + f` from √½ to √2.
template <class T>
struct Binade {
    using F = Format<T>;

    HWY_INLINE explicit Binade(Pack<T> x) {
        const Pack<T> shifted = add_bits(x, subtract_bits(Pack<T>(1), std::numbers::sqrt2 / 2));
        const Pack<T> power = shifted & Pack<T>::Limits::infinity();
        e = ((shifted >> F::mantissa_bits) ^ F::rounder) - (F::rounder + F::bias);
        f = subtract_bits(add_bits(x, 1), power) - 1;
        inverse_power = subtract_bits(add_bits(Pack<T>(1), 1), power);
    }

    /// `log(1 + f) = 2 atanh(s)`, with `s = f / (2 + f)`.
    HWY_INLINE Pack<T> log_rest() const {
        const Pack<T> s = f / (f + 2);
        const Pack<T> z = s * s;
        return fnma(s,
                    fnma(z,
                         polynomial(z, {0.295809865, 0.399887592, 0.666666865},
                                    {0.14617807153417325, 0.15331611722055008, 0.1818289243253687, 0.22222211089379496,
                                     0.28571428626253836, 0.3999999999989889, 0.666666666666667}),
                         f),
                    f);
    }
    HWY_INLINE Pack<T> log() const { return fma(e, F::ln2_high, fma(e, F::ln2_low, log_rest())); }

    Pack<T> e, f, inverse_power;
};

template <class T>
HWY_INLINE Pack<T> log(Pack<T> x) {
    return or_exactly(is_normal(x), Binade<T>(x).log(), std::log, x);
}

/// For `x` above -1 and below 1e37, or NaN.
template <class T>
HWY_INLINE Pack<T> log1p_bounded(Pack<T> x) {
    Binade<T> split(x + 1);
    split.f = fma(x, split.inverse_power, split.inverse_power - 1);  // This keeps the digits that `x + 1` drops.
    return split.log();
}

template <class T>
HWY_INLINE Pack<T> log1p(Pack<T> x) {
    return or_exactly(logical_and(x > -1, x < 1e37), copysign(log1p_bounded(x), x), std::log1p, x);
}

/// `log(1 + exp(-|x|))`: how far a soft maximum lies above the hard one.
template <class T>
HWY_INLINE Pack<T> soft_excess(Pack<T> x) {
    const Pack<T> f = decay(x);  // Up to 1, so that a longer polynomial spares the split into binades.
    const Pack<T> s = f / (f + 2);
    const Pack<T> z = s * s;
    return fnma(s,
                fnma(z,
                     polynomial(z, {0.268514991, 0.282366186, 0.400075614, 0.666666389},
                                {0.1616404561194353, 0.08800738486144674, 0.12001072809590713, 0.13314144209654935,
                                 0.15385570064958623, 0.18181789436132859, 0.22222222717427864, 0.2857142856710876,
                                 0.40000000000014585, 0.6666666666666666}),
                     f),
                f);
}

template <class T>
HWY_INLINE Pack<T> log_sigmoid(Pack<T> x) {
    return -(where(x < 0, -x, 0) + soft_excess(x));
}

// Functions that decay to zero. They pass NaN on. The exponential is 0 where it would be denormal, since arithmetic on
// denormals is slow.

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
    return u * polynomial(u - 0.5,
                          {-0.0253840741, 0.0403014337, 0.0232880638, -0.0741895961, -0.0559010419, 0.126034943,
                           0.306692442, 0.339554592, 0.243027889},
                          {0.0004688895927990325, 0.0008078734398948034, -0.002683283827196152, -0.0012089830723699807,
                           0.005446641963943073,  0.0022595341136343768, -0.009035993305311319, -0.006533193820506526,
                           0.01366137773817951,   0.02038405376390696,   -0.0121599049912724,   -0.055797742168758886,
                           -0.04085092271348212,  0.07663044823925612,   0.2661768552571053,    0.44235928766186466,
                           0.5280651717425733,    0.5016530506746182,    0.3962444927759944,    0.26615300115602125,
                           0.15383860995001258});
}

/// The factor that normalizes weights with this total. Weights that are all zero stay so.
template <class T>
HWY_INLINE Vec<T> reciprocal_or_zero(Vec<T> total) {
    const Tag<T> d;
    return hn::IfThenZeroElse(hn::Eq(total, hn::Zero(d)), constant(d, 1) / total);
}

}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
