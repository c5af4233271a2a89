#include "products/product_rules.hpp"

#include <spool/ops/products.hpp>
#include <spool/ops/slices.hpp>
#include <spool/ops/views.hpp>

namespace spool::detail {
namespace {

/// Whether `x` holds the basis, as one vector of `length` elements for each sample.
bool selects(const Basis& basis, const Tensor& x, std::int64_t length) {
    return basis.vectors.defined() && x.shares_storage_with(basis.vectors) && x.is_contiguous() &&
           x.numel() == basis.vectors.numel() && x.numel() == basis.vectors.size(0) * length;
}

/// The product of factors that are `mapped` or not, and that are vectors or matrices for one sample.
Tensor product_of(Tensor a, bool a_mapped, Tensor b, bool b_mapped, const Basis& basis) {
    const auto rank = [](const Tensor& x, bool mapped) { return x.dim() - (mapped ? 1 : 0); };
    const bool alike = a.dtype() == b.dtype();
    if (alike && !b_mapped && b.dim() == 2 && selects(basis, a, b.size(0)))
        return narrow(b, 0, basis.first, basis.vectors.size(0));
    if (alike && !a_mapped && a.dim() == 2 && selects(basis, b, a.size(1)))
        return narrow(transpose(a), 0, basis.first, basis.vectors.size(0));
    // One matrix for all samples: theirs become its rows.
    if (!b_mapped && b.dim() <= 2) return matmul(a, b);
    if (!a_mapped && a.dim() <= 2 && (b.dim() == 2 || b.size(-1) == 1))
        return linear(b.dim() == 2 ? b : squeeze(b, -1), a);
    if (rank(a, a_mapped) == 1) a = unsqueeze(std::move(a), -2);
    if (rank(b, b_mapped) == 1) b = unsqueeze(std::move(b), -1);
    while (a_mapped && rank(a, a_mapped) < rank(b, b_mapped)) a = unsqueeze(std::move(a), 1);
    while (b_mapped && rank(b, b_mapped) < rank(a, a_mapped)) b = unsqueeze(std::move(b), 1);
    return matmul(a, b);
}

}  // namespace

Tensors batched_product(BatchedCall& b, bool transpose_first, bool transpose_second) {
    const bool is_linear_layer = transpose_second && !transpose_first && b.shape_of(1).rank() == 2 && b.maps_only(0);
    if (is_linear_layer && b.inputs().size() == 3 && b.shape_of(2).rank() == 1) return {linear(b[0], b[1], b[2])};
    const auto factor = [&](int i, bool transposed) {
        return transposed && b.shape_of(i).rank() > 1 ? transpose(b[i]) : b[i];
    };
    const bool first_mapped = b.is_mapped(0) || !b.is_mapped(1);
    if (first_mapped) b.spread(0);
    Tensor result =
        product_of(factor(0, transpose_first), first_mapped, factor(1, transpose_second), b.is_mapped(1), b.basis);
    if (b.inputs().size() == 2 || !b[2].defined()) return as_outputs(std::move(result));
    return as_outputs(shaped(std::move(result), b.batched(b.output_shape())) +
                      std::move(b.align(2, b.output_shape().rank())));
}

}  // namespace spool::detail
