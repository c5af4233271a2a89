// Flipping, rolling, tiling and padding.
#include <functional>

#include "support/common.hpp"
#include "support/region.hpp"

namespace spool {

using namespace detail;

namespace {

/// `value` modulo a positive `period`, never negative.
std::int64_t wrapped(std::int64_t value, std::int64_t period) { return (value % period + period) % period; }

/// How the places along one dimension of a result show some of the source's entries, and what lies around those.
struct Continuation {
    std::int64_t dim;
    std::int64_t places;
    std::int64_t first, size;  ///< The entries.
    std::int64_t before;       ///< The place of the first one.
    PadMode mode;

    /// The longest run of evenly spaced entries from `place` on. It starts at -1 for the constant.
    [[nodiscard]] Region run_at(std::int64_t place) const {
        const auto run = [&](std::int64_t start, std::int64_t length, std::int64_t step) {
            return Region{dim, start < 0 ? -1 : first + start, std::min(length, places - place), step};
        };
        const std::int64_t at = place - before;
        if (at >= 0 && at < size) return run(at, size - at, 1);
        if (mode == PadMode::constant) return run(-1, at < 0 ? -at : places, 0);
        if (mode == PadMode::replicate || size == 1) return at < 0 ? run(0, -at, 0) : run(size - 1, places, 0);
        if (mode == PadMode::circular) return run(wrapped(at, size), size - wrapped(at, size), 1);
        const std::int64_t last = size - 1;
        const std::int64_t phase = wrapped(at, 2 * last);
        return phase < last ? run(phase, size - phase, 1) : run(2 * last - phase, 2 * last - phase, -1);
    }
};

using Continuations = boost::container::small_vector<Continuation, 3>;

/// Cuts the result into boxes that each show a strided view of the source, and calls `visit(box, view)`. The view is
/// undefined for the constant.
void for_boxes(std::span<const Continuation> axes, const Tensor& result, const Tensor& source,
               const std::function<void(const Tensor&, const Tensor&)>& visit) {
    if (axes.empty() || !source.defined()) return visit(result, source);
    for (std::int64_t place = 0; place < axes[0].places && !result.empty();) {
        const Region run = axes[0].run_at(place);
        for_boxes(axes.subspan(1), view_of(result, Region{run.dim, place, run.length}),
                  run.start < 0 ? Tensor() : view_of(source, run), visit);
        place += run.length;
    }
}

/// The same on threads. Each takes all boxes of its own part, since thin margins share their cache lines with the rest.
void for_boxes_on_threads(const Continuations& axes, const Tensor& result, const Tensor& source,
                          const std::function<void(const Tensor&, const Tensor&)>& visit) {
    const std::span<const Continuation> all(axes.data(), axes.size());
    std::int64_t dim = 0;
    while (dim < result.dim() && result.size(dim) == 1) ++dim;
    if (result.numel() < 2 * parallel_grain || std::ranges::count(all, dim, &Continuation::dim) > 0)
        return for_boxes(all, result, source, visit);
    parallel_for(result.size(dim), grain_for(result.numel() / result.size(dim)), [&](auto begin, auto end) {
        const Region part{dim, begin, end - begin};
        for_boxes(all, view_of(result, part), view_of(source, part), visit);
    });
}

Tensor continued(const Tensor& x, const Continuations& axes, Scalar constant = 0) {
    Shape shape = x.shape();
    for (const Continuation& axis : axes) shape[axis.dim] = axis.places;
    Tensor result = allocate(shape, x.dtype());
    const Tensor filler = scalar(constant, x.dtype());
    const auto copy = [&](const Tensor& box, const Tensor& entries) {
        copy_into(box, entries.defined() ? entries : view(filler, box.shape(), Strides::filled(box.dim(), 0)));
    };
    for_boxes_on_threads(axes, result, x, std::cref(copy));
    return result;
}

/// One for each dimension that `padding` names.
Continuations margins_of(const Op& op, const Shape& shape, const Dims& padding, PadMode mode) {
    if (padding.rank() % 2 != 0 || padding.rank() > 2 * shape.rank()) {
        op.fail("needs a pair of amounts for each of the last dimensions of ", shape, ", not ", padding);
    }
    if (std::ranges::any_of(padding, [](auto amount) { return amount < -max_elements || amount > max_elements; })) {
        op.fail("an amount is too large: ", padding);
    }
    Continuations axes;
    for (std::int64_t pair = padding.rank() / 2; pair-- > 0;) {
        const std::int64_t dim = shape.rank() - 1 - pair, before = padding[2 * pair], after = padding[2 * pair + 1];
        const std::int64_t places = before + shape[dim] + after;
        // As in PyTorch, only a circle closes over the cropped entries.
        const std::int64_t first = mode == PadMode::circular && before < 0 ? -before : 0;
        const std::int64_t end = mode == PadMode::circular && after < 0 ? shape[dim] + after : shape[dim];
        if (places < 0) op.fail(padding, " crops more than there is of ", shape);
        if (mode != PadMode::constant && end <= first && places > 0) {
            op.fail("dimension ", dim, " of ", shape, " has no entry to fill ", padding, " with");
        }
        axes.push_back({dim, places, first, end - first, before + first, mode});
    }
    return axes;
}

/// Padding without a margin.
struct Crop {
    void narrow(Layout& layout) const {
        for (const Continuation& axis : axes) Region{axis.dim, axis.first - axis.before, axis.places}.narrow(layout);
    }

    Continuations axes;
};

/// The derivative of padding a tensor of `shape`.
Tensor unpad(const Tensor& g, const Shape& shape, const Dims& padding, PadMode mode) {
    if (mode == PadMode::constant) {
        Dims undoing = padding;
        for (std::int64_t& amount : undoing) amount = -amount;
        return pad(g, undoing);
    }
    static constexpr Definition definition = linear_op<unpad>(
        "pad_backward", [](BatchedCall& b) { return b.attribute<Shape>("shape").insert(0, b.size), b.run(); });
    Op op(definition, g, attribute("shape", shape), attribute("pad", padding), attribute("mode", mode));
    Tensor sums = zeros(shape, g.dtype());
    for_boxes_on_threads(margins_of(op, shape, padding, mode), g, sums,
                         [](const Tensor& box, const Tensor& to) { add_into(to, box); });
    return record(op, std::move(sums), wrt(g, [=](const Tensor& x) { return pad(x, padding, {.mode = mode}); }));
}

constexpr auto pad_again = [](Call c) { return pad(c[0], c["pad"].as<Dims>(), {c["mode"], c["value"].as<Scalar>()}); };

}  // namespace

const Definition detail::flip_op = linear_op<flip>("flip", along_dims);

Tensor flip(const Tensor& x, const Dims& dims) {
    if (is_bf16(x)) return flip(widen(x), dims);
    Op op(flip_op, x, attribute("dims", dims));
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

const Definition detail::roll_op = linear_op<roll>("roll", [](BatchedCall& b) {
    if (Shape& dims = b.attribute<Shape>("dims"); dims.empty()) {  // The sample rolls as one row.
        b[0] = shaped(std::move(b[0]), {b.size, b.shape_of(0).numel()});
        dims = {0};
    }
    return along_dims(b);
});

Tensor roll(const Tensor& x, const Dims& shifts, const Dims& dims) {
    if (is_bf16(x)) return roll(widen(x), shifts, dims);
    Op op(roll_op, x, attribute("shifts", shifts), attribute("dims", dims));
    if (shifts.rank() != std::max<std::int64_t>(dims.rank(), 1)) {
        op.fail("needs one shift for each of the dimensions ", dims, ", or one alone, not ", shifts);
    }
    const Tensor source = dims.empty() ? view(packed(x), {x.numel()}, {1}) : x.detach();
    Shape moved = Shape::filled(source.dim(), 0);
    Dims back = shifts;
    for (std::int64_t i = 0; i < shifts.rank(); ++i) {
        const std::int64_t dim = dims.empty() ? 0 : existing_dim(op, dims[i], x.shape());
        const std::int64_t shift = x.empty() ? 0 : wrapped(shifts[i], source.shape()[dim]);
        moved[dim] += shift;
        back[i] = -shift;
    }
    Continuations axes;
    for (std::int64_t dim = 0; dim < source.dim(); ++dim) {
        const std::int64_t size = source.shape()[dim];
        if (moved[dim] != 0) axes.push_back({dim, size, 0, size, moved[dim], PadMode::circular});
    }
    Tensor value = continued(source, axes);
    if (dims.empty()) value = view(value, Layout::dense(x.shape()));
    return record(op, std::move(value), wrt(x, [back, dims](const Tensor& g) { return roll(g, back, dims); }));
}

const Definition detail::repeat_op{"repeat"};

Tensor repeat(const Tensor& x, const Dims& repeats) {
    if (is_bf16(x)) return repeat(widen(x), repeats);
    Op op(repeat_op, x, attribute("repeats", repeats));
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

const Definition detail::pad_op = linear_op<pad_again>("pad", leading);
const Definition detail::pad_with_value_op = general_op<pad_again>("pad", leading);

Tensor pad(const Tensor& x, const Dims& padding, const PadOptions& options) {
    if (is_bf16(x)) return pad(widen(x), padding, options);
    const PadMode mode = options.mode;
    const bool adds_constant = options.value.as<double>() != 0;
    Op op(adds_constant ? pad_with_value_op : pad_op, x, attribute("pad", padding), attribute("mode", mode),
          attribute("value", options.value));
    const Continuations axes = margins_of(op, x.shape(), padding, mode);
    if (adds_constant && mode != PadMode::constant) op.fail<Error>("only the constant mode takes a value");
    if (std::ranges::all_of(padding, [](auto amount) { return amount <= 0; }))
        return record_part(op, Tensor(x), Crop{axes});
    return record(op, continued(x, axes, options.value),
                  wrt(x, [from = x.shape(), padding, mode](const Tensor& g) { return unpad(g, from, padding, mode); }));
}

}  // namespace spool
