// Matrix products.
#pragma once

#include <spool/tensor.hpp>

namespace spool {

/// The matrix product. As in PyTorch, a vector counts as one row on the left and one column on the right, and leading
/// dimensions are a batch that broadcasts.
Tensor matmul(const Tensor& a, const Tensor& b);

/// `x · weightᵀ + bias`, for `x` of [..., in], `weight` of [out, in] and an optional `bias` of [out].
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// The sum of `a[i] * b[i]`, for two vectors.
Tensor dot(const Tensor& a, const Tensor& b);
/// The matrix of `a[i] * b[j]`, for two vectors.
Tensor outer(const Tensor& a, const Tensor& b);

}  // namespace spool
