#include <spool/detail/view_op.hpp>

#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

template <class Reorder, class Derivative>
Tensor record_reordering(Op& op, Tensor& x, Reorder reorder, Derivative derivative) {
    Layout layout = Layout::of(x);
    reorder(layout);
    return record_view(op, std::move(x), view(x, layout), std::move(reorder), std::move(derivative));
}

/// The shape with the dimensions [first, last) replaced by `sizes`.
Shape replaced(const Shape& shape, std::int64_t first, std::int64_t last, const Shape& sizes) {
    return followed_by(followed_by(Shape(shape.begin(), shape.begin() + first), sizes),
                       Shape(shape.begin() + last, shape.end()));
}

}  // namespace

const Definition detail::flatten_op = linear_op<flatten>("flatten", reshaping);

Tensor flatten(Tensor x, std::int64_t start_dim, std::int64_t end_dim) {
    Op op(flatten_op, x, attribute("start_dim", start_dim), attribute("end_dim", end_dim));
    const Shape& shape = x.shape();
    const std::int64_t first = wrap_dim("flatten", start_dim, shape);
    const std::int64_t last = std::min(wrap_dim("flatten", end_dim, shape) + 1, shape.rank());
    if (!shape.empty() && first >= last) op.fail("dimension ", start_dim, " comes after ", end_dim, " in ", shape);
    return record_reshape(op, x,
                          replaced(shape, first, last, {Shape(shape.begin() + first, shape.begin() + last).numel()}));
}

const Definition detail::unflatten_op = linear_op<unflatten>("unflatten", reshaping);

Tensor unflatten(Tensor x, std::int64_t dim, const Shape& sizes) {
    Op op(unflatten_op, x, attribute("dim", dim), attribute("sizes", sizes));
    dim = wrap_dim("unflatten", dim, x.shape());
    if (x.dim() == 0 || sizes.empty()) op.fail("cannot split ", x.shape(), " into ", sizes);
    return record_reshape(op, x, replaced(x.shape(), dim, dim + 1, resolve_sizes(op, x, sizes, x.shape()[dim])));
}

const Definition detail::unsqueeze_op = linear_op<unsqueeze>("unsqueeze", reshaping);

Tensor unsqueeze(Tensor x, std::int64_t dim) {
    Op op(unsqueeze_op, x, attribute("dim", dim));
    if (dim < -x.dim() - 1 || dim > x.dim()) op.fail("dimension ", dim, " is out of range for ", x.shape());
    Shape shape = x.shape();
    shape.insert(dim < 0 ? dim + x.dim() + 1 : dim, 1);
    return record_reshape(op, x, shape);
}

Tensor squeeze(Tensor x) {
    const Dims all = axis_range(0, x.dim());
    return squeeze(std::move(x), all);
}

const Definition detail::squeeze_op =
    linear_op<static_cast<Tensor (*)(Tensor, const Dims&)>(squeeze)>("squeeze", reshaping);

Tensor squeeze(Tensor x, const Dims& dims) {
    Op op(squeeze_op, x, attribute("dims", dims));
    const Dims chosen = wrap_dims("squeeze", dims, x.shape());
    Shape shape;
    for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
        if (x.shape()[dim] != 1 || std::ranges::count(chosen, dim) == 0) shape.push_back(x.shape()[dim]);
    }
    return record_reshape(op, x, shape);
}

const Definition detail::permute_op = linear_op<permute>(
    "permute", [](BatchedCall& b) { return b.shift_dims(), b.attribute<Shape>("dims").insert(0, 0), b.run(); });

Tensor permute(Tensor x, const Dims& dims) {
    Op op(permute_op, x, attribute("dims", dims));
    if (dims.rank() != x.dim()) op.fail(dims, " is no order of the dimensions of ", x.shape());
    const Dims order = wrap_dims("permute", dims, x.shape());
    Dims inverse = order;
    for (std::int64_t dim = 0; dim < x.dim(); ++dim) inverse[order[dim]] = dim;
    const auto reorder = [order](Layout& layout) {
        const Layout before = layout;
        for (std::int64_t dim = 0; dim < order.rank(); ++dim) {
            layout.shape[dim] = before.shape[order[dim]];
            layout.strides[dim] = before.strides[order[dim]];
        }
        return true;
    };
    return record_reordering(op, x, reorder, [inverse](const Tensor& g) { return permute(g, inverse); });
}

const Definition detail::transpose_op = linear_op<transpose>("transpose", along_dims);

Tensor transpose(Tensor x, std::int64_t dim0, std::int64_t dim1) {
    Op op(transpose_op, x, attribute("dim0", dim0), attribute("dim1", dim1));
    dim0 = wrap_dim("transpose", dim0, x.shape());
    dim1 = wrap_dim("transpose", dim1, x.shape());
    if (dim0 == dim1) return op.result(std::move(x));
    const auto swap = [=](Layout& layout) {
        std::swap(layout.shape[dim0], layout.shape[dim1]);
        std::swap(layout.strides[dim0], layout.strides[dim1]);
        return true;
    };
    return record_reordering(op, x, swap, [=](const Tensor& g) { return transpose(g, dim0, dim1); });
}

}  // namespace spool
