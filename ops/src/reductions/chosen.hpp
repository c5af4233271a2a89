// The result of an op that chooses elements along a dimension.
#pragma once

#include <spool/detail/op.hpp>
#include <spool/ops/reductions.hpp>

namespace spool::detail {

inline ValuesAndIndices chosen(Op& op, Tensor values, Tensor indices) {
    if (observed) op.results({values, indices});  // Only an observer is worth the list on the heap.
    return {std::move(values), std::move(indices)};
}

}  // namespace spool::detail
