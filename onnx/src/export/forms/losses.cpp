// Losses.
#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

Reduction reduction_of(const Call& c) { return static_cast<Reduction>(c.integer("reduction")); }

/// `batchmean` divides by the first size of `batch`, which has that rank.
Expr reduced_losses(Call& c, const Expr& losses, const Expr& batch, std::int64_t rank) {
    const Reduction reduction = reduction_of(c);
    if (reduction == Reduction::none) return losses;
    const Expr total = reduce(reduction == Reduction::mean ? "ReduceMean" : "ReduceSum", losses);
    return reduction != Reduction::batchmean || rank == 0 ? total : total / batch.size(0).to(total.dtype);
}

Expr reduced_losses(Call& c, const Expr& each) { return reduced_losses(c, each, each, std::max(c.rank(0), c.rank(1))); }

/// 0 where the weight is, even for an infinite term. Without a weight, the term itself.
Expr weighed(const Expr& weight, const Expr& term) {
    return weight.writer ? where(weight == 0, 0, weight * term) : term;
}

Expr distance(Call& c) { return node("Abs", {c[0] - c[1]}); }

Expr squared_distance(Call& c) {
    const Expr error = c[0] - c[1];
    return reduced_losses(c, error * error);
}

Expr huber(Call& c, double delta, double factor) {
    const Expr whole = distance(c), near = node("Min", {whole, delta});
    return reduced_losses(c, near * factor * (whole - near * 0.5));
}

Expr smooth_distance(Call& c) {
    const double beta = c.real("beta");
    return beta == 0 ? reduced_losses(c, distance(c)) : huber(c, beta, 1 / beta);
}

/// From what each element costs if its target is 1, and if it is 0.
Expr two_class_losses(Call& c, const Expr& if_true, const Expr& if_false) {
    return reduced_losses(c, weighed(c[2], weighed(c[1], if_true) + weighed(1 - c[1], if_false)));
}

Expr cost_of(const Expr& probability) { return -node("Max", {node("Log", {probability}), -100}); }

Expr of_logits(Call& c) {
    return two_class_losses(c, weighed(c[3], node("Softplus", {-c[0]})), node("Softplus", {c[0]}));
}

Expr divergence(Call& c) {
    const bool is_log = c.flag("log_target");
    const Expr gap = (is_log ? c[1] : node("Log", {c[1]})) - c[0];
    return reduced_losses(c, weighed(is_log ? node("Exp", {c[1]}) : c[1], gap), c[0], c.rank());
}

/// Each sample's loss is the sum over its classes of a share times a negative log-probability.
Expr by_shares(Call& c, bool takes_logits, double smoothing) {
    const std::int64_t axis = c.rank() == 1 ? 0 : 1;
    const bool has_indices = !is_floating(c.dtype(1));
    const DType real = c.working_type();
    const auto by_class = [&](const Expr& x) { return c.has(2) ? x * along(c[2], axis, c.rank()) : x; };
    const Expr classes = c[0].size(axis);
    Expr target = c.given(1).to(has_indices ? DType::i64 : real), counts = 1;
    if (has_indices) {
        if (c.rank(1) < c.rank()) target = unsqueeze(target, {axis});
        counts = (!(target == c.integer("ignore_index"))).to(real);
        target = (target == along(range(classes), axis, c.rank())).to(real) * counts;
    }
    const Expr shares = smoothing > 0 ? target * (1 - smoothing) + counts * (smoothing / classes.to(real)) : target;
    const Expr costs = -(takes_logits ? softmax_along("LogSoftmax", c[0], c.rank(), axis) : c[0]);
    const Expr losses = reduce("ReduceSum", weighed(by_class(shares), costs), {axis});
    if (!has_indices || reduction_of(c) != Reduction::mean) return reduced_losses(c, losses, losses, c.rank() - 1);
    const Expr weight = reduce("ReduceSum", by_class(target));
    return reduce("ReduceSum", losses) / where(weight == 0, 1, weight);
}

Expr class_loss(Call& c, bool takes_logits) {
    const double smoothing = takes_logits ? c.real("label_smoothing") : 0;
    const Reduction reduction = reduction_of(c);
    if (c.opset() < 12 || is_floating(c.dtype(1)) || c.rank() < 2 || smoothing != 0 ||
        reduction == Reduction::batchmean)
        return by_shares(c, takes_logits, smoothing);
    const char* const word = reduction == Reduction::none ? "none" : reduction == Reduction::sum ? "sum" : "mean";
    return node(takes_logits ? "SoftmaxCrossEntropyLoss" : "NegativeLogLikelihoodLoss",
                {c[0], c.given(1).to(DType::i64), c[2]},
                {{"ignore_index", c.integer("ignore_index")}, {"reduction", word}});
}

}  // namespace

Family loss_forms() {
    return {
        {mse_loss_op, squared_distance},
        {l1_loss_op, [](Call& c) { return reduced_losses(c, distance(c)); }},
        {huber_loss_op, [](Call& c) { return huber(c, c.real("delta"), 1); }},
        {smooth_l1_loss_op, smooth_distance},
        {binary_cross_entropy_op, [](Call& c) { return two_class_losses(c, cost_of(c[0]), cost_of(1 - c[0])); }},
        {binary_cross_entropy_with_logits_op, of_logits},
        {kl_div_op, divergence},
        {cross_entropy_op, [](Call& c) { return class_loss(c, true); }},
        {nll_loss_op, [](Call& c) { return class_loss(c, false); }},
    };
}

}  // namespace spool::detail::onnx_export
