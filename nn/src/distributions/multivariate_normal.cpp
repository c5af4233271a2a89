#include "distributions/common.hpp"

namespace spool::distributions {

using namespace detail;

namespace {

constexpr std::string_view multivariate = "MultivariateNormal";

void require_square(const Tensor& matrix) {
    if (matrix.dim() < 2 || matrix.size(-1) != matrix.size(-2))
        fail<ShapeError>(multivariate, ": needs square matrices, not ", matrix.shape());
}

/// The tolerance lets rounding pass, but not a factor that was given in place of its product.
Tensor checked_symmetric(const Tensor& matrix) {
    require_square(matrix);
    Tensor values = as_floating(matrix);
    const Tensor plain = values.detach();
    if (!plain.empty()) {
        require_all(multivariate, abs(plain - transpose(plain)) <= 1e-3 * amax(abs(plain), {-2, -1}, keepdim),
                    "the matrix must be finite and symmetric");
    }
    return values;
}

/// Applies a batch of matrices to vectors, through `apply(matrices, columns)`. The vectors' leading dimensions that the
/// matrices lack become columns, so that no matrix is repeated for each draw.
template <class Apply>
Tensor on_vectors(const Tensor& matrices, const Tensor& vectors, const Apply& apply) {
    const std::int64_t extra = vectors.dim() + 1 - matrices.dim();
    if (extra <= 0) return squeeze(apply(matrices, unsqueeze(vectors, -1)), -1);
    const Tensor columns = squeeze(transpose(unsqueeze(flatten(vectors, 0, extra - 1), -1), 0, -1), 0);
    const Tensor rows = squeeze(transpose(unsqueeze(apply(matrices, columns), 0), 0, -1), -1);
    return unflatten(rows, 0, leading_sizes(vectors.shape(), vectors.dim() - extra));
}

Tensor divided_by(const Tensor& factor, const Tensor& columns) { return solve_triangular(factor, columns); }

Tensor squared_distance(const Tensor& factor, const Tensor& offsets) {
    return sum(square(on_vectors(factor, offsets, divided_by)), -1);
}

/// Half the logarithm of the covariance's determinant.
Tensor log_volume(const Tensor& factor) { return sum(log(diagonal(factor, 0, -2, -1)), -1); }

}  // namespace

MultivariateNormal::MultivariateNormal(const Tensor& loc, const Tensor& covariance_matrix) {
    assign(loc, cholesky(checked_symmetric(covariance_matrix)));
}

MultivariateNormal MultivariateNormal::from_precision(const Tensor& loc, const Tensor& precision_matrix) {
    // With its order reversed, the precision's factor is the inverse transpose of the covariance's.
    const Tensor reversed = flip(cholesky(flip(checked_symmetric(precision_matrix), {-2, -1})), {-2, -1});
    return from_scale_tril(loc, solve_triangular(transpose(reversed), eye(reversed.size(-1), reversed.dtype())));
}

MultivariateNormal MultivariateNormal::from_scale_tril(const Tensor& loc, const Tensor& scale_tril) {
    require_square(scale_tril);
    require_all(multivariate, diagonal(scale_tril, 0, -2, -1) > 0, "the diagonal of scale_tril must be positive");
    MultivariateNormal result;
    result.assign(loc, tril(scale_tril));
    return result;
}

void MultivariateNormal::assign(const Tensor& loc, const Tensor& factor) {
    if (loc.dim() == 0 || loc.size(-1) != factor.size(-1))
        fail<ShapeError>(multivariate, ": a loc of ", loc.shape(), " does not fit matrices of ", factor.shape());
    require_all(multivariate, ~isnan(loc), "loc cannot be NaN");
    batch_shape_ = broadcast_shapes(multivariate, leading_sizes(loc.shape(), 1), leading_sizes(factor.shape(), 2));
    const DType dtype = wider(DType::f32, loc.dtype(), factor.dtype());
    loc_ = as_type(loc, dtype);
    factor_ = as_type(factor, dtype);
}

Tensor MultivariateNormal::mean() const { return broadcast_to(loc_, followed_by(batch_shape_, event_shape())); }

Tensor MultivariateNormal::variance() const {
    return broadcast_to(sum(square(factor_), -1), followed_by(batch_shape_, event_shape()));
}

Tensor MultivariateNormal::covariance_matrix() const { return matmul(factor_, transpose(factor_)); }

Tensor MultivariateNormal::rsample(const Shape& shape, Generator& generator) const {
    const Tensor noise = randn(followed_by(followed_by(shape, batch_shape_), event_shape()), loc_.dtype(), generator);
    return on_vectors(factor_, noise, matmul) + loc_;
}

Tensor MultivariateNormal::log_prob(const Tensor& value) const {
    if (value.dim() == 0 || value.size(-1) != loc_.size(-1))
        fail<ShapeError>(multivariate, ": a value of ", value.shape(), " holds no events of ", event_shape());
    const double constant = static_cast<double>(loc_.size(-1)) * log_root_two_pi;
    return -0.5 * squared_distance(factor_, value - loc_) - (log_volume(factor_) + constant);
}

Tensor MultivariateNormal::entropy() const {
    return broadcast_to(log_volume(factor_) + static_cast<double>(loc_.size(-1)) * (0.5 + log_root_two_pi),
                        batch_shape_);
}

Tensor kl_divergence(const MultivariateNormal& p, const MultivariateNormal& q) {
    if (p.event_shape() != q.event_shape())
        fail<ShapeError>("kl_divergence: the events are ", p.event_shape(), " and ", q.event_shape());
    const Tensor spread = sum(square(divided_by(q.scale_tril(), p.scale_tril())), {-2, -1}) - p.event_shape()[0];
    return 0.5 * (spread + squared_distance(q.scale_tril(), p.mean() - q.mean())) + log_volume(q.scale_tril()) -
           log_volume(p.scale_tril());
}

}  // namespace spool::distributions
