// The one primitive under all indexing: a list of places in a tensor, to read, add to or replace. Reading and adding
// are each other's derivatives.
#pragma once

#include <spool/detail/op.hpp>
#include <spool/detail/strided.hpp>

#include "support/batching.hpp"

namespace spool::detail {

/// As an index in a selection, reads as zero and takes no write.
inline constexpr std::int64_t nowhere = -1;

/// Sees the whole as [outer, size, inner], and the part as [outer, count, inner]. An index picks along the middle.
struct Selection {
    /// Entries along `dim`.
    static Selection entries(const Shape& whole, std::int64_t dim, Tensor indices, const Shape& part) {
        return {whole, part, Around(whole, dim), std::move(indices)};
    }
    /// Single elements, by their row-major positions. The part has the shape of `positions`.
    static Selection elements(const Shape& whole, const Tensor& positions) {
        return {whole, positions.shape(), Around({whole.numel()}, 0), positions};
    }

    /// The same places as single elements, by their offsets in a layout of the whole.
    [[nodiscard]] Tensor offsets_in(const Layout& layout) const;
    /// The same as a selection of single elements.
    [[nodiscard]] Selection flat() const { return elements(whole, offsets_in(Layout::dense(whole))); }

    Shape whole;
    Shape part;
    Around around;
    Tensor indices;            ///< Contiguous `i64`, each within the size or `nowhere`.
    bool per_element = false;  ///< Whether each element of the part has an index of its own.
    std::int64_t lists = 1;    ///< If not, the indices are this many lists, each for an equal run of the outer entries.
};

/// As an argument of an op's scope, a selection is its indices and some attributes.
void describe(OpEvent& event, const Selection& selection);

/// The reverse, for a call whose second input is the indices.
Selection selection_in(Call c);
/// The same for a whole and a part that both have the samples of a batch.
Selection batched_selection(BatchedCall& b);

/// `index` as contiguous `i64`. Throws unless it holds integers.
Tensor integer_indices(const Op& op, const Tensor& index);

/// What a user's indices must lie within: dimension `dim` of `shape`, from either end.
struct IndexRange {
    std::string_view op;
    Shape shape;
    std::int64_t dim = 0;
    /// If given, the indices name these. A negative one is then more likely a marker gone astray than a count from the
    /// end.
    std::string_view things{};
};

/// Contiguous `i64` indices, each checked and counted from the front.
Tensor checked_indices(const Tensor& listed, const IndexRange& range);
/// For each of `indices`, how often it occurs before there in its list, or with `from_end` after.
Tensor count_repeats(const Tensor& indices, bool from_end, std::int64_t lists = 1);

/// The selected part, without history.
Tensor read_selection(const Tensor& x, const Selection& selection);
/// Keeps the greatest, or the least, of each selected element and what is offered to it. A NaN wins.
void keep_extremes(const Tensor& whole, const Selection& selection, const Tensor& offers, bool greatest);

/// Ends a primitive with `part`, whose gradient goes to `selection` in `x`, as rows if it is `sparse`.
Tensor record_taken(Op& op, OpName name, const Tensor& x, Selection selection, Tensor part, bool sparse = false);

// The ops. Their nodes have the name `shown`. `part` has the type of `x`, and a shape that broadcasts to the
// selection's.

Tensor take_at(const Tensor& x, Selection selection, OpName shown = "take_at");
/// An undefined `x` stands for zeros.
Tensor add_at(Tensor x, const Selection& selection, const Tensor& part);
Tensor put_at(Tensor x, const Selection& selection, const Tensor& part);

// The same as the last step of the composition `op`.

/// Reads at a user's indices along `dim`, and checks them on the way.
Tensor record_take(Op& op, const Tensor& x, Selection selection, std::int64_t dim);
/// The value of `x` is taken over if nothing shares it. If not, `memory_stats` counts the copy.
Tensor record_add(Op& op, Tensor& x, const Selection& selection, const Tensor& part);
Tensor record_put(Op& op, Tensor& x, const Selection& selection, const Tensor& part);

}  // namespace spool::detail
