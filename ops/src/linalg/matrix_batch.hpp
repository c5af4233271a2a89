// What the linear algebra ops share: checks, and running a kernel on each matrix of a batch.
#pragma once

#include <algorithm>
#include <spool/basic_ops.hpp>
#include <spool/detail/layout.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/visit.hpp>
#include <spool/ops/views.hpp>

#include "linalg/kernels/factorize.hpp"

namespace spool::detail {

inline void require_matrices(const Op& op, const Tensor& a) {
    require_floating(op.name(), a);
    if (a.dim() < 2) op.fail("needs matrices, not ", a.shape());
}

inline void require_square(const Op& op, const Tensor& a) {
    require_matrices(op, a);
    if (a.size(-2) != a.size(-1)) op.fail("needs square matrices, not ", a.shape());
}

inline Shape batch_shape(const Tensor& matrices) { return Shape(matrices.shape().begin(), matrices.shape().end() - 2); }

/// One number for each matrix, shaped to broadcast over its entries.
inline Tensor per_matrix(const Tensor& numbers) { return unsqueeze(unsqueeze(numbers, -1), -1); }

/// A kernel's working copy of a batch of matrices, vectors or numbers, in `f64`.
class MatrixBatch {
public:
    /// A batch that gives a kernel "not wanted".
    MatrixBatch() = default;

    /// Uninitialized, with items of the shape `each`.
    MatrixBatch(Shape batch, const Shape& each)
        : rows_(each.empty() ? 1 : each[0]), columns_(each.rank() < 2 ? 1 : each[1]) {
        count_ = batch.numel();
        for (const std::int64_t size : each) batch.push_back(size);
        values_ = allocate(batch, DType::f64);
    }

    /// A copy of `matrices`, broadcast to `batch`.
    MatrixBatch(const Shape& batch, const Tensor& matrices)
        : MatrixBatch(batch, Shape{matrices.size(-2), matrices.size(-1)}) {
        copy_into(values_, broadcast_to(matrices.detach().to(DType::f64), values_.shape()));
    }
    explicit MatrixBatch(const Tensor& matrices) : MatrixBatch(batch_shape(matrices), matrices) {}

    DenseMatrix operator[](std::int64_t i) const {
        if (!values_.defined()) return {};
        return {raw_mut<double>(values_) + i * rows_ * columns_, rows_, columns_};
    }

    [[nodiscard]] bool empty() const { return !values_.defined() || values_.empty(); }
    [[nodiscard]] Tensor to(DType dtype) const { return values_.defined() ? values_.to(dtype) : Tensor(); }

    /// Calls `kernel(i)` for each item, on threads if that pays.
    template <class Kernel>
    void for_each(const Kernel& kernel) const {
        constexpr std::int64_t call_overhead = 512;
        const std::int64_t entries = count_ == 0 ? 0 : std::min(rows_ * columns_, parallel_grain);
        const std::int64_t work = entries * std::min(rows_, columns_) + call_overhead;
        parallel_for(count_, grain_for(work), [&](std::int64_t begin, std::int64_t end) {
            for (std::int64_t i = begin; i < end; ++i) kernel(i);
        });
    }

private:
    Tensor values_;
    std::int64_t count_ = 0;
    std::int64_t rows_ = 0;
    std::int64_t columns_ = 0;
};

/// Throws "name: matrix 3 of [5, 2, 2] is singular".
[[noreturn]] inline void fail_matrix(const Op& op, const Tensor& a, std::int64_t index, std::string_view fault) {
    if (a.dim() == 2) op.fail<Error>("the matrix of ", a.shape(), " ", fault);
    op.fail<Error>("matrix ", index, " of ", a.shape(), " ", fault);
}

}  // namespace spool::detail
