// The formulas of the circular functions and their inverses.

using std::numbers::pi;

/// `|x|` as `n π / 2 + r`, with the sine and the cosine of `r`.
template <class T>
struct Quarters {
    using F = Format<T>;

    explicit Quarters(Pack<T> x)
        : rounded(fma(abs(x), 2 / pi, F::rounder)), ordinary(abs(x) < (F::single ? 1e5 : 1e11)) {
        const Pack<T> n = rounded - F::rounder;
        Pack<T> r = fnma(n, pi / 2, abs(x));
        r = fnma(n, F::single ? -4.37113883e-8 : 6.123233995736766e-17, r);     // What rounding took from π / 2,
        r = fnma(n, F::single ? -1.71512451e-15 : -1.4973849048591698e-33, r);  // and from that.
        const Pack<T> z = r * r;
        sine = fma(r * z,
                   polynomial(z, {-0.00019582831, 0.00833272468, -0.166666642},
                              {1.5915309183057952e-10, -2.5051092308431318e-08, 2.7557315910939e-06,
                               -0.00019841269836385435, 0.0083333333333307, -0.16666666666666666}),
                   r);
        cosine = fma(z,
                     fma(z,
                         polynomial(z, {2.4542871e-05, -0.00138882792, 0.0416666642},
                                    {-1.1380868171449914e-11, 2.0876121534608454e-09, -2.7557317151858866e-07,
                                     2.480158729853226e-05, -0.0013888888888887241, 0.041666666666666664}),
                         -0.5),
                     1);
    }

    /// The sine of `|x|` and so many more quarter turns.
    Pack<T> turned(double more) const {
        constexpr int width = 8 * sizeof(T);
        const Pack<T> n = rounded + more;
        const Flags<T> odd = ((n << (width - 1)) ^ 1) < 0;
        return times_sign(where(odd, cosine, sine), n << (width - 2));
    }

    Pack<T> rounded, sine, cosine;
    Flags<T> ordinary;
};

template <class T>
Pack<T> sin(Pack<T> x) {
    const Quarters<T> split(x);
    return or_exactly(split.ordinary, times_sign(split.turned(0), x), std::sin, x);
}

template <class T>
Pack<T> cos(Pack<T> x) {
    const Quarters<T> split(x);
    return or_exactly(split.ordinary, split.turned(1), std::cos, x);
}

struct Sin : Constants {
    auto value(Floats auto x) const { return sin(x); }
    auto by_x(Floats auto g, Floats auto x) const { return g * cos(x); }
};

struct Cos : Constants {
    auto value(Floats auto x) const { return cos(x); }
    auto by_x(Floats auto g, Floats auto x) const { return g * -sin(x); }
};

struct Tan : Constants {
    auto value(Floats auto x) const {
        const Quarters split(x);
        return or_exactly(split.ordinary, times_sign(split.turned(0) / split.turned(1), x), std::tan, x);
    }
    auto by_x(Floats auto g, Unread, Floats auto out) const { return g * (1 + square(out)); }
};

/// `asin(|x|)` up to a half, and `acos(|x|)` beyond, as twice the arcsine of `sqrt((1 - |x|) / 2)`.
template <class T>
Pack<T> lesser_arc(Pack<T> x) {
    const Flags<T> small = abs(x) <= 0.5;
    const Pack<T> z = where(small, x * x, fnma(abs(x), 0.5, 0.5));
    const Pack<T> s = where(small, abs(x), sqrt(z) * 2);
    return fma(s * z,
               polynomial(z, {0.0380850248, 0.0265545417, 0.0450013801, 0.0749885514, 0.166666731},
                          {0.028757851367421566, -0.014851887071247204, 0.01740087944269402, 0.005457506718640358,
                           0.01032281435018578, 0.011479177415184906, 0.013971212973552933, 0.017352392720869973,
                           0.02237217294214989, 0.030381944138531247, 0.04464285714635543, 0.07499999999998433,
                           0.16666666666666669}),
               s);
}

struct Asin : Constants {
    auto value(Floats auto x) const {
        const auto arc = lesser_arc(x);
        return times_sign(where(abs(x) <= 0.5, arc, pi / 2 - arc), x);
    }
    auto by_x(Floats auto g, Floats auto x) const { return g / sqrt(one_minus_square(x)); }
};

struct Acos : Constants {
    auto value(Floats auto x) const {
        const auto arc = times_sign(lesser_arc(x), x);
        return where(abs(x) <= 0.5, pi / 2 - arc, where(x < 0, pi + arc, arc));
    }
    auto by_x(Floats auto g, Floats auto x) const { return -g / sqrt(one_minus_square(x)); }
};

/// The angle of a point in the first quadrant.
template <class T>
Pack<T> first_angle(Pack<T> rise, std::type_identity_t<Pack<T>> run) {
    const Flags<T> steep = rise > run;
    const Pack<T> t = where(steep, run, rise) / where(steep, rise, run);
    const Pack<T> z = t * t;
    const Pack<T> arc =
        fma(t * z,
            polynomial(z,
                       {-0.00238699722, 0.0135077713, -0.0358715393, 0.0625016913, -0.0865688026, 0.110337645,
                        -0.142785683, 0.199997395, -0.333333313},
                       {1.806195461861215e-05, -0.00019996189377901382, 0.0010496035084968515, -0.0034958859739163094,
                        0.008368931178450162,  -0.015535152475414177,   0.023696731580048622,  -0.031277189066996385,
                        0.03749486812535247,   -0.04260356632601652,    0.04737749579527779,   -0.052579733342841106,
                        0.05881506877793656,   -0.06666564699289104,    0.07692298971033217,   -0.09090908590891934,
                        0.11111111093490827,   -0.14285714285384132,    0.1999999999999753,    -0.3333333333333333}),
            t);
    return where(steep, pi / 2 - arc, arc);
}

long double exactly_over_squares(long double g, long double x, long double y) {
    return g * (x == 0 && y == 0 ? 0 : x / (x * x + y * y));
}

/// `g x / (x² + y²)`, and 0 at the origin.
template <class T>
Pack<T> over_squares(Pack<T> g, std::type_identity_t<Pack<T>> x, Pack<T> y) {
    const Pack<T> squares = fma(x, x, y * y);
    const Pack<T> slope = x / squares;
    const Flags<T> ordinary = logical_and(is_normal(squares), logical_or(is_normal(abs(slope)), x == 0));
    return or_exactly<long double>(ordinary, g * slope, exactly_over_squares, g, x, y);
}

inline Tensor over_squares(const Tensor& g, const Operand& x, const Tensor& y) {
    const Tensor length = spool::hypot(x, y);
    const Tensor radius = where(length == 0, 1, length);
    return mul_div(g, x / radius, radius);
}

struct Atan : Constants {
    auto value(Floats auto x) const { return times_sign(first_angle(abs(x), 1), x); }
    auto by_x(Floats auto g, Floats auto x) const { return over_squares(g, 1, x); }
};

struct Atan2 : Constants {
    auto value(Floats auto rise, Floats auto run) const {
        const auto arc = first_angle(abs(rise), abs(run));
        return or_exactly(arc >= 0, times_sign(where(run < 0, pi - arc, arc), rise), std::atan2, rise, run);
    }
    auto by_x(Floats auto g, Floats auto rise, Floats auto run) const { return over_squares(g, run, rise); }
    auto by_y(Floats auto g, Floats auto rise, Floats auto run) const { return -over_squares(g, rise, run); }
};
