// Ops that read or write at indices, and along diagonals.
#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

Name indices(Call& c) { return c.input_as(1, DType::i64); }

Name index_list(Call& c) { return c.rank(1) == 0 ? c.write.unsqueeze(indices(c), {0}) : indices(c); }

Name entries(Call& c) { return c.write("Gather", {c.input(0), index_list(c)}, {{"axis", c.axis()}}); }

Name one_hot(Call& c) {
    if (c.in_each_run<std::int64_t>("num_classes")[0] < 0) c.refuse("it needs the number of classes");
    const Name classes = c.write.range(c.number_from("num_classes"));
    const Name hits = c.write("Equal", {c.write.unsqueeze(c.input_as(0, DType::i64), {c.rank()}), classes});
    return c.write.cast(hits, DType::boolean, DType::i64);
}

/// ONNX wants as many updates as indices. Spool takes a number, or more of them.
Name updates(Call& c) {
    const Name shape = c.write("Shape", {indices(c)});
    return c.rank(2) == 0 ? c.write("Expand", {c[2], shape})
                          : c.write("Slice", {c[2], c.write.ints(Ints(c.rank(2), 0)), shape});
}

Name scattered(Call& c, const Name& x, const Name& places, const Name& values, const std::string& reduction = "") {
    io::OnnxAttributes attributes{{"axis", c.axis()}};
    if (!reduction.empty()) {
        c.need_opset(reduction == "add" || reduction == "mul" ? 16 : 18);
        attributes["reduction"] = reduction;
    }
    return c.write("ScatterElements", {x, places, values}, attributes);
}

Name scattered_and_reduced(Call& c) {
    const auto reduction = static_cast<ScatterReduction>(c.integer("reduce"));
    const Name places = indices(c);
    const Name values = updates(c);
    const auto like = [&](const Name& x, int number) {
        return c.write("Expand", {c.number(number), c.write("Shape", {x})});
    };
    // Where the input does not count, a value that changes nothing first takes its place.
    const auto combined = [&](const Name& x, const Name& terms, const char* word, const Name& neutral) {
        return scattered(c, c.flag("include_self") ? x : scattered(c, x, places, neutral), places, terms, word);
    };
    if (reduction == ScatterReduction::prod) return combined(c[0], values, "mul", like(places, 1));
    if (reduction == ScatterReduction::amax) return combined(c[0], values, "max", values);
    if (reduction == ScatterReduction::amin) return combined(c[0], values, "min", values);
    const Name sums = combined(c[0], values, "add", like(places, 0));
    if (reduction == ScatterReduction::sum) return sums;
    const Name each = like(places, 1);
    return c.write("Div", {sums, combined(like(c[0], 1), each, "add", like(places, 0))});
}

Name added_entries(Call& c) {
    const Name alpha = c.number_from("alpha");
    return written_entries(c, index_list(c), c.write("Mul", {c[2], alpha}), "add");
}

/// Writes single elements, at their row-major positions.
Name written_elements(Call& c) {
    const auto flat = [&](const Name& x) { return c.write("Reshape", {x, c.write.ints({-1})}); };
    const Name values = c.write("Expand", {c[2], c.write("Shape", {indices(c)})});
    const Name written = c.write("ScatterElements", {flat(c[0]), flat(indices(c)), flat(values)});
    return c.write("Reshape", {written, c.write("Shape", {c[0]})});
}

/// The two axes of a diagonal's plane in a tensor of that rank, after all its other axes.
Ints plane_last(const Call& c, std::int64_t rank) {
    Ints order = axes_from(0, rank);
    for (const char* const name : {"dim1", "dim2"}) {
        const std::int64_t axis = (c.integer(name) + rank) % rank;
        std::erase(order, axis);
        order.push_back(axis);
    }
    return order;
}

Name diagonal_of(Call& c) {
    const std::int64_t rank = c.rank();
    const std::int64_t offset = std::clamp(c.integer("offset"), -max_elements, max_elements);
    const auto number = [&](std::int64_t value) { return c.write.number(value, DType::i64); };
    const Name x = c.write.permute(c.input(0), plane_last(c, rank));
    const Name first_row = number(std::max<std::int64_t>(-offset, 0));
    const Name first_column = number(std::max<std::int64_t>(offset, 0));
    const Name width = c.write.size_of(x, rank - 1);
    const Name rows = c.write("Sub", {c.write.size_of(x, rank - 2), first_row});
    const Name columns = c.write("Sub", {width, first_column});
    const Name steps = c.write.range(c.write("Where", {c.write("Less", {rows, columns}), rows, columns}));
    const Name starts = c.write("Mul", {c.write("Add", {steps, first_row}), width});
    const Name places = c.write("Add", {starts, c.write("Add", {steps, first_column})});
    Ints flat(rank - 1, 0);
    flat.back() = -1;
    return c.write("Gather", {c.write("Reshape", {x, c.write.ints(flat)}), places}, {{"axis", rank - 2}});
}

Name on_diagonal(Call& c) {
    const std::int64_t rank = c.rank();
    const std::int64_t offset = c.integer("offset");
    Ints margins(2 * rank, 0);
    margins[offset < 0 ? rank - 1 : 2 * rank - 1] = std::abs(offset);
    const Name by_row = offset == 0 ? c[0] : c.write("Pad", {c[0], c.write.ints(margins)});
    const Name steps = c.write.range(c.write.size_of(by_row, rank - 1));
    const Name is_on =
        c.write("Equal", {c.write("Sub", {steps, c.write.unsqueeze(steps, {1})}), c.write.ints({offset})});
    const Name matrices = c.write("Where", {is_on, c.write.unsqueeze(by_row, {rank}), c.number(0)});
    Ints back(rank + 1);
    for (std::int64_t from = 0; const std::int64_t to : plane_last(c, rank + 1)) back[to] = from++;
    return c.write.permute(matrices, back);
}

}  // namespace

Name written_entries(Call& c, const Name& list, const Name& source, const std::string& reduction) {
    const Name shape = c.write("Shape", {c.write("Gather", {c[0], list}, {{"axis", c.axis()}})});
    const Name places = c.write("Expand", {c.write.along(list, c.axis(), c.rank()), shape});
    return scattered(c, c[0], places, c.write("Expand", {source, shape}), reduction);
}

Family indexing_forms() {
    return {
        {index_select_op, entries},
        {embedding_op, [](Call& c) { return c.write("Gather", {c.input(0), indices(c)}); }},
        {one_hot_op, one_hot},
        {one_hot_to_fit_op, one_hot},
        {gather_op, [](Call& c) { return c.write("GatherElements", {c.input(0), indices(c)}, {{"axis", c.axis()}}); }},
        {scatter_op, [](Call& c) { return scattered(c, c[0], indices(c), updates(c)); }},
        {scatter_add_op, [](Call& c) { return scattered(c, c[0], indices(c), updates(c), "add"); }},
        {scatter_reduce_op, scattered_and_reduced},
        {index_add_op, added_entries},
        {index_copy_op, [](Call& c) { return written_entries(c, index_list(c), c[2]); }},
        {set_at_op, written_elements},
        {diagonal_op, diagonal_of},
        {diag_embed_op, on_diagonal},
    };
}

}  // namespace spool::detail::onnx_export
