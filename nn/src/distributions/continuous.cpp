// The distributions of one real number.
#include "distributions/common.hpp"

namespace spool::distributions {

using namespace detail;

Normal::Normal(Operand loc, Operand scale) {
    auto [centre, spread] = promote("Normal", std::move(loc), std::move(scale), DType::f32);
    require_all("Normal", ~isnan(centre), "loc cannot be NaN");
    require_all("Normal", spread > 0, "the scale must be positive");
    batch_shape_ = broadcast_shapes("Normal", centre.shape(), spread.shape());
    loc_ = std::move(centre);
    scale_ = std::move(spread);
}

Tensor Normal::mean() const { return broadcast_to(loc_, batch_shape_); }
Tensor Normal::stddev() const { return broadcast_to(scale_, batch_shape_); }
Tensor Normal::variance() const { return square(stddev()); }

Tensor Normal::rsample(const Shape& shape, Generator& generator) const {
    return randn(followed_by(shape, batch_shape_), loc_.dtype(), generator) * scale_ + loc_;
}

Tensor Normal::log_prob(Operand value) const {
    return -0.5 * square((std::move(value) - loc_) / scale_) - (log(scale_) + log_root_two_pi);
}

Tensor Normal::entropy() const { return log(stddev()) + (0.5 + log_root_two_pi); }

Uniform::Uniform(Operand low, Operand high) {
    auto [from, to] = promote("Uniform", std::move(low), std::move(high), DType::f32);
    require_all("Uniform", (from < to) & isfinite(to - from), "low must be below high, and the range finite");
    batch_shape_ = broadcast_shapes("Uniform", from.shape(), to.shape());
    low_ = std::move(from);
    high_ = std::move(to);
}

Tensor Uniform::mean() const { return low_ + (high_ - low_) / 2; }
Tensor Uniform::variance() const { return square(high_ - low_) / 12; }

Tensor Uniform::rsample(const Shape& shape, Generator& generator) const {
    const Tensor draws = rand(followed_by(shape, batch_shape_), low_.dtype(), generator) * (high_ - low_) + low_;
    return where(draws < high_, draws, low_);  // Rounding can reach `high`.
}

Tensor Uniform::log_prob(Operand value) const {
    return where((value >= low_) & (value < high_), -entropy(), -unbounded);
}

Tensor Uniform::entropy() const { return log(high_ - low_); }

Tensor kl_divergence(const Normal& p, const Normal& q) {
    const Tensor scale = q.stddev();
    const Tensor ratio = p.stddev() / scale;
    return 0.5 * (square(ratio) - 1 + square((p.mean() - q.mean()) / scale)) - log(ratio);
}

Tensor kl_divergence(const Uniform& p, const Uniform& q) {
    return where((q.low() <= p.low()) & (p.high() <= q.high()), q.entropy() - p.entropy(), unbounded);
}

Tensor kl_divergence(const Uniform& p, const Normal& q) {
    return 0.5 * p.variance() / q.variance() - q.log_prob(p.mean()) - p.entropy();
}

}  // namespace spool::distributions
