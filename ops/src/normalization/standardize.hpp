// What layer, group and batch normalization share: their operands, and their derivative in differentiable ops.
#pragma once

#include <spool/detail/op.hpp>

namespace spool::detail {

/// `x`, then an optional weight and bias, as floating tensors of one type.
struct AffineOperands {
    /// Checks that the weight and the bias have the shape `affine`.
    AffineOperands(const Op& op, const Tensor& input, const Tensor& scale, const Tensor& shift, const Shape& affine);

    Tensor x;
    Tensor weight;
    Tensor bias;
};

/// Throws unless `part` is undefined or has the shape `expected`.
void require_shape(const Op& op, const char* what, const Tensor& part, const Shape& expected, const Tensor& x);

/// `(x - mean) / sqrt(variance + eps) * weight + bias`, seen under the shape `layout`.
struct Standardization {
    Shape layout;
    Dims dims;     ///< The statistics are taken over these.
    Shape affine;  ///< Under this shape the weight and the bias broadcast to `layout`.
    double eps;
    bool centered = true;
    Tensor mean{};  ///< Fixed statistics, of the shape `affine`, in place of those of `x`.
    Tensor variance{};

    /// Sets the gradients of `x`, the weight and the bias, which are inputs 0, 1 and 2. The last two have the shape
    /// `parameters`.
    void backward(BackwardContext& context, const Tensor& x, const Tensor& weight, const Shape& parameters) const;
};

}  // namespace spool::detail
