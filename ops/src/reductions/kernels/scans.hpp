// Running sums and products along one dimension. Floats run in f64, in products with an exponent that cannot overflow,
// and integers wrap. Nothing here records.
#pragma once

#include <spool/tensor.hpp>

namespace spool::detail {

enum class Direction : bool { forward, backward };

// These take f32, f64 and i64.
Tensor running_sums(const Tensor& x, std::int64_t dim, Direction direction);
Tensor running_products(const Tensor& x, std::int64_t dim);
/// The last of the running products. The dimension stays, and is not empty.
Tensor whole_products(const Tensor& x, std::int64_t dim);

/// Forward, `y[i] = terms[i] + links[i] * y[i - 1]`. Backward is its transpose,
/// `y[i] = terms[i] + links[i + 1] * y[i + 1]`.
Tensor linear_recurrence(const Tensor& terms, const Tensor& links, std::int64_t dim, Direction direction);
/// The backward recurrence of `g` and `x`, times the product of the elements before each.
Tensor running_products_backward(const Tensor& g, const Tensor& x, std::int64_t dim);

}  // namespace spool::detail
