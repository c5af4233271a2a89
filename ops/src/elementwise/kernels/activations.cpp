#include "elementwise/kernels/activations.hpp"

#include <spool/detail/simd_targets.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "elementwise/kernels/activations.cpp"
#include <hwy/foreach_target.h>

#include "support/kernels/decay-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

/// What each function below is made of: its constants, and shorthands.
template <class T>
struct Activation {
    using V = Vec<T>;

    static HWY_INLINE V of(double number) { return constant(Tag<T>(), number); }
    static HWY_INLINE auto is_positive(V x) { return hn::Gt(x, of(0)); }
    /// Unlike `Min` and `Max`, it passes NaN on.
    static HWY_INLINE V between(V x, V low, V high) {
        return hn::IfThenElse(hn::Lt(x, low), low, hn::IfThenElse(hn::Gt(x, high), high, x));
    }

    static HWY_INLINE V decay(V z) { return exp_nonpositive<T>(hn::Neg(hn::Abs(z))); }
    static HWY_INLINE V sigmoid(V z, V decayed) {
        return hn::Div(hn::IfThenElse(is_positive(z), of(1), decayed), hn::Add(of(1), decayed));
    }

    V a, b, c;
};

template <class T, class V = Vec<T>>
struct Gelu : Activation<T> {
    using Activation<T>::of;

    static HWY_INLINE V bell(V x) { return exp_nonpositive<T>(hn::Mul(hn::Mul(x, of(-0.5)), x)); }
    static HWY_INLINE V distribution(V x, V height) {
        const V tail = hn::Mul(scaled_normal_tail<T>(x), height);
        return hn::IfThenElse(Gelu::is_positive(x), hn::Sub(of(1), tail), tail);
    }

    HWY_INLINE V value(V x) const { return hn::Mul(x, distribution(x, bell(x))); }
    HWY_INLINE V backward(V g, V x) const {
        const V height = bell(x);
        const V scaled = hn::Mul(x, of(std::numbers::inv_sqrtpi / std::numbers::sqrt2));
        return hn::Mul(g, hn::MulAdd(scaled, height, distribution(x, height)));
    }
};

template <class T, class V = Vec<T>>
struct SigmoidGated : Activation<T> {
    using Activation<T>::of, Activation<T>::a, Activation<T>::b;

    /// `b x²`, which without a cubic term is 0 even for an infinite `x`.
    HWY_INLINE V bend_of(V x) const { return hn::IfThenZeroElse(hn::Eq(b, of(0)), hn::Mul(hn::Mul(b, x), x)); }

    HWY_INLINE V value(V x) const {
        const V z = hn::Mul(x, hn::Add(bend_of(x), a));
        return hn::Mul(x, this->sigmoid(z, this->decay(z)));
    }
    HWY_INLINE V backward(V g, V x) const {
        const V bend = bend_of(x);
        const V z = hn::Mul(x, hn::Add(bend, a));
        const V decayed = this->decay(z);
        const V larger = hn::Div(of(1), hn::Add(of(1), decayed));  // Of sigmoid(z) and sigmoid(-z).
        const V smaller = hn::Mul(decayed, larger);
        const V gate_slope = hn::Mul(hn::Mul(larger, smaller), hn::MulAdd(bend, of(3), a));
        return hn::Mul(g, hn::MulAdd(x, gate_slope, hn::IfThenElse(this->is_positive(z), larger, smaller)));
    }
};

template <class T, class V = Vec<T>>
struct LeakyRelu : Activation<T> {
    HWY_INLINE V value(V x) const { return backward(x, x); }
    HWY_INLINE V backward(V g, V x) const { return hn::IfThenElse(this->is_positive(x), g, hn::Mul(g, this->a)); }
};

template <class T, class V = Vec<T>>
struct Elu : Activation<T> {
    using Activation<T>::of, Activation<T>::a, Activation<T>::b, Activation<T>::c;

    HWY_INLINE V value(V x) const {
        const V z = hn::Mul(x, c);
        const V bound = of(40);  // Beyond it, one of exp(z) and 1 rounds the other away.
        V curve = hn::Expm1(Tag<T>(), this->between(z, hn::Neg(bound), bound));
        const auto large = hn::AndNot(this->is_positive(x), hn::Gt(z, bound));
        if (HWY_UNLIKELY(!hn::AllFalse(Tag<T>(), large))) curve = hn::IfThenElse(large, vector_exp(Tag<T>(), z), curve);
        return hn::IfThenElse(hn::Le(x, of(0)), hn::Mul(curve, b), hn::Mul(x, a));
    }
    HWY_INLINE V backward(V g, V x) const {
        const V curve = hn::Mul(vector_exp(Tag<T>(), hn::Mul(x, c)), hn::Mul(b, c));
        return hn::Mul(g, hn::IfThenElse(hn::Le(x, of(0)), curve, a));
    }
};

template <class T, class V = Vec<T>>
struct Softplus : Activation<T> {
    using Activation<T>::a, Activation<T>::b;

    HWY_INLINE V value(V x) const {
        const V z = hn::Mul(x, a);
        const V curve = hn::Add(hn::IfThenElseZero(this->is_positive(z), z), hn::Log1p(Tag<T>(), this->decay(z)));
        return hn::IfThenElse(hn::Gt(z, b), x, keep_nan(z, hn::Div(curve, a)));
    }
    HWY_INLINE V backward(V g, V x) const {
        const V z = hn::Mul(x, a);
        return hn::IfThenElse(hn::Gt(z, b), g, hn::Mul(g, this->sigmoid(z, this->decay(z))));
    }
};

template <class T, class V = Vec<T>>
struct Hardtanh : Activation<T> {
    HWY_INLINE V value(V x) const { return this->between(x, this->a, this->b); }
    HWY_INLINE V backward(V g, V x) const {
        return hn::IfThenZeroElse(hn::Or(hn::Le(x, this->a), hn::Ge(x, this->b)), g);
    }
};

template <class T, class V = Vec<T>>
struct Hardsigmoid : Activation<T> {
    using Activation<T>::of;

    HWY_INLINE V value(V x) const { return hn::Div(this->between(hn::Add(x, of(3)), of(0), of(6)), of(6)); }
    HWY_INLINE V backward(V g, V x) const {
        return hn::IfThenElseZero(hn::Lt(hn::Abs(x), of(3)), hn::Mul(g, of(hardsigmoid_slope)));
    }
};

template <class T, class V = Vec<T>>
struct Hardswish : Activation<T> {
    using Activation<T>::of;

    HWY_INLINE V value(V x) const { return hn::Mul(x, hn::Div(this->between(hn::Add(x, of(3)), of(0), of(6)), of(6))); }
    HWY_INLINE V backward(V g, V x) const {
        const V inside = hn::Mul(g, hn::MulAdd(x, of(1.0 / 3), of(0.5)));
        return hn::IfThenZeroElse(hn::Le(x, of(-3)), hn::IfThenElse(hn::Lt(x, of(3)), inside, g));
    }
};

template <class Function, class T, bool backward>
HWY_INLINE void apply(const MapChunk& chunk) {
    const auto& given = *static_cast<const ActivationConstants*>(chunk.context);
    const Function function{{Function::of(given.a), Function::of(given.b), Function::of(given.c)}};
    T* const out = static_cast<T*>(chunk.out);
    const T* const first = static_cast<const T*>(chunk.in[0]);
    const T* const second = static_cast<const T*>(chunk.in[1]);
    for_vectors<T>(chunk.count, [&](auto part) HWY_ATTR {
        if constexpr (backward) {
            part.store(function.backward(part.load(first), part.load(second)), out);
        } else {
            part.store(function.value(part.load(first)), out);
        }
    });
}

template <template <class, class> class Function, bool backward>
HWY_FLATTEN void run(const MapChunk& chunk) {
    if (chunk.dtype == DType::f32) {
        apply<Function<float, Vec<float>>, float, backward>(chunk);
    } else {
        apply<Function<double, Vec<double>>, double, backward>(chunk);
    }
}

template <template <class, class> class Function>
constexpr ActivationKernel kernel_of{.value = run<Function, false>, .backward = run<Function, true>};

constexpr ActivationKernels kernels{
    .gelu = kernel_of<Gelu>,
    .sigmoid_gated = kernel_of<SigmoidGated>,
    .leaky_relu = kernel_of<LeakyRelu>,
    .elu = kernel_of<Elu>,
    .softplus = kernel_of<Softplus>,
    .hardtanh = kernel_of<Hardtanh>,
    .hardsigmoid = kernel_of<Hardsigmoid>,
    .hardswish = kernel_of<Hardswish>,
};

const ActivationKernels* activation_table() { return &kernels; }

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail {

HWY_EXPORT(activation_table);
const ActivationKernels& activation_kernels() { return *HWY_DYNAMIC_DISPATCH(activation_table)(); }

}  // namespace spool::detail
#endif
