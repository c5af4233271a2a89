// Ops that reshape, cut, join, pad and repeat.
#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

constexpr std::int64_t to_the_end = std::numeric_limits<std::int64_t>::max();

Expr reshaped(Call& c) { return c.reshaped_to_result(c.given(0)); }

/// The place of a new axis.
std::int64_t new_axis(const Call& c) { return c.integer("dim") + (c.integer("dim") < 0 ? c.rank() + 1 : 0); }

Expr squeezed(Call& c) {
    Ints axes = c.axes();
    std::erase_if(axes, [&](std::int64_t axis) { return c.example_shape(0)[axis] != 1; });
    return axes.empty() ? c.given(0) : squeeze(c.given(0), axes);
}

Expr transposed(Call& c) {
    return c.rank() < 2 ? c.given(0) : swap_axes(c.given(0), c.rank(), c.axis("dim0"), c.axis("dim1"));
}

Expr expanded(Call& c) {
    // A size of 1 keeps the input's, so only the sizes that grow need a formula.
    PerRun<Shape> targets = c.output_shapes();
    const std::int64_t added = targets[0].rank() - c.rank();
    const auto from = by_entry(c.input_shapes(0));
    const auto to = by_entry(targets);
    for (std::int64_t axis = 0; axis < c.rank(); ++axis) {
        if (from[axis] != to[added + axis]) continue;
        for (Shape& target : targets) target[added + axis] = 1;
    }
    return node("Expand", {c.given(0), c.list(targets)});
}

Expr part_of(const Expr& x, std::int64_t axis, const Expr& start, const Expr& end, std::int64_t step = 1) {
    return node("Slice", {x, start, end, Ints{axis}, Ints{step}});
}

Expr sliced(Call& c, const Expr& x, std::int64_t axis) {
    const auto end = [&](std::string_view name, std::int64_t otherwise) {
        return c.is_set(name) ? c.list(c.in_each_run(name)) : Ints{otherwise};
    };
    return part_of(x, axis, end("start", 0), end("end", to_the_end), c.integer("step"));
}

Expr narrowed(Call& c) {
    const Expr rest = part_of(c.given(0), c.axis(), c.list(c.in_each_run("start")), Ints{to_the_end});
    return part_of(rest, c.axis(), Ints{0}, c.list(c.in_each_run("length")));
}

Exprs unbound(Call& c) {
    Exprs parts;
    while (parts.size() < c.output_count())
        parts.push_back(take(c.given(0), c.axis(), c.write.index(std::ssize(parts))));
    return parts;
}

Exprs split_up(Call& c) {
    const PerRun<Shape> sizes = c.in_each_run<Shape>("sizes");
    if (is_fixed(sizes) && c.opset() < 13)
        return node("Split", {c.given(0)}, {{"axis", c.axis()}, {"split", c.ints("sizes")}}, c.output_count());
    if (is_fixed(sizes)) return node("Split", {c.given(0), c.list(sizes)}, {{"axis", c.axis()}}, c.output_count());
    Exprs parts;
    PerRun<std::int64_t> ends(sizes.size());
    Expr start = Ints{0};
    for (const PerRun<std::int64_t>& length : by_entry(sizes)) {
        std::ranges::transform(ends, length, ends.begin(), std::plus());
        const Expr end = parts.size() + 1 == c.output_count() ? Ints{to_the_end} : c.list(ends);
        parts.push_back(part_of(c.given(0), c.axis(), std::exchange(start, end), end));
    }
    return parts;
}

Expr joined(Call& c) {
    const std::int64_t rank = c.output_shapes()[0].rank();
    const std::int64_t axis = c.integer("dim") + (c.integer("dim") < 0 ? rank : 0);
    Exprs parts;
    for (std::size_t i = 0; i < c.input_count(); ++i) {
        const Expr part = c.given(i).to(c.result_type());
        if (c.is(stack_op)) parts.push_back(unsqueeze(part, {axis}));
        if (c.rank(i) == rank) parts.push_back(part);  // `cat` passes over an empty vector.
    }
    return concat(parts, axis);
}

Expr flipped(Call& c) {
    Expr x = c.given(0);
    for (const std::int64_t axis : c.axes()) x = part_of(x, axis, Ints{-1}, Ints{-to_the_end}, -1);
    return x;
}

/// The entries from `first` up to `last`, both scalars, counted around the end of an axis.
Expr entries_around(const Expr& x, std::int64_t axis, const Expr& first, const Expr& last) {
    return take(x, axis, node("Mod", {node("Range", {first, last, 1}), x.size(axis)}));
}

Expr rolled(Call& c) {
    const bool is_flat = c.axes().empty();
    Expr x = is_flat ? flatten(c.given(0)) : c.given(0);
    const auto shifts = by_entry(c.in_each_run<Shape>("shifts"));
    for (std::size_t i = 0; i < shifts.size(); ++i) {
        const std::int64_t axis = is_flat ? 0 : c.axes()[i];
        const Expr first = -c.index(shifts[i]);
        x = entries_around(x, axis, first, first + x.size(axis));
    }
    return is_flat ? c.reshaped_to_result(x) : x;
}

Expr repeated(Call& c) {
    const PerRun<Shape> counts = c.in_each_run<Shape>("repeats");
    Expr x = c.given(0);
    for (std::int64_t rank = c.rank(); rank < counts[0].rank(); ++rank) x = unsqueeze(x, {0});
    return node("Tile", {x, c.list(counts)});
}

Expr padded(Call& c) {
    const std::int64_t rank = c.rank();
    PerRun<Shape> amounts;
    for (const Shape& pairs : c.in_each_run<Shape>("pad")) {
        Shape& list = amounts.emplace_back(Shape::filled(2 * rank, 0));
        for (std::int64_t i = 0; i < pairs.rank(); ++i) list[i % 2 * rank + rank - 1 - i / 2] = pairs[i];
    }
    const auto mode = static_cast<PadMode>(c.integer("mode"));
    if (mode == PadMode::constant) return node("Pad", {c[0], c.list(amounts), c.number_from("value")});
    if (mode != PadMode::circular)
        return node("Pad", {c[0], c.list(amounts)}, {{"mode", mode == PadMode::reflect ? "reflect" : "edge"}});
    Expr x = c.given(0);
    const auto margins = by_entry(amounts);
    for (std::int64_t axis = rank - c.in_each_run<Shape>("pad")[0].rank() / 2; axis < rank; ++axis)
        x = entries_around(x, axis, -c.index(margins[axis]), x.size(axis) + c.index(margins[rank + axis]));
    return x;
}

Expr triangle(Call& c) {
    const bool is_upper = c.is(triu_op);
    PerRun<std::int64_t> diagonal = c.in_each_run("diagonal");
    for (std::int64_t& offset : diagonal) offset = std::max(offset, -max_elements) - (is_upper ? 1 : 0);
    const Expr above = above_diagonal(c[0], c.rank(), c.index(diagonal));
    return is_upper ? where(above, c[0], 0) : where(above, 0, c[0]);
}

Expr with_slice(Call& c) { return written_entries(c, sliced(c, range(c[0].size(c.axis())), 0), c[1]); }

Expr with_entry(Call& c) {
    const std::int64_t later_axes = c.rank() - 1 - c.axis();
    const Expr part = c.rank(1) > later_axes ? unsqueeze(c[1], {c.rank(1) - later_axes}) : c[1];
    return written_entries(c, c.list(c.in_each_run("index")), part);
}

}  // namespace

Expr above_diagonal(const Expr& x, std::int64_t rank, const Expr& diagonal) {
    return range(x.size(rank - 1)) - unsqueeze(range(x.size(rank - 2)), {1}) > diagonal;
}

Family shape_forms() {
    return {
        {reshape_op, reshaped},
        {flatten_op, reshaped},
        {unflatten_op, reshaped},
        {unsqueeze_op, [](Call& c) { return unsqueeze(c.given(0), {new_axis(c)}); }},
        {squeeze_op, squeezed},
        {permute_op, [](Call& c) { return permute(c.given(0), c.axes()); }},
        {transpose_op, transposed},
        {broadcast_to_op, expanded},
        {slice_op, [](Call& c) { return sliced(c, c.given(0), c.axis()); }},
        {narrow_op, narrowed},
        {select_op, [](Call& c) { return take(c.given(0), c.axis(), c.index(c.in_each_run("index"))); }},
        {unbind_op, unbound},
        {split_op, split_up},
        {cat_op, joined},
        {stack_op, joined},
        {flip_op, flipped},
        {roll_op, rolled},
        {repeat_op, repeated},
        {pad_op, padded},
        {pad_with_value_op, padded},
        {tril_op, triangle},
        {triu_op, triangle},
        {slice_scatter_op, with_slice},
        {select_scatter_op, with_entry},
    };
}

}  // namespace spool::detail::onnx_export
