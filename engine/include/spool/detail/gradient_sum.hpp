// A gradient that is being added up, and that stays a list of rows for as long as only rows arrive.
#pragma once

#include <list>
#include <spool/detail/pool.hpp>
#include <spool/graph.hpp>

namespace spool {
class BackwardContext;
}

namespace spool::detail {

/// Shares of one gradient, each contiguous. Ids may repeat, and a negative one marks a row to pass over.
using RowShares = std::list<GradCell::Rows, PoolAllocator<GradCell::Rows>>;

/// Adds rows to a dense gradient of that shape, in place if nothing shares it. An undefined one stands for zeros.
void add_rows(Tensor& dense, const Shape& shape, const RowShares& shares);

/// Rows wait in a list and are added in their order of arrival, so that the bits do not depend on when that happens.
/// Only `append` and `clear` change the sum. The others change how it is held, and leave it whole if they throw.
class GradientSum {
public:
    [[nodiscard]] bool empty() const { return !settled.values.defined() && waiting_.empty(); }
    void append(RowShares&& shares) noexcept;
    void clear() noexcept;

    /// Adds what waits to `settled`.
    GradCell::Rows& settle();
    /// The same once more rows wait than are settled, which keeps both time and memory linear.
    void settle_if_due();
    /// Settles as a dense tensor of that shape, which stays undefined if the sum is empty.
    Tensor& make_dense(const Shape& shape);

    GradCell::Rows settled;

private:
    RowShares waiting_;
    std::int64_t waiting_rows_ = 0;
};

/// Rows from outside as a share of a gradient of that shape and type. Throws unless they fit.
GradCell::Rows checked_rows(std::string_view action, const GradCell::Rows& rows, const Shape& shape, DType dtype);

/// The dense tensor of that shape for which `rows` stands.
Tensor dense_gradient(const GradCell::Rows& rows, const Shape& shape);

/// For a derivative: gives its first input's gradient as rows, one for each of `ids`. False if that input is no leaf or
/// the pass writes no cells, and the gradient must then be set as usual.
bool offer_rows(BackwardContext& context, const Tensor& ids, const Tensor& rows);

struct CellAccess {
    /// Copies what the cell holds if something shares it, so that scaling it cannot fail.
    static void make_exclusive(const GradCell& cell);
    /// Gives the cell's rows other values, of the same shape and type.
    static void replace_values(const GradCell& cell, Tensor values);
};

}  // namespace spool::detail
