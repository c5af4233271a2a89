// Operators that reshape, cut, join, pad and repeat.
#include <spool/detail/layout.hpp>

#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {
namespace {

Tensor reshaped(const Call& call) {
    Dims shape = call.list("shape", 1);
    if (!call.flag("allowzero")) {
        for (std::int64_t axis = 0; axis < shape.rank(); ++axis) {
            if (shape[axis] == 0) shape[axis] = call[0].size(wrap_axis(axis, call[0].dim()));
        }
    }
    return reshape(call[0], shape);
}

Tensor flattened(const Call& call) {
    const Tensor& x = call[0];
    const std::int64_t given = call.integer("axis", 1);
    const std::int64_t axis = given == x.dim() ? given : wrap_axis(given, x.dim());
    if (axis == 0 || axis == x.dim()) return unsqueeze(flatten(x), axis == 0 ? 0 : 1);
    return flatten(flatten(x, axis), 0, axis - 1);
}

Tensor squeezed(const Call& call) {
    const Tensor& x = call[0];
    const auto axes = call.optional_list("axes", 1);
    if (!axes) return squeeze(x);
    for (const std::int64_t axis : wrap_axes(*axes, x.dim())) {
        if (x.size(axis) != 1) fail<ShapeError>("axis ", axis, " of ", x.shape(), " does not have size 1");
    }
    return axes->empty() ? x : squeeze(x, *axes);
}

Tensor unsqueezed(const Call& call) {
    Tensor x = call[0];
    const Dims given = call.list("axes", 1);
    Dims axes = wrap_axes(given, x.dim() + given.rank());
    std::ranges::sort(axes);
    for (const std::int64_t axis : axes) x = unsqueeze(std::move(x), axis);
    return x;
}

Tensor transposed(const Call& call) {
    return permute(call[0], call.integers("perm", reversed(axis_range(0, call[0].dim()))));
}

// These two copy. As a view, a few bytes of a file could stand for more elements than any reduction gets through.
Tensor expanded(const Call& call) {
    const Dims shape = call.integers_in(1);
    static_cast<void>(shape.numel());  // Refuses -1, which `broadcast_to` would accept.
    return contiguous(broadcast_to(call[0], broadcast_shapes("Expand", call[0].shape(), shape)));
}

Tensor tiled(const Call& call) {
    const std::int64_t rank = call[0].dim();
    Dims repeats = call.opset < 6 ? Dims(Shape::filled(rank, 1)) : call.integers_in(1);
    if (call.opset < 6) repeats[wrap_axis(call.integer_in(2), rank)] = call.integer_in(1);
    if (repeats.rank() != rank) fail<ShapeError>("needs a count for each axis of ", call[0].shape(), ", not ", repeats);
    return contiguous(repeat(call[0], repeats));
}

Tensors split_up(const Call& call) {
    const Tensor& x = call[0];
    const std::int64_t axis = call.axis(0);
    const std::int64_t parts = std::ssize(call.node.outputs);
    const std::int64_t size = x.size(axis);
    Dims sizes = call.optional_list("split", 1).value_or(Dims());
    if (sizes.empty() && parts > 0) {
        if (call.opset < 18 && size % parts != 0) fail<ShapeError>(size, " entries make no ", parts, " equal parts");
        const std::int64_t each = (size + parts - 1) / parts;
        for (std::int64_t i = 0; i < parts; ++i) sizes.push_back(std::clamp<std::int64_t>(size - i * each, 0, each));
    }
    const std::int64_t asked = call.integer("num_outputs", sizes.rank());
    if (asked != parts || sizes.rank() != parts) fail<FileError>("it has ", parts, " outputs for ", asked, " parts");
    return split(x, sizes, axis);
}

Tensor slice_along(const Tensor& x, std::int64_t axis, std::int64_t start, std::int64_t end, std::int64_t step) {
    if (step == 0) fail<ShapeError>("the step along axis ", axis, " is 0");
    step = std::clamp(step, -max_elements, max_elements);
    if (step > 0) return slice(x, axis, start, end, step);
    // After the flip, entry `i` is entry `-1 - i`, from whichever end it was counted.
    return slice(flip(x, axis), axis, std::min(-1 - start, x.size(axis) - 1), -1 - end, -step);
}

Tensor sliced(const Call& call) {
    Tensor x = call[0];
    const Dims starts = call.list("starts", 1);
    const Dims ends = call.list("ends", 2);
    const std::int64_t count = starts.rank();
    const Dims axes = wrap_axes(call.optional_list("axes", 3).value_or(axis_range(0, count)), x.dim());
    const Dims steps = call.has(4) ? call.integers_in(4) : Dims(Shape::filled(count, 1));
    if (ends.rank() != count || axes.rank() != count || steps.rank() != count) {
        fail<ShapeError>("starts ", starts, ", ends ", ends, ", axes ", axes, " and steps ", steps,
                         " differ in length");
    }
    for (std::int64_t i = 0; i < count; ++i) x = slice_along(x, axes[i], starts[i], ends[i], steps[i]);
    return x;
}

Tensor padded(const Call& call) {
    const Tensor& x = call[0];
    const Dims amounts = call.list(call.opset == 1 ? "paddings" : "pads", 1);
    const Dims axes = call.has(3) ? wrap_axes(call.integers_in(3), x.dim()) : axis_range(0, x.dim());
    if (amounts.rank() != 2 * axes.rank())
        fail<ShapeError>("needs two pads for each of the axes ", axes, ", not ", amounts);
    Dims pairs = Shape::filled(2 * x.dim(), 0);
    for (std::int64_t i = 0; i < axes.rank(); ++i) {
        const std::int64_t pair = 2 * (x.dim() - 1 - axes[i]);
        pairs[pair] = amounts[i];
        pairs[pair + 1] = amounts[axes.rank() + i];
    }
    const auto mode = call.choice<PadMode>("mode", {"constant", "reflect", "edge", "wrap"});
    if (mode == PadMode::constant) {
        return pad(x, pairs, {.value = call.has(2) && !call[2].empty() ? call.number_in(2) : call.real("value", 0)});
    }
    // What is cropped away is not there to fill with.
    Dims crops = pairs;
    for (std::int64_t& amount : crops) amount = std::min<std::int64_t>(amount, 0);
    for (std::int64_t& amount : pairs) amount = std::max<std::int64_t>(amount, 0);
    return pad(crops == Shape::filled(crops.rank(), 0) ? x : pad(x, crops), pairs, {.mode = mode});
}

/// Of an odd difference, the end gains or loses the greater part.
Tensor centred(const Call& call) {
    const Tensor& x = call[0];
    const Dims axes = wrap_axes(call.integers("axes", axis_range(0, x.dim())), x.dim());
    const Dims sizes = call.integers_in(1);
    if (sizes.rank() != axes.rank()) fail<ShapeError>("needs a size for each of the axes ", axes, ", not ", sizes);
    static_cast<void>(sizes.numel());  // Refuses a negative one.
    Dims pairs = Shape::filled(2 * x.dim(), 0);
    for (std::int64_t i = 0; i < axes.rank(); ++i) {
        const std::int64_t pair = 2 * (x.dim() - 1 - axes[i]);
        const std::int64_t growth = sizes[i] - x.size(axes[i]);
        pairs[pair] = growth / 2;
        pairs[pair + 1] = growth - growth / 2;
    }
    return pad(x, pairs);
}

std::int64_t block_size(const Call& call) {
    if (call[0].dim() != 4) fail<ShapeError>("needs [batch, channels, height, width], not ", call[0].shape());
    const std::int64_t size = call.integer("blocksize");
    if (size < 1 || size > (1 << 24)) fail<ShapeError>("the blocksize cannot be ", size);
    return size;
}

Tensor depth_to_space(const Call& call) {
    const std::int64_t block = block_size(call);
    if (call.choice<bool>("mode", {"DCR", "CRD"})) return pixel_shuffle(call[0], block);
    const std::int64_t depth = call[0].size(1) / (block * block);
    const Tensor blocks = permute(unflatten(call[0], 1, {block, block, depth}), {0, 3, 4, 1, 5, 2});
    return flatten(flatten(blocks, 4, 5), 2, 3);
}

Tensor space_to_depth(const Call& call) {
    const std::int64_t block = block_size(call);
    const Tensor blocks = unflatten(unflatten(call[0], 3, {-1, block}), 2, {-1, block});
    return flatten(permute(blocks, {0, 3, 5, 1, 2, 4}), 1, 3);
}

Tensor joined(const Call& call) {
    const std::int64_t axis = call.opset < 4 ? call.integer("axis", 1) : call.integer("axis");
    return cat(call.variadic(), wrap_axis(axis, call[0].dim()));
}

Tensor triangle(const Call& call) {
    const std::int64_t offset = call.has(1) ? call.integer_in(1) : 0;
    return call.flag("upper", true) ? triu(call[0], offset) : tril(call[0], offset);
}

}  // namespace

Family shape_family() {
    Family family{
        {"Reshape", {with_grad, no_grad}, reshaped},
        {"Flatten", {with_grad}, flattened},
        {"Squeeze", {with_grad, no_grad}, squeezed},
        {"Unsqueeze", {with_grad, no_grad}, unsqueezed},
        {"Transpose", {with_grad}, transposed},
        {"Expand", {with_grad, no_grad}, expanded},
        {"Tile", {with_grad, no_grad, no_grad}, tiled},
        {"Concat", {many_with_grad}, joined},
        {"Split", {with_grad, no_grad}, split_up},
        {"Slice", {with_grad, no_grad, no_grad, no_grad, no_grad}, sliced},
        {"Pad", {with_grad, no_grad, no_grad, no_grad}, padded},
        {"CenterCropPad", {with_grad, no_grad}, centred},
        {"DepthToSpace", {with_grad}, depth_to_space},
        {"SpaceToDepth", {with_grad}, space_to_depth},
        {"Trilu", {with_grad, no_grad}, triangle},
    };
    for (Operator& each : family) each.outputs = {moved_from(0)};
    return family;
}

}  // namespace spool::detail::onnx_operators
