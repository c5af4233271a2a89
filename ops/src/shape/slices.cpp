#include <algorithm>
#include <spool/basic_ops.hpp>
#include <spool/detail/promote.hpp>
#include <spool/factories.hpp>
#include <spool/ops/slices.hpp>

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

Tensor add_to_region(Tensor total, const Shape& shape, const Region& region, const Tensor& part);

Tensor record_region(Op& op, const Tensor& x, const Region& region) {
    return record(op, region.of(x), wrt_adding(x, [shape = x.shape(), region](const Tensor& g, Tensor sum) {
                      return add_to_region(std::move(sum), shape, region, g);
                  }));
}

Tensor take_region(const Tensor& x, const Region& region) {
    Op op("slice_backward_backward", x);
    return record_region(op, x, region);
}

/// Adds `part` to a region of `total`, in place if it can. So many small slices share one dense gradient.
Tensor add_to_region(Tensor total, const Shape& shape, const Region& region, const Tensor& part) {
    Op op("slice_backward", total, part);
    const bool first = !total.defined();
    const Tensor value = first ? zeros(shape, part.dtype()) : writable_value(total);
    const Tensor target = region.of(value);
    copy_into(target, first ? part : target + part.detach());
    return record(op, value, wrt(total, [](Tensor g) { return g; }),
                  wrt(part, [region](const Tensor& g) { return take_region(g, region); }));
}

Tensor fitted(const Op& op, const Tensor& x, const Region& region, const Tensor& part) {
    const Shape shape = region.of(x).shape();
    if (!broadcasts_to(part.shape(), shape)) op.fail("a value of ", part.shape(), " does not fit a part of ", shape);
    return view(part, shape, broadcast_strides(part.shape(), part.strides(), shape));
}

/// Leaves `x` whole if it throws.
Tensor record_replacement(Op& op, Tensor& x, const Region& region, const Tensor& part) {
    const Tensor source = packed(fitted(op, x, region, part));
    const Tensor value = writable_value(x);
    copy_into(region.of(value), source);
    // The part's gradient comes first and is a copy, so that the other can clear the region in place.
    return record(op, value, wrt(part, [region](const Tensor& g) { return clone(take_region(g, region)); }),
                  wrt(x, [region](Tensor g) {
                      const Tensor zero = scalar(0, g.dtype());
                      Op clear("slice_scatter_backward", g);
                      return record_replacement(clear, g, region, zero);
                  }));
}

void assign(Op& op, Tensor& x, const Region& region, const Tensor& part) {
    const bool keeps_leaf = !grad_enabled() && x.is_leaf();
    Tensor result = record_replacement(op, x, region, part);
    if (keeps_leaf) TensorAccess::edge(result) = TensorAccess::edge(x);
    x = std::move(result);
}

}  // namespace

Tensor slice(const Tensor& x, std::int64_t dim, Bound start, Bound end, std::int64_t step) {
    Op op("slice", x, attribute("dim", dim), attribute("start", start), attribute("end", end), attribute("step", step));
    return record_region(op, x, slice_region(op, x.shape(), dim, start, end, step));
}

Tensor narrow(const Tensor& x, std::int64_t dim, std::int64_t start, std::int64_t length) {
    Op op("narrow", x, attribute("dim", dim), attribute("start", start), attribute("length", length));
    dim = existing_dim(op, dim, x.shape());
    const std::int64_t size = x.shape()[dim];
    const std::int64_t first = start < 0 ? start + size : start;
    if (first < 0 || length < 0 || length > size - first) {
        op.fail(length, " entries from ", start, " do not fit dimension ", dim, " of ", x.shape());
    }
    return record_region(op, x, {.dim = dim, .start = first, .length = length});
}

Tensor select(const Tensor& x, std::int64_t dim, std::int64_t index) {
    Op op("select", x, attribute("dim", dim), attribute("index", index));
    return record_region(op, x, select_region(op, x.shape(), dim, index));
}

Tensor slice_scatter(Tensor x, Operand value, std::int64_t dim, Bound start, Bound end, std::int64_t step) {
    const Tensor part = as_tensor(std::move(value), x.dtype());
    Op op("slice_scatter", x, part, attribute("dim", dim), attribute("start", start), attribute("end", end),
          attribute("step", step));
    return record_replacement(op, x, slice_region(op, x.shape(), dim, start, end, step), part);
}

Tensor select_scatter(Tensor x, Operand value, std::int64_t dim, std::int64_t index) {
    set_select(x, dim, index, std::move(value));
    return grad_enabled() ? std::move(x) : x.detach();
}

void set_slice(Tensor& x, std::int64_t dim, std::int64_t start, std::int64_t end, Operand value) {
    const Tensor part = as_tensor(std::move(value), x.dtype());
    Op op("slice_scatter", x, part, attribute("dim", dim), attribute("start", start), attribute("end", end),
          attribute("step", 1));
    assign(op, x, slice_region(op, x.shape(), dim, start, end, 1), part);
}

void set_select(Tensor& x, std::int64_t dim, std::int64_t index, Operand value) {
    const Tensor part = as_tensor(std::move(value), x.dtype());
    Op op("select_scatter", x, part, attribute("dim", dim), attribute("index", index));
    assign(op, x, select_region(op, x.shape(), dim, index), part);
}

}  // namespace spool
