// Losses that compare element with element.
#include <cmath>
#include <spool/detail/layout.hpp>
#include <spool/detail/map.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/promote.hpp>
#include <spool/detail/reduce.hpp>
#include <spool/factories.hpp>
#include <spool/ops/activations.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/math.hpp>
#include <spool/ops/piecewise.hpp>
#include <spool/ops/special.hpp>

#include "losses/loss_reduction.hpp"

namespace spool {

using namespace detail;

namespace {

Tensor error_of(const Op& op, const Tensor& x, const Tensor& target) {
    auto [a, b] = promote(op.name(), x, target, DType::f32);
    return std::move(a) - std::move(b);
}

Tensor huber(const Tensor& error, double delta) {
    const Tensor size = abs(error);
    return where(size < delta, square(error) * 0.5, (size - delta / 2) * delta);
}

/// The derivative of the squared error by `own`: `factor * g * (own - other)`.
auto squared_error_slope(const Tensor& own, const Tensor& other, double factor) {
    return [own, other, factor](const Tensor& g) {
        if (grad_enabled() || g.dim() > 0) return (own - other) * g * factor;
        const double scale = g.item() * factor;
        return map_floats([scale]<class T>(T a, T b) { return (a - b) * static_cast<T>(scale); }, own, other);
    };
}

void require_same_shape(const Op& op, const Tensor& x, const Tensor& target) {
    if (x.shape() != target.shape()) op.fail("the input is ", x.shape(), " but the target is ", target.shape());
}

/// `losses` times an optional weight, which may not make them larger.
Tensor weighted(const Op& op, Tensor losses, const Tensor& weight) {
    if (!weight.defined()) return losses;
    if (!broadcasts_to(weight.shape(), losses.shape())) {
        op.fail("a weight of ", weight.shape(), " does not broadcast to the input, ", losses.shape());
    }
    return std::move(losses) * weight;
}

void require_probabilities(const Op& op, const char* what, const Tensor& x) {
    const Tensor values = packed(x);
    visit_float(x.dtype(), [&]<class T>(T) {
        for (const T p : values.data<T>()) {
            if (!(p >= 0 && p <= 1)) op.fail<Error>("the ", what, " must be from 0 to 1, not ", p);
        }
    });
}

/// `-(t log p + (1 - t) log(1 - p))`. Its derivative by `p` still pulls where the logarithms are cut off.
Tensor bernoulli_losses(const Tensor& p, const Tensor& t) {
    Op op("bernoulli_losses", p, t);
    const auto cut = [](const Tensor& logarithm) { return clamp(logarithm, -100); };
    const Tensor q = p.detach();
    const Tensor truth = t.detach();
    return record(op, (truth - 1) * cut(log1p(-q)) - truth * cut(log(q)),
                  wrt(p, [p, t](const Tensor& g) { return g * (p - t) / clamp(p * (1 - p), 1e-12F); }),
                  wrt(t, [p](const Tensor& g) { return -g * logit(p); }));
}

}  // namespace

Tensor mse_loss(const Tensor& x, const Tensor& target, const LossOptions& options) {
    Op op("mse_loss", x, target, attribute("reduction", options.reduction));
    const auto [a, b] = promote(op.name(), x, target, DType::f32);
    Tensor value = map_floats([](auto p, auto q) { return p - q; }, a, b);
    const double divisor = loss_divisor(options.reduction, value.shape(), value.numel());
    value = options.reduction == Reduction::none ? square(std::move(value))
                                                 : scalar(sum_of_squares(value) / divisor, a.dtype());
    return record(op, std::move(value), wrt(a, squared_error_slope(a, b, 2 / divisor)),
                  wrt(b, squared_error_slope(b, a, 2 / divisor)));
}

Tensor l1_loss(const Tensor& x, const Tensor& target, const LossOptions& options) {
    Op op("l1_loss", x, target, attribute("reduction", options.reduction));
    return op.result(reduce_losses(abs(error_of(op, x, target)), options.reduction));
}

Tensor huber_loss(const Tensor& x, const Tensor& target, const HuberLossOptions& options) {
    Op op("huber_loss", x, target, attribute("reduction", options.reduction), attribute("delta", options.delta));
    if (!(options.delta > 0)) op.fail<Error>("delta must be positive, not ", options.delta);
    return op.result(reduce_losses(huber(error_of(op, x, target), options.delta), options.reduction));
}

Tensor smooth_l1_loss(const Tensor& x, const Tensor& target, const SmoothL1LossOptions& options) {
    const double beta = options.beta;
    Op op("smooth_l1_loss", x, target, attribute("reduction", options.reduction), attribute("beta", beta));
    if (!(beta >= 0)) op.fail<Error>("beta must not be negative, and is ", beta);
    const Tensor error = error_of(op, x, target);
    return op.result(reduce_losses(beta == 0 ? abs(error) : huber(error, beta) / beta, options.reduction));
}

Tensor binary_cross_entropy(const Tensor& x, const Tensor& target, const BinaryCrossEntropyOptions& options) {
    Op op("binary_cross_entropy", x, target, options.weight, attribute("reduction", options.reduction));
    require_same_shape(op, x, target);
    const auto [p, t] = promote(op.name(), x, target, DType::f32);
    require_probabilities(op, "input", p);
    require_probabilities(op, "target", t);
    return op.result(reduce_losses(weighted(op, bernoulli_losses(p, t), options.weight), options.reduction));
}

Tensor binary_cross_entropy_with_logits(const Tensor& x, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options) {
    Op op("binary_cross_entropy_with_logits", x, target, options.weight, options.pos_weight,
          attribute("reduction", options.reduction));
    require_same_shape(op, x, target);
    const auto [logits, t] = promote(op.name(), x, target, DType::f32);
    Tensor losses = (t - 1) * log_sigmoid(-logits) - weighted(op, t, options.pos_weight) * log_sigmoid(logits);
    return op.result(reduce_losses(weighted(op, std::move(losses), options.weight), options.reduction));
}

Tensor kl_div(const Tensor& x, const Tensor& target, const KlDivOptions& options) {
    Op op("kl_div", x, target, attribute("reduction", options.reduction), attribute("log_target", options.log_target));
    const auto [log_q, p] = promote(op.name(), x, target, DType::f32);
    const Tensor losses = options.log_target ? exp(p) * (p - log_q) : xlogy(p, p) - p * log_q;
    if (options.reduction != Reduction::batchmean) return op.result(reduce_losses(losses, options.reduction));
    return op.result(sum(losses) / loss_divisor(options.reduction, x.shape(), 0));  // The batch is the input's.
}

}  // namespace spool
