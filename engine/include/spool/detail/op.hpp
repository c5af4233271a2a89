// What each of Spool's own ops starts with.
//
//     Op op(flip_op, x, attribute("dims", dims));
//     ...check, compute...
//     return record(op, value, wrt(x, [dims](const Tensor& g) { return flip(g, dims); }));
#pragma once

#include <spool/detail/definition.hpp>
#include <spool/detail/fail.hpp>
#include <spool/record.hpp>

namespace spool::detail {

/// An observer scope that `record` takes as an op of any order. An op that records nothing itself ends in `result`.
class Op : public OpScope {
public:
    template <class... Arguments>
    explicit Op(const Definition& definition, const Arguments&... arguments)
        : OpScope(definition.name, arguments..., BuiltIn{&definition}), definition_(&definition) {}
    /// A composition that no pass treats whole needs only a name.
    template <class... Arguments>
    explicit Op(OpName name, const Arguments&... arguments) : OpScope(name, arguments..., BuiltIn{}) {}

    operator OpInfo() const { return as(name()); }
    /// With another name for the node: that of the composition whose work this op does.
    [[nodiscard]] OpInfo as(OpName shown) const { return {shown, Order::any, false, true, definition_}; }
    [[nodiscard]] OpInfo saving_outputs() const { return {name(), Order::any, true, true, definition_}; }

    /// Says that this call of a primitive needs no kernel, and is composed of the ops that follow.
    void in_parts() const {
        if (event_) tell_parts();
    }
    /// Declares what the kernel made for its derivative to save. A note is a further output that only transforms see:
    /// they take any other tensor that leaves a kernel for one that they cannot follow.
    void note(std::same_as<Tensor> auto&... saved) const {
        if (event_) (tell_note(saved), ...);
    }
    /// Says what the kernel computes from the op's inputs, element by element.
    template <class Formula>
    void computes(const Formula& formula) const {
        if (event_) event_->details.formula = std::allocate_shared<Formula>(PoolAllocator<Formula>(), formula);
    }
    /// Ends an op whose outputs stay where they are. They have no history, or one from other ops in this scope.
    void end(std::initializer_list<Tensor*> outputs) {
        if (event_) tell_outputs(outputs);
    }

    /// Throws "name: pieces...".
    template <class Kind = ShapeError, class... Pieces>
    [[noreturn]] void fail(const Pieces&... pieces) const {
        detail::fail<Kind>(name(), ": ", pieces...);
    }
    /// The same for values that the op does not take. It returns if they only stand in for the samples of an empty
    /// batch, and the op must then end safely, with any outputs of the right shape.
    template <class Kind = ShapeError, class... Pieces>
    void reject(const Pieces&... pieces) const {
        if (!stands_in()) fail<Kind>(pieces...);
    }
    [[nodiscard]] bool stands_in() const { return event_ && event_->details.stands_in; }

private:
    void tell_parts() const;
    void tell_note(Tensor& saved) const;
    void tell_outputs(std::initializer_list<Tensor*> outputs);

    const Definition* definition_ = nullptr;
};

/// The derivative of an op whose output elements each depend on the inputs' elements at their own place.
class ElementwiseOp : public BackwardOp {};

/// The result of an op that has nothing to do: the array of `x`, with a place of its own on the tape, or none under
/// `NoGrad`. A scope's `result` calls it where it is needed.
Tensor alias(Tensor x);

/// `x`, on a node that leads to `sources` and throws that the op `name` has a first derivative only.
Tensor without_derivative(OpName name, const Tensor& x, const Tensors& sources);

/// Zeros in which no element of `sources` has a part, but with their history. A source needs no value.
Tensor unrelated_zeros(const Shape& shape, DType dtype, const Tensors& sources);

/// Like `wrt`, for a derivative `(g, sum)` that adds its share to `sum`, the input's gradient so far. `sum` is
/// undefined for the first share, and otherwise usually exclusive, so the addition can be in place.
template <class Function>
Wrt<Accumulating<Function>> wrt_adding(const Tensor& input, Function add_to) {
    return {input, {std::move(add_to)}};
}

}  // namespace spool::detail
