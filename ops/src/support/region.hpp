// What the ops that take a part of a tensor as a view have in common.
#pragma once

#include <spool/detail/rewriting.hpp>
#include <spool/detail/view_op.hpp>

#include "support/fused.hpp"

namespace spool::detail {

/// Evenly spaced entries along one dimension.
struct Region {
    std::int64_t dim = 0;
    std::int64_t start = 0;
    std::int64_t length = 1;
    std::int64_t step = 1;
    bool drops_dim = false;

    void narrow(Layout& layout) const {
        layout.offset += start * layout.strides[dim];
        layout.shape[dim] = length;
        if (length > 1) layout.strides[dim] *= step;
        if (drops_dim) {
            layout.shape.erase(dim);
            layout.strides.erase(dim);
        }
    }
};

/// As an argument of an op's scope, a layout is three attributes.
void describe(OpEvent& event, const Layout& layout);
/// The reverse.
Layout layout_in(Call c);

/// The view to which `part.narrow(layout)` leads, without history.
template <class Part>
Tensor view_of(const Tensor& x, const Part& part) {
    Layout layout = Layout::of(x);
    part.narrow(layout);
    return view(x, layout);
}

/// The derivative of taking parts. It adds their gradients in place, so that any number of them share one dense one.
class PartsBackward : public ViewOp {
public:
    explicit PartsBackward(std::size_t count = 1) : count_(count) {}
    void backward(BackwardContext& context) override;

protected:
    std::size_t count_;
};

template <class Part>
Tensor record_part(Op& op, Tensor&& x, const Part& part) {
    struct Derivative final : PartsBackward {
        explicit Derivative(const Part& taken) : part(taken) {}
        bool arrange(std::size_t /*output*/, Layout& layout) const override {
            part.narrow(layout);
            return true;
        }
        Part part;
    };
    return record_spending<Derivative>(op, x, unpinned(view_of(x, part)), part);
}

/// `dim` as an index from the front, for an op that a scalar has no dimension for.
inline std::int64_t existing_dim(const Op& op, std::int64_t dim, const Shape& shape) {
    if (shape.empty()) op.fail("a scalar has no dimension ", dim);
    return wrap_dim(op.name(), dim, shape);
}

/// Starts a write to `x`, which `bf16` cannot take: widens that, and gives `value` in its type.
inline Tensor value_to_write(Tensor& x, Operand&& value) {
    if (is_bf16(x)) x = widen(x);
    return as_tensor(std::move(value), x.dtype());
}

/// Ends a write to `x` by the rules of `+=`: under `NoGrad` a leaf stays that leaf.
inline void assign_written(Tensor& x, Tensor result) {
    if (!grad_enabled() && x.is_leaf()) TensorAccess::edge(result) = TensorAccess::edge(x);
    x = std::move(result);
}

}  // namespace spool::detail
