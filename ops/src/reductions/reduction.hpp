// What the reductions share.
#pragma once

#include <algorithm>
#include <spool/detail/layout.hpp>
#include <spool/detail/op.hpp>
#include <spool/ops/reductions.hpp>

namespace spool::detail {

/// The shapes of a reduction over some dimensions.
struct ReducedShapes {
    /// No `dims` means all of them.
    ReducedShapes(std::string_view op, const Shape& shape, const Dims& dims, bool keep) : kept(shape) {
        const Dims chosen = wrap_dims(op, dims, shape);
        for (std::int64_t dim = 0; dim < shape.rank(); ++dim) {
            const bool reduced = chosen.empty() || std::ranges::count(chosen, dim) > 0;
            if (reduced) count *= std::exchange(kept[dim], 1);
            if (!reduced || keep) result.push_back(kept[dim]);
        }
    }

    Shape kept;  ///< With size 1 for each reduced dimension.
    Shape result;
    std::int64_t count = 1;  ///< Elements that go into each one of the result.
};

/// The result of an op that chooses elements along a dimension.
inline ValuesAndIndices chosen(Op& op, Tensor values, Tensor indices) {
    op.end({&values, &indices});
    return {std::move(values), std::move(indices)};
}

}  // namespace spool::detail
