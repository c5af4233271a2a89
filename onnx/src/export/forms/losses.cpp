// Losses.
#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

Reduction reduction_of(const Call& c) { return static_cast<Reduction>(c.integer("reduction")); }

/// `batchmean` divides by the first size of `batch`, which has that rank.
Name reduced_losses(Call& c, const Name& losses, const Name& batch, std::int64_t rank) {
    const Reduction reduction = reduction_of(c);
    if (reduction == Reduction::none) return losses;
    const Name total = c.write.reduce(reduction == Reduction::mean ? "ReduceMean" : "ReduceSum", losses, {}, false);
    if (reduction != Reduction::batchmean || rank == 0) return total;
    return c.write("Div", {total, c.write.cast(c.write.size_of(batch, 0), DType::i64, c.working_type())});
}

Name reduced_losses(Call& c, const Name& losses) {
    return reduced_losses(c, losses, losses, std::max(c.rank(0), c.rank(1)));
}

/// 0 where the weight is, even for an infinite term.
Name weighed(Call& c, const Name& weight, const Name& term) {
    return c.write("Where", {c.write("Equal", {weight, c.number(0)}), c.number(0), c.write("Mul", {weight, term})});
}

Name distance(Call& c) { return c.write("Abs", {c.write("Sub", {c[0], c[1]})}); }

Name squared_distance(Call& c) {
    const Name error = c.write("Sub", {c[0], c[1]});
    return reduced_losses(c, c.write("Mul", {error, error}));
}

/// With `m = min(distance, delta)`, it is `m * (distance - m / 2)`.
Name huber(Call& c, double delta, double factor) {
    const Name whole = distance(c);
    const Name near = c.write("Min", {whole, c.number(delta)});
    const Name rest = c.write("Sub", {whole, c.write("Mul", {near, c.number(0.5)})});
    return reduced_losses(c, c.write("Mul", {c.write("Mul", {near, c.number(factor)}), rest}));
}

Name smooth_distance(Call& c) {
    const double beta = c.real("beta");
    return beta == 0 ? reduced_losses(c, distance(c)) : huber(c, beta, 1 / beta);
}

/// From what each element costs if its target is 1, and if it is 0.
Name two_class_losses(Call& c, const Name& if_true, const Name& if_false) {
    const Name first = weighed(c, c[1], if_true);
    const Name losses = c.write("Add", {first, weighed(c, c.write("Sub", {c.number(1), c[1]}), if_false)});
    return reduced_losses(c, c.has(2) ? weighed(c, c[2], losses) : losses);
}

Name of_probabilities(Call& c) {
    const auto cost = [&](const Name& p) {
        return c.write("Neg", {c.write("Max", {c.write("Log", {p}), c.number(-100)})});
    };
    const Name if_true = cost(c[0]);
    return two_class_losses(c, if_true, cost(c.write("Sub", {c.number(1), c[0]})));
}

Name of_logits(Call& c) {
    Name if_true = c.write("Softplus", {c.write("Neg", {c[0]})});
    if (c.has(3)) if_true = weighed(c, c[3], if_true);
    return two_class_losses(c, if_true, c.write("Softplus", {c[0]}));
}

Name divergence(Call& c) {
    const bool is_log = c.flag("log_target");
    const Name gap = c.write("Sub", {is_log ? c[1] : c.write("Log", {c[1]}), c[0]});
    return reduced_losses(c, weighed(c, is_log ? c.write("Exp", {c[1]}) : c[1], gap), c[0], c.rank());
}

/// Each sample's loss is the sum over its classes of a share times a negative log-probability.
Name by_shares(Call& c, bool takes_logits, double smoothing) {
    const std::int64_t axis = c.rank() == 1 ? 0 : 1;
    const bool has_indices = !is_floating(c.dtype(1));
    const auto as_real = [&](const Name& x, DType dtype) { return c.write.cast(x, dtype, c.working_type()); };
    const auto by_class = [&](const Name& x) {
        return c.has(2) ? c.write("Mul", {x, c.write.along(c[2], axis, c.rank())}) : x;
    };
    const Name classes = c.write.size_of(c[0], axis);
    Name target = has_indices ? c.input_as(1, DType::i64) : c[1];
    Name counts = c.number(1);
    if (has_indices) {
        if (c.rank(1) < c.rank()) target = c.write.unsqueeze(target, {axis});
        const Name is_ignored = c.write("Equal", {target, c.write.number(c.integer("ignore_index"), DType::i64)});
        counts = as_real(c.write("Not", {is_ignored}), DType::boolean);
        const Name hits = c.write("Equal", {target, c.write.along(c.write.range(classes), axis, c.rank())});
        target = c.write("Mul", {as_real(hits, DType::boolean), counts});
    }
    Name shares = target;
    if (smoothing > 0) {
        const Name even = c.write("Mul", {counts, c.write("Div", {c.number(smoothing), as_real(classes, DType::i64)})});
        shares = c.write("Add", {c.write("Mul", {target, c.number(1 - smoothing)}), even});
    }
    const Name costs = c.write("Neg", {takes_logits ? softmax_along(c, "LogSoftmax", c[0], c.rank(), axis) : c[0]});
    const Name losses = c.write.reduce("ReduceSum", weighed(c, by_class(shares), costs), {axis}, false);
    if (!has_indices || reduction_of(c) != Reduction::mean) return reduced_losses(c, losses, losses, c.rank() - 1);
    const Name weight = c.write.reduce("ReduceSum", by_class(target), {}, false);
    const Name divisor = c.write("Where", {c.write("Equal", {weight, c.number(0)}), c.number(1), weight});
    return c.write("Div", {c.write.reduce("ReduceSum", losses, {}, false), divisor});
}

Name class_loss(Call& c, bool takes_logits) {
    const double smoothing = takes_logits ? c.real("label_smoothing") : 0;
    const Reduction reduction = reduction_of(c);
    if (c.opset() < 12 || is_floating(c.dtype(1)) || c.rank() < 2 || smoothing != 0 ||
        reduction == Reduction::batchmean)
        return by_shares(c, takes_logits, smoothing);
    const char* const word = reduction == Reduction::none ? "none" : reduction == Reduction::sum ? "sum" : "mean";
    return c.write(takes_logits ? "SoftmaxCrossEntropyLoss" : "NegativeLogLikelihoodLoss",
                   {c[0], c.input_as(1, DType::i64), c[2]},
                   {{"ignore_index", c.integer("ignore_index")}, {"reduction", std::string(word)}});
}

}  // namespace

Family loss_forms() {
    return {
        {mse_loss_op, squared_distance},
        {l1_loss_op, [](Call& c) { return reduced_losses(c, distance(c)); }},
        {huber_loss_op, [](Call& c) { return huber(c, c.real("delta"), 1); }},
        {smooth_l1_loss_op, smooth_distance},
        {binary_cross_entropy_op, of_probabilities},
        {binary_cross_entropy_with_logits_op, of_logits},
        {kl_div_op, divergence},
        {cross_entropy_op, [](Call& c) { return class_loss(c, true); }},
        {nll_loss_op, [](Call& c) { return class_loss(c, false); }},
    };
}

}  // namespace spool::detail::onnx_export
