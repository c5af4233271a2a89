// Other shapes over the same storage. Only `flatten`, like `reshape`, may have to copy.
#pragma once

#include <spool/basic_ops.hpp>

namespace spool {

/// Merges the dimensions from `start_dim` to `end_dim`, both included.
Tensor flatten(Tensor x, std::int64_t start_dim = 0, std::int64_t end_dim = -1);
/// Splits one dimension into `sizes`, of which one may be -1.
Tensor unflatten(Tensor x, std::int64_t dim, const Shape& sizes);
/// Adds a dimension of size 1, which is `dim` in the result.
Tensor unsqueeze(Tensor x, std::int64_t dim);
/// Drops every dimension of size 1.
Tensor squeeze(Tensor x);
/// Drops those of `dims` that have size 1.
Tensor squeeze(Tensor x, const Dims& dims);

/// Dimension `i` of the result is dimension `dims[i]` of `x`.
Tensor permute(Tensor x, const Dims& dims);
/// Swaps two dimensions: by default the last two, which transposes each matrix.
Tensor transpose(Tensor x, std::int64_t dim0 = -2, std::int64_t dim1 = -1);

}  // namespace spool
