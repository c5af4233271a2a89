// An outcome that cannot happen has a logarithm of -inf. It is taken out before any product, because a mask afterwards
// would leave 0 * inf in the gradient.
#include "distributions/common.hpp"

namespace spool::distributions {

using namespace detail;

namespace {

Tensor log_of_chance(const Tensor& chance) {
    const Tensor possible = chance > 0;
    return where(possible, log(where(possible, chance, 1)), -unbounded);
}

/// `weight * logarithm`, which is 0 where the weight is.
Tensor weighted_log(const Tensor& weight, const Tensor& logarithm) {
    const Tensor impossible = logarithm == -unbounded;
    return where(impossible & (weight > 0), -unbounded, weight * where(impossible, 0, logarithm));
}

/// One outcome's share in the mean of a logarithm. Where its chance is 0, a finite mask such as the lowest number goes
/// too, since the chance's gradient would overflow.
Tensor expected_log(const Tensor& chance, const Tensor& logarithm) {
    return weighted_log(chance, where(chance == 0, 0, logarithm));
}

Tensor divergence_term(const Tensor& p, const Tensor& log_p, const Tensor& log_q) {
    return expected_log(p, log_p) - expected_log(p, log_q);
}

Tensor with_classes(const Tensor& parameter) {
    if (parameter.dim() == 0 || parameter.size(-1) == 0)
        fail<ShapeError>("Categorical: needs at least one class along the last dimension, not ", parameter.shape());
    return as_floating(parameter);
}

}  // namespace

Bernoulli Bernoulli::from_probs(const Tensor& probs) {
    require_all("Bernoulli", (probs >= 0) & (probs <= 1), "a probability must be from 0 to 1");
    const Tensor one = as_floating(probs);
    return {one, 1 - one, log_of_chance(one), where(probs < 1, log1p(-where(probs < 1, one, 0)), -unbounded)};
}

Bernoulli Bernoulli::from_logits(const Tensor& logits) {
    require_all("Bernoulli", ~isnan(logits), "a logit cannot be NaN");
    const Tensor opposite = -as_floating(logits);
    return {sigmoid(logits), sigmoid(opposite), log_sigmoid(logits), log_sigmoid(opposite)};
}

Tensor Bernoulli::logits() const { return log_one_ - log_zero_; }
Tensor Bernoulli::variance() const { return one_ * zero_; }

Tensor Bernoulli::sample(const Shape& shape, Generator& generator) const {
    return (rand(followed_by(shape, batch_shape()), DType::f64, generator) < one_.detach()).to(one_.dtype());
}

Tensor Bernoulli::log_prob(Operand value) const {
    const Tensor outcome = as_tensor(std::move(value), one_.dtype());
    require_all("Bernoulli", (outcome >= 0) & (outcome <= 1), "a value must be from 0 to 1");
    return weighted_log(outcome, log_one_) + weighted_log(1 - outcome, log_zero_);
}

Tensor Bernoulli::entropy() const { return 0 - expected_log(one_, log_one_) - expected_log(zero_, log_zero_); }

Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q) {
    return divergence_term(p.one_, p.log_one_, q.log_one_) + divergence_term(p.zero_, p.log_zero_, q.log_zero_);
}

Categorical Categorical::from_probs(const Tensor& probs) {
    const Tensor weights = with_classes(probs);
    const Tensor total = sum(weights, -1, keepdim);
    require_all("Categorical", (weights >= 0) & (total > 0) & isfinite(total),
                "probabilities cannot be negative, and each row needs a positive, finite sum");
    return Categorical(log_of_chance(weights) - log(total));
}

Categorical Categorical::from_logits(const Tensor& logits) {
    const Tensor scores = with_classes(logits);
    require_all("Categorical", isfinite(amax(scores.detach(), -1)),
                "a logit cannot be NaN or +inf, and each row needs one that is not -inf");
    return Categorical(log_softmax(scores, -1));
}

Shape Categorical::batch_shape() const { return leading_sizes(logits_.shape(), 1); }
Tensor Categorical::probs() const { return exp(logits_); }

Tensor Categorical::sample(const Shape& shape, Generator& generator) const {
    const Shape whole = followed_by(shape, batch_shape());
    if (whole.numel() == 0) return zeros(whole, DType::i64);
    const Tensor draws = multinomial(exp(logits_.detach()), shape.numel(), true, generator);
    return reshape(transpose(reshape(draws, {-1, shape.numel()})), whole);
}

Tensor Categorical::log_prob(Operand value) const {
    const Tensor given = std::move(value) + 0;
    const Tensor index = as_type(given, DType::i64);
    const std::int64_t classes = logits_.size(-1);
    require_all("Categorical", (index == given) & (index >= 0) & (index < classes),
                text("a value must be a whole number from 0 to ", classes - 1));
    const Shape batch = batch_shape();
    if (index.shape() == batch) return squeeze(gather(logits_, -1, unsqueeze(index, -1)), -1);
    // Logits that were broadcast to each draw would get a gradient of that size.
    broadcast_shapes("Categorical", index.shape(), batch);
    const Tensor places = reshape(arange(batch.numel()) * classes, batch) + index;
    return reshape(index_select(flatten(logits_), 0, flatten(places)), places.shape());
}

Tensor Categorical::entropy() const { return 0 - sum(expected_log(probs(), logits_), -1); }

Tensor kl_divergence(const Categorical& p, const Categorical& q) {
    if (p.logits().size(-1) != q.logits().size(-1))
        fail<ShapeError>("kl_divergence: the classes differ: ", p.logits().shape(), " and ", q.logits().shape());
    return sum(divergence_term(p.probs(), p.logits(), q.logits()), -1);
}

}  // namespace spool::distributions
