// What layer, group and batch normalization share: their operands, and their formula in differentiable ops.
#pragma once

#include <limits>

#include "support/fused.hpp"

namespace spool::detail {

/// `x`, then an optional weight and bias, as floating tensors of one type.
struct AffineOperands {
    /// Checks that the weight and the bias have the shape `affine`.
    AffineOperands(const Op& op, const Tensor& input, const Tensor& scale, const Tensor& shift, const Shape& affine);

    [[nodiscard]] Tensor for_no_elements() const { return unrelated_zeros(x.shape(), x.dtype(), {x, weight, bias}); }

    Tensor x;
    Tensor weight;
    Tensor bias;
};

/// The gradients of those three. One that is not wanted is undefined.
using AffineGradients = std::array<Tensor, 3>;

/// Throws unless `part` is undefined or has the shape `expected`.
void require_shape(const Op& op, const char* what, const Tensor& part, const Shape& expected, const Tensor& x);

/// Whether the kernels can be trusted with a set of this mean and `1 / sqrt(variance + eps)`. They multiply up to four
/// such factors, and measure from a mean that is rounded to `T`.
template <class T>
bool suits_kernels(double mean, double scale) {
    constexpr double bound = sizeof(T) == 4 ? 0x1p31 : 0x1p255;
    return scale >= 1 / bound && scale <= bound && std::abs(mean) * scale <= 16 / std::numeric_limits<T>::epsilon();
}

/// `(x - mean) / sqrt(variance + eps) * weight + bias`, seen under the shape `layout`, with no overflow on the way.
struct Standardization {
    Shape layout;
    Dims dims;     ///< The statistics are taken over these.
    Shape affine;  ///< Under this shape the weight and the bias broadcast to `layout`.
    double eps;
    bool centered = true;
    Tensor mean{};  ///< Fixed statistics, of the shape `affine`, in place of those of `x`.
    Tensor variance{};

    /// `x` is `pivot + (offset + deviation) * unit`. The other fields are in that unit too.
    struct Moments {
        Tensor pivot, unit, offset, deviation, variance, scale;
    };

    [[nodiscard]] Moments moments(const Tensor& x) const;
    /// The value alone, without a history.
    [[nodiscard]] Tensor forward(const Tensor& x, const Tensor& weight, const Tensor& bias) const;
    /// The gradients of the weight and the bias have the shape `parameters`.
    [[nodiscard]] AffineGradients backward(const Tensor& given, const Tensor& x, const Tensor& weight,
                                           const Shape& parameters, Wanted wanted) const;
};

}  // namespace spool::detail
