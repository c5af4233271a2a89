#include "common.hpp"

namespace spool {

using namespace detail;

namespace {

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

}  // namespace

Shape detail::resolve_sizes(const Op& op, const Tensor& x, Shape sizes, std::int64_t count) {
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

Tensor detail::record_reshape(Op& op, Tensor& x, const Shape& shape) {
    if (shape == x.shape()) return op.result(std::move(x));
    return record_view(
        op, std::move(x), reshaped_values(x, shape), [shape](Layout& layout) { return restride(layout, shape); },
        [from = x.shape()](Tensor g) { return reshape(std::move(g), from); });
}

const Definition detail::reshape_op = linear_op<reshape>("reshape", reshaping);

Tensor reshape(Tensor x, const Shape& shape) {
    Op op(reshape_op, x, attribute("shape", shape));
    return record_reshape(op, x, resolve_sizes(op, x, shape, x.numel()));
}

}  // namespace spool
