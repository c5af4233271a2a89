// Ordering along a dimension. Equal elements keep their order, and NaN counts as greater than any number.
#pragma once

#include <spool/operand.hpp>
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

/// What `quantile` gives for a position between two elements.
enum class QuantileMode : std::uint8_t { linear, lower, higher, nearest, midpoint };

/// The options of `quantile`.
struct QuantileOptions {
    std::optional<std::int64_t> dim{};                  ///< By default all elements count as one line.
    bool keepdim = false;                               ///< Leaves the dimension in place, with size 1.
    QuantileMode interpolation = QuantileMode::linear;  ///< Between two elements.
};

/// The value at the share `q` of the sorted elements, or NaN where there is one. A vector `q` adds a first dimension.
Tensor quantile(const Tensor& x, Operand q, const QuantileOptions& options = {});

/// For each of `values`, how many elements of `sorted` are less, or with `right` not greater. `sorted` ascends along
/// its last dimension, and is a vector or has the leading dimensions of `values`.
Tensor searchsorted(const Tensor& sorted, Operand values, bool right = false);

/// How often each of 0, 1, 2 and so on occurs in a vector of integers, or the sum of its `weights`.
Tensor bincount(const Tensor& x, const Tensor& weights = {}, std::int64_t minlength = 0);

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
