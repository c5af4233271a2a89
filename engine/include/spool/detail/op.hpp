// What each of Spool's own ops starts with.
//
//     Op op("flip", x, attribute("dims", dims));
//     ...check, compute...
//     return op.record(value, wrt(x, [dims](const Tensor& g) { return flip(g, dims); }));
#pragma once

#include <spool/detail/fail.hpp>
#include <spool/record.hpp>

namespace spool::detail {

/// An observer scope that records at any order. An op that is composed of others ends in `result` instead.
class Op : public OpScope {
public:
    using OpScope::OpScope;

    template <class... Functions>
    Tensor record(Tensor value, Wrt<Functions>... parts) {
        attach_lambdas({.name = name(), .order = Order::any}, value, parts...);
        return result(std::move(value));
    }

    std::vector<Tensor> record(std::vector<Tensor> outputs, const std::vector<Tensor>& inputs,
                               std::unique_ptr<BackwardOp> derivative, bool save_outputs = false) {
        return spool::record({.name = name(), .order = Order::any, .save_outputs = save_outputs}, std::move(outputs),
                             inputs, std::move(derivative));
    }

    /// Throws "name: pieces...".
    template <class Kind = ShapeError, class... Pieces>
    [[noreturn]] void fail(const Pieces&... pieces) const {
        detail::fail<Kind>(name(), ": ", pieces...);
    }
};

/// Like `wrt`, for a derivative `(g, sum)` that adds its share to `sum`, the input's gradient so far. `sum` is
/// undefined for the first share, and otherwise usually exclusive, so the addition can be in place.
template <class Function>
Wrt<Accumulating<Function>> wrt_adding(const Tensor& input, Function add_to) {
    return {input, {std::move(add_to)}};
}

}  // namespace spool::detail
