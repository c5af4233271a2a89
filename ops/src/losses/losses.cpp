// Losses that compare element with element.
#include <bit>
#include <spool/detail/layout.hpp>
#include <spool/detail/promote.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/visit.hpp>
#include <spool/factories.hpp>

#include "losses/kernels/formulas.hpp"
#include "losses/loss_reduction.hpp"

namespace spool {

using namespace detail;

namespace {

/// Ends `op` with a formula of the prediction, the target and perhaps a weight, reduced in the same node. A batch is
/// the first dimension of the losses, unless `batch` has a shape for it.
Tensor record_losses(Op& op, LossName name, std::initializer_list<Tensor*> inputs, Reduction reduction,
                     Constants constants = {.c = 1}, const Shape* batch = nullptr) {
    const Tensor& x = *inputs.begin()[0];
    const Tensor& target = *inputs.begin()[1];
    const Shape shape = broadcast_shapes(op.name(), x.shape(), target.shape());
    if (shape.numel() > std::max(x.numel(), target.numel())) {
        op.fail("an input of ", x.shape(), " and a target of ", target.shape(), " would be compared in all pairs, as ",
                shape, "; give them one shape");
    }
    if (reduction == Reduction::none) return pointwise(op, loss_formula(name), inputs, constants);
    const double divisor = loss_divisor(reduction, batch ? *batch : shape, shape.numel());
    if (divisor == 0) {
        Tensor none = zeros(shape, x.dtype());
        for (const Tensor* input : inputs) none *= *input;
        return op.result(reduce_losses(none, Reduction::mean));
    }
    // Most of the division comes first, and exactly, so that the sum is in range if the mean is.
    const auto most = static_cast<double>(std::bit_ceil(static_cast<std::uint64_t>(divisor)));
    constants.c /= most;
    return pointwise_sum(op, loss_formula(name), inputs, constants, divisor / most);
}

Tensor record_distance(Op& op, LossName name, const Tensor& x, const Tensor& target, Reduction reduction,
                       Constants constants = {.c = 1}) {
    auto [a, b] = promote(op.name(), x, target, DType::f32);
    return record_losses(op, name, {&a, &b}, reduction, constants);
}

void require_same_shape(const Op& op, const Tensor& x, const Tensor& target) {
    if (x.shape() != target.shape()) op.fail("the input is ", x.shape(), " but the target is ", target.shape());
}

/// An optional weight may not make the losses larger.
void require_fit(const Op& op, const Tensor& weight, const Tensor& x) {
    if (weight.defined() && !broadcasts_to(weight.shape(), x.shape())) {
        op.fail("a weight of ", weight.shape(), " does not broadcast to the input, ", x.shape());
    }
}

void require_probabilities(const Op& op, const char* what, const Tensor& x) {
    const Tensor values = packed(x);
    visit_float(x.dtype(), [&]<class T>(T) {
        for (const T p : values.data<T>()) {
            if (!(p >= 0 && p <= 1)) op.fail<Error>("the ", what, " must be from 0 to 1, not ", p);
        }
    });
}

}  // namespace

Tensor mse_loss(const Tensor& x, const Tensor& target, const LossOptions& options) {
    Op op("mse_loss", x, target, attribute("reduction", options.reduction),
          general_op<[](Call c) { return mse_loss(c[0], c[1], {c["reduction"]}); }>);
    return record_distance(op, &LossFormulas::squared, x, target, options.reduction);
}

Tensor l1_loss(const Tensor& x, const Tensor& target, const LossOptions& options) {
    Op op("l1_loss", x, target, attribute("reduction", options.reduction),
          general_op<[](Call c) { return l1_loss(c[0], c[1], {c["reduction"]}); }>);
    return record_distance(op, &LossFormulas::absolute, x, target, options.reduction);
}

Tensor huber_loss(const Tensor& x, const Tensor& target, const HuberLossOptions& options) {
    Op op("huber_loss", x, target, attribute("reduction", options.reduction), attribute("delta", options.delta),
          general_op<[](Call c) { return huber_loss(c[0], c[1], {c["reduction"], c["delta"]}); }>);
    if (!(options.delta > 0)) op.fail<Error>("delta must be positive, not ", options.delta);
    return record_distance(op, &LossFormulas::huber, x, target, options.reduction, {.a = options.delta, .c = 1});
}

Tensor smooth_l1_loss(const Tensor& x, const Tensor& target, const SmoothL1LossOptions& options) {
    const double beta = options.beta;
    Op op("smooth_l1_loss", x, target, attribute("reduction", options.reduction), attribute("beta", beta),
          general_op<[](Call c) { return smooth_l1_loss(c[0], c[1], {c["reduction"], c["beta"]}); }>);
    if (!(beta >= 0)) op.fail<Error>("beta must not be negative, and is ", beta);
    if (beta == 0) return record_distance(op, &LossFormulas::absolute, x, target, options.reduction);
    return record_distance(op, &LossFormulas::huber, x, target, options.reduction, {.a = beta, .c = 1 / beta});
}

Tensor binary_cross_entropy(const Tensor& x, const Tensor& target, const BinaryCrossEntropyOptions& options) {
    Op op("binary_cross_entropy", x, target, options.weight, attribute("reduction", options.reduction),
          general_op<[](Call c) { return binary_cross_entropy(c[0], c[1], {c[2], c["reduction"]}); }>);
    require_same_shape(op, x, target);
    require_fit(op, options.weight, x);
    if (options.weight.defined()) {
        Tensor losses = binary_cross_entropy(x, target, {.reduction = Reduction::none});
        return op.result(reduce_losses(weigh(options.weight, std::move(losses)), options.reduction));
    }
    auto [p, t] = promote(op.name(), x, target, DType::f32);
    require_probabilities(op, "input", p);
    require_probabilities(op, "target", t);
    return record_losses(op, &LossFormulas::bernoulli, {&p, &t}, options.reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& x, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options) {
    const Tensor& pos_weight = options.pos_weight;
    Op op(
        "binary_cross_entropy_with_logits", x, target, options.weight, pos_weight,
        attribute("reduction", options.reduction),
        general_op<[](Call c) { return binary_cross_entropy_with_logits(c[0], c[1], {c[2], c["reduction"], c[3]}); }>);
    require_same_shape(op, x, target);
    require_fit(op, options.weight, x);
    require_fit(op, pos_weight, x);
    if (options.weight.defined()) {
        Tensor losses =
            binary_cross_entropy_with_logits(x, target, {.reduction = Reduction::none, .pos_weight = pos_weight});
        return op.result(reduce_losses(weigh(options.weight, std::move(losses)), options.reduction));
    }
    const DType least = pos_weight.defined() ? wider(pos_weight.dtype(), DType::f32) : DType::f32;
    auto [logits, t] = promote(op.name(), x, target, least);
    Tensor w = pos_weight.defined() ? as_type(pos_weight, t.dtype()) : scalar(1, t.dtype());
    return record_losses(op, &LossFormulas::logistic, {&logits, &t, &w}, options.reduction);
}

Tensor kl_div(const Tensor& x, const Tensor& target, const KlDivOptions& options) {
    Op op("kl_div", x, target, attribute("reduction", options.reduction), attribute("log_target", options.log_target),
          general_op<[](Call c) { return kl_div(c[0], c[1], {c["reduction"], c["log_target"]}); }>);
    auto [log_q, p] = promote(op.name(), x, target, DType::f32);
    return record_losses(op, options.log_target ? &LossFormulas::log_divergence : &LossFormulas::divergence,
                         {&log_q, &p}, options.reduction, {.c = 1}, &x.shape());
}

}  // namespace spool
