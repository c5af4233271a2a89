// Losses over several classes: cross-entropy and the negative log-likelihood.
#include <spool/detail/layout.hpp>
#include <spool/detail/promote.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/visit.hpp>
#include <spool/factories.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/indexing.hpp>
#include <spool/ops/piecewise.hpp>
#include <spool/ops/reductions.hpp>
#include <spool/ops/softmax.hpp>
#include <spool/ops/views.hpp>

#include "losses/kernels/formulas.hpp"
#include "losses/loss_reduction.hpp"
#include "support/kernels/softmax.hpp"

namespace spool {

using namespace detail;

namespace {

std::int64_t class_dim(const Shape& scores) { return scores.rank() == 1 ? 0 : 1; }

/// Checked class indices for scores of [classes] or [batch, classes, ...].
struct TargetClasses {
    TargetClasses(std::string_view op, const Shape& shape, const Tensor& target, std::int64_t ignore_index)
        : scores(shape), ignored(ignore_index) {
        if (target.dtype() != DType::i64 && target.dtype() != DType::u8) {
            fail(op, ": class indices must be integers, not ", target.dtype());
        }
        Shape samples = scores;
        samples.erase(class_dim(scores));
        indices = packed(target.to(DType::i64));
        if (samples.empty() && target.shape() == Shape{1}) indices = reshape(indices, {});
        if (indices.shape() != samples)
            fail<ShapeError>(op, ": scores of ", scores, " need targets of ", samples, ", not ", target.shape());
        const std::int64_t classes = scores[class_dim(scores)];
        for (const std::int64_t index : indices.data<std::int64_t>()) {
            if (index == ignored) continue;
            if (index < 0 || index >= classes)
                fail<ShapeError>(op, ": target ", index, " is out of range for ", classes, " classes");
            ++counted;
        }
    }

    /// Calls `visit(sample, offset)` for each sample that counts, with the place of its class among contiguous scores.
    template <class Visit>
    void for_each(const Visit& visit) const {
        const Around layout(scores, class_dim(scores));
        const std::int64_t* const index = raw<std::int64_t>(indices);
        for (std::int64_t outer = 0, sample = 0; sample < indices.numel(); ++outer) {
            for (std::int64_t i = 0; i < layout.inner; ++i, ++sample) {
                if (index[sample] != ignored) visit(sample, (outer * layout.size + index[sample]) * layout.inner + i);
            }
        }
    }

    /// What a mean divides by. With every sample ignored it is 1, so that the loss is 0.
    [[nodiscard]] std::int64_t mean_count() const { return counted == 0 && !indices.empty() ? 1 : counted; }

    Shape scores;
    Tensor indices;
    std::int64_t ignored;
    std::int64_t counted = 0;
};

Tensor place(const Tensor& values, const TargetClasses& labels);

/// Each sample's score for its own class, or 0 if it is ignored. This and `place` are each other's derivative.
Tensor pick(const Tensor& scores, const TargetClasses& labels) {
    Op op("pick_labels", scores, labels.indices, attribute("ignore_index", labels.ignored),
          linear_op<[](Call c) { return pick(c[0], {"pick_labels", c[0].shape(), c[1], c["ignore_index"]}); }>);
    const Tensor from = packed(scores);
    Tensor picked = zeros(labels.indices.shape(), scores.dtype());
    visit_float(scores.dtype(), [&]<class T>(T) {
        labels.for_each([&](std::int64_t sample, std::int64_t at) { raw_mut<T>(picked)[sample] = raw<T>(from)[at]; });
    });
    return record(op, std::move(picked), wrt(scores, [labels](const Tensor& g) { return place(g, labels); }));
}

/// Scores that are 0, except for each sample's value at its own class.
Tensor place(const Tensor& values, const TargetClasses& labels) {
    Op op("place_labels", values, labels.indices, attribute("shape", labels.scores),
          attribute("ignore_index", labels.ignored), linear_op<[](Call c) {
              return place(c[0], {"place_labels", c["shape"].as<Shape>(), c[1], c["ignore_index"]});
          }>);
    const Tensor from = packed(values);
    Tensor scores = zeros(labels.scores, values.dtype());
    visit_float(values.dtype(), [&]<class T>(T) {
        labels.for_each([&](std::int64_t sample, std::int64_t at) { raw_mut<T>(scores)[at] = raw<T>(from)[sample]; });
    });
    return record(op, std::move(scores), wrt(values, [labels](const Tensor& g) { return pick(g, labels); }));
}

/// The derivative of cross-entropy: `g * (softmax(x) - one_hot(labels)) / divisor`.
struct CrossEntropyGradient {
    Tensor x;
    TargetClasses labels;
    LogSumExp totals;
    double divisor;
    bool averages;

    Tensor operator()(const Tensor& g) const {
        if (!grad_enabled()) return visit_float(x.dtype(), [&]<class T>(T) { return fused<T>(packed(g)); });
        const std::int64_t dim = class_dim(x.shape());
        // The count depends on the labels, which `vmap` may change, so it is taken again in ops.
        const Tensor counts = labels.indices != labels.ignored;
        const Tensor shares = where(counts, averages ? g / clamp(sum(counts), 1) : g / divisor, 0);
        const Tensor factors = unsqueeze(shares, dim);
        // A sample that nothing uses gets no gradient, even if its scores have no softmax.
        const Tensor unused = logical_and(factors == 0, logical_not(isfinite(amax(x.detach(), dim, keepdim))));
        return softmax(where(unused, 0, x), dim) * where(unused, 0, factors) - place(shares, labels);
    }

    template <class T>
    [[nodiscard]] Tensor fused(const Tensor& g) const {
        const Tensor shares = zeros(labels.indices.shape(), x.dtype());
        T* const share = raw_mut<T>(shares);
        labels.for_each([&](std::int64_t sample, std::int64_t /*at*/) {
            share[sample] = static_cast<T>(raw<T>(g)[g.dim() == 0 ? 0 : sample] / divisor);
        });
        Tensor dx = totals.scaled_softmax(x, shares);
        labels.for_each([&](std::int64_t sample, std::int64_t at) { raw_mut<T>(dx)[at] -= share[sample]; });
        return dx;
    }
};

/// The common case in one node, and without a tensor of probabilities.
template <class T>
Tensor record_cross_entropy(Op& op, const Tensor& x, TargetClasses labels, Reduction reduction) {
    const Tensor logits = packed(x);
    LogSumExp totals(logits, Lines(x.shape(), class_dim(x.shape())));
    const double divisor = loss_divisor(reduction, labels.indices.shape(), labels.mean_count());
    Tensor losses = reduction == Reduction::none ? zeros(labels.indices.shape(), x.dtype()) : Tensor();
    double total = 0;
    labels.for_each([&](std::int64_t sample, std::int64_t at) {
        const double loss = (double{raw<T>(totals.shift)[sample]} - raw<T>(logits)[at]) + raw<T>(totals.rest)[sample];
        total += loss / divisor;
        if (losses.defined()) raw_mut<T>(losses)[sample] = static_cast<T>(loss);
    });
    if (!losses.defined()) losses = scalar(total, x.dtype());
    return record(
        op, std::move(losses),
        wrt(x, CrossEntropyGradient{x, std::move(labels), std::move(totals), divisor, reduction == Reduction::mean}));
}

/// Checks what all these losses take. Returns the weights, if any, shaped to broadcast to `x`.
Tensor class_weights(const Op& op, const Tensor& x, const Tensor& weight) {
    require_floating(op.name(), x);
    if (x.dim() == 0) op.fail("needs scores of [classes] or [batch, classes, ...], not ", x.shape());
    if (!weight.defined()) return {};
    const std::int64_t dim = class_dim(x.shape());
    if (weight.shape() != Shape{x.shape()[dim]}) {
        op.fail("a weight of ", weight.shape(), " does not fit the classes of ", x.shape());
    }
    Shape shape = Shape::filled(x.dim() - dim, 1);
    shape[0] = x.shape()[dim];
    return reshape(as_type(weight, x.dtype()), shape);
}

/// Each sample's `-sum(shares * log_softmax(x))`.
Tensor soft_losses(const Tensor& x, const Tensor& shares) {
    const std::int64_t dim = class_dim(x.shape());
    return -sum(weigh(shares, log_softmax(x, dim)), dim);
}

/// Weighs each sample's loss by its class, and reduces them with the losses of a smoothed target, if there are any.
Tensor reduce_weighted(Tensor losses, const Tensor& smoothed, const TargetClasses& labels, const Tensor& weight,
                       Reduction reduction) {
    Tensor sample_weights;
    if (weight.defined() && !weight.empty()) {
        const Tensor ignored = labels.indices == labels.ignored;
        const Tensor chosen =
            index_select(as_type(weight, losses.dtype()), 0, flatten(where(ignored, 0, labels.indices)));
        sample_weights = where(ignored, 0, reshape(chosen, ignored.shape()));
        losses = weigh(sample_weights, std::move(losses));
    }
    if (smoothed.defined()) losses += smoothed;
    if (!sample_weights.defined() || reduction != Reduction::mean || losses.empty()) {
        return reduce_losses(std::move(losses), reduction, labels.mean_count());
    }
    // If no sample has any weight, the loss is 0, as it is if all are ignored.
    const Tensor loss = mean(losses);
    const Tensor total = mean(sample_weights);
    return loss / where(logical_and(total == 0, loss == 0), 1, total);
}

}  // namespace

Tensor cross_entropy(const Tensor& x, const Tensor& target, const CrossEntropyOptions& options) {
    if (is_bf16(x) || is_bf16(target)) return cross_entropy(widen(x), widen(target), options);
    const double smoothing = options.label_smoothing;
    Op op("cross_entropy", x, target, options.weight, attribute("ignore_index", options.ignore_index),
          attribute("reduction", options.reduction), attribute("label_smoothing", smoothing), general_op<[](Call c) {
              return cross_entropy(c[0], c[1], {c[2], c["ignore_index"], c["reduction"], c["label_smoothing"]});
          }>);
    const Tensor weights = class_weights(op, x, options.weight);
    if (!(smoothing >= 0 && smoothing <= 1)) op.fail<Error>("label_smoothing must be from 0 to 1, not ", smoothing);
    const std::int64_t dim = class_dim(x.shape());
    const double even_share = smoothing / static_cast<double>(x.shape()[dim]);
    if (is_floating(target.dtype())) {
        if (target.shape() != x.shape()) {
            op.fail("a floating target holds probabilities, so it must be ", x.shape(), ", not ", target.shape(),
                    "; class indices need to(DType::i64)");
        }
        Tensor shares = smoothing > 0 ? target * (1 - smoothing) + even_share : target;
        if (weights.defined()) shares = weigh(weights, std::move(shares));
        return op.result(reduce_losses(soft_losses(x, shares), options.reduction));
    }
    TargetClasses labels(op.name(), x.shape(), target, options.ignore_index);
    if (x.empty()) return op.result(reduce_weighted(pick(x, labels), {}, labels, options.weight, options.reduction));
    if (!weights.defined() && smoothing == 0) {
        return visit_float(x.dtype(), [&]<class T>(T) {
            return record_cross_entropy<T>(op, x, std::move(labels), options.reduction);
        });
    }
    Tensor losses = cross_entropy(x, target, {.ignore_index = options.ignore_index, .reduction = Reduction::none});
    Tensor smoothed;
    if (smoothing > 0) {
        losses = weigh(scalar(1 - smoothing, x.dtype()), std::move(losses));
        const Tensor shares = unsqueeze(labels.indices != labels.ignored, dim).to(x.dtype()) * even_share;
        smoothed = soft_losses(x, weights.defined() ? weigh(shares, weights) : shares);
    }
    return op.result(reduce_weighted(std::move(losses), smoothed, labels, options.weight, options.reduction));
}

Tensor nll_loss(const Tensor& x, const Tensor& target, const NllLossOptions& options) {
    if (is_bf16(x)) return nll_loss(widen(x), target, options);
    Op op("nll_loss", x, target, options.weight, attribute("ignore_index", options.ignore_index),
          attribute("reduction", options.reduction));
    class_weights(op, x, options.weight);
    const TargetClasses labels(op.name(), x.shape(), target, options.ignore_index);
    return op.result(reduce_weighted(-pick(x, labels), {}, labels, options.weight, options.reduction));
}

}  // namespace spool
