// What an op is, said once, in its own file. Transforms know an op by the address of its definition.
//
//     const Definition detail::flip_op = linear_op<flip>("flip", along_dims);
//
//     Tensor flip(const Tensor& x, const Dims& dims) {
//         Op op(flip_op, x, attribute("dims", dims));
//
// A primitive is an op with a kernel, and a transform repeats it by calling it again. So the scope's inputs and
// attributes must be the function's parameters, in order. Where they are not, a lambda calls it:
//
//     linear_op<[](Call c) { return pad(c[0], c["sizes"], {.mode = c["mode"]}); }>("pad")
#pragma once

#include <array>
#include <optional>
#include <spool/operand.hpp>
#include <spool/record.hpp>
#include <tuple>

namespace spool::detail {

using Tensors = std::vector<Tensor>;

class BatchedCall;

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
    Call(OpEvent& op) : op_(op) {}

    Tensor& operator[](int input) const { return op_.inputs[input]; }
    AttributeValue operator[](std::string_view name) const;
    [[nodiscard]] Tensors& inputs() const { return op_.inputs; }
    [[nodiscard]] std::vector<OpAttribute>& attributes() const { return op_.attributes; }
    /// What the scope was given as `with_state`.
    template <class T>
    [[nodiscard]] const T& state() const {
        return *static_cast<const T*>(op_.details.state.get());
    }

    /// Takes the next input if `T` is a tensor, all of them if it is a list, and otherwise the next attribute.
    template <class T>
    T next() {
        if constexpr (std::is_same_v<T, Tensor> || std::is_same_v<T, Operand>) {
            return std::move(op_.inputs[next_input_++]);
        } else if constexpr (std::is_same_v<T, Tensors>) {
            return op_.inputs;
        } else {
            return AttributeValue(op_.attributes[next_attribute_++]).as<T>();
        }
    }

private:
    OpEvent& op_;
    std::size_t next_input_ = 0;
    std::size_t next_attribute_ = 0;
};

/// Both give the op's outputs, and then its notes.
using Rerun = Tensors (*)(OpEvent& call);
using BatchRule = Tensors (*)(BatchedCall& batch);

/// What a primitive does besides giving its outputs.
struct Effects {
    bool draws = false;       ///< It takes numbers from a generator.
    bool checks = false;      ///< It rejects some values, so it must run even if nothing uses its outputs.
    bool sizes = false;       ///< The shape of an output depends on the values of an input.
    bool overwrites = false;  ///< It changes a part of its first input in place, if nothing shares that.
    bool reuses = false;      ///< To save time it reads what an earlier kernel kept. Its `run` does without that.
};

struct Definition {
    OpName name;
    /// Calls the op again, and may spend the inputs. A composition has none: it calls other ops, and nothing else.
    Rerun run = nullptr;
    OpForm form = OpForm::general;
    /// Runs the op on many samples at once: see <spool/detail/batch.hpp>. An elementwise op needs no rule.
    BatchRule batch = nullptr;
    Effects effects{};
    /// The same results by other ops. Where there is no batching rule, or it declines, those ops are batched.
    Rerun twin = nullptr;
};

Tensors as_outputs(Tensor output);
inline Tensors as_outputs(Tensors outputs) { return outputs; }
template <std::size_t count>
Tensors as_outputs(std::array<Tensor, count> outputs) {
    return {std::make_move_iterator(outputs.begin()), std::make_move_iterator(outputs.end())};
}

template <class Result, class... Parameters>
Result call_in_order(Result (*function)(Parameters...), Call call) {
    return std::apply(function, std::tuple<std::decay_t<Parameters>...>{call.next<std::decay_t<Parameters>>()...});
}

/// Runs an op again, through the op's own function or a lambda that takes a `Call`.
template <auto function>
Tensors again(OpEvent& op) {
    if constexpr (std::is_pointer_v<decltype(function)>) {
        return as_outputs(call_in_order(function, op));
    } else {
        return as_outputs(function(Call(op)));
    }
}

template <auto function>
consteval Definition elementwise_op(OpName name, Effects effects = {}) {
    return {name, again<function>, OpForm::elementwise, nullptr, effects};
}
template <auto function>
consteval Definition linear_op(OpName name, BatchRule batch, Effects effects = {}) {
    return {name, again<function>, OpForm::linear, batch, effects};
}
template <auto function>
consteval Definition bilinear_op(OpName name, BatchRule batch) {
    return {name, again<function>, OpForm::bilinear, batch};
}
template <auto function>
consteval Definition general_op(OpName name, BatchRule batch, Effects effects = {}) {
    return {name, again<function>, OpForm::general, batch, effects};
}
/// A kernel that computes what `twin` does in differentiable ops.
template <auto function, auto twin>
consteval Definition fused_op(OpName name, BatchRule batch = nullptr, Effects effects = {}) {
    return {name, again<function>, OpForm::general, batch, effects, again<twin>};
}

template <class T>
struct WithState {
    const T& value;
};

/// An argument of a scope that no attribute can hold, such as a user's function. It may hold no traced tensor, and is
/// copied only when something observes.
template <class T>
WithState<T> with_state(const T& value) {
    return {value};
}

template <class T>
void describe(OpEvent& event, const WithState<T>& state) {
    event.details.state = std::allocate_shared<T>(PoolAllocator<T>(), state.value);
}

/// Those of the engine's ops that other folders know.
extern const Definition add_op, mul_op, mul_backward_op, cast_op, clone_op, alias_op, broadcast_to_op, reshape_op,
    sum_to_op;

}  // namespace spool::detail
