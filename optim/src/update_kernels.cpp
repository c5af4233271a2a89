#include "update_kernels.hpp"

#include <cmath>
#include <limits>

#define HWY_TARGET_INCLUDE "update_kernels.cpp"
#include <spool/detail/simd-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

template <class T>
class Pass {
public:
    using V = Vec<T>;

    Pass(const UpdateArrays& arrays, std::int64_t begin, std::int64_t end)
        : arrays_(arrays), begin_(begin), end_(end) {}

    void run(const optim::SGDOptions& options) const {
        const V lr = all(arrays_.lr), momentum = all(options.momentum);
        const V intake = all(arrays_.step == 1 ? 1 : 1 - options.dampening);
        const bool has_momentum = options.momentum != 0, nesterov = options.nesterov;
        T* const velocity = state(0);
        each(options.maximize, arrays_.weight_decay, [&](auto part, V w, V g) HWY_ATTR {
            if (has_momentum) {
                const V v = keep(part, velocity, hn::MulAdd(momentum, part.load(velocity), intake * g));
                g = nesterov ? hn::MulAdd(momentum, v, g) : v;
            }
            return hn::NegMulAdd(lr, g, w);
        });
    }

    void run(const optim::AdamOptions& options) const { adam(options, arrays_.weight_decay, 1); }

    void run(const optim::AdamWOptions& o) const {
        adam({.betas = o.betas, .eps = o.eps, .amsgrad = o.amsgrad, .maximize = o.maximize}, 0,
             1 - arrays_.lr * arrays_.weight_decay);
    }

    /// PyTorch's `SparseAdam` adds `eps` before it corrects the bias, and its `Adam` after.
    void run(const optim::SparseAdamOptions& o) const {
        const double early =
            arrays_.ids ? std::sqrt(1 - std::pow(o.betas.second, static_cast<double>(arrays_.step))) : 1;
        adam({.betas = o.betas, .eps = o.eps / early, .maximize = o.maximize}, arrays_.weight_decay, 1);
    }

    void run(const optim::RMSpropOptions& options) const {
        const V lr = all(arrays_.lr), alpha = all(options.alpha), intake = all(1 - options.alpha);
        const V eps = all(options.eps), momentum = all(options.momentum);
        T* const square = state(0);
        T* const velocity = options.momentum != 0 ? state(1) : nullptr;
        T* const mean = options.centered ? state(velocity ? 2 : 1) : nullptr;
        each(options.maximize, arrays_.weight_decay, [&](auto part, V w, V g) HWY_ATTR {
            g = squarable(g);
            V spread = keep(part, square, hn::MulAdd(intake * g, g, alpha * part.load(square)));
            if (mean) {
                const V m = keep(part, mean, hn::MulAdd(intake, g, alpha * part.load(mean)));
                spread = hn::ZeroIfNegative(hn::NegMulAdd(m, m, spread));  // Rounding can take it below zero.
            }
            V move = g / (hn::Sqrt(spread) + eps);
            if (velocity) move = keep(part, velocity, hn::MulAdd(momentum, part.load(velocity), move));
            return hn::NegMulAdd(lr, move, w);
        });
    }

    void run(const optim::AdagradOptions& options) const {
        const V lr = all(arrays_.lr / (1 + static_cast<double>(arrays_.step - 1) * options.lr_decay));
        const V eps = all(options.eps), initial = all(arrays_.step == 1 ? options.initial_accumulator_value : 0);
        const V largest = all(std::numeric_limits<T>::max());
        T* const sum = state(0);
        each(options.maximize, arrays_.weight_decay, [&](auto part, V w, V g) HWY_ATTR {
            g = squarable(g);
            const V grown = hn::MulAdd(g, g, part.load(sum) + initial);
            const V total = keep(part, sum, hn::IfThenElse(hn::Gt(grown, largest), largest, grown));
            return hn::NegMulAdd(lr, g / (hn::Sqrt(total) + eps), w);
        });
    }

private:
    static HWY_INLINE V all(double value) { return hn::Set(Tag<T>(), static_cast<T>(value)); }

    /// Caps a finite gradient whose square would leave the state infinite for good. Any other becomes NaN.
    static HWY_INLINE V squarable(V g) {
        const V cap = all(std::is_same_v<T, float> ? 0x1p63 : 0x1p511);
        return hn::MulAdd(g, all(0), hn::Min(hn::Max(g, hn::Neg(cap)), cap));
    }

    template <class Part>
    static HWY_INLINE V keep(Part part, T* array, V value) {
        value = hn::IfThenZeroElse(hn::Lt(hn::Abs(value), all(std::numeric_limits<T>::min())), value);
        part.store(value, array);
        return value;
    }

    [[nodiscard]] T* state(int i) const { return static_cast<T*>(arrays_.state[i]); }

    /// Stores `rule(part, weight, gradient)` as each new weight.
    template <class Rule>
    HWY_INLINE void each(bool maximize, double decay, const Rule& rule) const {
        T* const value = static_cast<T*>(arrays_.value);
        const V sign = all(maximize ? -0.0 : 0.0), pull = all(decay);
        const auto update = [&](std::int64_t first, const T* grad, std::int64_t count) HWY_ATTR {
            for_vectors<T>(count, [&](auto part) HWY_ATTR {
                const V g = hn::Xor(part.load(grad), sign);
                part.at += first;
                const V w = part.load(value);
                part.store(rule(part, w, decay != 0 ? hn::MulAdd(pull, w, g) : g), value);
            });
        };
        const T* const grad = static_cast<const T*>(arrays_.grad);
        const std::int64_t width = arrays_.width, start = begin_ * width;
        if (!arrays_.ids) return update(start, grad + start, std::min(end_ * width, arrays_.count) - start);
        for (std::int64_t row = begin_; row < end_; ++row) {
            prefetch(arrays_.ids[std::min(row + 16, end_ - 1)] * width, std::clamp<std::int64_t>(width, lanes<T>, 256));
            update(arrays_.ids[row] * width, grad + row * width, width);
        }
    }

    /// The rows of a large table lie beyond every cache.
    HWY_INLINE void prefetch(std::int64_t first, std::int64_t count) const {
        for (const T* array : {static_cast<T*>(arrays_.value), state(0), state(1)}) {
            if (!array) return;
            for (std::int64_t at = 0; at < count; at += widest_lanes<T>) __builtin_prefetch(array + first + at);
            __builtin_prefetch(array + first + count - 1);
        }
    }

    void adam(const optim::AdamOptions& options, double decay, double shrink_factor) const {
        const auto [beta1, beta2] = options.betas;
        const auto step = static_cast<double>(arrays_.step);
        const V lr = all(arrays_.lr / (1 - std::pow(beta1, step))),
                unbias = all(1 / std::sqrt(1 - std::pow(beta2, step)));
        const V keep1 = all(beta1), intake1 = all(1 - beta1), keep2 = all(beta2), intake2 = all(1 - beta2);
        const V eps = all(options.eps), shrink = all(shrink_factor);
        T *const mean = state(0), *const square = state(1), *const peak = state(2);
        each(options.maximize, decay, [&](auto part, V w, V g) HWY_ATTR {
            g = squarable(g);
            const V m = keep(part, mean, hn::MulAdd(intake1, g, keep1 * part.load(mean)));
            V v = keep(part, square, hn::MulAdd(intake2 * g, g, keep2 * part.load(square)));
            if (peak) v = keep(part, peak, hn::Max(part.load(peak), v));
            return hn::NegMulAdd(lr, m / hn::MulAdd(hn::Sqrt(v), unbias, eps), w * shrink);
        });
    }

    const UpdateArrays& arrays_;
    std::int64_t begin_;
    std::int64_t end_;
};

HWY_FLATTEN void update_range(const UpdateRule& rule, const UpdateArrays& arrays, std::int64_t begin,
                              std::int64_t end) {
    const auto run = [&](const auto& options) HWY_ATTR {
        if (arrays.dtype == DType::f32) return Pass<float>(arrays, begin, end).run(options);
        Pass<double>(arrays, begin, end).run(options);
    };
    std::visit(run, rule);
}

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

SPOOL_DISPATCH(update_kernel, update_range)
