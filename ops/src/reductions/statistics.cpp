// Reductions that are built on a sum: spreads, norms and logsumexp.
#include <cmath>
#include <limits>
#include <spool/detail/op.hpp>
#include <spool/detail/promote.hpp>
#include <spool/detail/visit.hpp>
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/math.hpp>
#include <spool/ops/piecewise.hpp>
#include <spool/ops/reductions.hpp>
#include <spool/ops/views.hpp>

#include "reductions/reduced_shapes.hpp"

namespace spool {

using namespace detail;

namespace {

/// `function(x)`, but `at_zero` and flat where `x` is 0. The function never sees a zero, so no derivative is NaN.
Tensor apart_from_zero(const Tensor& x, Tensor (*function)(Tensor), double at_zero) {
    const Tensor is_zero = x == 0;
    return where(is_zero, at_zero, function(where(is_zero, 1, x)));
}

Tensor variance(const Op& op, const Tensor& x, const Dims& dims, const VarOptions& options) {
    require_floating(op.name(), x);
    const ReducedShapes reduction(op.name(), x.shape(), dims, options.keepdim);
    if (x.empty()) return sum(x, dims, options.keepdim) + std::numeric_limits<double>::quiet_NaN();
    // Measured from one of its own elements, a constant has no rounding error to pass for a spread.
    Tensor offsets = x - view(x, reduction.kept, x.strides());
    const Tensor centre = mean(offsets, dims, keepdim);
    const double freedom = std::max(static_cast<double>(reduction.count) - options.correction, 0.0);
    return sum(square(std::move(offsets) - centre), dims, options.keepdim) / freedom;
}

/// Whether a sum of squares has neither overflowed nor lost digits to underflow.
bool in_safe_range(const Tensor& sums) {
    return visit_float(sums.dtype(), [&]<class T>(T) {
        constexpr T least = std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon();
        return std::ranges::all_of(sums.data<T>(), [](T total) { return total >= least && std::isfinite(total); });
    });
}

/// The norm for a finite `ord` other than 0, with the reduced dimensions kept. `x` has no history.
Tensor power_norm(const Tensor& x, double ord, const Dims& dims) {
    if (ord == 2 || x.empty()) {
        Tensor squares = sum(square(x), dims, keepdim);
        if (x.empty() || in_safe_range(squares)) return sqrt(std::move(squares));
    }
    // In units of the element that dominates, no power exceeds 1.
    Tensor magnitudes = abs(x);
    const Tensor dominant = ord > 0 ? amax(magnitudes, dims, keepdim) : amin(magnitudes, dims, keepdim);
    const Tensor unit = where(logical_and(dominant > 0, dominant < HUGE_VAL), dominant, 1);
    return pow(sum(pow(std::move(magnitudes) / unit, ord), dims, keepdim), 1 / ord) * unit;
}

/// `g * sign(x) * (|x| / norm)^(ord - 1)`, and 0 where the norm is.
Tensor power_norm_backward(const Tensor& g, const Tensor& x, const Tensor& norm, double ord) {
    const Tensor vanishes = norm == 0;
    const Tensor divisor = where(vanishes, 1, norm);
    const Tensor live = where(vanishes, 0, g);
    if (ord == 2) return x / divisor * live;
    // Under a negative order an infinite element counts for nothing, as a zero does under a positive one.
    const Tensor idle = ord < 0 ? logical_or(x == 0, isinf(x)) : x == 0;
    return where(idle, 0, sign(x)) * pow(where(idle, divisor, abs(x)) / divisor, ord - 1) * live;
}

}  // namespace

Tensor var(const Tensor& x, const Dims& dims, const VarOptions& options) {
    Op op("var", x, attribute("dims", dims), attribute("correction", options.correction),
          attribute("keepdim", options.keepdim));
    return op.result(variance(op, x, dims, options));
}

Tensor stddev(const Tensor& x, const Dims& dims, const VarOptions& options) {
    Op op("std", x, attribute("dims", dims), attribute("correction", options.correction),
          attribute("keepdim", options.keepdim));
    return op.result(apart_from_zero(variance(op, x, dims, options), sqrt, 0));
}

Tensor logsumexp(const Tensor& x, const Dims& dims, bool keep) {
    const Tensor terms = as_floating(x);
    Op op("logsumexp", terms, attribute("dims", dims), attribute("keepdim", keep));
    const ReducedShapes reduction(op.name(), x.shape(), dims, keep);
    // Any shift gives the same function. A finite one leaves infinite terms as they are.
    const double finite =
        visit_float(terms.dtype(), []<class T>(T) -> double { return std::numeric_limits<T>::max(); });
    const Tensor shift =
        x.empty() ? scalar(0, terms.dtype()) : clamp(amax(terms.detach(), dims, keepdim), -finite, finite);
    const Tensor total = sum(exp(terms - shift), dims, keepdim);
    return op.result(reshape(apart_from_zero(total, log, -HUGE_VAL) + shift, reduction.result));
}

Tensor vector_norm(const Tensor& x, double ord, const Dims& dims, bool keep) {
    Op op("vector_norm", x, attribute("ord", ord), attribute("dims", dims), attribute("keepdim", keep));
    require_floating(op.name(), x);
    const ReducedShapes reduction(op.name(), x.shape(), dims, keep);
    if (std::isnan(ord)) op.fail<Error>("the order cannot be NaN");
    if (reduction.count == 0 && (ord < 0 || ord == HUGE_VAL)) {
        op.fail("an empty dimension of ", x.shape(), " has no norm of order ", ord);
    }
    if (ord == 1) return op.result(sum(abs(x), dims, keep));
    if (std::isinf(ord)) return op.result(ord > 0 ? amax(abs(x), dims, keep) : amin(abs(x), dims, keep));
    if (ord == 0) {
        return record(op, sum(x != 0, dims, keep).to(x.dtype()),
                      wrt(x, [shape = x.shape()](const Tensor& g) { return zeros(shape, g.dtype()); }));
    }
    return record(op, reshape(power_norm(x.detach(), ord, dims), reduction.result),
                  wrt(x, [x, ord, kept = reduction.kept](const Tensor& g, const Tensor& norm) {
                      return power_norm_backward(reshape(g, kept), x, reshape(norm, kept), ord);
                  }));
}

}  // namespace spool
