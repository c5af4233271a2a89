// Ordering along a dimension. Equal elements keep their order, and NaN counts as greater than any number.
#pragma once

#include <spool/ops/reductions.hpp>

namespace spool {

/// The elements in order, and where each came from.
ValuesAndIndices sort(const Tensor& x, std::int64_t dim = -1, bool descending = false);
/// The indices alone.
Tensor argsort(const Tensor& x, std::int64_t dim = -1, bool descending = false);

/// The `k` largest or smallest elements, the most extreme first.
ValuesAndIndices topk(const Tensor& x, std::int64_t k, std::int64_t dim = -1, bool largest = true);

/// The middle element, or the lower of two, or NaN where there is one. Elements that equal it share the gradient.
Tensor median(const Tensor& x);
/// The same along a dimension. The element that was found alone gets the gradient.
ValuesAndIndices median(const Tensor& x, std::int64_t dim, bool keep = false);

/// The distinct elements as an ascending vector. Each NaN is distinct. The first of equal elements gets the gradient.
Tensor unique(const Tensor& x);

/// What `unique_all` gives.
struct UniqueResult {
    Tensor values;           ///< The distinct elements, ascending.
    Tensor indices;          ///< Where each value first occurs in the flattened input.
    Tensor inverse_indices;  ///< In the shape of the input: the place of each element among the values.
    Tensor counts;           ///< How often each value occurs.
};

/// `unique`, with where and how often each value occurs.
UniqueResult unique_all(const Tensor& x);

}  // namespace spool
