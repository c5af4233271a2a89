#include <spool/ops/arithmetic.hpp>
#include <spool/ops/clipping.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/reductions.hpp>

#include "elementwise/kernels/formulas.hpp"

namespace spool {

using namespace detail;

const Definition detail::clip_values_op =
    elementwise_op<static_cast<Tensor (*)(const Tensor&, double, double)>(clip_values)>("clip_values");

Tensor clip_values(const Tensor& x, double min, double max) {
    if (is_bf16(x)) return clip_values(widen(x), min, max);
    require_floating("clip_values", x);
    if (!(min <= max)) fail("clip_values: min cannot exceed max: ", min, " and ", max);
    return unary(clip_values_op, &Formulas::clamp, Tensor(x), {.a = min, .b = max, .c = 1}, attribute("min", min),
                 attribute("max", max));
}

Tensor clip_values(const Tensor& x, double limit) { return clip_values(x, -limit, limit); }

Tensor clip_norm(const Tensor& x, double max_norm, double norm_type) {
    if (is_bf16(x)) return clip_norm(widen(x), max_norm, norm_type);
    Op op("clip_norm", x, attribute("max_norm", max_norm), attribute("norm_type", norm_type));
    require_floating(op.name(), x);
    if (!(max_norm >= 0)) op.fail<Error>("the greatest norm cannot be ", max_norm);
    if (!(norm_type > 0)) op.fail<Error>("the norm's order must be positive, not ", norm_type);
    if (x.empty()) return op.result(x);
    const Tensor wide = x.to(DType::f64);  // The norm of an f32 tensor, or the factor, need not fit an f32.
    const Tensor length = vector_norm(wide.detach(), norm_type);
    const Tensor shrinks = logical_and(isfinite(length), length > max_norm);
    const Tensor safe = where(shrinks, wide, 1);  // The side that is not chosen must have finite derivatives.
    return op.result(where(shrinks, safe / vector_norm(safe, norm_type) * max_norm, wide).to(x.dtype()));
}

}  // namespace spool
