#include <algorithm>
#include <optional>
#include <spool/detail/layout.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/storage.hpp>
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

/// Strides that show the elements of `x` in the same order under another shape, if there are any.
std::optional<Strides> restride(const Tensor& x, const Shape& shape) {
    Strides strides = row_major_strides(shape);
    if (x.is_contiguous()) return strides;
    std::int64_t source = x.dim();
    std::int64_t left = 1;  // Entries of the evenly spaced run that no new dimension has taken yet.
    std::int64_t step = 1;
    for (std::int64_t dim = shape.rank() - 1; dim >= 0; --dim) {
        while (left % shape[dim] != 0) {
            if (x.shape()[--source] == 1) continue;
            if (left == 1) step = x.strides()[source];
            if (x.strides()[source] != step * left) return std::nullopt;
            left *= x.shape()[source];
        }
        strides[dim] = step;
        step *= shape[dim];
        left /= shape[dim];
    }
    return strides;
}

Tensor record_reshape(Op& op, Tensor& x, const Shape& shape) {
    if (shape == x.shape()) return op.result(std::move(x));
    auto derivative = [from = x.shape()](Tensor g) { return reshape(std::move(g), from); };
    const std::optional<Strides> strides = restride(x, shape);
    Tensor value = strides ? view(x, shape, *strides) : view(copy_of(x), shape, row_major_strides(shape));
    return record(op, std::move(value), wrt(x, std::move(derivative)));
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
    Op op("reshape", x, attribute("shape", shape));
    return record_reshape(op, x, resolve(op, x, shape, x.numel()));
}

Tensor flatten(Tensor x, std::int64_t start_dim, std::int64_t end_dim) {
    Op op("flatten", x, attribute("start_dim", start_dim), attribute("end_dim", end_dim));
    const Shape& shape = x.shape();
    const std::int64_t first = wrap_dim("flatten", start_dim, shape);
    const std::int64_t last = std::min(wrap_dim("flatten", end_dim, shape) + 1, shape.rank());
    if (!shape.empty() && first >= last) op.fail("dimension ", start_dim, " comes after ", end_dim, " in ", shape);
    return record_reshape(op, x,
                          replaced(shape, first, last, {Shape(shape.begin() + first, shape.begin() + last).numel()}));
}

Tensor unflatten(Tensor x, std::int64_t dim, const Shape& sizes) {
    Op op("unflatten", x, attribute("dim", dim), attribute("sizes", sizes));
    dim = wrap_dim("unflatten", dim, x.shape());
    if (x.dim() == 0 || sizes.empty()) op.fail("cannot split ", x.shape(), " into ", sizes);
    return record_reshape(op, x, replaced(x.shape(), dim, dim + 1, resolve(op, x, sizes, x.shape()[dim])));
}

Tensor unsqueeze(Tensor x, std::int64_t dim) {
    Op op("unsqueeze", x, attribute("dim", dim));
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
    Op op("squeeze", x, attribute("dims", dims));
    const Dims chosen = wrap_dims("squeeze", dims, x.shape());
    Shape shape;
    for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
        if (x.shape()[dim] != 1 || std::ranges::count(chosen, dim) == 0) shape.push_back(x.shape()[dim]);
    }
    return record_reshape(op, x, shape);
}

Tensor permute(const Tensor& x, const Dims& dims) {
    Op op("permute", x, attribute("dims", dims));
    if (dims.rank() != x.dim()) op.fail(dims, " is no order of the dimensions of ", x.shape());
    const Dims order = wrap_dims("permute", dims, x.shape());
    Shape shape = order;
    Strides strides = order;
    Dims inverse = order;
    for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
        shape[dim] = x.shape()[order[dim]];
        strides[dim] = x.strides()[order[dim]];
        inverse[order[dim]] = dim;
    }
    return record(op, view(x, shape, strides), wrt(x, [inverse](const Tensor& g) { return permute(g, inverse); }));
}

Tensor transpose(const Tensor& x, std::int64_t dim0, std::int64_t dim1) {
    Op op("transpose", x, attribute("dim0", dim0), attribute("dim1", dim1));
    dim0 = wrap_dim("transpose", dim0, x.shape());
    dim1 = wrap_dim("transpose", dim1, x.shape());
    if (dim0 == dim1) return op.result(x);
    Shape shape = x.shape();
    Strides strides = x.strides();
    std::swap(shape[dim0], shape[dim1]);
    std::swap(strides[dim0], strides[dim1]);
    return record(op, view(x, shape, strides), wrt(x, [=](const Tensor& g) { return transpose(g, dim0, dim1); }));
}

}  // namespace spool
