// How an op tells forward mode and `vmap` about itself, in one more argument of its scope.
//
//     Op op("flip", x, attribute("dims", dims), linear_op<flip>);
//
// The scope's inputs and attributes must be the function's parameters, in order. Where they are not, a lambda calls it:
//
//     Rules{Form::linear, again<[](Call c) { return pad(c[0], c["sizes"], {.mode = c["mode"]}); }>}
//
// An op without rules is still right under every transform, only slower.
#pragma once

#include <optional>
#include <spool/observer.hpp>
#include <spool/operand.hpp>
#include <tuple>

namespace spool::detail {

/// An attribute, which converts back to the type that it was made from.
class AttributeValue {
public:
    explicit AttributeValue(const OpAttribute& attribute) : value_(attribute.value) {}

    template <class T>
    [[nodiscard]] T as() const {
        if constexpr (requires(T optional) { optional.has_value(); }) {
            return std::holds_alternative<std::monostate>(value_) ? T() : T(as<typename T::value_type>());
        } else if constexpr (std::is_base_of_v<Shape, T>) {
            return std::get<Shape>(value_);
        } else if constexpr (std::is_same_v<T, DType> || std::is_same_v<T, std::string>) {
            return std::get<T>(value_);
        } else if constexpr (std::is_same_v<T, Scalar>) {
            return number();
        } else {
            return static_cast<T>(number().as<std::conditional_t<std::is_enum_v<T>, int, T>>());
        }
    }
    template <class T>
        requires std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_base_of_v<Shape, T>
    operator T() const {
        return as<T>();
    }

private:
    [[nodiscard]] Scalar number() const;

    const decltype(OpAttribute::value)& value_;
};

/// The arguments of one call of an op: inputs by place, and attributes by name.
class Call {
public:
    Call(const OpEvent& op) : op_(op) {}

    const Tensor& operator[](int input) const { return op_.inputs[input]; }
    AttributeValue operator[](std::string_view name) const;
    [[nodiscard]] const std::vector<Tensor>& inputs() const { return op_.inputs; }

    /// The next input if `T` is a tensor, all of them if it is a list, and otherwise the next attribute.
    template <class T>
    T next() {
        if constexpr (std::is_same_v<T, Tensor> || std::is_same_v<T, Operand>) {
            return op_.inputs[next_input_++];
        } else if constexpr (std::is_same_v<T, std::vector<Tensor>>) {
            return op_.inputs;
        } else {
            return AttributeValue(op_.attributes[next_attribute_++]).as<T>();
        }
    }

private:
    const OpEvent& op_;
    std::size_t next_input_ = 0;
    std::size_t next_attribute_ = 0;
};

std::vector<Tensor> as_outputs(Tensor output);
inline std::vector<Tensor> as_outputs(std::vector<Tensor> outputs) { return outputs; }

template <class Result, class... Parameters>
Result call_in_order(Result (*function)(Parameters...), Call call) {
    return std::apply(function, std::tuple<std::decay_t<Parameters>...>{call.next<std::decay_t<Parameters>>()...});
}

/// Runs an op again, through the op's own function or a lambda that takes a `Call`.
template <auto function>
[[gnu::cold]] std::vector<Tensor> again(const OpEvent& op) {
    if constexpr (std::is_pointer_v<decltype(function)>) {
        return as_outputs(call_in_order(function, op));
    } else {
        return as_outputs(function(Call(op)));
    }
}

template <auto function>
inline constexpr Rules general_op{Form::general, again<function>};
template <auto function>
inline constexpr Rules elementwise_op{Form::elementwise, again<function>};
template <auto function>
inline constexpr Rules linear_op{Form::linear, again<function>};
template <auto function>
inline constexpr Rules bilinear_op{Form::bilinear, again<function>};

}  // namespace spool::detail
