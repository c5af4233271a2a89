// Reductions that are built on a sum: spreads, norms and logsumexp.
#include "reductions/kernels/statistics.hpp"

#include <cmath>
#include <spool/detail/op.hpp>
#include <spool/detail/promote.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/visit.hpp>
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/math.hpp>
#include <spool/ops/piecewise.hpp>
#include <spool/ops/reductions.hpp>
#include <spool/ops/views.hpp>

#include "reductions/reduced_shapes.hpp"
#include "support/float_range.hpp"
#include "support/kernels/softmax.hpp"

namespace spool {

using namespace detail;

namespace {

/// The derivative of a spread `y` in differentiable ops. `g` and `y` keep the reduced dimensions.
Tensor spread_backward(const Tensor& g, const Tensor& x, const Tensor& y, const Dims& dims, const SpreadForm& form) {
    Tensor deviation = x;
    double factor = 1 / form.divisor;
    if (form.centered) {
        // Halves cannot overflow when they are subtracted. The second mean makes up for the rounding of the first.
        deviation = x * 0.5 - mean(x, dims, keepdim) * 0.5;
        deviation = deviation - mean(deviation, dims, keepdim);
        factor *= 2;
    }
    if (!form.root) return deviation * (2 * factor) * g;
    const Tensor vanishes = y == 0;
    return deviation / where(vanishes, 1, y) * where(vanishes, 0, g * factor);
}

Tensor record_spread(Op& op, const Tensor& x, const Dims& dims, const ReducedShapes& reduction, SpreadForm form) {
    const Lines lines(x.shape(), reduction.kept);
    Tensor value = allocate(reduction.result, x.dtype());
    const Tensor notes = allocate({lines.count * SpreadForm::notes}, x.dtype());
    lines.map(statistics_kernels().spread, {x}, {value, notes}, &form);
    return record(op, std::move(value), wrt(x, [x, dims, lines, form, notes](const Tensor& g, const Tensor& y) {
                      if (grad_enabled()) {
                          return spread_backward(reshape(g, lines.kept), x, reshape(y, lines.kept), dims, form);
                      }
                      Tensor dx = allocate(x.shape(), x.dtype());
                      lines.map(statistics_kernels().spread_backward, {x, notes, g}, {dx});
                      return dx;
                  }));
}

template <auto spread>
constexpr auto with_options =
    [](Call c) { return spread(c[0], c["dims"].as<Dims>(), {c["correction"], c["keepdim"]}); };

Tensor record_variance(OpName name, const Tensor& x, const Dims& dims, const VarOptions& options, bool root) {
    if (is_bf16(x)) return record_variance(name, widen(x), dims, options, root);
    Op op(name, x, attribute("dims", dims), attribute("correction", options.correction),
          attribute("keepdim", options.keepdim),
          root ? general_op<with_options<stddev>> : general_op<with_options<var>>);
    require_floating(name, x);
    const ReducedShapes reduction(name, x.shape(), dims, options.keepdim);
    if (x.empty()) return op.result(sum(x, dims, options.keepdim) + std::numeric_limits<double>::quiet_NaN());
    const double freedom = std::max(static_cast<double>(reduction.count) - options.correction, 0.0);
    return record_spread(op, x, dims, reduction, {.divisor = freedom, .centered = true, .root = root});
}

/// Between the orders 0 and 1, every power lies nearer to 1 than its base. The others need a unit.
Tensor power_norm(const Tensor& x, double ord, const Dims& dims) {
    Tensor magnitudes = abs(x);
    if (ord > 0 && ord < 1) return pow(sum(pow(std::move(magnitudes), ord), dims, keepdim), 1 / ord);
    // In units of the element that dominates, no power exceeds 1.
    const Tensor dominant = ord > 0 ? amax(magnitudes, dims, keepdim) : amin(magnitudes, dims, keepdim);
    const Tensor unit = where(logical_and(dominant > 0, dominant < HUGE_VAL), dominant, 1);
    return pow(sum(pow(std::move(magnitudes) / unit, ord), dims, keepdim), 1 / ord) * unit;
}

/// `g * sign(x) * (|x| / norm)^(ord - 1)`, and 0 where the norm is.
Tensor power_norm_backward(const Tensor& g, const Tensor& x, const Tensor& norm, double ord) {
    const Tensor vanishes = norm == 0;
    const Tensor divisor = where(vanishes, 1, norm);
    // Under a negative order an infinite element counts for nothing, as a zero does under a positive one.
    const Tensor idle = ord < 0 ? logical_or(x == 0, isinf(x)) : x == 0;
    const Tensor size = where(idle, divisor, abs(x));
    // A small power of a ratio may fit where the ratio does not.
    const Tensor slope =
        std::abs(ord - 1) < 1 ? pow(size, ord - 1) / pow(divisor, ord - 1) : pow(size / divisor, ord - 1);
    return where(idle, 0, sign(x)) * slope * where(vanishes, 0, g);
}

/// `g * softmax(x)` in differentiable ops. Any shift gives the same function, and a finite one keeps `-inf` as it is.
Tensor logsumexp_backward(const Tensor& g, const Tensor& x, const Tensor& y, const Dims& dims) {
    const double finite = largest_finite(x.dtype());
    const Tensor weights = exp(x - clamp(y.detach(), -finite, finite));
    const Tensor total = sum(weights, dims, keepdim);
    return weights * (g / where(total == 0, 1, total));
}

}  // namespace

Tensor var(const Tensor& x, const Dims& dims, const VarOptions& options) {
    return record_variance("var", x, dims, options, false);
}

Tensor stddev(const Tensor& x, const Dims& dims, const VarOptions& options) {
    return record_variance("std", x, dims, options, true);
}

Tensor logsumexp(const Tensor& x, const Dims& dims, bool keep) {
    const Tensor terms = as_floating(x);
    Op op("logsumexp", terms, attribute("dims", dims), attribute("keepdim", keep), general_op<logsumexp>);
    const ReducedShapes reduction(op.name(), x.shape(), dims, keep);
    if (x.empty()) return op.result(sum(terms, dims, keep) - HUGE_VAL);
    const LogSumExp totals(terms, Lines(x.shape(), reduction.kept));
    return record(op, reshape(totals.shift + totals.rest, reduction.result),
                  wrt(terms, [terms, dims, totals](const Tensor& g, const Tensor& y) {
                      if (!grad_enabled()) return totals.scaled_softmax(terms, where(y == -HUGE_VAL, 0, g));
                      return logsumexp_backward(reshape(g, totals.lines.kept), terms, reshape(y, totals.lines.kept),
                                                dims);
                  }));
}

Tensor vector_norm(const Tensor& x, double ord, const Dims& dims, bool keep) {
    if (is_bf16(x)) return vector_norm(widen(x), ord, dims, keep);
    Op op("vector_norm", x, attribute("ord", ord), attribute("dims", dims), attribute("keepdim", keep),
          general_op<vector_norm>);
    require_floating(op.name(), x);
    const ReducedShapes reduction(op.name(), x.shape(), dims, keep);
    if (std::isnan(ord)) op.fail<Error>("the order cannot be NaN");
    if (reduction.count == 0 && (ord < 0 || ord == HUGE_VAL)) {
        op.fail("an empty dimension of ", x.shape(), " has no norm of order ", ord);
    }
    if (ord == 1 || x.empty()) return op.result(sum(abs(x), dims, keep));
    if (ord == 2) return record_spread(op, x, dims, reduction, {.divisor = 1, .centered = false, .root = true});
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
