// Probability distributions whose parameters are tensors, so that gradients flow through them.
//
//     const distributions::Normal posterior(mean, exp(log_deviation));
//     const Tensor z = posterior.rsample();
//     const Tensor penalty = sum(kl_divergence(posterior, distributions::Normal(0, 1)));
//
// The parameters broadcast to a batch of distributions. A draw has the shape that was asked for, then the batch's, then
// that of one event. `log_prob` broadcasts its argument against the batch. `sample` has no history, and `rsample`
// is differentiable in the parameters. A distribution keeps the values that it was made from, so make it anew in each
// step.
#pragma once

#include <spool/grad_mode.hpp>
#include <spool/operand.hpp>
#include <spool/random.hpp>

namespace spool::distributions {

/// The base of the distributions that have an `rsample`.
template <class Self>
class Reparameterized {
public:
    /// The shape of the batch.
    [[nodiscard]] const Shape& batch_shape() const { return batch_shape_; }
    /// Draws, without history.
    [[nodiscard]] Tensor sample(const Shape& shape = {}, Generator& generator = default_generator()) const {
        const NoGrad no_grad;
        return static_cast<const Self&>(*this).rsample(shape, generator);
    }

private:
    friend Self;
    Shape batch_shape_;
};

/// The Gaussian with mean `loc`.
class Normal : public Reparameterized<Normal> {
public:
    /// `scale` is the standard deviation, and is positive.
    Normal(Operand loc, Operand scale);

    /// The expected value of a draw.
    [[nodiscard]] Tensor mean() const;
    /// The standard deviation, in the batch's shape.
    [[nodiscard]] Tensor stddev() const;
    /// The variance of each element of a draw.
    [[nodiscard]] Tensor variance() const;

    /// Draws, differentiably in the parameters.
    [[nodiscard]] Tensor rsample(const Shape& shape = {}, Generator& generator = default_generator()) const;
    /// The logarithm of the density, or of the probability, at `value`.
    [[nodiscard]] Tensor log_prob(Operand value) const;
    /// In nats, for each of the batch.
    [[nodiscard]] Tensor entropy() const;

private:
    Tensor loc_;
    Tensor scale_;
};

/// A Gaussian with a full covariance. An event is a vector, along the last dimension of `loc`.
class MultivariateNormal : public Reparameterized<MultivariateNormal> {
public:
    /// The matrices are symmetric and positive definite.
    MultivariateNormal(const Tensor& loc, const Tensor& covariance_matrix);
    /// From the inverse of the covariance.
    static MultivariateNormal from_precision(const Tensor& loc, const Tensor& precision_matrix);
    /// From the covariance's Cholesky factor, of which only the lower triangle is read. Its diagonal is positive.
    static MultivariateNormal from_scale_tril(const Tensor& loc, const Tensor& scale_tril);

    /// The shape of one draw from one distribution.
    [[nodiscard]] Shape event_shape() const { return {loc_.size(-1)}; }
    /// The expected value of a draw.
    [[nodiscard]] Tensor mean() const;
    /// The variance of each element of a draw.
    [[nodiscard]] Tensor variance() const;
    /// The covariance's Cholesky factor, with the batch dimensions that the matrix was given with.
    [[nodiscard]] const Tensor& scale_tril() const { return factor_; }
    /// The covariance, with the same batch dimensions.
    [[nodiscard]] Tensor covariance_matrix() const;

    /// Draws, differentiably in the parameters.
    [[nodiscard]] Tensor rsample(const Shape& shape = {}, Generator& generator = default_generator()) const;
    /// The logarithm of the density, or of the probability, at `value`.
    [[nodiscard]] Tensor log_prob(const Tensor& value) const;
    /// In nats, for each of the batch.
    [[nodiscard]] Tensor entropy() const;

private:
    MultivariateNormal() = default;
    void assign(const Tensor& loc, const Tensor& factor);

    Tensor loc_;
    Tensor factor_;
};

/// The even distribution on [low, high).
class Uniform : public Reparameterized<Uniform> {
public:
    Uniform(Operand low, Operand high);

    /// The least value that can be drawn.
    [[nodiscard]] const Tensor& low() const { return low_; }
    /// The bound that no draw reaches.
    [[nodiscard]] const Tensor& high() const { return high_; }
    /// The expected value of a draw.
    [[nodiscard]] Tensor mean() const;
    /// The variance of each element of a draw.
    [[nodiscard]] Tensor variance() const;

    /// Draws, differentiably in the parameters.
    [[nodiscard]] Tensor rsample(const Shape& shape = {}, Generator& generator = default_generator()) const;
    /// The logarithm of the density, which is `-inf` outside the range.
    [[nodiscard]] Tensor log_prob(Operand value) const;
    /// In nats, for each of the batch.
    [[nodiscard]] Tensor entropy() const;

private:
    Tensor low_;
    Tensor high_;
};

/// Draws are 1 or 0, in the type of the parameter. Probabilities of 0 and 1, and infinite logits, are exact.
class Bernoulli {
public:
    /// From the probability of a 1.
    static Bernoulli from_probs(const Tensor& probs);
    /// From the log-odds of a 1.
    static Bernoulli from_logits(const Tensor& logits);

    /// The shape of the batch.
    [[nodiscard]] const Shape& batch_shape() const { return one_.shape(); }
    /// The probability of a 1.
    [[nodiscard]] const Tensor& probs() const { return one_; }
    /// The log-odds of a 1.
    [[nodiscard]] Tensor logits() const;
    /// The expected value of a draw.
    [[nodiscard]] Tensor mean() const { return one_; }
    /// The variance of each element of a draw.
    [[nodiscard]] Tensor variance() const;

    /// Draws, without history.
    [[nodiscard]] Tensor sample(const Shape& shape = {}, Generator& generator = default_generator()) const;
    /// The logarithm of the probability. A value between 0 and 1 mixes the two logarithms, as a cross-entropy does.
    [[nodiscard]] Tensor log_prob(Operand value) const;
    /// In nats, for each of the batch.
    [[nodiscard]] Tensor entropy() const;

private:
    friend Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q);
    Bernoulli(Tensor one, Tensor zero, Tensor log_one, Tensor log_zero)
        : one_(std::move(one)), zero_(std::move(zero)), log_one_(std::move(log_one)), log_zero_(std::move(log_zero)) {}

    // Each outcome's probability and its logarithm. Derived from each other, the small ones would lose their digits.
    Tensor one_, zero_, log_one_, log_zero_;
};

/// Draws are `i64` indices along the parameter's last dimension. A logit of `-inf`, or a probability of 0, masks its
/// class: that is never drawn, and adds nothing to an entropy, a divergence or their gradients.
class Categorical {
public:
    /// From weights. Each row is divided by its sum.
    static Categorical from_probs(const Tensor& probs);
    /// From scores that need not be normalized.
    static Categorical from_logits(const Tensor& logits);

    /// The shape of the batch.
    [[nodiscard]] Shape batch_shape() const;
    /// The probability of each class.
    [[nodiscard]] Tensor probs() const;
    /// Normalized, so these are the logarithms of `probs`.
    [[nodiscard]] const Tensor& logits() const { return logits_; }

    /// Draws, without history.
    [[nodiscard]] Tensor sample(const Shape& shape = {}, Generator& generator = default_generator()) const;
    /// The logarithm of the density, or of the probability, at `value`.
    [[nodiscard]] Tensor log_prob(Operand value) const;
    /// In nats, for each of the batch.
    [[nodiscard]] Tensor entropy() const;

private:
    explicit Categorical(Tensor logits) : logits_(std::move(logits)) {}

    Tensor logits_;
};

/// The Kullback-Leibler divergence KL(p ‖ q), for each of the batch that the two broadcast to. It is infinite where `q`
/// rules out something that `p` allows.
Tensor kl_divergence(const Normal& p, const Normal& q);
Tensor kl_divergence(const MultivariateNormal& p, const MultivariateNormal& q);
Tensor kl_divergence(const Uniform& p, const Uniform& q);
Tensor kl_divergence(const Uniform& p, const Normal& q);
Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q);
Tensor kl_divergence(const Categorical& p, const Categorical& q);

}  // namespace spool::distributions
