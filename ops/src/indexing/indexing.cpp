// Indexing whole entries along a dimension, and by a mask.
#include "support/common.hpp"
#include "support/region.hpp"
#include "support/selection.hpp"

namespace spool {

using namespace detail;

namespace {

/// Its indices are not checked yet.
Selection listed_entries(const Op& op, const Shape& shape, std::int64_t dim, const Tensor& index) {
    if (index.dim() > 1) op.fail("the index must be a vector, not ", index.shape());
    if (shape.empty() && index.numel() != 1) op.fail("a scalar takes one index, not ", index.numel());
    Shape part = shape;
    if (!shape.empty()) part[dim] = index.numel();
    return Selection::entries(shape, dim, integer_indices(op, index), part);
}

Selection entries_to_write(const Op& op, const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& source) {
    dim = wrap_dim(op.name(), dim, x.shape());
    Selection selection = listed_entries(op, x.shape(), dim, index);
    selection.indices = checked_indices(selection.indices, {op.name(), x.shape(), dim});
    if (!broadcasts_to(source.shape(), selection.part)) {
        op.fail("a source of ", source.shape(), " does not fit a part of ", selection.part);
    }
    return selection;
}

Tensor replace_entries(Tensor& x, std::int64_t dim, const Tensor& index, Operand value) {
    const Tensor part = value_to_write(x, std::move(value));
    Op op(index_copy_op, x, index, part, attribute("dim", dim));
    return record_put(op, x, entries_to_write(op, x, dim, index, part), part);
}

Tensor checked_ids(const Op& op, const Tensor& indices, std::int64_t count, std::string_view things) {
    return checked_indices(integer_indices(op, indices), {op.name(), {count}, 0, things});
}

/// The row-major positions at which `mask` holds.
Tensor true_positions(const Tensor& mask) {
    static constexpr Definition definition = general_op<true_positions>("true_positions", nullptr, {.sizes = true});
    Op op(definition, mask);
    const Tensor packed_mask = packed(mask);
    const std::span<const bool> flags = packed_mask.data<bool>();
    const std::int64_t count = std::ranges::count(flags, true);
    Tensor positions = allocate({count}, DType::i64);
    std::int64_t* const out = raw_mut<std::int64_t>(positions);
    // Each position is written, and kept by moving on: a branch here would be mispredicted.
    for (std::int64_t at = 0, found = 0; found < count; ++at) {
        out[found] = at;
        found += static_cast<std::int64_t>(flags[static_cast<std::size_t>(at)]);
    }
    return op.result(std::move(positions));
}

Selection rows_at(const Tensor& table, const Tensor& ids) {
    return Selection::entries(table.shape(), 0, contiguous(ids), followed_by(ids.shape(), {table.size(1)}));
}

Tensor look_up_plainly(const Tensor& table, const Tensor& ids, const Tensor& trained, bool /*sparse*/) {
    return where(unsqueeze(trained == nowhere, -1), take_at(table.detach(), rows_at(table, ids)),
                 take_at(table, rows_at(table, trained)));
}

/// The rows at `ids`, whose gradients go to those at `trained`.
Tensor look_up(const Tensor& table, const Tensor& ids, const Tensor& trained, bool sparse) {
    static constexpr Definition definition = fused_op<look_up, look_up_plainly>(
        "look_up", [](BatchedCall& b) { return b.is_mapped(0) ? Tensors() : (b.spread(1), b.spread(2), b.run()); });
    Selection rows = rows_at(table, trained);
    Op op(definition, table, ids, rows.indices, attribute("sparse", sparse));
    return record_taken(op, "embedding", table, std::move(rows), read_selection(table, rows_at(table, ids)), sparse);
}

/// One more than the greatest index.
std::int64_t count_classes(const Op& op, const Tensor& indices) {
    if (indices.empty()) op.fail("cannot tell the number of classes from the empty ", indices.shape());
    const Tensor ids = integer_indices(op, indices);
    return std::clamp<std::int64_t>(std::ranges::max(ids.data<std::int64_t>()), 0, max_elements) + 1;
}

}  // namespace

const Definition detail::index_select_op{"index_select"};

Tensor index_select(const Tensor& x, std::int64_t dim, const Tensor& index) {
    Op op(index_select_op, x, index, attribute("dim", dim));
    dim = wrap_dim(op.name(), dim, x.shape());
    return record_take(op, x, listed_entries(op, x.shape(), dim, index), dim);
}

const Definition detail::index_add_op{.name = "index_add", .effects = {.overwrites = true}};

Tensor index_add(Tensor x, std::int64_t dim, const Tensor& index, Operand source, Scalar alpha) {
    Tensor part = value_to_write(x, std::move(source));
    Op op(index_add_op, x, index, part, attribute("dim", dim), attribute("alpha", alpha));
    const Selection selection = entries_to_write(op, x, dim, index, part);
    if (alpha.as<double>() != 1) part = std::move(part) * scalar(alpha, x.dtype());
    return record_add(op, x, selection, part);
}

const Definition detail::index_copy_op{.name = "index_copy", .effects = {.overwrites = true}};

Tensor index_copy(Tensor x, std::int64_t dim, const Tensor& index, Operand source) {
    return replace_entries(x, dim, index, std::move(source));
}

void set_index(Tensor& x, std::int64_t dim, const Tensor& index, Operand value) {
    assign_written(x, replace_entries(x, dim, index, std::move(value)));
}

const Definition detail::embedding_op{"embedding"};

Tensor embedding(const Tensor& table, const Tensor& indices, std::optional<std::int64_t> padding_idx, bool sparse) {
    Op op(embedding_op, table, indices, attribute("padding_idx", padding_idx), attribute("sparse", sparse));
    if (table.dim() != 2) op.fail("the table must be a matrix, not ", table.shape());
    const Tensor ids = checked_ids(op, indices, table.size(0), "rows");
    const Tensor trained =
        padding_idx ? where(ids == wrap_index(op.name(), *padding_idx, 0, table.shape()), nowhere, ids) : ids;
    return op.result(look_up(table, ids, trained, sparse));
}

const Definition detail::one_hot_op = general_op<one_hot>("one_hot", leading, {.checks = true});
const Definition detail::one_hot_to_fit_op = general_op<one_hot>("one_hot", nullptr, {.checks = true, .sizes = true});

Tensor one_hot(const Tensor& indices, std::int64_t num_classes) {
    Op op(num_classes == -1 ? one_hot_to_fit_op : one_hot_op, indices, attribute("num_classes", num_classes));
    if (num_classes == -1) num_classes = count_classes(op, indices);
    if (num_classes < 1) op.fail("the number of classes must be positive or -1, not ", num_classes);
    const Tensor ids = checked_ids(op, indices, num_classes, "classes");
    Tensor result = zeros(followed_by(indices.shape(), {num_classes}), DType::i64);
    std::int64_t* row = raw_mut<std::int64_t>(result);
    for (const std::int64_t id : ids.data<std::int64_t>())
        std::exchange(row, row + num_classes)[id == nowhere ? 0 : id] = 1;
    return op.result(std::move(result));
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
    Op op("masked_select", x, mask);
    if (mask.dtype() != DType::boolean) op.fail<Error>("the mask must be boolean, not ", mask.dtype());
    const Shape shape = broadcast_shapes(op.name(), x.shape(), mask.shape());
    const Tensor positions = true_positions(broadcast_to(mask, shape));
    const Tensor whole = x.shape() == shape ? x : broadcast_to(x, shape);
    return op.result(take_at(whole, Selection::elements(shape, positions), op.name()));
}

Tensor nonzero(const Tensor& x) {
    static constexpr Definition definition = general_op<nonzero>("nonzero", nullptr, {.sizes = true});
    Op op(definition, x);
    const Tensor positions = true_positions(x.to(DType::boolean));
    const Shape& shape = x.shape();
    Tensor result = allocate({positions.numel(), shape.rank()}, DType::i64);
    std::int64_t* row = raw_mut<std::int64_t>(result);
    for (std::int64_t position : positions.data<std::int64_t>()) {
        for (std::int64_t dim = shape.rank() - 1; dim >= 0; --dim) {
            row[dim] = position % shape[dim];
            position /= shape[dim];
        }
        row += shape.rank();
    }
    return op.result(std::move(result));
}

}  // namespace spool
