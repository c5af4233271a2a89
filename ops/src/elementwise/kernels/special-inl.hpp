// The formulas of the error function, the gamma function and their kin.

using std::numbers::sqrt2;

constexpr double erf_slope_at_zero = 2 * std::numbers::inv_sqrtpi;
constexpr double normal_peak = std::numbers::inv_sqrtpi / sqrt2;

struct Erf : Constants {
    template <class T>
    Pack<T> value(Pack<T> x) const {
        const Pack<T> near = fma(
            abs(x),
            polynomial(
                x * x,
                {7.87587487e-05, -0.00080168643, 0.00518908724, -0.0268542115, 0.112835944, -0.37612626, 0.128379166},
                {-7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07, 1.6447424703317362e-06,
                 -1.492473690741966e-05, 0.00012055294904839707, -0.0008548325975389692, 0.0052239776071164225,
                 -0.02686617064323777, 0.11283791670945006, -0.37612638903183543, 0.12837916709551256}),
            abs(x));
        if (all(abs(x) <= 1)) return times_sign(near, x);
        const Pack<T> far = fnma(scaled_normal_tail(x * sqrt2) * 2, exp_nonpositive(-x * x), 1);
        return times_sign(where(abs(x) <= 1, near, far), x);
    }
    auto by_x(Floats auto g, Floats auto x) const { return g * (exp(-square(x)) * erf_slope_at_zero); }
};

/// The standard normal distribution's mass above `x √(2 k)`, where `k` is a power of two.
template <class T>
Pack<T> mass_above(Pack<T> x, double k) {
    const Pack<T> exponent = x * -k * x;
    const Pack<T> height = exp(exponent);
    const Pack<T> tail = scaled_normal_tail(x * std::sqrt(2 * k)) * fma(height, fma(x * -k, x, -exponent), height);
    return where(x < 0, 1 - tail, tail);
}

struct Erfc : Constants {
    template <class T>
    Pack<T> value(Pack<T> x) const {
        const Pack<T> held = where(x < -9, -9, x);
        return or_exactly(x < (Pack<T>::single ? 9 : 26), mass_above(held, 1) * 2, std::erfc, x);
    }
    auto by_x(Floats auto g, Floats auto x) const { return g * (exp(-square(x)) * -erf_slope_at_zero); }
};

struct Ndtr : Constants {
    template <class T>
    Pack<T> value(Pack<T> x) const {
        const Pack<T> held = where(x > 12, 12, x);
        return or_exactly<long double>(x > (Pack<T>::single ? -12.9 : -37), mass_above(-held, 0.5), exact, x);
    }
    auto by_x(Floats auto g, Floats auto x) const { return g * (exp(x * -0.5 * x) * normal_peak); }
    static long double exact(long double x) { return std::erfc(-x / std::numbers::sqrt2_v<long double>) / 2; }
};

/// The ratio to `x` is smooth in `w = -log(1 - x²)`, and towards ±1 in the fourth root of that.
struct Erfinv : Constants {
    template <class T>
    Pack<T> value(Pack<T> x) const {
        const Pack<T> w = -log(one_minus_square(x));
        const Pack<T> near =
            polynomial(w - 2,
                       {6.58160886e-08, 2.15595563e-07, -4.86393174e-06, 7.87219324e-06, 0.000215925713, -0.00169246504,
                        -0.00196813978, 0.249768168, 1.37721527},
                       {2.6138788312041556e-16, 5.731903503154425e-16, -1.940514109395651e-14, 2.2808831666694032e-14,
                        8.440176154180567e-13, -4.355561481963653e-12, -2.1230558526779982e-11, 2.9398283943220693e-10,
                        -2.563360920321782e-10, -1.2896145454131637e-08, 6.906215640380834e-08, 3.169429763435711e-07,
                        -4.8744707030252405e-06, 7.581550330332873e-06, 0.00021593778928016532, -0.0016921483697608874,
                        -0.001968143541781428, 0.24976806887075015, 1.3772152115148184});
        if (all(w <= 4)) return x * near;
        const Pack<T> far =
            polynomial(sqrt(sqrt(w)) - (Pack<T>::single ? 1.75 : 2),
                       {-3.81606984, -3.4686625, 2.22778606, 0.582791686, -0.888326406, 0.474455595, -0.214839593,
                        1.10244715, 3.50969768, 2.89561653},
                       {54.93747334609392,    123.87454819263768,   -5.169657454049022,  -172.1379235840851,
                        -63.21092068476537,   90.96011204828338,    71.19329899719355,   -8.133700752496198,
                        -60.36822113040052,   -10.695481382143639,  48.44052140889749,   -7.043694528476854,
                        -26.124989162530422,  17.82364066498476,    3.1853868546733737,  -11.053718773830578,
                        5.809928157733008,    1.0680115196970483,   -3.246589297474624,  1.920863684511073,
                        -0.21307404858468276, -0.5113760939288354,  0.4856989943979982,  -0.26151722918490017,
                        0.10712034170436652,  -0.04895695507871378, 0.04171273202597316, -0.045536697398152165,
                        1.0296508095185286,   4.037973012981703,    3.839783797411554});
        return x * where(w <= 4, near, where(isinf(w), w, far));
    }
    auto by_x(Floats auto g, Unread, Floats auto out) const { return g * (exp(square(out)) * (1 / erf_slope_at_zero)); }
};

/// Below 2.5, a multiple of `x - root` over the two nearest poles. From there on, the asymptotic form.
template <class T>
Pack<T> digamma(Pack<T> x) {
    const Flags<T> small = x < 0.5;  // The polynomial would cancel there, so ψ(x) = ψ(x + 1) - 1 / x.
    const Pack<T> t = where(small, x + 1, x), poles = fma(t, t, t);
    const Pack<T> past_root = t - 1.4616321449683622 - (Pack<T>::single ? 1.24381499e-8 : 9.549995429965698e-17);
    Pack<T> fast =
        past_root *
        polynomial(t - 1.25,
                   {2.33121455e-06, -7.87673525e-06, 1.69934701e-05, -6.07943875e-05, 0.000242127615, -0.000951126916,
                    0.0041203592, -0.0215705428, 0.173349082, 2.13275027, 3.02275944},
                   {2.407942570551279e-12,  -7.833913738285665e-12,  3.860967362268423e-12,  -1.2623405128523853e-11,
                    1.2585669642963505e-10, -4.1071173019613034e-10, 1.153889995943515e-09,  -3.780857975633423e-09,
                    1.2684593082890775e-08, -4.181200527566963e-08,  1.3824369262905407e-07, -4.6088210268634565e-07,
                    1.5505389815458635e-06, -5.281939509826192e-06,  1.8317147931474136e-05, -6.519049148637276e-05,
                    0.0002411882171721793,  -0.0009480081590287238,  0.00412062619630175,    -0.021571429122519442,
                    0.17334906030932262,    2.1327504536988395,      3.0227594334328534});
    fast = where(small, fma(fast, x, -poles), fast) / where(small, poles * x, poles);
    if (!all(x < 2.5)) {
        const Pack<T> r = 1 / x;
        fast = where(x < 2.5, fast,
                     fnma(r,
                          fma(r,
                              polynomial(r * r, {-0.00262496527, 0.00383535237, -0.00832932163, 0.0833333135},
                                         {27.91862210054268, -33.07638145033047, 18.245936834680272, -6.363688758849592,
                                          1.642497049891965, -0.3611849182960402, 0.07968271837492587,
                                          -0.020976323230812433, 0.007573264769154464, -0.004166633929989365,
                                          0.003968253739706845, -0.008333333332694478, 0.08333333333333304}),
                              0.5),
                          Binade<T>(x).log()));
    }
    return or_exactly<long double>(is_normal(x), fast, polygamma_of, Pack<T>(0), x);
}

/// `log Γ(2 + t)` for the nearest `t`, less a logarithm for each step up to it. From 2.5 on, Stirling's form.
struct Lgamma : Constants {
    template <class T>
    Pack<T> value(Pack<T> x) const {
        const Pack<T> logarithm = Binade<T>(where(x < 0.5, fma(x, x, x), x)).log();
        const Pack<T> t = x - where(x < 0.5, 0, where(x < 1.5, 1, 2));
        Pack<T> fast = fma(
            t,
            polynomial(t,
                       {-0.000250562036, 0.000570251257, -0.00118748483, 0.00287886872, -0.00738592073, 0.0205816254,
                        -0.0673522949, 0.322467029, 0.422784328},
                       {2.7475390051909663e-07, -5.811277768921246e-07, 9.242852225162277e-07, -1.9743106888421067e-06,
                        4.3828545383846665e-06, -9.45628851510172e-06, 2.050601970174762e-05, -4.4923727564247656e-05,
                        9.945761692157133e-05, -0.00022315497746292723, 0.0005096695196526673, -0.0011927539009983087,
                        0.002890510330865901, -0.007385551028935545, 0.02058080842778338, -0.06735230105319563,
                        0.3224670334241132, 0.42278433509846713}),
            where(x < 1.5, 0 - logarithm, 0));
        if (!all(x < 2.5)) {
            const Pack<T> r = 1 / x;
            const Pack<T> rest = fma(
                r,
                polynomial(r * r, {-0.000411505142, 0.000777412031, -0.00277728285, 0.0833333284},
                           {-0.3798798444577467, 0.4317680057185111, -0.23176632972839442, 0.08129466384616944,
                            -0.022593560645490073, 0.006035234354704072, -0.0019031412413929255, 0.0008413836627094221,
                            -0.0005952323836025104, 0.0007936507466535246, -0.002777777777623419, 0.08333333333333325}),
                0.41893853320467274);  // (log 2π - 1) / 2
            fast = where(x < 2.5, fast, fma(x - 0.5, logarithm - 1, rest));
        }
        return or_exactly(is_normal(x), fast, exact, x);
    }
    auto by_x(Floats auto g, Floats auto x) const { return g * digamma(x); }
    /// `std::lgamma` writes a global, so threads may not call it.
    static double exact(double x) {
        int sign = 0;
        return ::lgamma_r(x, &sign);
    }
};

/// The first order takes four steps up to its asymptotic form. Higher ones go lane by lane.
template <class T>
Pack<T> polygamma(std::int64_t n, Pack<T> x) {
    if (n == 0) return digamma(x);
    const Pack<T> r = 1 / (x + 4);
    Pack<T> sum = fma(r * r,
                      fma(r,
                          polynomial(r * r, {0.0210999455, -0.0332723893, 0.166666463},
                                     {-46.03858136940875, 21.252523060581012, -5.306347699957071, 1.10065494211391,
                                      -0.25148975323529116, 0.07573225216387833, -0.033333100716046025,
                                      0.023809522705444276, -0.033333333331273224, 0.16666666666666602}),
                          0.5),
                      r);
    for (int step = 3; step >= 0; --step) sum = sum + square(1 / (x + step));
    const Pack<T> order = static_cast<double>(n);
    return or_exactly<long double>(logical_and(order == 1, x > 0), sum, polygamma_of, order, x);
}

struct Polygamma : Constants {
    auto value(Floats auto x) const { return polygamma(static_cast<std::int64_t>(a), x); }
    auto by_x(Floats auto g, Floats auto x) const { return g * polygamma(static_cast<std::int64_t>(a) + 1, x); }
};
