// Lets the gradient of a small part skip the views that the part was taken through.
//
// In `select(transpose(x), 0, i)`, the transpose would need a dense gradient for each `i`. So the part's gradient is
// added straight to that of `x`, its origin, at the place that the chain of views leads to.
#pragma once

#include <spool/detail/op.hpp>
#include <spool/detail/strided.hpp>

namespace spool::detail {

/// The derivative of an op whose outputs are views of its only input.
class ViewOp : public BackwardOp {
public:
    /// Turns a layout of the input into that of an output. False if no strides can show it.
    virtual bool arrange(std::size_t output, Layout& layout) const = 0;
};

/// Records a view and lets go of `x`. As a temporary, `x` would live to the end of its statement, and a write in that
/// statement, as in `set_select(y, 1, i, 2 * select(transpose(y), 0, 0))`, would have to copy.
template <class Backward, class... Arguments>
Tensor record_spending(Op& op, Tensor& x, Tensor value, Arguments&&... arguments) {
    Tensor spent = std::move(x);
    if (!needs_grad(spent)) return op.result(std::move(value));
    return record(op, std::move(value), {std::move(spent)},
                  std::make_unique<Backward>(std::forward<Arguments>(arguments)...));
}

/// Records a view that shows all of `x`, with a lambda for `arrange`, and one from its gradient to that of `x`.
template <class Arrange, class Derivative>
Tensor record_view(Op& op, Tensor&& x, Tensor value, Arrange arrange, Derivative derivative) {
    struct Backward final : ViewOp {
        Backward(Arrange&& first, Derivative&& second) : forth(std::move(first)), back(std::move(second)) {}
        bool arrange(std::size_t /*output*/, Layout& layout) const override { return forth(layout); }
        void backward(BackwardContext& context) override {
            context.set_input_grad(0, back(context.take_output_grad(0)));
        }
        Arrange forth;
        Derivative back;
    };
    return record_spending<Backward>(op, x, std::move(value), std::move(arrange), std::move(derivative));
}

/// `sizes` with its -1, if any, chosen so that they multiply to `count`.
Shape resolve_sizes(const Op& op, const Tensor& x, Shape sizes, std::int64_t count);
/// Ends `op` with the elements of `x` under another shape.
Tensor record_reshape(Op& op, Tensor& x, const Shape& shape);

/// The earliest tensor that an op's input is a view of, with no view between whose own gradient anything asks for.
struct Origin {
    /// That of the first input.
    static Origin of_input(BackwardContext& context);

    /// Its gradient so far, on the terms of `BackwardContext::take_input_grad`.
    [[nodiscard]] Tensor take_gradient(BackwardContext& context) const;
    /// Gives the gradient back, in place of one for the input.
    void set_gradient(BackwardContext& context, Tensor gradient) const;

    const Edge* edge;
    Shape shape;
    Layout layout;  ///< Of the input, within a row-major tensor of that shape.
};

}  // namespace spool::detail
