// Reductions that are built on a sum: spreads, norms, distances and logsumexp.
#include "reductions/kernels/reductions.hpp"

#include "reductions/reduction.hpp"
#include "support/common.hpp"
#include "support/kernels/softmax.hpp"
#include "support/matrix_batch.hpp"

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

/// The same from the kernel's notes.
Tensor spread_from_notes(const Tensor& g, const Tensor& x, const Tensor& notes, const Shape& kept) {
    static constexpr Definition definition = general_op<spread_from_notes>("spread_backward", prefixing);
    Op op(definition, g, x, notes, attribute("kept", kept));
    Tensor dx = allocate(x.shape(), x.dtype());
    Lines(x.shape(), kept).map(statistics_kernels().spread_backward, {x, notes, g}, {dx});
    return op.result(std::move(dx));
}

/// The spread, and the kernel's notes.
std::array<Tensor, 2> spread_of(const Tensor& x, const Dims& dims, bool keep, SpreadForm form, OpName shown) {
    static constexpr Definition definition = general_op<[](Call c) {
        return spread_of(c[0], c["dims"].as<Dims>(), c["keepdim"], c.state<SpreadForm>(), "spread");
    }>("spread", reducing);
    Op op(definition, x, attribute("dims", dims), attribute("keepdim", keep), with_state(form));
    const ReducedShapes reduction(shown, x.shape(), dims, keep);
    const Lines lines(x.shape(), reduction.kept);
    Tensor value = allocate(reduction.result, x.dtype());
    Tensor notes = allocate({lines.count * SpreadForm::notes}, x.dtype());
    lines.map(statistics_kernels().spread, {x}, {value, notes}, &form);
    op.note(notes);
    const auto derivative = [x, dims, kept = lines.kept, form, notes](const Tensor& g, const Tensor& y) {
        return grad_enabled() ? spread_backward(reshape(g, kept), x, reshape(y, kept), dims, form)
                              : spread_from_notes(g, x, notes, kept);
    };
    return {record(op.as(shown), std::move(value), wrt(x, derivative)), notes};
}

Tensor record_variance(const Definition& definition, const Tensor& x, const Dims& dims, const VarOptions& options,
                       bool root) {
    if (is_bf16(x)) return record_variance(definition, widen(x), dims, options, root);
    Op op(definition, x, attribute("dims", dims), attribute("correction", options.correction),
          attribute("keepdim", options.keepdim));
    require_floating(op.name(), x);
    const ReducedShapes reduction(op.name(), x.shape(), dims, options.keepdim);
    if (x.empty()) return op.result(sum(x, dims, options.keepdim) + std::numeric_limits<double>::quiet_NaN());
    const double freedom = std::max(static_cast<double>(reduction.count) - options.correction, 0.0);
    return op.result(
        spread_of(x, dims, options.keepdim, {.divisor = freedom, .centered = true, .root = root}, op.name())[0]);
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

Tensor norm_of_order(const Tensor& x, double ord, const Dims& dims, bool keep) {
    static constexpr Definition definition = general_op<norm_of_order>("power_norm", reducing);
    Op op(definition, x, attribute("ord", ord), attribute("dims", dims), attribute("keepdim", keep));
    const ReducedShapes reduction(op.name(), x.shape(), dims, keep);
    return record(op.as("vector_norm"), reshape(power_norm(x.detach(), ord, dims), reduction.result),
                  wrt(x, [x, ord, kept = reduction.kept](const Tensor& g, const Tensor& norm) {
                      return power_norm_backward(reshape(g, kept), x, reshape(norm, kept), ord);
                  }));
}

/// `g * softmax(x)` in differentiable ops. Any shift gives the same function, and a finite one keeps `-inf` as it is.
Tensor logsumexp_backward(const Tensor& g, const Tensor& x, const Tensor& y, const Dims& dims) {
    const double finite = largest_finite(x.dtype());
    const Tensor weights = exp(x - clamp(y.detach(), -finite, finite));
    const Tensor total = sum(weights, dims, keepdim);
    return weights * (g / where(total == 0, 1, total));
}

/// The same from the two parts of the result.
Tensor logsumexp_from_notes(const Tensor& g, const Tensor& x, const Tensor& shift, const Tensor& rest,
                            const Shape& kept) {
    static constexpr Definition definition = general_op<logsumexp_from_notes>("logsumexp_backward", prefixing);
    Op op(definition, g, x, shift, rest, attribute("kept", kept));
    return op.result(LogSumExp(Lines(x.shape(), kept), shift, rest).scaled_softmax(x, g));
}

/// The result, and its two parts.
std::array<Tensor, 3> noted_logsumexp(const Tensor& x, const Dims& dims, bool keep) {
    Op op(logsumexp_op, x, attribute("dims", dims), attribute("keepdim", keep));
    const ReducedShapes reduction(op.name(), x.shape(), dims, keep);
    if (x.empty()) return {(op.in_parts(), op.result(sum(x, dims, keep) - HUGE_VAL))};
    LogSumExp totals(x, Lines(x.shape(), reduction.kept));
    op.note(totals.shift, totals.rest);
    const auto derivative = [x, dims, totals](const Tensor& g, const Tensor& y) {
        const Shape& kept = totals.lines.kept;
        if (grad_enabled()) return logsumexp_backward(reshape(g, kept), x, reshape(y, kept), dims);
        return logsumexp_from_notes(where(y == -HUGE_VAL, 0, g), x, totals.shift, totals.rest, kept);
    };
    return {record(op, reshape(totals.shift + totals.rest, reduction.result), wrt(x, derivative)), totals.shift,
            totals.rest};
}

/// |a - b|² is the product of [-2a, |a|², 1] and [b, 1, |b|²].
Tensor distances_by_product(Tensor a, Tensor b) {
    // A common offset would cost digits, so the origin moves to the nearest point of the box around `b`.
    const Tensor origin =
        nan_to_num(relu(amin(b.detach(), -2, keepdim)) - relu(-amax(b.detach(), -2, keepdim)), 0, 0, 0);
    a = a - origin;
    b = b - origin;
    // Lengths that are short by the product's rounding put equal points below the floor, where the gradient is 0.
    const double shortening = 1 - 0x1p-51 * static_cast<double>(a.size(-1) + 2), least = 0x1p-250;
    const Tensor of_a = sum(square(a), -1, keepdim) * shortening, of_b = sum(square(b), -1, keepdim) * shortening;
    Tensor squares = matmul(cat({-2 * a, of_a, ones_like(of_a)}, -1), transpose(cat({b, ones_like(of_b), of_b}, -1)));
    return sqrt(clamp(std::move(squares), least * least)) - least;
}

/// The kernel `manhattan` on matrices of `f64` that have one batch.
Tensor manhattan_product(const Tensor& left, const Tensor& right, const Tensor& own = {}) {
    const Tensor x = packed(left), y = packed(right), z = packed_if_defined(own);
    const Index rows = x.size(-2), terms = x.size(-1), count = y.size(-1);
    Tensor product = allocate(matrices(batch_of(x), rows, count), DType::f64);
    parallel_each(batch_of(x).numel() * rows, grain_for(terms * count), [&](Index i) {
        statistics_kernels().manhattan(raw<double>(x) + i * terms, raw<double>(y) + i / rows * terms * count,
                                       z.defined() ? raw<double>(z) + i * count : nullptr, terms, count,
                                       raw_mut<double>(product) + i * count);
    });
    return product;
}

Tensor manhattan_backward(const Tensor& g, const Tensor& a, const Tensor& b) {
    if (grad_enabled()) return sum(unsqueeze(g, -1) * sign(unsqueeze(a, -2) - unsqueeze(b, -3)), -2);
    static constexpr Definition definition = general_op<manhattan_backward>("manhattan_backward", spreading);
    return Op(definition, g, a, b).result(manhattan_product(g, b, a));
}

/// The distances of order 1, without a tensor of all differences.
Tensor manhattan(const Tensor& a, const Tensor& b) {
    Op op(manhattan_op, a, b);
    // Fewer rows would not fill a vector.
    Tensor distances = b.size(-2) >= 8 ? manhattan_product(a, transpose(b.detach()))
                                       : sum(abs(unsqueeze(a.detach(), -2) - unsqueeze(b.detach(), -3)), -1);
    return record(op, std::move(distances), wrt(a, [a, b](const Tensor& g) { return manhattan_backward(g, a, b); }),
                  wrt(b, [a, b](const Tensor& g) { return manhattan_backward(transpose(g), b, a); }));
}

}  // namespace

const Definition detail::manhattan_op = general_op<manhattan>("manhattan", spreading);
const Definition detail::var_op{"var"};
const Definition detail::std_op{"std"};
const Definition detail::logsumexp_op = general_op<noted_logsumexp>("logsumexp", reducing);

Tensor var(const Tensor& x, const Dims& dims, const VarOptions& options) {
    return record_variance(var_op, x, dims, options, false);
}

Tensor stddev(const Tensor& x, const Dims& dims, const VarOptions& options) {
    return record_variance(std_op, x, dims, options, true);
}

Tensor logsumexp(const Tensor& x, const Dims& dims, bool keep) {
    return noted_logsumexp(as_floating(x), dims, keep)[0];
}

const Definition detail::vector_norm_op{"vector_norm"};

Tensor vector_norm(const Tensor& x, double ord, const Dims& dims, bool keep) {
    if (is_bf16(x)) return vector_norm(widen(x), ord, dims, keep);
    Op op(vector_norm_op, x, attribute("ord", ord), attribute("dims", dims), attribute("keepdim", keep));
    require_floating(op.name(), x);
    const ReducedShapes reduction(op.name(), x.shape(), dims, keep);
    if (std::isnan(ord)) op.fail<Error>("the order cannot be NaN");
    if (reduction.count == 0 && (ord < 0 || ord == HUGE_VAL)) {
        op.fail("an empty dimension of ", x.shape(), " has no norm of order ", ord);
    }
    if (ord == 1 || x.empty()) return op.result(sum(abs(x), dims, keep));
    if (ord == 2)
        return op.result(spread_of(x, dims, keep, {.divisor = 1, .centered = false, .root = true}, op.name())[0]);
    if (std::isinf(ord)) return op.result(ord > 0 ? amax(abs(x), dims, keep) : amin(abs(x), dims, keep));
    if (ord == 0) return op.result(unrelated_zeros(reduction.result, x.dtype(), {x}) + sum(x != 0, dims, keep));
    return op.result(norm_of_order(x, ord, dims, keep));
}

Tensor cdist(const Tensor& a, const Tensor& b, double p, bool exact) {
    Op op("cdist", a, b);
    if (a.dim() < 2 || b.dim() < 2 || a.size(-1) != b.size(-1))
        op.fail("needs two sets of rows of one length, not ", a.shape(), " and ", b.shape());
    if (!(p >= 0)) op.fail<Error>("p cannot be ", p);
    const DType dtype = wider(a.dtype(), b.dtype(), DType::f32);
    if (p == 2 && !exact && std::max(a.size(-2), b.size(-2)) > 25 && !b.empty())
        return op.result(as_type(distances_by_product(as_type(a, DType::f64), as_type(b, DType::f64)), dtype));
    if (p == 1) {
        const Shape sets = matrices(broadcast_shapes(op.name(), batch_of(a), batch_of(b)), -1, -1);
        const auto wide = [&](const Tensor& x) { return broadcast_to(as_type(x, DType::f64), sets); };
        return op.result(as_type(manhattan(wide(a), wide(b)), dtype));
    }
    Tensors parts;  // A few rows at a time, so that their differences stay in the cache.
    for (const Tensor& rows : split(as_type(a, dtype), (1 << 17) / (b.numel() + 1) + 1, -2))
        parts.push_back(vector_norm(unsqueeze(rows, -2) - unsqueeze(b, -3), p, -1));
    return op.result(cat(parts, -2));
}

}  // namespace spool
