// Flipping, rolling, tiling and padding.
#include <spool/basic_ops.hpp>
#include <spool/factories.hpp>
#include <spool/ops/rearrange.hpp>
#include <spool/ops/slices.hpp>
#include <spool/ops/views.hpp>

#include "support/region.hpp"
#include "support/selection.hpp"

namespace spool {

using namespace detail;

namespace {

/// `value` modulo a positive `period`, never negative.
std::int64_t wrapped(std::int64_t value, std::int64_t period) { return (value % period + period) % period; }

Tensor roll_along(const Tensor& x, std::int64_t dim, std::int64_t shift) {
    if (x.empty()) return x;
    const std::int64_t moved = wrapped(shift, x.size(dim));
    return moved == 0 ? x : cat({slice(x, dim, -moved), slice(x, dim, 0, -moved)}, dim);
}

/// The padding of one dimension.
struct Margins {
    Margins(const Shape& shape, const Dims& padding, std::int64_t pair)
        : dim(shape.rank() - 1 - pair), size(shape[dim]), before(padding[2 * pair]), after(padding[2 * pair + 1]) {}

    [[nodiscard]] std::int64_t padded_size() const { return before + size + after; }
    [[nodiscard]] std::int64_t first_kept() const { return std::max<std::int64_t>(-before, 0); }
    [[nodiscard]] std::int64_t kept() const { return size - first_kept() + std::min<std::int64_t>(after, 0); }

    /// The entry that a place of the result shows. As in PyTorch, only a circle closes over the cropped entries.
    [[nodiscard]] std::int64_t source(std::int64_t place, PadMode mode) const {
        const std::int64_t at = place - before;
        if (mode == PadMode::circular) return first_kept() + wrapped(at - first_kept(), kept());
        if (mode == PadMode::replicate || size == 1) return std::clamp<std::int64_t>(at, 0, size - 1);
        const std::int64_t last = size - 1;
        return last - std::abs(wrapped(at, 2 * last) - last);
    }

    std::int64_t dim;
    std::int64_t size;
    std::int64_t before;
    std::int64_t after;
};

Shape padded_shape(const Op& op, const Shape& shape, const Dims& padding, PadMode mode) {
    if (padding.rank() % 2 != 0 || padding.rank() > 2 * shape.rank()) {
        op.fail("needs a pair of amounts for each of the last dimensions of ", shape, ", not ", padding);
    }
    if (std::ranges::any_of(padding, [](auto amount) { return amount < -max_elements || amount > max_elements; })) {
        op.fail("an amount is too large: ", padding);
    }
    Shape padded = shape;
    for (std::int64_t pair = 0; pair < padding.rank() / 2; ++pair) {
        const Margins margins(shape, padding, pair);
        padded[margins.dim] = margins.padded_size();
        if (margins.padded_size() < 0) op.fail(padding, " crops more than there is of ", shape);
        const std::int64_t available = mode == PadMode::circular ? margins.kept() : margins.size;
        if (mode != PadMode::constant && available <= 0 && margins.padded_size() > 0) {
            op.fail("dimension ", margins.dim, " of ", shape, " has no entry to fill ", padding, " with");
        }
    }
    return padded;
}

Tensor record_constant_pad(Op& op, const Tensor& x, const Dims& padding, const Shape& shape, Scalar value) {
    Tensor result = full(shape, value, x.dtype());
    Tensor source = x.detach();
    Tensor target = result;
    for (std::int64_t pair = 0; pair < padding.rank() / 2; ++pair) {
        const Margins margins(x.shape(), padding, pair);
        const std::int64_t length = std::max<std::int64_t>(margins.kept(), 0);
        source = Region{.dim = margins.dim, .start = margins.first_kept(), .length = length}.of(source);
        target =
            Region{.dim = margins.dim, .start = margins.first_kept() + margins.before, .length = length}.of(target);
    }
    copy_into(target, source);
    Dims undoing = padding;
    for (std::int64_t& amount : undoing) amount = -amount;
    return record(op, std::move(result), wrt(x, [undoing](const Tensor& g) { return pad(g, undoing); }));
}

Tensor pad_with_entries(const Tensor& x, const Margins& margins, PadMode mode) {
    if (margins.before == 0 && margins.after == 0) return x;
    Shape shape = x.shape();
    shape[margins.dim] = margins.padded_size();
    Tensor sources = allocate({shape.numel() == 0 ? 0 : margins.padded_size()}, DType::i64);
    std::int64_t place = 0;
    for (std::int64_t& source : sources.mutable_data<std::int64_t>()) source = margins.source(place++, mode);
    return take_at(x, Selection::entries(x.shape(), margins.dim, std::move(sources), shape));
}

}  // namespace

Tensor flip(const Tensor& x, const Dims& dims) {
    Op op("flip", x, attribute("dims", dims));
    const Dims flipped = wrap_dims(op.name(), dims, x.shape());
    if (x.numel() <= 1) return op.result(x);
    Strides strides = x.strides();
    std::int64_t last = 0;
    for (const std::int64_t dim : flipped) {
        last += (x.size(dim) - 1) * strides[dim];
        strides[dim] = -strides[dim];
    }
    // A copy, so that no other kernel has to expect a negative stride.
    return record(op, copy_of(view(x, x.shape(), strides, last)),
                  wrt(x, [flipped](const Tensor& g) { return flip(g, flipped); }));
}

Tensor roll(const Tensor& x, const Dims& shifts, const Dims& dims) {
    Op op("roll", x, attribute("shifts", shifts), attribute("dims", dims));
    if (shifts.rank() != std::max<std::int64_t>(dims.rank(), 1)) {
        op.fail("needs one shift for each of the dimensions ", dims, ", or one alone, not ", shifts);
    }
    if (dims.empty()) return op.result(reshape(roll_along(flatten(x), 0, shifts[0]), x.shape()));
    Tensor result = x;
    for (std::int64_t i = 0; i < dims.rank(); ++i) {
        result = roll_along(result, existing_dim(op, dims[i], x.shape()), shifts[i]);
    }
    return op.result(std::move(result));
}

Tensor repeat(const Tensor& x, const Dims& repeats) {
    Op op("repeat", x, attribute("repeats", repeats));
    const std::int64_t added = repeats.rank() - x.dim();
    if (added < 0) op.fail("needs a count for each dimension of ", x.shape(), ", not ", repeats);
    Shape single;  // Each dimension of `x` behind one of size 1, which then broadcasts to its count.
    Shape tiled;
    Shape merged;
    for (std::int64_t dim = 0; dim < repeats.rank(); ++dim) {
        const std::int64_t size = dim < added ? 1 : x.size(dim - added);
        if (repeats[dim] < 0 || repeats[dim] > max_elements / std::max<std::int64_t>(size, 1)) {
            op.fail("cannot repeat ", x.shape(), " by ", repeats);
        }
        single.push_back(1);
        single.push_back(size);
        tiled.push_back(repeats[dim]);
        tiled.push_back(size);
        merged.push_back(repeats[dim] * size);
    }
    return op.result(reshape(broadcast_to(reshape(x, single), tiled), merged));
}

Tensor pad(const Tensor& x, const Dims& padding, const PadOptions& options) {
    Op op("pad", x, attribute("pad", padding), attribute("mode", options.mode), attribute("value", options.value));
    const Shape shape = padded_shape(op, x.shape(), padding, options.mode);
    if (options.mode == PadMode::constant) return record_constant_pad(op, x, padding, shape, options.value);
    if (options.value.as<double>() != 0) op.fail<Error>("only the constant mode takes a value");
    static_cast<void>(shape.numel());  // Refuses a result that is too large before any step toward it.
    Tensor result = x;
    for (std::int64_t pair = 0; pair < padding.rank() / 2; ++pair) {
        result = pad_with_entries(result, Margins(x.shape(), padding, pair), options.mode);
    }
    return op.result(std::move(result));
}

}  // namespace spool
