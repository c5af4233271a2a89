// What each of Spool's own ops starts with.
//
//     Op op("flip", x, attribute("dims", dims), linear_op<flip>);
//     ...check, compute...
//     return record(op, value, wrt(x, [dims](const Tensor& g) { return flip(g, dims); }));
#pragma once

#include <spool/detail/fail.hpp>
#include <spool/detail/rules.hpp>
#include <spool/record.hpp>

namespace spool::detail {

/// An observer scope that `record` takes as an op of any order. An op that is composed of others ends in `result`.
class Op : public OpScope {
public:
    template <class... Arguments>
    explicit Op(OpName name, const Arguments&... arguments) : OpScope(name, arguments..., BuiltIn{}) {}

    operator OpInfo() const { return {.name = name(), .order = Order::any, .sums_any_axes = true}; }
    [[nodiscard]] OpInfo saving_outputs() const {
        return {.name = name(), .order = Order::any, .save_outputs = true, .sums_any_axes = true};
    }

    /// Throws "name: pieces...".
    template <class Kind = ShapeError, class... Pieces>
    [[noreturn]] void fail(const Pieces&... pieces) const {
        detail::fail<Kind>(name(), ": ", pieces...);
    }
};

/// The derivative of an op whose output elements each depend on the inputs' elements at their own place.
class ElementwiseOp : public BackwardOp {};

/// The result of an op that has nothing to do: the array of `x`, with a place of its own on the tape, or none under
/// `NoGrad`. A scope's `result` calls it where it is needed.
Tensor alias(Tensor x);

/// Like `wrt`, for a derivative `(g, sum)` that adds its share to `sum`, the input's gradient so far. `sum` is
/// undefined for the first share, and otherwise usually exclusive, so the addition can be in place.
template <class Function>
Wrt<Accumulating<Function>> wrt_adding(const Tensor& input, Function add_to) {
    return {input, {std::move(add_to)}};
}

}  // namespace spool::detail
