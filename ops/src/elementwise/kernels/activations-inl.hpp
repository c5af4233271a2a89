// The formulas of activation functions.

struct Gelu : Constants {
    static auto bell(Floats auto x) { return exp_nonpositive(x * -0.5 * x); }
    static auto distribution(Floats auto x) {
        const auto tail = scaled_normal_tail(x) * bell(x);
        return where(x > 0, 1 - tail, tail);
    }

    auto value(Floats auto x) const { return x * distribution(x); }
    auto by_x(Floats auto g, Floats auto x) const { return g * fma(x * normal_peak, bell(x), distribution(x)); }
    Tensor by_x(const Tensor& g, const Tensor& x) const { return g * (ndtr(x) + x * exp(x * -0.5 * x) * normal_peak); }
};

/// `sigmoid(z) (1 + k sigmoid(-z))`, which is the derivative of `x sigmoid(z)` for `k = x dz / dx`.
template <class T>
Pack<T> gated_slope(Pack<T> z, Pack<T> k) {
    const auto [open, shut] = sigmoids(z);
    return fma(k, open * shut, open);
}

inline Tensor gated_slope(const Tensor& z, const Tensor& k) { return logistic(z) * (1 + k * logistic(-z)); }

/// `(1 + tanh(u)) / 2 = sigmoid(2u)`, with `u = sqrt(2 / π) (x + 0.044715 x³)`.
struct GeluByTanh : Constants {
    static constexpr double linear = 4 * normal_peak;
    static constexpr double cubic = 0.044715 * linear;

    auto value(Floats auto x) const { return x * sigmoid(x * fma(x * x, cubic, linear)); }
    auto by_x(Floats auto g, Floats auto x) const {
        x = clamp(x, -100, 100);  // The gate is flat out there, and the cube must stay finite.
        const auto bend = square(x) * cubic;
        return g * gated_slope(x * (bend + linear), x * (bend * 3 + linear));
    }
};

struct Silu : Constants {
    auto value(Floats auto x) const { return x * sigmoid(x); }
    auto by_x(Floats auto g, Floats auto x) const { return g * gated_slope(x, x); }
};

/// With `e = exp(x)` and `n = e (e + 2)`, `tanh(softplus(x)) = n / (n + 2)`, which is 1 long before `n` overflows.
struct Mish : Constants {
    auto value(Floats auto x) const {
        const auto e = exp(where(x > 25, 25, x));
        const auto n = e * (e + 2);
        return x * (n / (n + 2));
    }
    auto by_x(Floats auto g, Floats auto x) const {
        x = where(x > 25, 25, x);
        const auto e = exp(x);
        const auto n = e * (e + 2);
        const auto r = 1 / (n + 2);
        return g * (fma(x * r, fma(e, e, e) * 4, n) * r);
    }
    Tensor by_x(const Tensor& g, const Tensor& x) const {
        const Tensor soft = -spool::log_sigmoid(-x);
        return g * (tanh(soft) + x * (logistic(x) * logistic_slope(soft * 2) * 4));
    }
};

struct LeakyRelu : Constants {
    auto value(Floats auto x) const { return by_x(x, x); }
    auto by_x(Floats auto g, Floats auto x) const { return where(x > 0, g, g * a); }
};

struct Prelu : Constants {
    auto value(Floats auto x, Floats auto y) const { return by_x(x, x, y); }
    auto by_x(Floats auto g, Floats auto x, Floats auto y) const { return where(x > 0, g, g * y); }
    auto by_y(Floats auto g, Floats auto x, Unread) const { return where(x > 0, 0, g * x); }
};

/// The inner `where` keeps an overflow on the unused side out of the work, and out of the next derivative.
struct Elu : Constants {
    auto value(Floats auto x) const { return where(x > 0, x * a, expm1(where(x > 0, 0, x) * c) * b); }
    auto by_x(Floats auto g, Floats auto x) const {
        return g * where(x <= 0, exp(where(x < 0, x, 0) * c) * (b * c), a);
    }
};

struct Softplus : Constants {
    auto value(Floats auto x) const {
        const auto z = x * a;
        return where(z > b, x, fma(soft_excess(z), 1 / a, where(z > 0, x, 0)));
    }
    auto by_x(Floats auto g, Floats auto x) const { return g * where(x * a > b, 1, logistic(x * a)); }
};

struct LogSigmoid : Constants {
    auto value(Floats auto x) const { return log_sigmoid(x); }
    auto by_x(Floats auto g, Floats auto x) const { return g * logistic(-x); }
};

struct Softsign : Constants {
    auto value(Floats auto x) const { return x / (abs(x) + 1); }
    auto by_x(Floats auto g, Floats auto x) const { return g / (abs(x) + 1) / (abs(x) + 1); }
};

struct Hardsigmoid : Constants {
    auto value(Floats auto x) const { return clamp(x + 3, 0, 6) / 6; }
    /// The slope is rounded to f32 in f64 too, which is what PyTorch's gradient has.
    auto by_x(Floats auto g, Floats auto x) const { return where(abs(x) < 3, g * (1.0F / 6), 0); }
};

struct Hardswish : Constants {
    auto value(Floats auto x) const { return x * (clamp(x + 3, 0, 6) * (1.0 / 6)); }
    auto by_x(Floats auto g, Floats auto x) const {
        return where(x <= -3, 0, where(x < 3, g * (x * (1.0 / 3) + 0.5), g));
    }
};

struct Threshold : Constants {
    auto value(Floats auto x) const { return where(x <= a, b, x); }
    auto by_x(Floats auto g, Floats auto x) const { return where(x <= a, 0, g); }
};

/// What lies beyond `a` moves towards 0 by `b`.
struct Shrink : Constants {
    auto value(Floats auto x) const { return where(abs(x) <= a, 0, x - times_sign(b, x)); }
    auto by_x(Floats auto g, Floats auto x) const { return where(abs(x) <= a, 0, g); }
};

struct Tanhshrink : Constants {
    /// Near 0 the difference would cancel. There `tanh(x) = x / (1 + rest)`, by Lambert's continued fraction.
    template <class T>
    Pack<T> value(Pack<T> x) const {
        Pack<T> rest = 0;
        for (int odd = Pack<T>::single ? 13 : 21; odd > 1; odd -= 2) rest = x * x / (rest + odd);
        return where(abs(x) < 1.25, x * (rest / (1 + rest)), x - tanh(x));
    }
    auto by_x(Floats auto g, Floats auto x) const {
        const auto squashed = tanh(x);
        return g * squashed * squashed;
    }
};

struct Gate : Constants {
    auto value(Floats auto x, Floats auto y) const { return x * sigmoid(y); }
    auto by_x(Floats auto g, Unread, Floats auto y) const { return g * logistic(y); }
    auto by_y(Floats auto g, Floats auto x, Floats auto y) const { return g * (x * logistic_slope(y)); }
    auto by_both(Floats auto g, Floats auto x, Floats auto y) const {
        const auto [open, shut] = sigmoids(y);
        return std::array{g * open, g * (x * (open * shut))};
    }
};
