// The one primitive under all indexing: a list of places in a tensor, to read, add to or replace. Reading and adding
// are each other's derivatives.
#pragma once

#include <spool/detail/layout.hpp>
#include <spool/detail/op.hpp>

namespace spool::detail {

/// As an index in a selection, reads as zero and takes no write.
inline constexpr std::int64_t nowhere = -1;

/// Sees the whole as [outer, size, inner], and the part as [outer, number of indices, inner].
struct Selection {
    /// Entries along `dim`.
    static Selection entries(const Shape& whole, std::int64_t dim, Tensor indices, const Shape& part) {
        return {whole, part, Around(whole, dim), std::move(indices)};
    }
    /// Single elements, by their row-major positions. The part has the shape of `positions`.
    static Selection elements(const Shape& whole, const Tensor& positions) {
        return {whole, positions.shape(), Around({whole.numel()}, 0), positions};
    }

    Shape whole;
    Shape part;
    Around around;
    Tensor indices;  ///< Contiguous `i64`, each within the size or `nowhere`.
};

/// `index` as contiguous `i64`. Throws unless it holds integers.
Tensor integer_indices(const Op& op, const Tensor& index);
/// The same, each checked against dimension `dim` of `shape` and counted from the front.
Tensor checked_indices(const Op& op, const Tensor& index, std::int64_t dim, const Shape& shape);
/// The offset of each element of a strided layout.
Tensor offsets_of(const Shape& shape, const Strides& strides, std::int64_t first = 0);
/// For each of `indices`, how often it occurs before there, or with `from_end` after.
Tensor count_repeats(const Tensor& indices, bool from_end);

/// The selected part, without history.
Tensor read_selection(const Tensor& x, const Selection& selection);

// These record under the name of `op`. `part` has the type of `x`, and a shape that broadcasts to the selection's.
Tensor record_take(Op& op, const Tensor& x, Selection selection);
/// An undefined `x` stands for zeros. The value of `x` is taken over if nothing shares it.
Tensor record_add(Op& op, Tensor& x, const Selection& selection, const Tensor& part);
Tensor record_put(Op& op, Tensor& x, const Selection& selection, const Tensor& part);

// The same as ops of their own, for derivatives and as steps of other ops.
Tensor take_at(const Tensor& x, Selection selection);
Tensor add_at(Tensor x, const Selection& selection, const Tensor& part);
Tensor put_at(Tensor x, const Selection& selection, const Tensor& part);

/// The derivative of reading a selection, for `wrt_adding`.
inline auto adding_at(Selection selection) {
    return [selection = std::move(selection)](const Tensor& g, Tensor sum) {
        return add_at(std::move(sum), selection, g);
    };
}

}  // namespace spool::detail
