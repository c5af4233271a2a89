// The formulas of exponentials, logarithms and hyperbolic functions.

using detail::logistic;
using detail::tanh_backward;

struct Exp : Constants {
    auto value(Floats auto x) const { return exp(x); }
    auto by_x(Floats auto g, Unread, Floats auto out) const { return g * out; }
};

struct Expm1 : Constants {
    auto value(Floats auto x) const { return expm1(x); }
    auto by_x(Floats auto g, Floats auto x) const { return g * exp(x); }
};

struct Log : Constants {
    auto value(Floats auto x) const { return log(x); }
    auto by_x(Floats auto g, Floats auto x) const { return g / x; }
};

struct Log1p : Constants {
    auto value(Floats auto x) const { return log1p(x); }
    auto by_x(Floats auto g, Floats auto x) const { return g / (x + 1); }
};

struct Log2 : Constants {
    template <class T>
    Pack<T> value(Pack<T> x) const {
        const Binade<T> split(x);
        return or_exactly(is_normal(x), fma(split.log_rest(), std::numbers::log2e, split.e), std::log2, x);
    }
    auto by_x(Floats auto g, Floats auto x) const { return g / x * std::numbers::log2e; }
};

struct Sigmoid : Constants {
    auto value(Floats auto x) const { return sigmoid(x); }
    auto by_x(Floats auto g, Unread, Floats auto out) const { return g * out * (1 - out); }
};

template <class T>
Pack<T> logistic(Pack<T> x) {
    return sigmoid(x);
}

/// Of `x` and of `-x`.
template <class T>
std::array<Pack<T>, 2> sigmoids(Pack<T> x) {
    const Pack<T> ratio = decay(x);
    const Pack<T> larger = 1 / (1 + ratio);
    return {where(x < 0, ratio, 1) * larger, where(x < 0, 1, ratio) * larger};
}

auto logistic_slope(const Floats auto& x) { return logistic(x) * logistic(-x); }

struct Logistic : Constants {
    auto value(Floats auto x) const { return sigmoid(x); }
    auto by_x(Floats auto g, Floats auto x) const { return g * logistic_slope(x); }
};

/// Two equal infinities share the gradient, like any equal operands.
struct Logaddexp : Constants {
    static auto gap(Floats auto x, Floats auto y) { return where(logical_and(isinf(x), x == y), 0, x - y); }

    auto value(Floats auto x, Floats auto y) const { return where(x > y, x, y) + soft_excess(gap(x, y)); }
    auto by_x(Floats auto g, Floats auto x, Floats auto y) const { return g * logistic(gap(x, y)); }
    auto by_y(Floats auto g, Floats auto x, Floats auto y) const { return by_x(g, y, x); }
    auto by_both(Floats auto g, Floats auto x, Floats auto y) const {
        const auto [share, other_share] = sigmoids(gap(x, y));
        return std::array{g * share, g * other_share};
    }
};

/// `x` is first held between `a` and `b`.
struct Logit : Constants {
    auto value(Floats auto x) const {
        x = where(x < a, a, where(x > b, b, x));
        const auto nearer = where(x < 0.5, x, 1 - x);
        const auto fast = times_sign(log1p_bounded(fnma(nearer, 2, 1) / nearer), x - 0.5);
        return or_exactly<long double>(nearer > 1e-36, fast, exact, x);
    }
    auto by_x(Floats auto g, Floats auto x) const {
        const auto held = logical_or(x < a, b < x);
        return where(held, 0, g) / where(held, 1, x * (1 - x));
    }
    static long double exact(long double x) { return x < 0.25 ? std::log(x / (1 - x)) : 2 * std::atanh(2 * x - 1); }
};

struct Xlogy : Constants {
    /// Where the factor is 0, an argument without a finite logarithm is replaced, so no derivative is NaN either.
    static auto argument(Floats auto x, Floats auto y) {
        return where(logical_and(x == 0, logical_or(y <= 0, isinf(y))), 1, y);
    }

    auto value(Floats auto x, Floats auto y) const { return x * log(argument(x, y)); }
    auto by_x(Floats auto g, Floats auto x, Floats auto y) const { return g * log(argument(x, y)); }
    auto by_y(Floats auto g, Floats auto x, Floats auto y) const { return mul_div(g, x, argument(x, y)); }
};

template <class T>
Pack<T> sinh(Pack<T> x) {
    const Pack<T> grown = expm1_bounded(abs(x));
    const Pack<T> fast = (grown + grown / (grown + 1)) * times_sign(0.5, x);
    return or_exactly(abs(x) < Format<T>::exp_bound, fast, std::sinh, x);
}

template <class T>
Pack<T> cosh(Pack<T> x) {
    const Octaves<T> split(abs(x));
    const Pack<T> grown = split.exp_r() * split.power();
    return or_exactly(abs(x) < Format<T>::exp_bound, fma(grown, 0.5, 0.5 / grown), std::cosh, x);
}

struct Sinh : Constants {
    auto value(Floats auto x) const { return sinh(x); }
    auto by_x(Floats auto g, Floats auto x) const { return g * cosh(x); }
};

struct Cosh : Constants {
    auto value(Floats auto x) const { return cosh(x); }
    auto by_x(Floats auto g, Floats auto x) const { return g * sinh(x); }
};

template <class T>
Pack<T> tanh_backward(Pack<T> g, Pack<T> y) {
    return g * fnma(y, y, 1);
}

struct Tanh : Constants {
    auto value(Floats auto x) const { return tanh(x); }
    auto by_x(Floats auto g, Unread, Floats auto out) const { return tanh_backward(g, out); }
};

struct TanhBackward : Constants {
    auto value(Floats auto x, Floats auto y) const { return tanh_backward(x, y); }
    auto by_x(Floats auto g, Unread, Floats auto y) const { return tanh_backward(g, y); }
    auto by_y(Floats auto g, Floats auto x, Floats auto y) const { return g * (x * (y * -2)); }
};

struct Asinh : Constants {
    auto value(Floats auto x) const {
        const auto excess = abs(x) + x * x / (1 + sqrt(fma(x, x, 1)));
        return or_exactly(abs(x) < 1e18, times_sign(log1p_bounded(excess), x), std::asinh, x);
    }
    auto by_x(Floats auto g, Floats auto x) const { return g / hypot(x, 1); }
};

struct Acosh : Constants {
    auto value(Floats auto x) const {
        const auto excess = x - 1 + sqrt(fma(x, x, -1));
        return or_exactly(logical_and(x >= 1, x < 1e18), log1p_bounded(excess), std::acosh, x);
    }
    auto by_x(Floats auto g, Floats auto x) const { return g / (sqrt(abs(x) - 1) * sqrt(abs(x) + 1)); }
};

/// `1 - x²`, in which neither the value cancels near ±1 nor the derivative near 0.
template <Floats V>
V one_minus_square(const V& x) {
    if constexpr (std::same_as<V, Tensor>) {
        return where(abs(x) < 0.5, 1 - square(x), (1 - x) * (1 + x));
    } else {
        return (1 - x) * (1 + x);
    }
}

struct Atanh : Constants {
    auto value(Floats auto x) const {
        const auto fast = log1p_bounded(abs(x + x) / (1 - abs(x))) * times_sign(0.5, x);
        return or_exactly(abs(x) < 1, fast, std::atanh, x);
    }
    auto by_x(Floats auto g, Floats auto x) const { return g / one_minus_square(x); }
};
