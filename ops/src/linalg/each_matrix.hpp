// What the linear algebra ops share: checks, and running a kernel on each matrix of a batch.
#pragma once

#include <spool/detail/composing.hpp>

#include "linalg/kernels/small_matrices.hpp"
#include "support/batching.hpp"
#include "support/matrix_batch.hpp"

namespace spool::detail {

inline void require_matrices(const Op& op, const Tensor& a) {
    if (!is_bf16(a)) require_floating(op.name(), a);
    if (a.dim() < 2) op.fail("needs matrices, not ", a.shape());
}

inline void require_square(const Op& op, const Tensor& a) {
    require_matrices(op, a);
    if (a.size(-2) != a.size(-1)) op.fail("needs square matrices, not ", a.shape());
}

/// Rejects with "name: matrix 3 of [5, 2, 2] is singular".
inline void reject_matrix(const Op& op, const Shape& shape, Index number, std::string_view fault) {
    if (shape.rank() == 2) return op.reject<Error>("the matrix of ", shape, " ", fault);
    op.reject<Error>("matrix ", number, " of ", shape, " ", fault);
}

/// One number for each matrix, shaped to broadcast over its entries.
inline Tensor per_matrix(const Tensor& numbers) { return unsqueeze(unsqueeze(numbers, -1), -1); }

inline Tensor as_row(const Tensor& vectors) { return unsqueeze(vectors, -2); }
inline Tensor as_column(const Tensor& vectors) { return unsqueeze(vectors, -1); }
inline Tensor symmetric_part(const Tensor& x) { return x / 2 + transpose(x) / 2; }

/// The values of `x` in another type, without history.
inline Tensor values_as(const Tensor& x, DType dtype) { return as_type(x.detach(), dtype); }

/// The values of `x` for each item of a batch that it broadcasts to.
inline Tensor for_batch(const Tensor& x, const Shape& batch) {
    const Shape shape = matrices(batch, x.size(-2), x.size(-1));
    return x.shape() == shape ? x.detach() : view(x, shape, broadcast_strides(x.shape(), x.strides(), shape));
}

/// The matrices of `x`, which becomes a copy unless they lie evenly apart.
template <class T>
MatrixStack<T> stack_of(Tensor& x) {
    if (x.dim() > 3) x = packed(x);
    return {matrix_of<T>(x), x.dim() == 3 ? x.strides()[0] : x.size(-2) * x.size(-1)};
}

/// The grain for factorizations of matrices like those of `a`.
inline Index grain_for_matrices(const Tensor& a) {
    const Index entries = std::min(a.size(-2) * a.size(-1), parallel_grain);
    return grain_for(entries * (std::min(a.size(-2), a.size(-1)) / 4 + 4));
}

/// Calls `kernel(i)` for each matrix of `a`, on threads if that pays.
template <class Kernel>
void for_each_matrix(const Tensor& a, const Kernel& kernel) {
    parallel_each(batch_of(a).numel(), grain_for_matrices(a), kernel);
}

}  // namespace spool::detail
