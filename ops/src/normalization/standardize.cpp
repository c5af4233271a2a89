#include "normalization/standardize.hpp"

#include <spool/detail/promote.hpp>
#include <spool/detail/visit.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/sums.hpp>
#include <spool/ops/views.hpp>

namespace spool::detail {

void require_shape(const Op& op, const char* what, const Tensor& part, const Shape& expected, const Tensor& x) {
    if (part.defined() && part.shape() != expected) {
        op.fail("for an input of ", x.shape(), " the ", what, " must be ", expected, ", not ", part.shape());
    }
}

AffineOperands::AffineOperands(const Op& op, const Tensor& input, const Tensor& scale, const Tensor& shift,
                               const Shape& affine) {
    require_floating(op.name(), input);
    require_shape(op, "weight", scale, affine, input);
    require_shape(op, "bias", shift, affine, input);
    DType dtype = input.dtype();
    for (const Tensor* part : {&scale, &shift}) dtype = part->defined() ? wider(dtype, part->dtype()) : dtype;
    const auto prepared = [dtype](const Tensor& part) {
        return !part.defined() || (part.dtype() == dtype && part.is_contiguous()) ? part
                                                                                  : contiguous(as_type(part, dtype));
    };
    x = prepared(input);
    weight = prepared(scale);
    bias = prepared(shift);
}

void Standardization::backward(BackwardContext& context, const Tensor& x, const Tensor& weight,
                               const Shape& parameters) const {
    const auto average = [this](const Tensor& values) { return spool::mean(values, dims, keepdim); };
    const bool fixed = mean.defined();
    const Tensor g = reshape(context.output_grad(0), layout);
    Tensor deviation = reshape(x, layout);
    if (centered) deviation = deviation - (fixed ? mean : average(deviation));
    const Tensor scale = rsqrt((fixed ? variance : average(square(deviation))) + eps);
    const Tensor standard = deviation * scale;

    if (context.needs_grad(0)) {
        const Tensor h = weight.defined() ? g * reshape(weight, affine) : g;
        Tensor free = h;  // The part of `h` that would move neither statistic.
        if (!fixed) free -= standard * average(h * standard);
        if (!fixed && centered) free -= average(h);
        context.set_input_grad(0, reshape(free * scale, x.shape()));
    }
    if (context.needs_grad(1)) context.set_input_grad(1, reshape(sum_to(g * standard, affine), parameters));
    if (context.needs_grad(2)) context.set_input_grad(2, reshape(sum_to(g, affine), parameters));
}

}  // namespace spool::detail
