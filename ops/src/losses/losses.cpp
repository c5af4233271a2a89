// Losses that compare element with element.
#include <bit>

#include "losses/kernels/formulas.hpp"
#include "losses/loss_reduction.hpp"
#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

/// Ends `op` with a formula of the prediction, the target and perhaps a weight, reduced in the same node. A batch is
/// the first dimension of the losses, unless `batch` has a shape for it.
Tensor record_losses(Op& op, FormulaName name, std::initializer_list<Tensor*> inputs, Reduction reduction,
                     Constants constants = {.c = 1}, const Shape* batch = nullptr) {
    const Tensor& x = *inputs.begin()[0];
    const Tensor& target = *inputs.begin()[1];
    const Shape shape = broadcast_shapes(op.name(), x.shape(), target.shape());
    if (shape.numel() > std::max(x.numel(), target.numel())) {
        op.fail("an input of ", x.shape(), " and a target of ", target.shape(), " would be compared in all pairs, as ",
                shape, "; give them one shape");
    }
    if (reduction == Reduction::none) return pointwise(op, name(), inputs, constants);
    const double divisor = loss_divisor(reduction, batch ? *batch : shape, shape.numel());
    if (divisor == 0) {
        op.in_parts();
        Tensor none = zeros(shape, x.dtype());
        for (const Tensor* input : inputs) none *= *input;
        return op.result(reduce_losses(none, Reduction::mean));
    }
    // Most of the division comes first, and exactly, so that the sum is in range if the mean is.
    const auto most = static_cast<double>(std::bit_ceil(static_cast<std::uint64_t>(divisor)));
    constants.c /= most;
    return pointwise_sum(op, name(), inputs, constants, divisor / most);
}

/// The loss of each element, and then each sample's own sum or mean.
Tensors losses_of_samples(BatchedCall& b) {
    const Reduction reduction = b["reduction"];
    const Shape shape = broadcast_shapes("loss", b.shape_of(0), b.shape_of(1));
    const auto divisor = [reduction](const Shape& batch) { return loss_divisor(reduction, batch, 1); };
    if (divisor(shape) != divisor(b.shape_of(0))) return {};  // The losses differ in which of the two is their batch.
    b.attribute("reduction") = static_cast<std::int64_t>(Reduction::none);
    for (int i : {0, 1}) b[i] = broadcast_to(b.align(i, shape.rank()), b.batched(shape));
    Tensor losses = std::move(broadcasting(b)[0]);
    if (reduction == Reduction::none) return {losses};
    losses = reshape(std::move(losses), {b.size, shape.numel()});
    if (reduction == Reduction::mean) return {mean(losses, 1)};
    return {reduction == Reduction::sum ? sum(losses, 1) : sum(std::move(losses) / divisor(shape), 1)};
}

template <class... Attributes>
Tensor distance(const Definition& definition, FormulaName name, const Tensor& x, const Tensor& target,
                Reduction reduction, Constants constants, const Attributes&... attributes) {
    auto [a, b] = promote(definition.name, x, target, DType::f32);
    Op op(definition, a, b, attribute("reduction", reduction), attributes...);
    return record_losses(op, name, {&a, &b}, reduction, constants);
}

void require_same_shape(std::string_view op, const Tensor& x, const Tensor& target) {
    if (x.shape() != target.shape())
        fail<ShapeError>(op, ": the input is ", x.shape(), " but the target is ", target.shape());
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
            if (!(p >= 0 && p <= 1)) op.reject<Error>("the ", what, " must be from 0 to 1, not ", p);
        }
    });
}

}  // namespace

const Definition detail::mse_loss_op =
    general_op<[](Call c) { return mse_loss(c[0], c[1], {c["reduction"]}); }>("mse_loss", losses_of_samples);

Tensor mse_loss(const Tensor& x, const Tensor& target, const LossOptions& options) {
    return distance(mse_loss_op, &LossFormulas::squared, x, target, options.reduction, {.c = 1});
}

const Definition detail::l1_loss_op =
    general_op<[](Call c) { return l1_loss(c[0], c[1], {c["reduction"]}); }>("l1_loss", losses_of_samples);

Tensor l1_loss(const Tensor& x, const Tensor& target, const LossOptions& options) {
    return distance(l1_loss_op, &LossFormulas::absolute, x, target, options.reduction, {.c = 1});
}

const Definition detail::huber_loss_op =
    general_op<[](Call c) { return huber_loss(c[0], c[1], {c["reduction"], c["delta"]}); }>("huber_loss",
                                                                                            losses_of_samples);

Tensor huber_loss(const Tensor& x, const Tensor& target, const HuberLossOptions& options) {
    if (!(options.delta > 0)) fail("huber_loss: delta must be positive, not ", options.delta);
    return distance(huber_loss_op, &LossFormulas::huber, x, target, options.reduction, {.a = options.delta, .c = 1},
                    attribute("delta", options.delta));
}

const Definition detail::smooth_l1_loss_op =
    general_op<[](Call c) { return smooth_l1_loss(c[0], c[1], {c["reduction"], c["beta"]}); }>("smooth_l1_loss",
                                                                                               losses_of_samples);

Tensor smooth_l1_loss(const Tensor& x, const Tensor& target, const SmoothL1LossOptions& options) {
    const double beta = options.beta;
    if (!(beta >= 0)) fail("smooth_l1_loss: beta must not be negative, and is ", beta);
    return distance(smooth_l1_loss_op, beta == 0 ? &LossFormulas::absolute : &LossFormulas::huber, x, target,
                    options.reduction, {.a = beta, .c = beta == 0 ? 1 : 1 / beta}, attribute("beta", beta));
}

const Definition detail::binary_cross_entropy_op =
    general_op<[](Call c) { return binary_cross_entropy(c[0], c[1], {c[2], c["reduction"]}); }>(
        "binary_cross_entropy", losses_of_samples, {.checks = true});

Tensor binary_cross_entropy(const Tensor& x, const Tensor& target, const BinaryCrossEntropyOptions& options) {
    require_same_shape(binary_cross_entropy_op.name, x, target);
    auto [p, t] = promote(binary_cross_entropy_op.name, x, target, DType::f32);
    Op op(binary_cross_entropy_op, p, t, options.weight, attribute("reduction", options.reduction));
    require_fit(op, options.weight, x);
    if (options.weight.defined()) {
        op.in_parts();
        Tensor losses = binary_cross_entropy(p, t, {.reduction = Reduction::none});
        return op.result(reduce_losses(weigh(options.weight, std::move(losses)), options.reduction));
    }
    require_probabilities(op, "input", p);
    require_probabilities(op, "target", t);
    return record_losses(op, &LossFormulas::bernoulli, {&p, &t}, options.reduction);
}

const Definition detail::binary_cross_entropy_with_logits_op =
    general_op<[](Call c) { return binary_cross_entropy_with_logits(c[0], c[1], {c[2], c["reduction"], c[3]}); }>(
        "binary_cross_entropy_with_logits", losses_of_samples);

Tensor binary_cross_entropy_with_logits(const Tensor& x, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options) {
    const Definition& definition = binary_cross_entropy_with_logits_op;
    const Tensor& given = options.pos_weight;
    require_same_shape(definition.name, x, target);
    auto [logits, t] =
        promote(definition.name, x, target, given.defined() ? wider(given.dtype(), DType::f32) : DType::f32);
    const Tensor pos_weight = given.defined() ? as_type(given, t.dtype()) : given;
    Tensor w = given.defined() ? pos_weight : scalar(1, t.dtype());
    Op op(definition, logits, t, options.weight, pos_weight, attribute("reduction", options.reduction));
    require_fit(op, options.weight, x);
    require_fit(op, pos_weight, x);
    if (options.weight.defined()) {
        op.in_parts();
        Tensor losses =
            binary_cross_entropy_with_logits(logits, t, {.reduction = Reduction::none, .pos_weight = pos_weight});
        return op.result(reduce_losses(weigh(options.weight, std::move(losses)), options.reduction));
    }
    return record_losses(op, &LossFormulas::logistic, {&logits, &t, &w}, options.reduction);
}

const Definition detail::kl_div_op =
    general_op<[](Call c) { return kl_div(c[0], c[1], {c["reduction"], c["log_target"]}); }>("kl_div",
                                                                                             losses_of_samples);

Tensor kl_div(const Tensor& x, const Tensor& target, const KlDivOptions& options) {
    auto [log_q, p] = promote(kl_div_op.name, x, target, DType::f32);
    Op op(kl_div_op, log_q, p, attribute("reduction", options.reduction), attribute("log_target", options.log_target));
    return record_losses(op, options.log_target ? &LossFormulas::log_divergence : &LossFormulas::divergence,
                         {&log_q, &p}, options.reduction, {.c = 1}, &x.shape());
}

}  // namespace spool
