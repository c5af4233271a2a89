// Indexing whole entries along a dimension, and by a mask.
#include <spool/basic_ops.hpp>
#include <spool/detail/gradient_sum.hpp>
#include <spool/detail/promote.hpp>
#include <spool/factories.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/indexing.hpp>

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
    selection.indices = checked_indices(op, selection.indices, dim, x.shape());
    if (!broadcasts_to(source.shape(), selection.part)) {
        op.fail("a source of ", source.shape(), " does not fit a part of ", selection.part);
    }
    return selection;
}

Tensor replace_entries(Tensor& x, std::int64_t dim, const Tensor& index, Operand value) {
    if (is_bf16(x)) x = widen(x);
    const Tensor part = as_tensor(std::move(value), x.dtype());
    Op op("index_copy", x, index, part, attribute("dim", dim), linear_op<index_copy>);
    return record_put(op, x, entries_to_write(op, x, dim, index, part), part);
}

/// Indices that name one of `count` things. A negative one is more likely a marker gone astray than a count from the
/// end.
Tensor checked_ids(const Op& op, const Tensor& indices, std::int64_t count, std::string_view things) {
    Tensor ids = integer_indices(op, indices);
    for (const std::int64_t id : ids.data<std::int64_t>()) {
        if (id < 0 || id >= count) op.fail("index ", id, " is out of range for ", count, " ", things);
    }
    return ids;
}

/// The row-major positions at which `mask` holds.
Tensor true_positions(const Tensor& mask) {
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
    return positions;
}

struct SparseEmbeddingBackward final : BackwardOp {
    explicit SparseEmbeddingBackward(Selection taken) : rows(std::move(taken)) {}

    void backward(BackwardContext& context) override {
        const Tensor& g = context.output_grad(0);
        if (!offer_rows(context, rows.indices, g))
            context.set_input_grad(0, add_at(context.take_input_grad(0), rows, g));
    }

    Selection rows;
};

}  // namespace

Tensor index_select(const Tensor& x, std::int64_t dim, const Tensor& index) {
    Op op("index_select", x, index, attribute("dim", dim), linear_op<index_select>);
    dim = wrap_dim(op.name(), dim, x.shape());
    return record_take(op, x, listed_entries(op, x.shape(), dim, index), dim);
}

Tensor index_add(Tensor x, std::int64_t dim, const Tensor& index, Operand source, Scalar alpha) {
    if (is_bf16(x)) x = widen(x);
    Tensor part = as_tensor(std::move(source), x.dtype());
    Op op("index_add", x, index, part, attribute("dim", dim), attribute("alpha", alpha), linear_op<index_add>);
    const Selection selection = entries_to_write(op, x, dim, index, part);
    if (alpha.as<double>() != 1) part = std::move(part) * scalar(alpha, x.dtype());
    return record_add(op, x, selection, part);
}

Tensor index_copy(Tensor x, std::int64_t dim, const Tensor& index, Operand source) {
    return replace_entries(x, dim, index, std::move(source));
}

void set_index(Tensor& x, std::int64_t dim, const Tensor& index, Operand value) {
    assign_written(x, replace_entries(x, dim, index, std::move(value)));
}

Tensor embedding(const Tensor& table, const Tensor& indices, std::optional<std::int64_t> padding_idx, bool sparse) {
    Op op("embedding", table, indices, attribute("padding_idx", padding_idx), attribute("sparse", sparse),
          padding_idx ? general_op<embedding> : linear_op<embedding>);
    if (table.dim() != 2) op.fail("the table must be a matrix, not ", table.shape());
    Shape shape = indices.shape();
    shape.push_back(table.size(1));
    Selection rows = Selection::entries(table.shape(), 0, checked_ids(op, indices, table.size(0), "rows"), shape);
    Tensor value = read_selection(table, rows);
    if (padding_idx) {
        const std::int64_t padding = wrap_index(op.name(), *padding_idx, 0, table.shape());
        rows.indices = where(rows.indices == padding, nowhere, rows.indices);
    }
    if (sparse && needs_grad(table))
        return record(op, std::move(value), {table}, std::make_unique<SparseEmbeddingBackward>(std::move(rows)));
    return record_taken(op, table, std::move(rows), std::move(value));
}

Tensor one_hot(const Tensor& indices, std::int64_t num_classes) {
    Op op("one_hot", indices, attribute("num_classes", num_classes), general_op<one_hot>);
    if (num_classes == -1) {
        if (indices.empty()) op.fail("cannot tell the number of classes from the empty ", indices.shape());
        const Tensor ids = integer_indices(op, indices);
        num_classes = std::clamp<std::int64_t>(std::ranges::max(ids.data<std::int64_t>()), 0, max_elements) + 1;
    }
    if (num_classes < 1) op.fail("the number of classes must be positive or -1, not ", num_classes);
    const Tensor ids = checked_ids(op, indices, num_classes, "classes");
    Shape shape = indices.shape();
    shape.push_back(num_classes);
    Tensor result = zeros(shape, DType::i64);
    std::int64_t* row = raw_mut<std::int64_t>(result);
    for (const std::int64_t id : ids.data<std::int64_t>()) std::exchange(row, row + num_classes)[id] = 1;
    return op.result(std::move(result));
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
    Op op("masked_select", x, mask, linear_op<masked_select>);
    if (mask.dtype() != DType::boolean) op.fail<Error>("the mask must be boolean, not ", mask.dtype());
    const Shape shape = broadcast_shapes(op.name(), x.shape(), mask.shape());
    const Tensor positions = true_positions(broadcast_to(mask, shape));
    const Tensor whole = x.shape() == shape ? x : broadcast_to(x, shape);
    const Selection chosen = Selection::elements(shape, positions);
    return record_taken(op, whole, chosen, read_selection(whole, chosen));
}

Tensor nonzero(const Tensor& x) {
    Op op("nonzero", x, general_op<nonzero>);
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
