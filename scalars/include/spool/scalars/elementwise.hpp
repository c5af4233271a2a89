// An elementwise op from a generic function of numbers. Its derivatives need not be written.
//
//     Tensor bump(const Tensor& x, const Tensor& width) {
//         return elementwise("bump", [](auto v, auto w) { return abs(v) < w ? 1 + cos(3.14 * v / w) : 0; }, x, width);
//     }
#pragma once

#include <array>
#include <memory>
#include <spool/detail/map.hpp>
#include <spool/observer.hpp>
#include <spool/scalars/compile.hpp>
#include <vector>

namespace spool {

namespace detail {

/// The value of an elementwise function, or its derivative by the first `order` of the inputs in `by`.
struct Differentiation {
    std::size_t order = 0;
    std::array<std::size_t, 2> by{};
};

struct ElementFunction {
    std::shared_ptr<const void> object;
    /// The inputs have one floating type, and broadcast together.
    Tensor (*evaluate)(const void* object, const std::vector<Tensor>& inputs, Differentiation wanted);
};

/// Undefined where the plain loop is faster, or where some element takes a path that has no code.
Tensor evaluate_in_lanes(Paths& paths, const SymbolicFunction& function, const std::vector<Tensor>& inputs,
                         Differentiation wanted);

template <class Function, class Number, class... Rest>
[[gnu::always_inline]] inline Number call_on_numbers(const Function& function, Number x, Rest... rest) {
    return function(x, rest...);
}

template <class Function, std::size_t... k>
Tensor evaluate_elements(const void* object, const std::vector<Tensor>& inputs, Differentiation wanted) {
    const Function& f = *static_cast<const Function*>(object);
    if constexpr (IsCompiled<Function>) {
        const auto of_vector = [&](const std::vector<scalars::Symbolic>& x) { return call_on_numbers(f, x[k]...); };
        if (Tensor found = evaluate_in_lanes(*f.paths(), of_vector, inputs, wanted); found.defined()) return found;
    }
    // Values come from dual numbers too, so that each order takes the same branches. The compiler drops the tangents.
    return visit_float(inputs[0].dtype(), [&]<class T>(T) {
        using Once = scalars::Dual<T>;
        const std::array<T, sizeof...(k)> u{T(k == wanted.by[0])...}, v{T(k == wanted.by[1])...};
        const auto value = [&f](Repeat<T, decltype(k)>... x) { return call_on_numbers(f, Once(x)...).value(); };
        const auto first = [&f, u](Repeat<T, decltype(k)>... x) {
            return call_on_numbers(f, Once(x, u[k])...).tangent();
        };
        const auto second = [&f, u, v](Repeat<T, decltype(k)>... x) {
            return call_on_numbers(f, scalars::Dual<Once>(Once(x, u[k]), v[k])...).tangent().tangent();
        };
        if (wanted.order == 0) return map_same<T>(value, inputs[k]...);
        return wanted.order == 1 ? map_same<T>(first, inputs[k]...) : map_same<T>(second, inputs[k]...);
    });
}

Tensor run_elementwise(OpName name, ElementFunction function, std::vector<Tensor> inputs);

}  // namespace detail

/// Applies `function` to the elements of one to four tensors, which broadcast together, in one pass on threads. The
/// result is `f64` if an input is, and otherwise `f32`. It has first and second derivatives; a third throws.
///
/// The function gets `scalars::Dual` numbers. Derivatives call a copy of it later, so it captures by value. One that
/// `scalars::compile` made runs in vector lanes, if it calls enough functions such as `exp` for that to be faster.
template <class Function, std::convertible_to<Tensor>... Inputs>
    requires(sizeof...(Inputs) >= 1 && sizeof...(Inputs) <= 4)
Tensor elementwise(OpName name, Function function, const Inputs&... inputs) {
    const auto evaluate = []<std::size_t... k>(std::index_sequence<k...>) {
        return &detail::evaluate_elements<Function, k...>;
    }(std::index_sequence_for<Inputs...>());
    return detail::run_elementwise(name, {std::make_shared<Function>(std::move(function)), evaluate},
                                   {Tensor(inputs)...});
}

}  // namespace spool
