// The result of an op that chooses elements along a dimension.
#pragma once

#include <spool/detail/op.hpp>
#include <spool/ops/reductions.hpp>

namespace spool::detail {

inline ValuesAndIndices chosen(Op& op, Tensor values, Tensor indices) {
    if (observed) op.results({values, indices});  // Only an observer is worth the list on the heap.
    return {std::move(values), std::move(indices)};
}

/// Picks such an op out of the overloads of its name.
using AlongDim = ValuesAndIndices (*)(const Tensor& x, std::int64_t dim, bool keep);

/// The rules of such an op.
template <auto function>
inline constexpr Rules choosing_op{Form::general, [](const OpEvent& op) {
                                       auto [values, indices] = call_in_order(function, op);
                                       return std::vector{std::move(values), std::move(indices)};
                                   }};

/// Where the lower middle element along `dim` is, or else a NaN. That dimension is not empty, and stays with size 1.
Tensor middle_indices(const Tensor& x, std::int64_t dim);

}  // namespace spool::detail
