// Compiles an elementwise op from its value and derivatives, each written once. support/pointwise.hpp runs it.
//
//     struct Div : Constants {
//         auto value(Floats auto x, Floats auto y) const { return x / y; }
//         auto by_x(Floats auto g, Unread, Floats auto y) const { return g / y; }
//         auto by_y(Floats auto g, Unread, Floats auto y, Floats auto out) const { return -g * out / y; }
//     };
//
// A derivative takes the output's gradient, the inputs (up to `x`, `y` and `z`) and, if it wants to, the output. The
// tape saves only what is read. `value` is evaluated on packs, and a derivative on packs and on tensors; an overload
// for `const Tensor&` replaces the latter. Two derivatives that share most of their work can add `by_both` for packs.
#include <array>

#include "support/kernels/math-inl.hpp"
#include "support/pointwise.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {

template <class V>
concept Floats = std::same_as<V, Pack<float>> || std::same_as<V, Pack<double>> || std::same_as<V, Tensor>;

/// The type of an operand that a derivative does not need.
struct Unread {
    Unread() = default;
    HWY_INLINE Unread(const Floats auto& /*operand*/) {}
};

template <std::size_t number>
using Input = std::integral_constant<std::size_t, number>;

// Each calls the derivative by one input. It exists only for operands that the formula accepts.
auto by_input(Input<0> /*x*/, const auto& f, const auto&... v) -> decltype(f.by_x(v...)) { return f.by_x(v...); }
auto by_input(Input<1> /*y*/, const auto& f, const auto&... v) -> decltype(f.by_y(v...)) { return f.by_y(v...); }
auto by_input(Input<2> /*z*/, const auto& f, const auto&... v) -> decltype(f.by_z(v...)) { return f.by_z(v...); }

/// Runs `loop`, which takes whole vectors only, over any count. So no formula is compiled again for a ragged end.
template <class T, std::size_t inputs, std::size_t outputs>
HWY_NOINLINE void run_padded(MapKernel loop, const MapChunk& chunk) {
    const Tag<T> d;
    const std::int64_t rest = chunk.count % lanes<T>;
    const std::int64_t whole = chunk.count - rest;
    if (whole > 0) loop(chunk);
    if (rest == 0) return;

    HWY_ALIGN T buffers[inputs][lanes<T>];
    MapChunk end{chunk.dtype, lanes<T>, {}, {}, chunk.context};
#pragma GCC unroll 5
    for (std::size_t k = 0; k < inputs; ++k) {
        // Spare lanes repeat an element, since a zero might take a slow path.
        const T* const from = static_cast<const T*>(chunk.in[k]) + whole;
        const auto used = hn::FirstN(d, static_cast<std::size_t>(rest));
        const Vec<T> first = hn::Set(d, *from);
        hn::Store(rest == 1 ? first : hn::IfThenElse(used, load_first(from, rest), first), d, buffers[k]);
        end.in[k] = buffers[k];
    }
    for (std::size_t k = 0; k < outputs; ++k) end.out[k] = chunk.out[k] ? buffers[k] : nullptr;
    loop(end);
    for (std::size_t k = 0; k < outputs; ++k) {
        if (!chunk.out[k]) continue;
        T* const to = static_cast<T*>(chunk.out[k]) + whole;
        rest == 1 ? void(*to = buffers[k][0]) : store_first(hn::Load(d, buffers[k]), to, rest);
    }
}

template <class F, class Inputs>
struct FormulaCompiler;

template <class F, std::size_t... k>
struct FormulaCompiler<F, std::index_sequence<k...>> {
    static constexpr std::size_t count = sizeof...(k);
    using Probe = Pack<float>;

    /// Whether a derivative can be called with `Unread` for one operand, and with `Output...` after the inputs.
    template <std::size_t input, std::size_t unread, class... Output>
    static constexpr bool accepts = requires(F f, Probe g, std::conditional_t<k == unread, Unread, Probe>... in,
                                             Output... out) { by_input(Input<input>(), f, g, in..., out...); };
    template <std::size_t input>
    static constexpr bool reads_output = !accepts<input, count>;
    template <std::size_t input>
    static constexpr std::uint8_t reads =
        ((unsigned{!accepts<input, k> && !accepts<input, k, Probe>} << k) | ... | (reads_output<input> << count));

    static HWY_INLINE F with(const Constants& constants) {
        F f;
        static_cast<Constants&>(f) = constants;
        return f;
    }

    template <std::size_t input, class V>
    static V gradient(const F& f, const V& g, const V* operands) {
        if constexpr (reads_output<input>) {
            return by_input(Input<input>(), f, g, operands[k]..., operands[count]);
        } else {
            return by_input(Input<input>(), f, g, operands[k]...);
        }
    }

    template <class T>
    static HWY_FLATTEN void value_loop(const MapChunk& chunk) {
        const F f = with(*static_cast<const Constants*>(chunk.context));
        const T* const in[] = {static_cast<const T*>(chunk.in[k])...};
        T* const out = static_cast<T*>(chunk.out[0]);
        for (std::int64_t at = 0, last = chunk.count - lanes<T>; at <= last; at += lanes<T>) {
            f.value(Pack<T>::load(in[k] + at)...).store(out + at);
        }
    }

    template <class T>
    static HWY_FLATTEN void gradient_loop(const MapChunk& chunk) {
        const F f = with(*static_cast<const Constants*>(chunk.context));
        const T* const seed = static_cast<const T*>(chunk.in[0]);
        const T* const in[] = {static_cast<const T*>(chunk.in[k + 1])..., static_cast<const T*>(chunk.in[count + 1])};
        T* const out[] = {static_cast<T*>(chunk.out[k])...};
        for (std::int64_t at = 0, last = chunk.count - lanes<T>; at <= last; at += lanes<T>) {
            const Pack<T> g = Pack<T>::load(seed + at);
            const Pack<T> operands[] = {Pack<T>::load(in[k] + at)..., Pack<T>::load(in[count] + at)};
            if constexpr (requires { f.by_both(g, g, g); }) {
                const std::array both = f.by_both(g, operands[k]...);
                ((out[k] ? both[k].store(out[k] + at) : void()), ...);
            } else {
                ((count == 1 || out[k] ? gradient<k>(f, g, operands).store(out[k] + at) : void()), ...);
            }
        }
    }

    static void value(const MapChunk& chunk) {
        if (chunk.dtype == DType::f32) return run_padded<float, count, 1>(value_loop<float>, chunk);
        run_padded<double, count, 1>(value_loop<double>, chunk);
    }

    static void gradients(const MapChunk& chunk) {
        if (chunk.dtype == DType::f32) return run_padded<float, count + 2, count>(gradient_loop<float>, chunk);
        run_padded<double, count + 2, count>(gradient_loop<double>, chunk);
    }

    [[gnu::cold]] static Tensor on_tensors(std::size_t input, const Tensor& g, const Tensor* operands,
                                           Constants constants) {
        Tensor result;
        ((input == k ? void(result = gradient<k>(with(constants), g, operands)) : void()), ...);
        return result;
    }

    static constexpr CompiledFormula compile() {
        CompiledFormula formula{value, gradients, {reads<k>...}, nullptr};
#if HWY_TARGET == HWY_STATIC_TARGET
        formula.on_tensors = on_tensors;
#endif
        return formula;
    }
};

template <class F, std::size_t inputs = 1>
inline constexpr CompiledFormula compiled = FormulaCompiler<F, std::make_index_sequence<inputs>>::compile();

/// For an op that records a derivative of its own.
template <class F, std::size_t inputs>
inline constexpr CompiledFormula value_only{FormulaCompiler<F, std::make_index_sequence<inputs>>::value, {}, {}, {}};

}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// SPOOL_FORMULA(Formulas, div, compiled<Div, 2>) defines `Formulas::div()` in the pass for the last instruction set.
#undef SPOOL_DISPATCH_FORMULA
#if HWY_ONCE
#define SPOOL_DISPATCH_FORMULA(function, instance) \
    HWY_EXPORT(instance);                          \
    Formula function() { return {HWY_DYNAMIC_DISPATCH(instance)(), HWY_STATIC_DISPATCH(instance)()}; }
#else
#define SPOOL_DISPATCH_FORMULA(function, instance)
#endif
#define SPOOL_FORMULA(List, name, ...)                                      \
    namespace HWY_NAMESPACE {                                               \
    static const CompiledFormula* name##_formula() { return &__VA_ARGS__; } \
    }                                                                       \
    SPOOL_DISPATCH_FORMULA(List::name, name##_formula)
