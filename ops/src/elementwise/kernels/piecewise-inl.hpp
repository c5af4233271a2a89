// The formulas of functions with corners or steps.

using detail::relu_backward;

struct Abs : Constants {
    auto value(Floats auto x) const { return abs(x); }
    auto by_x(Floats auto g, Floats auto x) const { return g * sign(x); }
};

/// Without vectors, Highway loses the sign of a zero.
struct Stepped : Constants {
    auto by_x(Floats auto g, Unread) const { return zeros_like(g); }
};
struct Sign : Stepped {
    auto value(Floats auto x) const { return sign(x); }
};
struct Floor : Stepped {
    auto value(Floats auto x) const { return copysign(floor(x), x); }
};
struct Ceil : Stepped {
    auto value(Floats auto x) const { return copysign(floor(-x), x); }
};
struct Trunc : Stepped {
    auto value(Floats auto x) const { return times_sign(floor(abs(x)), x); }
};
struct Round : Stepped {
    auto value(Floats auto x) const { return copysign(round(x), x); }
};

template <bool greatest>
struct Extreme : Constants {
    static auto beats(Floats auto x, Floats auto y) { return greatest ? x > y : x < y; }

    auto value(Floats auto x, Floats auto y) const { return where(logical_or(isnan(x), beats(x, y)), x, y); }
    auto by_x(Floats auto g, Floats auto x, Floats auto y) const {
        return where(x == y, g * 0.5, where(beats(y, x), 0, g));
    }
    auto by_y(Floats auto g, Floats auto x, Floats auto y) const { return by_x(g, y, x); }
};

struct Clamp : Constants {
    auto value(Floats auto x) const { return clamp(x, a, b); }
    auto by_x(Floats auto g, Floats auto x) const {
        return where(c != 0 ? logical_or(x < a, b < x) : logical_or(x <= a, b <= x), 0, g);
    }
};

template <class T>
Pack<T> relu_backward(Pack<T> g, Pack<T> y) {
    return where(y <= 0, 0, g);
}

struct Relu : Constants {
    auto value(Floats auto x) const { return relu_backward(x, x); }
    auto by_x(Floats auto g, Unread, Floats auto out) const { return relu_backward(g, out); }
};

struct ReluBackward : Constants {
    auto value(Floats auto x, Floats auto y) const { return relu_backward(x, y); }
    auto by_x(Floats auto g, Unread, Floats auto y) const { return relu_backward(g, y); }
    auto by_y(Floats auto g, Unread, Unread) const { return zeros_like(g); }
};
