// Ops that read or write at indices, and along diagonals.
#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

Expr indices(Call& c) { return c.given(1).to(DType::i64); }

Expr index_list(Call& c) { return c.rank(1) == 0 ? unsqueeze(indices(c), {0}) : indices(c); }

Expr one_hot(Call& c) {
    if (c.in_each_run("num_classes")[0] < 0) c.refuse("it needs the number of classes");
    return unsqueeze(c[0], {c.rank()}) == range(c.number_from("num_classes"));
}

/// ONNX wants as many updates as indices. Spool takes a number, or more of them.
Expr updates(Call& c) {
    const Expr shape = indices(c).shape();
    return c.rank(2) == 0 ? node("Expand", {c[2], shape}) : node("Slice", {c[2], Ints(c.rank(2), 0), shape});
}

Expr scattered(Call& c, const Expr& x, const Expr& places, const Expr& values, const std::string& reduction = "") {
    if (reduction.empty()) return node("ScatterElements", {x, places, values}, {{"axis", c.axis()}});
    c.need_opset(reduction == "add" || reduction == "mul" ? 16 : 18);
    return node("ScatterElements", {x, places, values}, {{"axis", c.axis()}, {"reduction", reduction}});
}

Expr scattered_and_reduced(Call& c) {
    const auto reduction = static_cast<ScatterReduction>(c.integer("reduce"));
    const Expr places = indices(c), values = updates(c);
    const auto like = [&](const Expr& x, int number) { return node("Expand", {c.number(number), x.shape()}); };
    // Where the input does not count, a value that changes nothing first takes its place.
    const auto combined = [&](const Expr& x, const Expr& terms, const char* word, const Expr& neutral) {
        return scattered(c, c.flag("include_self") ? x : scattered(c, x, places, neutral), places, terms, word);
    };
    if (reduction == ScatterReduction::prod) return combined(c[0], values, "mul", like(places, 1));
    if (reduction == ScatterReduction::amax) return combined(c[0], values, "max", values);
    if (reduction == ScatterReduction::amin) return combined(c[0], values, "min", values);
    const Expr sums = combined(c[0], values, "add", like(places, 0));
    if (reduction == ScatterReduction::sum) return sums;
    return sums / combined(like(c[0], 1), like(places, 1), "add", like(places, 0));
}

Expr added_entries(Call& c) { return written_entries(c, index_list(c), c[2] * c.number_from("alpha"), "add"); }

/// Writes single elements, at their row-major positions.
Expr written_elements(Call& c) {
    const Expr values = flatten(node("Expand", {c[2], indices(c).shape()}));
    return node("Reshape", {node("ScatterElements", {flatten(c[0]), flatten(indices(c)), values}), c[0].shape()});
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

Expr diagonal_of(Call& c) {
    const std::int64_t rank = c.rank();
    const std::int64_t offset = std::clamp(c.integer("offset"), -max_elements, max_elements);
    const std::int64_t first_column = std::max<std::int64_t>(offset, 0), first_row = first_column - offset;
    const Expr x = permute(c.given(0), plane_last(c, rank)), width = x.size(rank - 1);
    const Expr rows = x.size(rank - 2) - first_row, columns = width - first_column;
    const Expr steps = range(where(rows < columns, rows, columns));
    Ints flat(rank - 1, 0);
    flat.back() = -1;
    return take(node("Reshape", {x, flat}), rank - 2, (steps + first_row) * width + (steps + first_column));
}

Expr on_diagonal(Call& c) {
    const std::int64_t rank = c.rank();
    const std::int64_t offset = c.integer("offset");
    Ints margins(2 * rank, 0);
    margins[offset < 0 ? rank - 1 : 2 * rank - 1] = std::abs(offset);
    const Expr by_row = offset == 0 ? c[0] : node("Pad", {c[0], margins});
    const Expr steps = range(by_row.size(rank - 1));
    Ints back(rank + 1);
    for (std::int64_t from = 0; const std::int64_t to : plane_last(c, rank + 1)) back[to] = from++;
    return permute(where(steps - unsqueeze(steps, {1}) == offset, unsqueeze(by_row, {rank}), 0), back);
}

}  // namespace

Expr written_entries(Call& c, const Expr& list, const Expr& source, const std::string& reduction) {
    const Expr shape = take(c[0], c.axis(), list).shape();
    const Expr places = node("Expand", {along(list, c.axis(), c.rank()), shape});
    return scattered(c, c[0], places, node("Expand", {source, shape}), reduction);
}

Family indexing_forms() {
    return {
        {index_select_op, [](Call& c) { return take(c.given(0), c.axis(), index_list(c)); }},
        {embedding_op, [](Call& c) { return node("Gather", {c.given(0), indices(c)}); }},
        {one_hot_op, one_hot},
        {one_hot_to_fit_op, one_hot},
        {gather_op, [](Call& c) { return node("GatherElements", {c.given(0), indices(c)}, {{"axis", c.axis()}}); }},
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
