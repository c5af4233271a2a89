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
    Tensor values;
    Tensor indices;
};

/// The greatest or least elements, or NaN where there is one. Ties share the gradient evenly.
Tensor amax(const Tensor& x, const Dims& dims = {}, bool keep = false);
Tensor amin(const Tensor& x, const Dims& dims = {}, bool keep = false);

/// Where the first greatest or least element is; NaN beats any number. With no `dim`, in the flattened tensor.
Tensor argmax(const Tensor& x, std::optional<std::int64_t> dim = std::nullopt, bool keep = false);
Tensor argmin(const Tensor& x, std::optional<std::int64_t> dim = std::nullopt, bool keep = false);

/// The elements that `argmax` and `argmin` find. They alone get the gradient.
ValuesAndIndices max(const Tensor& x, std::int64_t dim, bool keep = false);
ValuesAndIndices min(const Tensor& x, std::int64_t dim, bool keep = false);
/// Over all elements, these are `amax` and `amin`.
inline Tensor max(const Tensor& x) { return amax(x); }
inline Tensor min(const Tensor& x) { return amin(x); }

/// Any element that is not zero counts as true.
Tensor any(const Tensor& x, const Dims& dims = {}, bool keep = false);
Tensor all(const Tensor& x, const Dims& dims = {}, bool keep = false);

struct VarOptions {
    double correction = 1;  ///< The divisor is the count less this: 1 for a sample, 0 for a whole population.
    bool keepdim = false;
};

Tensor var(const Tensor& x, const Dims& dims = {}, const VarOptions& options = {});
/// PyTorch's `std`. Where it is 0, so is its gradient.
Tensor stddev(const Tensor& x, const Dims& dims = {}, const VarOptions& options = {});

/// `log(sum(exp(x)))`, without overflow. Where all terms are `-inf`, the gradient is 0.
Tensor logsumexp(const Tensor& x, const Dims& dims = {}, bool keep = false);

/// `sum(abs(x)^ord)^(1 / ord)`, with no overflow on the way. An `ord` of 0 counts the elements that are not zero,
/// and an infinite one takes the greatest or least magnitude. Where the norm is 0, so is its gradient.
Tensor vector_norm(const Tensor& x, double ord = 2, const Dims& dims = {}, bool keep = false);

// These take booleans and bytes as `i64`. The products' derivatives never divide, so they are right at zeros.
Tensor prod(const Tensor& x, const Dims& dims = {}, bool keep = false);
Tensor cumsum(const Tensor& x, std::int64_t dim);
Tensor cumprod(const Tensor& x, std::int64_t dim);

}  // namespace spool
