// The product of two tensors of matrices, as few calls of the kernel as their layouts allow. Nothing here records.
#pragma once

#include <spool/tensor.hpp>

namespace spool::detail {

/// An operand whose last two dimensions are a matrix, or its transpose. The flag saves a view and its node. A vector
/// counts as one row.
struct MatmulFactor {
    Tensor tensor;
    bool transposed = false;

    [[nodiscard]] MatmulFactor flipped() const { return {tensor, !transposed}; }
    [[nodiscard]] bool is_vector() const { return tensor.dim() == 1; }
    [[nodiscard]] std::int64_t rows() const { return size_from_end(transposed ? 1 : 2); }
    [[nodiscard]] std::int64_t columns() const { return size_from_end(transposed ? 2 : 1); }

    /// Dimensions that the tensor lacks have a size of 1, and those of that size have a stride of 0.
    [[nodiscard]] std::int64_t size_from_end(std::int64_t back) const {
        return back > tensor.dim() ? 1 : tensor.shape().end()[-back];
    }
    [[nodiscard]] std::int64_t stride_from_end(std::int64_t back) const {
        return size_from_end(back) == 1 ? 0 : tensor.strides().end()[-back];
    }
};

/// Writes `a · b + bias` to the contiguous `out`, or adds the product to it. The sizes agree, and the bias is optional.
/// Beside `f32`, one factor may be `bf16`; if it is the left one, there is no bias.
void multiply_into(const Tensor& out, const MatmulFactor& a, const MatmulFactor& b, const Tensor& bias,
                   bool accumulate);

}  // namespace spool::detail
