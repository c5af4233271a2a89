// Ops that reshape, cut, join, pad and repeat.
#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

constexpr std::int64_t to_the_end = std::numeric_limits<std::int64_t>::max();

Name reshaped(Call& c) { return c.reshaped_to_result(c.input(0)); }

/// The place of a new axis.
std::int64_t new_axis(const Call& c) { return c.integer("dim") + (c.integer("dim") < 0 ? c.rank() + 1 : 0); }

Name squeezed(Call& c) {
    Ints axes = c.axes();
    std::erase_if(axes, [&](std::int64_t axis) { return c.example_shape(0)[axis] != 1; });
    return axes.empty() ? c.input(0) : c.write.squeeze(c.input(0), axes);
}

Name expanded(Call& c) {
    // A size of 1 keeps the input's, so only the sizes that grow need a formula.
    PerRun<Shape> targets = c.output_shapes();
    const PerRun<Shape> sources = c.input_shapes(0);
    const std::int64_t added = targets[0].rank() - c.rank();
    const auto from = by_entry(sources).value();
    const auto to = by_entry(targets).value();
    for (std::int64_t axis = 0; axis < c.rank(); ++axis) {
        if (from[axis] != to[added + axis]) continue;
        for (Shape& target : targets) target[added + axis] = 1;
    }
    return c.write("Expand", {c.input(0), c.list(targets)});
}

Name part_of(Call& c, const Name& x, std::int64_t axis, const Name& start, const Name& end, std::int64_t step = 1) {
    return c.write("Slice", {x, start, end, c.write.ints({axis}), c.write.ints({step})});
}

Name sliced(Call& c, const Name& x, std::int64_t axis) {
    const auto end = [&](std::string_view name, std::int64_t otherwise) {
        return c.is_set(name) ? c.list(c.in_each_run<std::int64_t>(name)) : c.write.ints({otherwise});
    };
    return part_of(c, x, axis, end("start", 0), end("end", to_the_end), c.integer("step"));
}

Name narrowed(Call& c) {
    const Name rest =
        part_of(c, c.input(0), c.axis(), c.list(c.in_each_run<std::int64_t>("start")), c.write.ints({to_the_end}));
    return part_of(c, rest, c.axis(), c.write.ints({0}), c.list(c.in_each_run<std::int64_t>("length")));
}

Name selected(Call& c, const Name& index) { return c.write("Gather", {c.input(0), index}, {{"axis", c.axis()}}); }

Names unbound(Call& c) {
    Names parts;
    while (parts.size() < c.output_count()) parts.push_back(selected(c, c.write.number(parts.size(), DType::i64)));
    return parts;
}

Names split_up(Call& c) {
    const PerRun<Shape> sizes = c.in_each_run<Shape>("sizes");
    if (is_fixed(sizes) && c.opset() < 13) {
        return c.add({"Split", {c.input(0)}, {}, {{"axis", c.axis()}, {"split", c.ints("sizes")}}}, c.output_count());
    }
    if (is_fixed(sizes))
        return c.add({"Split", {c.input(0), c.list(sizes)}, {}, {{"axis", c.axis()}}}, c.output_count());
    Names parts;
    PerRun<std::int64_t> ends(sizes.size());
    Name start = c.write.ints({0});
    const auto lengths = by_entry(sizes);
    for (const PerRun<std::int64_t>& length : lengths.value()) {
        std::ranges::transform(ends, length, ends.begin(), std::plus());
        const Name end = parts.size() + 1 == c.output_count() ? c.write.ints({to_the_end}) : c.list(ends);
        parts.push_back(part_of(c, c.input(0), c.axis(), std::exchange(start, end), end));
    }
    return parts;
}

Name joined(Call& c) {
    const std::int64_t rank = c.output_shapes()[0].rank();
    const std::int64_t axis = c.integer("dim") + (c.integer("dim") < 0 ? rank : 0);
    Names parts;
    for (std::size_t i = 0; i < c.input_count(); ++i) {
        const Name part = c.input_as(i, c.result_type());
        if (c.is(stack_op)) parts.push_back(c.write.unsqueeze(part, {axis}));
        if (c.rank(i) == rank) parts.push_back(part);  // `cat` passes over an empty vector.
    }
    return c.write.concat(parts, axis);
}

Name flipped(Call& c) {
    Name x = c.input(0);
    for (const std::int64_t axis : c.axes())
        x = part_of(c, x, axis, c.write.ints({-1}), c.write.ints({-to_the_end}), -1);
    return x;
}

/// The entries from `first` up to `last`, both scalars, counted around the end of an axis.
Name entries_around(Call& c, const Name& x, std::int64_t axis, const Name& first, const Name& last) {
    const Name places = c.write("Range", {first, last, c.write.number(1, DType::i64)});
    return c.write("Gather", {x, c.write("Mod", {places, c.write.size_of(x, axis)})}, {{"axis", axis}});
}

Name rolled(Call& c) {
    const bool is_flat = c.axes().empty();
    Name x = is_flat ? c.write("Reshape", {c.input(0), c.write.ints({-1})}) : c.input(0);
    const auto shifts = by_entry(c.in_each_run<Shape>("shifts")).value();
    for (std::size_t i = 0; i < shifts.size(); ++i) {
        const std::int64_t axis = is_flat ? 0 : c.axes()[i];
        const Name first = c.write("Neg", {c.write.squeeze(c.list(shifts[i]), {0})});
        x = entries_around(c, x, axis, first, c.write("Add", {first, c.write.size_of(x, axis)}));
    }
    return is_flat ? c.reshaped_to_result(x) : x;
}

Name repeated(Call& c) {
    const PerRun<Shape> counts = c.in_each_run<Shape>("repeats");
    Name x = c.input(0);
    for (std::int64_t rank = c.rank(); rank < counts[0].rank(); ++rank) x = c.write.unsqueeze(x, {0});
    return c.write("Tile", {x, c.list(counts)});
}

Name padded(Call& c) {
    const std::int64_t rank = c.rank();
    PerRun<Shape> amounts;
    for (const Shape& pairs : c.in_each_run<Shape>("pad")) {
        Shape& list = amounts.emplace_back(Shape::filled(2 * rank, 0));
        for (std::int64_t i = 0; i < pairs.rank(); ++i) list[i % 2 * rank + rank - 1 - i / 2] = pairs[i];
    }
    const auto mode = static_cast<PadMode>(c.integer("mode"));
    if (mode == PadMode::constant) return c.write("Pad", {c[0], c.list(amounts), c.number_from("value")});
    if (mode != PadMode::circular) {
        return c.write("Pad", {c[0], c.list(amounts)},
                       {{"mode", std::string(mode == PadMode::reflect ? "reflect" : "edge")}});
    }
    Name x = c.input(0);
    const auto margins = by_entry(amounts).value();
    for (std::int64_t axis = rank - c.in_each_run<Shape>("pad")[0].rank() / 2; axis < rank; ++axis) {
        const Name first = c.write("Neg", {c.write.squeeze(c.list(margins[axis]), {0})});
        const Name after = c.write.squeeze(c.list(margins[rank + axis]), {0});
        x = entries_around(c, x, axis, first, c.write("Add", {c.write.size_of(x, axis), after}));
    }
    return x;
}

Name triangle(Call& c) {
    const bool is_upper = c.is(triu_op);
    PerRun<std::int64_t> diagonal = c.in_each_run<std::int64_t>("diagonal");
    for (std::int64_t& offset : diagonal) offset = std::max(offset, -max_elements) - (is_upper ? 1 : 0);
    const Name above = above_diagonal(c, c[0], c.rank(), c.list(diagonal));
    return c.write("Where", {above, is_upper ? c[0] : c.number(0), is_upper ? c.number(0) : c[0]});
}

Name with_slice(Call& c) {
    return written_entries(c, sliced(c, c.write.range(c.write.size_of(c[0], c.axis())), 0), c[1]);
}

Name with_entry(Call& c) {
    const std::int64_t later_axes = c.rank() - 1 - c.axis();
    const Name part = c.rank(1) > later_axes ? c.write.unsqueeze(c[1], {c.rank(1) - later_axes}) : c[1];
    return written_entries(c, c.list(c.in_each_run<std::int64_t>("index")), part);
}

}  // namespace

Name above_diagonal(Call& c, const Name& x, std::int64_t rank, const Name& diagonal) {
    const Name rows = c.write.unsqueeze(c.write.range(c.write.size_of(x, rank - 2)), {1});
    return c.write("Greater", {c.write("Sub", {c.write.range(c.write.size_of(x, rank - 1)), rows}), diagonal});
}

Family shape_forms() {
    return {
        {reshape_op, reshaped},
        {flatten_op, reshaped},
        {unflatten_op, reshaped},
        {unsqueeze_op, [](Call& c) { return c.write.unsqueeze(c.input(0), {new_axis(c)}); }},
        {squeeze_op, squeezed},
        {permute_op,
         [](Call& c) { return c.rank() < 2 ? c.input(0) : c.write("Transpose", {c.input(0)}, {{"perm", c.axes()}}); }},
        {transpose_op,
         [](Call& c) {
             return c.rank() < 2 ? c.input(0) : c.write.swap_axes(c.input(0), c.rank(), c.axis("dim0"), c.axis("dim1"));
         }},
        {broadcast_to_op, expanded},
        {slice_op, [](Call& c) { return sliced(c, c.input(0), c.axis()); }},
        {narrow_op, narrowed},
        {select_op,
         [](Call& c) {
             const PerRun<std::int64_t> index = c.in_each_run<std::int64_t>("index");
             return selected(
                 c, is_fixed(index) ? c.write.number(index[0], DType::i64) : c.write.squeeze(c.list(index), {0}));
         }},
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
