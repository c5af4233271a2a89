#include "normalization/standardize.hpp"

#include "support/common.hpp"

namespace spool::detail {

void require_shape(const Op& op, const char* what, const Tensor& part, const Shape& expected, const Tensor& x) {
    if (part.defined() && part.shape() != expected) {
        op.fail("for an input of ", x.shape(), " the ", what, " must be ", expected, ", not ", part.shape());
    }
}

AffineOperands::AffineOperands(const Op& op, const Tensor& input, const Tensor& scale, const Tensor& shift,
                               const Shape& affine) {
    if (!is_bf16(input)) require_floating(op.name(), input);
    require_shape(op, "weight", scale, affine, input);
    require_shape(op, "bias", shift, affine, input);
    DType dtype = wider(input.dtype());
    for (const Tensor* part : {&scale, &shift}) dtype = part->defined() ? wider(dtype, part->dtype()) : dtype;
    const auto prepared = [dtype](const Tensor& part) { return part.defined() ? as_type(part, dtype) : part; };
    x = prepared(input);
    if (!x.is_contiguous()) x = clone(x);  // Once, for both passes.
    weight = prepared(scale);
    bias = prepared(shift);
}

Standardization::Moments Standardization::moments(const Tensor& x) const {
    const Tensor values = reshape(x, layout);
    const Tensor zero = scalar(0, x.dtype());
    Moments m{.pivot = zero, .unit = zero + 1, .offset = zero, .deviation = values, .variance = variance, .scale = {}};
    if (mean.defined()) {
        m.deviation = values - mean;
    } else {
        // The result depends on neither the pivot nor the unit, so they count as constants.
        const Tensor low = amin(values.detach(), dims, keepdim);
        const Tensor high = amax(values.detach(), dims, keepdim);
        if (centered) m.pivot = low * 0.5 + high * 0.5;
        const double least = std::max(std::sqrt(std::abs(eps)), least_normal(x.dtype()));
        m.unit = clamp(maximum(high - m.pivot, m.pivot - low), least);
        m.deviation = (values - m.pivot) / m.unit;
        if (centered) m.offset = spool::mean(m.deviation, dims, keepdim);
        if (centered) m.deviation = std::move(m.deviation) - m.offset;
        m.variance = spool::mean(square(m.deviation), dims, keepdim);
    }
    m.scale = rsqrt(m.variance + eps / m.unit / m.unit);
    return m;
}

Tensor Standardization::forward(const Tensor& x, const Tensor& weight, const Tensor& bias) const {
    const Moments m = moments(x.detach());
    Tensor y = m.deviation * m.scale;
    if (weight.defined()) y *= reshape(weight.detach(), affine);
    if (bias.defined()) y += reshape(bias.detach(), affine);
    return reshape(std::move(y), x.shape());
}

AffineGradients Standardization::backward(const Tensor& given, const Tensor& x, const Tensor& weight,
                                          const Shape& parameters, Wanted wanted) const {
    const auto average = [this](const Tensor& values) { return spool::mean(values, dims, keepdim); };
    const bool fixed = mean.defined();
    const Tensor g = reshape(given, layout);
    const Moments m = moments(x);
    const Tensor standard = m.deviation * m.scale;

    AffineGradients gradients;
    if (wants(wanted, 0)) {
        const Tensor h = weight.defined() ? g * reshape(weight, affine) : g;
        Tensor free = h;  // The part of `h` that would move neither statistic.
        if (!fixed) free -= standard * average(h * standard);
        if (!fixed && centered) free -= average(h);
        gradients[0] = reshape(free * (m.scale / m.unit), x.shape());
    }
    if (wants(wanted, 1)) gradients[1] = reshape(sum_to(g * standard, affine), parameters);
    if (wants(wanted, 2)) gradients[2] = reshape(sum_to(g, affine), parameters);
    return gradients;
}

}  // namespace spool::detail
