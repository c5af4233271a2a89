// Reductions other than sums, and running sums and products. With no `dims`, a reduction is over all of them.
//
//     const auto [best, label] = max(scores, 1);
//     const Tensor lengths = vector_norm(points, 2, -1, keepdim);
#pragma once

#include <optional>
#include <spool/ops/sums.hpp>

namespace spool {

/// Chosen elements, and where along the dimension each was found.
struct ValuesAndIndices {
    Tensor values;   ///< Differentiable.
    Tensor indices;  ///< In `i64`.
};

/// The greatest elements, or NaN where there is one. Ties share the gradient evenly.
Tensor amax(const Tensor& x, const Dims& dims = {}, bool keep = false);
/// The least elements, likewise.
Tensor amin(const Tensor& x, const Dims& dims = {}, bool keep = false);

/// Where the first greatest element is; NaN beats any number. With no `dim`, in the flattened tensor.
Tensor argmax(const Tensor& x, std::optional<std::int64_t> dim = std::nullopt, bool keep = false);
/// Where the first least element is, likewise.
Tensor argmin(const Tensor& x, std::optional<std::int64_t> dim = std::nullopt, bool keep = false);

/// The elements that `argmax` finds, and where. They alone get the gradient.
ValuesAndIndices max(const Tensor& x, std::int64_t dim, bool keep = false);
/// The elements that `argmin` finds, likewise.
ValuesAndIndices min(const Tensor& x, std::int64_t dim, bool keep = false);
/// The same as `amax` over all elements.
inline Tensor max(const Tensor& x) { return amax(x); }
/// The same as `amin` over all elements.
inline Tensor min(const Tensor& x) { return amin(x); }

/// Whether any element is true, as each one that is not zero is.
Tensor any(const Tensor& x, const Dims& dims = {}, bool keep = false);
/// Whether every element is true.
Tensor all(const Tensor& x, const Dims& dims = {}, bool keep = false);

/// The options of `var` and `stddev`.
struct VarOptions {
    double correction = 1;  ///< The divisor is the count less this: 1 for a sample, 0 for a whole population.
    bool keepdim = false;   ///< Leaves the dimensions in place, with size 1.
};

/// The variance. By default it is that of a sample.
Tensor var(const Tensor& x, const Dims& dims = {}, const VarOptions& options = {});
/// The standard deviation, which is PyTorch's `std`. Where it is 0, so is its gradient.
Tensor stddev(const Tensor& x, const Dims& dims = {}, const VarOptions& options = {});

/// `log(sum(exp(x)))`, without overflow. Where all terms are `-inf`, the gradient is 0.
Tensor logsumexp(const Tensor& x, const Dims& dims = {}, bool keep = false);

/// `sum(abs(x)^ord)^(1 / ord)`, with no overflow on the way. An `ord` of 0 counts the elements that are not zero,
/// and an infinite one takes the greatest or least magnitude. Where the norm is 0, so is its gradient.
Tensor vector_norm(const Tensor& x, double ord = 2, const Dims& dims = {}, bool keep = false);

/// The `p`-norm of the difference of each row of `a` and each row of `b`: [..., m, k] and [..., n, k] give [..., m, n].
/// For `p` 2 and more than 25 rows it takes a matrix product in `f64`, unless `exact` is set.
Tensor cdist(const Tensor& a, const Tensor& b, double p = 2, bool exact = false);

/// The product. Its derivatives never divide, so they are right at zeros. Booleans and bytes count as `i64`.
Tensor prod(const Tensor& x, const Dims& dims = {}, bool keep = false);
/// The running sums along `dim`. Booleans and bytes count as `i64`.
Tensor cumsum(const Tensor& x, std::int64_t dim);
/// The running products along `dim`, on the terms of `prod`.
Tensor cumprod(const Tensor& x, std::int64_t dim);

}  // namespace spool
