// Losses over several classes: cross-entropy and the negative log-likelihood.
#include <numeric>
#include <spool/detail/layout.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/detail/visit.hpp>
#include <spool/factories.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/softmax.hpp>
#include <spool/ops/views.hpp>

#include "losses/loss_reduction.hpp"
#include "support/fused.hpp"
#include "support/kernels/softmax.hpp"

namespace spool {

using namespace detail;

namespace {

std::int64_t class_dim(const Shape& scores) { return scores.rank() == 1 ? 0 : 1; }

/// Checked class indices for scores of [classes] or [batch, classes, ...].
struct TargetClasses {
    TargetClasses(const Op& op, const Shape& shape, const Tensor& target, std::int64_t ignore_index)
        : scores(shape), ignored(ignore_index) {
        if (target.dtype() != DType::i64 && target.dtype() != DType::u8) {
            op.fail<Error>("class indices must be integers, not ", target.dtype());
        }
        Shape samples = scores;
        samples.erase(class_dim(scores));
        indices = packed(target.to(DType::i64));
        if (samples.empty() && target.shape() == Shape{1}) indices = reshape(indices, {});
        if (indices.shape() != samples)
            op.fail("scores of ", scores, " need targets of ", samples, ", not ", target.shape());
        const std::int64_t classes = scores[class_dim(scores)];
        for (const std::int64_t index : indices.data<std::int64_t>()) {
            if (index == ignored) continue;
            if (index < 0 || index >= classes) op.fail("target ", index, " is out of range for ", classes, " classes");
            ++counted;
        }
    }

    /// Calls `visit(sample, offset)` for each sample that counts, with the place of its class among contiguous scores.
    template <class Visit>
    void for_each(const Visit& visit) const {
        const Around layout(scores, class_dim(scores));
        const std::int64_t* const index = raw<std::int64_t>(indices);
        for (std::int64_t sample = 0; sample < indices.numel(); ++sample) {
            if (index[sample] == ignored) continue;
            visit(sample, (sample / layout.inner * layout.size + index[sample]) * layout.inner + sample % layout.inner);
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
    Op op("pick_labels", scores, labels.indices);
    const Tensor from = packed(scores);
    Tensor picked = zeros(labels.indices.shape(), scores.dtype());
    visit_float(scores.dtype(), [&]<class T>(T) {
        labels.for_each([&](std::int64_t sample, std::int64_t at) { raw_mut<T>(picked)[sample] = raw<T>(from)[at]; });
    });
    return record(op, std::move(picked), wrt(scores, [labels](const Tensor& g) { return place(g, labels); }));
}

/// Scores that are 0, except for each sample's value at its own class.
Tensor place(const Tensor& values, const TargetClasses& labels) {
    Op op("place_labels", values, labels.indices);
    const Tensor from = packed(values);
    Tensor scores = zeros(labels.scores, values.dtype());
    visit_float(values.dtype(), [&]<class T>(T) {
        labels.for_each([&](std::int64_t sample, std::int64_t at) { raw_mut<T>(scores)[at] = raw<T>(from)[sample]; });
    });
    return record(op, std::move(scores), wrt(values, [labels](const Tensor& g) { return pick(g, labels); }));
}

/// The derivative of the cross-entropy of rows of logits: `g * (softmax(x) - one_hot(labels)) / divisor`.
struct CrossEntropyGradient {
    Tensor x;
    TargetClasses labels;
    Tensor totals;  // Each row's `LogSumExp`.
    double divisor;

    Tensor operator()(const Tensor& g) const {
        if (!grad_enabled()) return visit_float(x.dtype(), [&]<class T>(T) { return fused<T>(packed(g)); });
        const Tensor counts = unsqueeze(labels.indices != labels.ignored, 1);
        const Tensor shares = broadcast_to(g / divisor, labels.indices.shape());
        return softmax(where(counts, x, 0), 1) * where(counts, unsqueeze(shares, 1), 0) - place(shares, labels);
    }

    template <class T>
    [[nodiscard]] Tensor fused(const Tensor& g) const {
        const auto& kernels = softmax_kernels(T{});
        const Tensor logits = packed(x);
        Tensor dx = allocate(x.shape(), x.dtype());
        const std::int64_t classes = x.shape()[1];
        parallel_for(x.shape()[0], grain_for(2 * classes), [&](std::int64_t begin, std::int64_t end) {
            for (std::int64_t row = begin; row < end; ++row) {
                const std::int64_t label = raw<std::int64_t>(labels.indices)[row];
                T* const out = raw_mut<T>(dx) + row * classes;
                if (label == labels.ignored) {
                    std::fill_n(out, classes, T{0});
                    continue;
                }
                const auto share = static_cast<T>(raw<T>(g)[g.dim() == 0 ? 0 : row] / divisor);
                const LogSumExp<T> total{raw<T>(totals)[2 * row], raw<T>(totals)[2 * row + 1]};
                kernels.scaled_softmax(raw<T>(logits) + row * classes, out, classes, total, share);
                out[label] -= share;
            }
        });
        return dx;
    }
};

/// The common case in one node, and without a tensor of probabilities.
template <class T>
Tensor record_cross_entropy(Op& op, const Tensor& x, TargetClasses labels, Reduction reduction) {
    const auto& kernels = softmax_kernels(T{});
    const std::int64_t rows = x.shape()[0];
    const std::int64_t classes = x.shape()[1];
    const Tensor logits = packed(x);
    Tensor totals = allocate({rows, 2}, x.dtype());
    Tensor losses = allocate({rows}, x.dtype());
    T* const loss = raw_mut<T>(losses);
    parallel_for(rows, grain_for(2 * classes + 64), [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t row = begin; row < end; ++row) {
            const std::int64_t label = raw<std::int64_t>(labels.indices)[row];
            loss[row] = 0;
            if (label == labels.ignored) continue;
            const T* const scores = raw<T>(logits) + row * classes;
            const LogSumExp<T> total = kernels.log_sum_exp(scores, classes);
            raw_mut<T>(totals)[2 * row] = total.shift;
            raw_mut<T>(totals)[2 * row + 1] = total.rest;
            loss[row] = (total.shift - scores[label]) + total.rest;
        }
    });
    const double divisor = loss_divisor(reduction, losses.shape(), labels.mean_count());
    if (reduction != Reduction::none) losses = scalar(std::accumulate(loss, loss + rows, 0.0) / divisor, x.dtype());
    return record(op, std::move(losses),
                  wrt(x, CrossEntropyGradient{x, std::move(labels), std::move(totals), divisor}));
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
    return reshape(weight.to(x.dtype()), shape);
}

Tensor negative_log_likelihood(const Tensor& log_probabilities, const TargetClasses& labels, const Tensor& weights,
                               Reduction reduction, double smoothing) {
    const Shape& shape = log_probabilities.shape();
    const Tensor sample_weights = weights.defined() ? pick(broadcast_to(weights, shape), labels) : Tensor();
    Tensor losses = pick(log_probabilities, labels) * (smoothing - 1);
    if (weights.defined()) losses *= sample_weights;
    if (smoothing > 0) {
        const std::int64_t dim = class_dim(shape);
        const Tensor over_classes = sum(weights.defined() ? log_probabilities * weights : log_probabilities, dim);
        losses -=
            where(labels.indices == labels.ignored, 0, over_classes * (smoothing / static_cast<double>(shape[dim])));
    }
    if (weights.defined() && reduction == Reduction::mean && labels.counted > 0)
        return sum(losses) / sum(sample_weights);
    return reduce_losses(std::move(losses), reduction, labels.mean_count());
}

Tensor soft_cross_entropy(const Tensor& x, Tensor target, const Tensor& weights, Reduction reduction,
                          double smoothing) {
    const std::int64_t dim = class_dim(x.shape());
    if (smoothing > 0) target = target * (1 - smoothing) + smoothing / static_cast<double>(x.shape()[dim]);
    if (weights.defined()) target *= weights;
    return reduce_losses(-sum(log_softmax(x, dim) * target, dim), reduction);
}

}  // namespace

Tensor cross_entropy(const Tensor& x, const Tensor& target, const CrossEntropyOptions& options) {
    const double smoothing = options.label_smoothing;
    Op op("cross_entropy", x, target, options.weight, attribute("ignore_index", options.ignore_index),
          attribute("reduction", options.reduction), attribute("label_smoothing", smoothing));
    const Tensor weights = class_weights(op, x, options.weight);
    if (!(smoothing >= 0 && smoothing <= 1)) op.fail<Error>("label_smoothing must be from 0 to 1, not ", smoothing);
    if (is_floating(target.dtype())) {
        if (target.shape() != x.shape()) {
            op.fail("a floating target holds probabilities, so it must be ", x.shape(), ", not ", target.shape(),
                    "; class indices need to(DType::i64)");
        }
        return op.result(soft_cross_entropy(x, target, weights, options.reduction, smoothing));
    }
    TargetClasses labels(op, x.shape(), target, options.ignore_index);
    if (x.dim() == 2 && !weights.defined() && smoothing == 0) {
        return visit_float(x.dtype(), [&]<class T>(T) {
            return record_cross_entropy<T>(op, x, std::move(labels), options.reduction);
        });
    }
    const Tensor log_probabilities = log_softmax(x, class_dim(x.shape()));
    return op.result(negative_log_likelihood(log_probabilities, labels, weights, options.reduction, smoothing));
}

Tensor nll_loss(const Tensor& x, const Tensor& target, const NllLossOptions& options) {
    Op op("nll_loss", x, target, options.weight, attribute("ignore_index", options.ignore_index),
          attribute("reduction", options.reduction));
    const Tensor weights = class_weights(op, x, options.weight);
    const TargetClasses labels(op, x.shape(), target, options.ignore_index);
    return op.result(negative_log_likelihood(x, labels, weights, options.reduction, 0));
}

}  // namespace spool
