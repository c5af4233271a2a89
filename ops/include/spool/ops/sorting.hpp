// Ordering along a dimension. Equal elements keep their order, and NaN counts as greater than any number.
#pragma once

#include <spool/ops/reductions.hpp>

namespace spool {

ValuesAndIndices sort(const Tensor& x, std::int64_t dim = -1, bool descending = false);
Tensor argsort(const Tensor& x, std::int64_t dim = -1, bool descending = false);

/// The `k` largest or smallest elements, the most extreme first.
ValuesAndIndices topk(const Tensor& x, std::int64_t k, std::int64_t dim = -1, bool largest = true);

}  // namespace spool
