#include "losses/kernels/formulas.hpp"

#include <spool/detail/promote.hpp>
#include <spool/ops/activations.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/math.hpp>
#include <spool/ops/piecewise.hpp>

#define HWY_TARGET_INCLUDE "losses/kernels/formulas.cpp"
#include "support/kernels/formula-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

using detail::weigh;

template <class T>
Pack<T> weigh(Pack<T> weight, Pack<T> term) {
    return where(weight == 0, 0, weight * term);
}

/// The derivative of `weigh` by the weight: the term, unless a weight of 0 hides one that is not finite, or that
/// is a mask such as the lowest finite number, whose product with a gradient would overflow.
template <Floats V>
V unless_hidden(V weight, V term) {
    return where(logical_and(weight == 0, logical_not(abs(term) < 1e30)), 0, term);
}

struct Weigh : Constants {
    auto value(Floats auto weight, Floats auto term) const { return weigh(weight, term); }
    auto by_x(Floats auto g, Floats auto weight, Floats auto term) const {
        return weigh(g, unless_hidden(weight, term));
    }
    auto by_y(Floats auto g, Floats auto weight, Unread) const { return weigh(weight, g); }
};

struct Squared : Constants {
    auto value(Floats auto x, Floats auto y) const { return (x - y) * c * (x - y); }
    auto by_x(Floats auto g, Floats auto x, Floats auto y) const { return g * (2 * c) * (x - y); }
    auto by_y(Floats auto g, Floats auto x, Floats auto y) const { return by_x(g, y, x); }
};

struct Absolute : Constants {
    auto value(Floats auto x, Floats auto y) const { return abs(x - y) * c; }
    auto by_x(Floats auto g, Floats auto x, Floats auto y) const { return g * c * sign(x - y); }
    auto by_y(Floats auto g, Floats auto x, Floats auto y) const { return by_x(g, y, x); }
};

/// With the threshold `a`.
struct Huber : Constants {
    auto value(Floats auto x, Floats auto y) const {
        const auto size = abs(x - y);
        const auto inner = lesser(size, a);  // A NaN stays in `size`.
        return inner * c * fnma(inner, 0.5, size);
    }
    auto by_x(Floats auto g, Floats auto x, Floats auto y) const {
        const auto error = x - y;
        return g * c * where(error <= -a, -a, where(error >= a, a, error));
    }
    auto by_y(Floats auto g, Floats auto x, Floats auto y) const { return by_x(g, y, x); }
};

/// `-(t log p + (1 - t) log(1 - p))`. Its derivative by `p` still pulls where the logarithms are cut off.
struct Bernoulli : Constants {
    static auto cut(Floats auto logarithm) { return where(logarithm < -100, -100, logarithm); }
    static auto log_of(Floats auto p) { return where(p == 0, -100, cut(log(where(p == 0, 1, p)))); }
    static auto log_of_rest(Floats auto p) { return where(p == 1, -100, log1p(-where(p == 1, 0, p))); }

    auto value(Floats auto p, Floats auto t) const { return ((t - 1) * log_of_rest(p) - t * log_of(p)) * c; }
    auto by_x(Floats auto g, Floats auto p, Floats auto t) const {
        const auto spread = p * (1 - p);
        return g * c * (p - t) / where(spread < 1e-12F, 1e-12F, spread);
    }
    auto by_y(Floats auto g, Floats auto p, Unread) const { return g * c * (log_of_rest(p) - log_of(p)); }
};

/// `-(w t log(sigmoid(x)) + (1 - t) log(sigmoid(-x)))`.
struct Logistic : Constants {
    auto value(Floats auto x, Floats auto t, Floats auto w) const {
        const auto excess = soft_excess(x);
        return (weigh(weigh(t, w), excess - lesser(x, 0)) + weigh(1 - t, excess + greater(x, 0))) * c;
    }
    auto by_x(Floats auto g, Floats auto x, Floats auto t, Floats auto w) const {
        const auto positive = weigh(t, w);
        const auto doubt = (1 - t + positive) * sigmoid(where(x < 0, x, -x));  // Small ones keep their digits.
        return weigh(g * c, where(x < 0, doubt - positive, 1 - t - doubt));
    }
    auto by_y(Floats auto g, Floats auto x, Floats auto t, Floats auto w) const {
        return weigh(g * c, unless_hidden(1 - t, log_sigmoid(-x)) - unless_hidden(t, weigh(w, log_sigmoid(x))));
    }
    auto by_z(Floats auto g, Floats auto x, Floats auto t, Floats auto w) const {
        return weigh(g * -c, weigh(t, unless_hidden(w, log_sigmoid(x))));
    }
};

/// `p (log p - x)`.
struct Divergence : Constants {
    static auto log_ratio(Floats auto x, Floats auto p) { return log(where(p == 0, 1, p)) - x; }

    auto value(Floats auto x, Floats auto p) const { return weigh(p, log_ratio(x, p) * c); }
    auto by_x(Floats auto g, Unread, Floats auto p) const { return weigh(p, g * -c); }
    auto by_y(Floats auto g, Floats auto x, Floats auto p) const {
        return g * c * where(p == 0, 0, log_ratio(x, p) + 1);
    }
};

/// The same for `p = exp(y)`.
struct LogDivergence : Constants {
    auto value(Floats auto x, Floats auto y) const { return weigh(exp(y), (y - x) * c); }
    auto by_x(Floats auto g, Unread, Floats auto y) const { return weigh(exp(y), g * -c); }
    auto by_y(Floats auto g, Floats auto x, Floats auto y) const { return g * c * weigh(exp(y), y - x + 1); }
};

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

namespace spool::detail {

SPOOL_FORMULA(LossFormulas, weigh, compiled<Weigh, 2>)
SPOOL_FORMULA(LossFormulas, squared, compiled<Squared, 2>)
SPOOL_FORMULA(LossFormulas, absolute, compiled<Absolute, 2>)
SPOOL_FORMULA(LossFormulas, huber, compiled<Huber, 2>)
SPOOL_FORMULA(LossFormulas, bernoulli, compiled<Bernoulli, 2>)
SPOOL_FORMULA(LossFormulas, logistic, compiled<Logistic, 3>)
SPOOL_FORMULA(LossFormulas, divergence, compiled<Divergence, 2>)
SPOOL_FORMULA(LossFormulas, log_divergence, compiled<LogDivergence, 2>)

#if HWY_ONCE
Tensor weigh(Tensor weight, Tensor term) {
    auto [x, y] = promote("weigh", std::move(weight), std::move(term), DType::f32);
    static constexpr Definition definition = elementwise_op<weigh>("weigh");
    Op op(definition, x, y);
    return pointwise(op, LossFormulas::weigh(), {&x, &y});
}
#endif

}  // namespace spool::detail
