// Losses over several classes: cross-entropy and the negative log-likelihood. A label is a checked class index, or
// `nowhere` for a sample that is ignored.
#include <spool/detail/map.hpp>
#include <spool/ops/softmax.hpp>

#include "losses/kernels/formulas.hpp"
#include "losses/loss_reduction.hpp"
#include "support/common.hpp"
#include "support/kernels/softmax.hpp"
#include "support/selection.hpp"

namespace spool {

using namespace detail;

namespace {

std::int64_t class_dim(const Shape& scores) { return scores.rank() == 1 ? 0 : 1; }

Tensor checked_labels(const Tensor& target, OpName loss, std::int64_t classes, std::int64_t ignored) {
    static constexpr Definition definition =
        elementwise_op<[](Call c) { return checked_labels(c[0], c.state<OpName>(), c["classes"], c["ignore_index"]); }>(
            "check_targets", {.checks = true});
    Op op(definition, target, with_state(loss), attribute("classes", classes), attribute("ignore_index", ignored));
    const auto label_of = [&op, loss, classes, ignored](std::int64_t index) {
        if (index >= 0 && index < classes) return index == ignored ? nowhere : index;
        if (index == ignored || op.stands_in()) return nowhere;
        fail<ShapeError>(loss, ": target ", index, " is out of range for ", classes, " classes");
    };
    return op.result(map_same<std::int64_t>(label_of, target));
}

/// For scores of [classes] or [batch, classes, ...].
Tensor labels_for(const Op& op, const Shape& scores, const Tensor& target, std::int64_t ignored) {
    if (target.dtype() != DType::i64 && target.dtype() != DType::u8) {
        op.fail<Error>("class indices must be integers, not ", target.dtype());
    }
    Shape samples = scores;
    samples.erase(class_dim(scores));
    Tensor indices = as_type(target, DType::i64);
    if (samples.empty() && target.shape() == Shape{1}) indices = reshape(indices, {});
    if (indices.shape() != samples)
        op.fail("scores of ", scores, " need targets of ", samples, ", not ", target.shape());
    return checked_labels(indices, op.name(), scores[class_dim(scores)], ignored);
}

/// Each sample's score for its own class.
Selection own_scores(const Tensor& x, const Tensor& labels) {
    return {x.shape(), labels.shape(), Around(x.shape(), class_dim(x.shape())), contiguous(labels), true};
}

/// Calls `visit(sample, offset)` for each sample that counts, with the place of its class among contiguous scores.
template <class Visit>
void for_each_label(const Tensor& x, const Tensor& labels, const Visit& visit) {
    const Around layout(x.shape(), class_dim(x.shape()));
    const std::int64_t* const label = raw<std::int64_t>(labels);
    for (std::int64_t outer = 0, sample = 0; outer < layout.outer; ++outer) {
        for (std::int64_t i = 0; i < layout.inner; ++i, ++sample) {
            if (label[sample] != nowhere) visit(sample, (outer * layout.size + label[sample]) * layout.inner + i);
        }
    }
}

/// What the sum of the losses is divided by. With every sample ignored, that of a mean is 1, so that the loss is 0.
double divisor_for(const Tensor& labels, Reduction reduction) {
    const std::int64_t counted = labels.numel() - std::ranges::count(labels.data<std::int64_t>(), nowhere);
    return loss_divisor(reduction, labels.shape(), std::max<std::int64_t>(counted, 1));
}

/// `losses` over that, in ops.
Tensor shares_of(Tensor losses, const Tensor& labels, Reduction reduction) {
    const DType dtype = losses.dtype();
    if (reduction == Reduction::mean) return std::move(losses) / clamp(sum(labels != nowhere).to(dtype), 1);
    return std::move(losses) / loss_divisor(reduction, labels.shape(), 1);
}

/// The derivative of cross-entropy: `g * (softmax(x) - one_hot(labels)) / divisor`.
Tensor plain_gradient(const Tensor& x, const Tensor& labels, const Tensor& g, Reduction reduction) {
    const std::int64_t dim = class_dim(x.shape());
    const Tensor shares = where(labels != nowhere, shares_of(g, labels, reduction), 0);
    const Tensor factors = unsqueeze(shares, dim);
    // A sample that nothing uses gets no gradient, even if its scores have no softmax.
    const Tensor unused = logical_and(factors == 0, logical_not(isfinite(amax(x.detach(), dim, keepdim))));
    return add_at(softmax(where(unused, 0, x), dim) * where(unused, 0, factors), own_scores(x, labels), -shares);
}

/// The same from the two parts of each sample's `logsumexp`.
Tensor fused_gradient(const Tensor& x, const Tensor& labels, const Tensor& g, const Tensor& shift, const Tensor& rest,
                      Reduction reduction) {
    static constexpr Definition definition = fused_op<fused_gradient, plain_gradient>("cross_entropy_backward");
    Op op(definition, x, labels, g, shift, rest, attribute("reduction", reduction));
    const Tensor given = packed(g), classes = packed(labels), shares = zeros(labels.shape(), x.dtype());
    const double divisor = divisor_for(classes, reduction);
    return op.result(visit_float(x.dtype(), [&]<class T>(T) {
        T* const share = raw_mut<T>(shares);
        for_each_label(x, classes, [&, from = raw<T>(given)](std::int64_t sample, std::int64_t /*at*/) {
            share[sample] = static_cast<T>(from[g.dim() == 0 ? 0 : sample] / divisor);
        });
        Tensor dx = LogSumExp(Lines(x.shape(), class_dim(x.shape())), shift, rest).scaled_softmax(x, shares);
        for_each_label(x, classes, [share, to = raw_mut<T>(dx)](auto sample, auto at) { to[at] -= share[sample]; });
        return dx;
    }));
}

/// The loss of each label, and then each sample's own sum or mean.
Tensors cross_entropies(BatchedCall& b) {
    const Reduction reduction = b["reduction"];
    const Shape rows{b.size, b.shape_of(1).numel()};
    const Tensor labels = b.is_mapped(1) ? shaped(b[1], rows) : shaped(b[1], {1, rows[1]});
    b.attribute("reduction") = static_cast<std::int64_t>(Reduction::none);
    // Scores of [batch, classes, ...] and their labels take the samples into their batch. Lone scores make one.
    Tensors outputs = b.shape_of(1).empty() ? spreading(b) : folding(b, {0, 0}, {0, 0, 0});
    if (reduction == Reduction::none) return outputs;
    const Tensor losses = shaped(std::move(outputs[0]), rows);
    const Tensor divisor = reduction == Reduction::mean
                               ? clamp(sum(labels != nowhere, 1, keepdim), 1)
                               : scalar(loss_divisor(reduction, b.shape_of(1), 1), losses.dtype());
    outputs[0] = sum(losses / divisor, 1);
    return outputs;
}

/// The common case in one node, and without a tensor of probabilities. The notes are the parts of `logsumexp`.
std::array<Tensor, 3> fused_cross_entropy(const Tensor& x, const Tensor& labels, Reduction reduction) {
    static constexpr Definition definition = general_op<fused_cross_entropy>("softmax_loss", cross_entropies);
    Op op(definition, x, labels, attribute("reduction", reduction));
    const Tensor logits = packed(x), classes = packed(labels);
    LogSumExp totals(logits, Lines(x.shape(), class_dim(x.shape())));
    const double divisor = divisor_for(classes, reduction);
    Tensor losses = reduction == Reduction::none ? zeros(labels.shape(), x.dtype()) : Tensor();
    double total = 0;
    visit_float(x.dtype(), [&]<class T>(T) {
        const T *const scores = raw<T>(logits), *const shift = raw<T>(totals.shift), *const rest = raw<T>(totals.rest);
        for_each_label(x, classes, [&, each = raw_or_null<T>(losses)](std::int64_t sample, std::int64_t at) {
            const double loss = (double{shift[sample]} - scores[at]) + rest[sample];
            total += loss / divisor;
            if (each) each[sample] = static_cast<T>(loss);
        });
    });
    if (!losses.defined()) losses = scalar(total, x.dtype());
    op.note(totals.shift, totals.rest);
    auto derivative = [x, labels, reduction, shift = totals.shift, rest = totals.rest](const Tensor& g) {
        return grad_enabled() ? plain_gradient(x, labels, g, reduction)
                              : fused_gradient(x, labels, g, shift, rest, reduction);
    };
    return {record(op.as("cross_entropy"), std::move(losses), wrt(x, std::move(derivative))), totals.shift,
            totals.rest};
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
    return reshape(as_type(weight, x.dtype()), followed_by(weight.shape(), Shape::filled(x.dim() - dim - 1, 1)));
}

/// Each sample's `-sum(shares * log_softmax(x))`.
Tensor soft_losses(const Tensor& x, const Tensor& shares) {
    const std::int64_t dim = class_dim(x.shape());
    return -sum(weigh(shares, log_softmax(x, dim)), dim);
}

/// Weighs each sample's loss by its class, and reduces them with the losses of a smoothed target, if there are any.
Tensor reduce_weighted(Tensor losses, const Tensor& smoothed, const Tensor& labels, const Tensor& weight,
                       Reduction reduction) {
    Tensor sample_weights;
    if (weight.defined() && !weight.empty()) {
        sample_weights = take_at(as_type(weight, losses.dtype()), Selection::elements(weight.shape(), labels));
        losses = weigh(sample_weights, std::move(losses));
    }
    if (smoothed.defined()) losses += smoothed;
    if (reduction != Reduction::mean || losses.empty()) return reduce_losses(std::move(losses), reduction);
    if (!sample_weights.defined()) return sum(shares_of(std::move(losses), labels, reduction));
    // If no sample has any weight, the loss is 0, as it is if all are ignored.
    const Tensor loss = mean(losses);
    const Tensor total = mean(sample_weights);
    return loss / where(logical_and(total == 0, loss == 0), 1, total);
}

}  // namespace

const Definition detail::cross_entropy_op{"cross_entropy"};

Tensor cross_entropy(const Tensor& x, const Tensor& target, const CrossEntropyOptions& options) {
    if (is_bf16(x) || is_bf16(target)) return cross_entropy(widen(x), widen(target), options);
    const double smoothing = options.label_smoothing;
    Op op(cross_entropy_op, x, target, options.weight, attribute("ignore_index", options.ignore_index),
          attribute("reduction", options.reduction), attribute("label_smoothing", smoothing));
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
    const Tensor labels = labels_for(op, x.shape(), target, options.ignore_index);
    if (x.empty()) return op.result(reduce_weighted(sum(x, dim), {}, labels, options.weight, options.reduction));
    if (!weights.defined() && smoothing == 0) return op.result(fused_cross_entropy(x, labels, options.reduction)[0]);
    Tensor losses = fused_cross_entropy(x, labels, Reduction::none)[0];
    Tensor smoothed;
    if (smoothing > 0) {
        losses = weigh(scalar(1 - smoothing, x.dtype()), std::move(losses));
        const Tensor shares = unsqueeze(labels != nowhere, dim).to(x.dtype()) * even_share;
        smoothed = soft_losses(x, weights.defined() ? weigh(shares, weights) : shares);
    }
    return op.result(reduce_weighted(std::move(losses), smoothed, labels, options.weight, options.reduction));
}

const Definition detail::nll_loss_op{"nll_loss"};

Tensor nll_loss(const Tensor& x, const Tensor& target, const NllLossOptions& options) {
    if (is_bf16(x)) return nll_loss(widen(x), target, options);
    Op op(nll_loss_op, x, target, options.weight, attribute("ignore_index", options.ignore_index),
          attribute("reduction", options.reduction));
    class_weights(op, x, options.weight);
    const Tensor labels = labels_for(op, x.shape(), target, options.ignore_index);
    return op.result(
        reduce_weighted(-take_at(x, own_scores(x, labels)), {}, labels, options.weight, options.reduction));
}

}  // namespace spool
