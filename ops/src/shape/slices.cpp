#include "support/common.hpp"
#include "support/region.hpp"

namespace spool {

using namespace detail;

namespace {

using Bound = std::optional<std::int64_t>;

Region slice_region(const Op& op, const Shape& shape, std::int64_t dim, Bound start, Bound end, std::int64_t step) {
    dim = existing_dim(op, dim, shape);
    if (step <= 0) op.fail("the step must be positive, not ", step);
    const std::int64_t size = shape[dim];
    const auto clip = [size](std::int64_t at) { return std::clamp<std::int64_t>(at < 0 ? at + size : at, 0, size); };
    const std::int64_t first = clip(start.value_or(0));
    const std::int64_t span = clip(end.value_or(size)) - first;
    return {.dim = dim, .start = first, .length = span > 0 ? (span - 1) / step + 1 : 0, .step = step};
}

Region select_region(const Op& op, const Shape& shape, std::int64_t dim, std::int64_t index) {
    dim = existing_dim(op, dim, shape);
    return {.dim = dim, .start = wrap_index(op.name(), index, dim, shape), .drops_dim = true};
}

/// Leaves `x` whole if it throws.
Tensor record_replacement(Op& op, Tensor& x, const Region& region, const Tensor& part) {
    Layout place = Layout::dense(x.shape());
    region.narrow(place);
    if (!broadcasts_to(part.shape(), place.shape)) {
        op.fail("a value of ", part.shape(), " does not fit a part of ", place.shape);
    }
    const Tensor source = view(part, place.shape, broadcast_strides(part.shape(), part.strides(), place.shape));
    Tensor value = value_for_partial_write(x, source.numel());
    copy_into(view(value, place), source);

    const std::int64_t end = region.start + (region.length > 0 ? (region.length - 1) * region.step + 1 : 0);
    const auto of_part = [region, end](const Tensor& g) {
        return clone(region.drops_dim ? select(g, region.dim, region.start)
                                      : slice(g, region.dim, region.start, end, region.step));
    };
    const auto of_rest = [region, end](Tensor g) {
        return slice_scatter(is_exclusive(g) ? std::move(g) : clone(g), 0, region.dim, region.start, end, region.step);
    };
    // The part's gradient comes first and is a copy, so that the other can clear the region in place.
    return record(op, std::move(value), wrt(part, of_part), wrt(x, of_rest));
}

/// The value broadcasts to a part that has lost `dropped` dimensions.
template <int dropped>
Tensors writing(BatchedCall& b) {
    b.spread(0);
    b.align(1, b.shape_of(0).rank() - dropped);
    b.shift_dims();
    return b.run();
}

Tensor replace_slice(Tensor& x, Operand value, std::int64_t dim, Bound start, Bound end, std::int64_t step) {
    const Tensor part = value_to_write(x, std::move(value));
    Op op(slice_scatter_op, x, part, attribute("dim", dim), attribute("start", start), attribute("end", end),
          attribute("step", step));
    return record_replacement(op, x, slice_region(op, x.shape(), dim, start, end, step), part);
}

Tensor replace_entry(Tensor& x, Operand value, std::int64_t dim, std::int64_t index) {
    const Tensor part = value_to_write(x, std::move(value));
    Op op(select_scatter_op, x, part, attribute("dim", dim), attribute("index", index));
    return record_replacement(op, x, select_region(op, x.shape(), dim, index), part);
}

}  // namespace

const Definition detail::slice_op = linear_op<slice>("slice", along_dims);

Tensor slice(Tensor x, std::int64_t dim, Bound start, Bound end, std::int64_t step) {
    Op op(slice_op, x, attribute("dim", dim), attribute("start", start), attribute("end", end),
          attribute("step", step));
    return record_part(op, std::move(x), slice_region(op, x.shape(), dim, start, end, step));
}

const Definition detail::narrow_op = linear_op<narrow>("narrow", along_dims);

Tensor narrow(Tensor x, std::int64_t dim, std::int64_t start, std::int64_t length) {
    Op op(narrow_op, x, attribute("dim", dim), attribute("start", start), attribute("length", length));
    dim = existing_dim(op, dim, x.shape());
    const std::int64_t size = x.shape()[dim];
    const std::int64_t first = start < 0 ? start + size : start;
    if (first < 0 || length < 0 || length > size - first) {
        op.fail(length, " entries from ", start, " do not fit dimension ", dim, " of ", x.shape());
    }
    return record_part(op, std::move(x), Region{.dim = dim, .start = first, .length = length});
}

const Definition detail::select_op = linear_op<select>("select", along_dims);

Tensor select(Tensor x, std::int64_t dim, std::int64_t index) {
    Op op(select_op, x, attribute("dim", dim), attribute("index", index));
    return record_part(op, std::move(x), select_region(op, x.shape(), dim, index));
}

const Definition detail::slice_scatter_op = linear_op<slice_scatter>("slice_scatter", writing<0>, {.overwrites = true});
const Definition detail::select_scatter_op =
    linear_op<select_scatter>("select_scatter", writing<1>, {.overwrites = true});

Tensor slice_scatter(Tensor x, Operand value, std::int64_t dim, Bound start, Bound end, std::int64_t step) {
    return replace_slice(x, std::move(value), dim, start, end, step);
}

Tensor select_scatter(Tensor x, Operand value, std::int64_t dim, std::int64_t index) {
    return replace_entry(x, std::move(value), dim, index);
}

void set_slice(Tensor& x, std::int64_t dim, std::int64_t start, std::int64_t end, Operand value) {
    assign_written(x, replace_slice(x, std::move(value), dim, start, end, 1));
}

void set_select(Tensor& x, std::int64_t dim, std::int64_t index, Operand value) {
    assign_written(x, replace_entry(x, std::move(value), dim, index));
}

}  // namespace spool
