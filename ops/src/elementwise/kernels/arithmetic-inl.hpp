// The formulas of quotients, roots and powers. Factors go in an order in which no step leaves the range needlessly.

using detail::mul_div;

long double exact_mul_div(long double x, long double y, long double z) { return x * y / z; }

template <class T>
Pack<T> mul_div(Pack<T> x, Pack<T> y, Pack<T> z) {
    const Flags<T> fits = logical_or(is_normal(abs(x * y)), logical_or(x == 0, y == 0));
    return or_exactly<long double>(fits, x * y / z, exact_mul_div, x, y, z);
}

struct MulDiv : Constants {
    auto value(Floats auto x, Floats auto y, Floats auto z) const { return mul_div(x, y, z); }
    auto by_x(Floats auto g, Unread, Floats auto y, Floats auto z) const { return mul_div(g, y, z); }
    auto by_y(Floats auto g, Floats auto x, Unread, Floats auto z) const { return mul_div(g, x, z); }
    auto by_z(Floats auto g, Unread, Unread, Floats auto z, Floats auto out) const { return -mul_div(g, out, z); }
};

struct Sub : Constants {
    auto value(Floats auto x, Floats auto y) const { return x - y; }
};

struct Neg : Constants {
    auto value(Floats auto x) const { return -x; }
    auto by_x(Floats auto g, Unread) const { return -g; }
};

struct Div : Constants {
    auto value(Floats auto x, Floats auto y) const { return x / y; }
    auto by_x(Floats auto g, Unread, Floats auto y) const { return g / y; }
    auto by_y(Floats auto g, Unread, Floats auto y, Floats auto out) const { return -mul_div(g, out, y); }
};

struct Remainder : Constants {
    template <class T>
    Pack<T> value(Pack<T> x, Pack<T> y) const {
        // A quotient that is rounded up to a whole number leaves a rest of the wrong sign, as truncation does.
        const Pack<T> quotient = floor(x / y);
        const Flags<T> ordinary = logical_and(abs(quotient) < Format<T>::rounder / 4, is_normal(abs(y)));
        const Pack<T> rest = or_exactly(ordinary, fnma(quotient, y, x), std::fmod, x, y);
        return where(rest == 0, times_sign(0, x), where(times_sign(rest, y) < 0, rest + y, rest));
    }
    auto by_x(Floats auto g, Unread, Unread) const { return g; }
    auto by_y(Floats auto g, Floats auto x, Floats auto y, Floats auto out) const { return g * round(out / y - x / y); }
};

struct Square : Constants {
    auto value(Floats auto x) const { return x * x; }
    auto by_x(Floats auto g, Floats auto x) const { return g * x * 2; }
};

struct Sqrt : Constants {
    auto value(Floats auto x) const { return sqrt(x); }
    auto by_x(Floats auto g, Unread, Floats auto out) const { return g / (out + out); }
};

struct Rsqrt : Constants {
    auto value(Floats auto x) const { return 1 / sqrt(x); }
    auto by_x(Floats auto g, Unread, Floats auto out) const { return g * (out * -0.5) * out * out; }
};

struct Reciprocal : Constants {
    auto value(Floats auto x) const { return 1 / x; }
    auto by_x(Floats auto g, Unread, Floats auto out) const { return -g * out * out; }
};

/// `log(x)` as a sum of two numbers, with some eight bits more than one has.
template <class T>
struct LongLog {
    explicit LongLog(Pack<T> x) {
        const Binade<T> split(x);
        const Pack<T> s = split.f / (split.f + 2);
        const Pack<T> z = s * s;
        const Pack<T> lost = fnma(s, split.f, fnma(s, 2, split.f)) * (1 - s) * (1 + z);  // In rounding `s`.
        const Pack<T> tail =
            fma(s * z,
                polynomial(z, {0.233316138, 0.285507798, 0.400001228, 0.666666687},
                           {0.13088034850927555, 0.13268638369266825, 0.15386244737621665, 0.18181795547521137,
                            0.22222222392581045, 0.28571428570799784, 0.40000000000000885, 0.6666666666666666}),
                lost);
        const Pack<T> head = fma(split.e, Format<T>::ln2_high, s + s);
        const Pack<T> rest =
            fma(split.e, Format<T>::ln2_high, -head) + (s + s) + fma(split.e, Format<T>::ln2_low, tail);
        high = head + rest;
        low = head - high + rest;
    }

    Pack<T> high, low;
};

struct Log10 : Constants {
    template <class T>
    Pack<T> value(Pack<T> x) const {
        constexpr T high = std::numbers::log10e_v<T>;
        constexpr auto low = static_cast<double>(std::numbers::log10e_v<long double> - high);
        const LongLog<T> log(x);  // So that powers of ten give whole numbers.
        return or_exactly<long double>(is_normal(x), fma(log.high, high, fma(log.high, low, log.low * high)),
                                       std::log10, x);
    }
    auto by_x(Floats auto g, Floats auto x) const { return g * std::numbers::log10e / x; }
};

long double power_by_base(long double g, long double x, long double y) {
    if (y == 0) return 0;
    return g * y * (std::isnormal(x) ? std::pow(x, y) / x : std::pow(x, y - 1));
}

long double power_by_exponent(long double g, long double x, long double y) {
    return x == 0 && y >= 0 ? 0 : g * std::pow(x, y) * std::log(x);
}

struct Pow : Constants {
    template <class T>
    Pack<T> value(Pack<T> x, Pack<T> y) const {
        const LongLog<T> log(abs(x));
        const Pack<T> high = y * log.high;
        const Octaves<T> split(high);
        const Pack<T> low = fnma(split.n, Format<T>::ln2_low, fma(y, log.low, fma(y, log.high, -high)));
        const Pack<T> r = split.r_high + low;
        const Pack<T> size = (1 + (split.r_high + fma(r * r, split.curve(r), low))) * split.power();

        const Flags<T> real = logical_and(is_normal(abs(x)), logical_or(x > 0, round(y) == y));
        const Flags<T> moderate = logical_and(abs(y) <= 64, abs(high) < Format<T>::exp_bound);
        const Pack<T> fast = where(round(y * 0.5) == y * 0.5, size, times_sign(size, x));
        return or_exactly(logical_and(real, moderate), fast, std::pow, x, y);
    }

    auto by_x(Floats auto g, Floats auto x, Floats auto y, Floats auto out) const {
        const auto slope = y * (out / x);
        const auto ordinary = logical_and(is_normal(abs(out)), is_normal(abs(slope)));
        return or_exactly<long double>(ordinary, g * slope, power_by_base, g, x, y);
    }
    template <class T>
    Pack<T> by_y(Pack<T> g, Pack<T> x, Pack<T> y, Pack<T> out) const {
        const Pack<T> slope = out * Binade<T>(x).log();
        const Flags<T> ordinary = logical_and(logical_and(is_normal(x), is_normal(out)), is_normal(abs(slope)));
        return or_exactly<long double>(ordinary, g * slope, power_by_exponent, g, x, y);
    }

    // 0^0 and 0^y are flat. Changing the operands there, not the result, keeps NaN out of higher derivatives too.
    Tensor by_x(const Tensor& g, const Tensor& x, const Tensor& y, const Tensor& /*out*/) const {
        // Dividing by `x` last keeps the power in range and the exponent exact, but cancels in the next derivative
        // near 1.
        const Tensor divides = logical_and(logical_or(y < 0.5, y > 0x1p23), logical_and(x != 0, isfinite(x)));
        return mul_div(g * y, pow(x, where(logical_or(divides, y == 0), y, y - 1)), where(divides, x, 1));
    }
    Tensor by_y(const Tensor& g, const Tensor& x, const Tensor& y, const Tensor& out) const {
        return g * out * log(where(logical_and(x == 0, y >= 0), 1, x));
    }
};

/// `x` to a small power `a` that is a multiple of a half, by multiplying.
struct SmallPower : Constants {
    template <class T>
    static Pack<T> raise(Pack<T> x, double exponent) {
        const int halves = static_cast<int>(std::abs(exponent) * 2);
        if (halves % 2 != 0) x = where(logical_or(x == 0, isinf(x)), abs(x), x);
        if (exponent < 0) x = 1 / x;
        Pack<T> result = halves % 2 != 0 ? sqrt(x) : 1;
        if ((halves & 2) != 0) result = result * x;
        if ((halves & 4) != 0) result = result * x * x;
        return (halves & 8) != 0 ? result * square(x * x) : result;
    }

    auto value(Floats auto x) const { return raise(x, a); }
    template <class T>
    Pack<T> by_x(Pack<T> g, Pack<T> x) const {
        if (a == 0) return 0;
        const Pack<T> slope = raise(x, a - 1) * a;
        const Flags<T> ordinary = logical_or(is_normal(abs(slope)), x == 0);
        return or_exactly<long double>(ordinary, g * slope, power_by_base, g, x, Pack<T>(a));
    }
    Tensor by_x(const Tensor& g, const Tensor& x) const {
        if (a == 0) return zeros_like(g);
        return a < 0 ? mul_div(g, pow(x, a), x) * a : g * (pow(x, a - 1) * a);
    }
};

template <class T>
Pack<T> hypot(Pack<T> x, std::type_identity_t<Pack<T>> y) {
    const Pack<T> squares = fma(x, x, y * y);
    return or_exactly(is_normal(squares), sqrt(squares), std::hypot, x, y);
}

/// At the origin the gradient is 0.
struct Hypot : Constants {
    auto value(Floats auto x, Floats auto y) const { return hypot(x, y); }
    auto by_x(Floats auto g, Floats auto x, Unread, Floats auto out) const {
        return mul_div(g, x, where(out == 0, 1, out));
    }
    auto by_y(Floats auto g, Unread, Floats auto y, Floats auto out) const { return by_x(g, y, {}, out); }
};
