#include <algorithm>
#include <spool/detail/view_op.hpp>
#include <spool/ops/views.hpp>

namespace spool {

using namespace detail;

namespace {

/// `sizes` with its -1, if any, chosen so that they multiply to `count`.
Shape resolve(const Op& op, const Tensor& x, Shape sizes, std::int64_t count) {
    const Shape given = sizes;
    auto* const open = std::ranges::find(sizes, -1);
    if (open != sizes.end()) *open = 1;
    if (std::ranges::any_of(sizes, [](std::int64_t size) { return size < 0; })) {
        op.fail("only one size may be -1, and none less: ", given);
    }
    const std::int64_t known = sizes.numel();
    if (open == sizes.end() ? known != count : known == 0 || count % known != 0) {
        op.fail("cannot arrange ", x.shape(), " as ", given);
    }
    if (open != sizes.end()) *open = count / known;
    return sizes;
}

/// Shows the same elements in the same order under another shape, if any strides can.
bool restride(Layout& layout, const Shape& shape) {
    Strides strides = row_major_strides(shape);
    if (std::ranges::count(shape, 0) == 0 && !layout.is_contiguous()) {
        std::int64_t source = layout.shape.rank();
        std::int64_t left = 1;  // Entries of the evenly spaced run that no new dimension has taken yet.
        std::int64_t step = 1;
        for (std::int64_t dim = shape.rank() - 1; dim >= 0; --dim) {
            while (left % shape[dim] != 0) {
                if (layout.shape[--source] == 1) continue;
                if (left == 1) step = layout.strides[source];
                if (layout.strides[source] != step * left) return false;
                left *= layout.shape[source];
            }
            strides[dim] = step;
            step *= shape[dim];
            left /= shape[dim];
        }
    }
    layout = {shape, std::move(strides), layout.offset};
    return true;
}

Tensor reshaped_values(const Tensor& x, const Shape& shape) {
    if (!x.is_contiguous()) {
        if (Layout layout = Layout::of(x); restride(layout, shape)) return view(x, layout);
    }
    return view(packed(x), shape, row_major_strides(shape));
}

Tensor record_reshape(Op& op, Tensor& x, const Shape& shape) {
    if (shape == x.shape()) return op.result(std::move(x));
    return record_view(
        op, std::move(x), reshaped_values(x, shape), [shape](Layout& layout) { return restride(layout, shape); },
        [from = x.shape()](Tensor g) { return reshape(std::move(g), from); });
}

template <class Reorder, class Derivative>
Tensor record_reordering(Op& op, Tensor& x, Reorder reorder, Derivative derivative) {
    Layout layout = Layout::of(x);
    reorder(layout);
    return record_view(op, std::move(x), view(x, layout), std::move(reorder), std::move(derivative));
}

/// The shape with the dimensions [first, last) replaced by `sizes`.
Shape replaced(const Shape& shape, std::int64_t first, std::int64_t last, const Shape& sizes) {
    Shape result(shape.begin(), shape.begin() + first);
    for (const std::int64_t size : sizes) result.push_back(size);
    for (std::int64_t dim = last; dim < shape.rank(); ++dim) result.push_back(shape[dim]);
    return result;
}

}  // namespace

Tensor reshape(Tensor x, const Shape& shape) {
    Op op("reshape", x, attribute("shape", shape), linear_op<reshape>);
    return record_reshape(op, x, resolve(op, x, shape, x.numel()));
}

Tensor flatten(Tensor x, std::int64_t start_dim, std::int64_t end_dim) {
    Op op("flatten", x, attribute("start_dim", start_dim), attribute("end_dim", end_dim), linear_op<flatten>);
    const Shape& shape = x.shape();
    const std::int64_t first = wrap_dim("flatten", start_dim, shape);
    const std::int64_t last = std::min(wrap_dim("flatten", end_dim, shape) + 1, shape.rank());
    if (!shape.empty() && first >= last) op.fail("dimension ", start_dim, " comes after ", end_dim, " in ", shape);
    return record_reshape(op, x,
                          replaced(shape, first, last, {Shape(shape.begin() + first, shape.begin() + last).numel()}));
}

Tensor unflatten(Tensor x, std::int64_t dim, const Shape& sizes) {
    Op op("unflatten", x, attribute("dim", dim), attribute("sizes", sizes), linear_op<unflatten>);
    dim = wrap_dim("unflatten", dim, x.shape());
    if (x.dim() == 0 || sizes.empty()) op.fail("cannot split ", x.shape(), " into ", sizes);
    return record_reshape(op, x, replaced(x.shape(), dim, dim + 1, resolve(op, x, sizes, x.shape()[dim])));
}

Tensor unsqueeze(Tensor x, std::int64_t dim) {
    Op op("unsqueeze", x, attribute("dim", dim), linear_op<unsqueeze>);
    if (dim < -x.dim() - 1 || dim > x.dim()) op.fail("dimension ", dim, " is out of range for ", x.shape());
    Shape shape = x.shape();
    shape.insert(dim < 0 ? dim + x.dim() + 1 : dim, 1);
    return record_reshape(op, x, shape);
}

Tensor squeeze(Tensor x) {
    Dims all;
    for (std::int64_t dim = 0; dim < x.dim(); ++dim) all.push_back(dim);
    return squeeze(std::move(x), all);
}

Tensor squeeze(Tensor x, const Dims& dims) {
    Op op("squeeze", x, attribute("dims", dims), linear_op<[](Call c) { return squeeze(c[0], c["dims"].as<Dims>()); }>);
    const Dims chosen = wrap_dims("squeeze", dims, x.shape());
    Shape shape;
    for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
        if (x.shape()[dim] != 1 || std::ranges::count(chosen, dim) == 0) shape.push_back(x.shape()[dim]);
    }
    return record_reshape(op, x, shape);
}

Tensor permute(Tensor x, const Dims& dims) {
    Op op("permute", x, attribute("dims", dims), linear_op<permute>);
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

Tensor transpose(Tensor x, std::int64_t dim0, std::int64_t dim1) {
    Op op("transpose", x, attribute("dim0", dim0), attribute("dim1", dim1), linear_op<transpose>);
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
