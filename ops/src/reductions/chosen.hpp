// The result of an op that chooses elements along a dimension.
#pragma once

#include <spool/detail/op.hpp>
#include <spool/ops/reductions.hpp>

namespace spool::detail {

inline ValuesAndIndices chosen(Op& op, Tensor values, Tensor indices) {
    op.end({&values, &indices});
    return {std::move(values), std::move(indices)};
}

/// Where the lower middle element along `dim` is, or else a NaN. That dimension is not empty, and stays with size 1.
Tensor middle_indices(const Tensor& x, std::int64_t dim);

}  // namespace spool::detail
