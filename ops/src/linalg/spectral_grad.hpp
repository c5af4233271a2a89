// The derivative that `eigh` and `svd` share.
#pragma once

#include <spool/tensor.hpp>

namespace spool::detail {

/// The factors of `u · diag(values) · vᵀ`, or their gradients, of which one that nothing used is undefined. A symmetric
/// matrix has only `v`.
struct Spectrum {
    Tensor values, u, v;
};

/// The gradient of `a`. Throws if it depends on the choice among vectors that are not unique. `vectors_hidden` says
/// that only this function has seen the vectors.
Tensor spectral_grad(const Tensor& a, const Spectrum& factors, const Spectrum& grads, bool vectors_hidden = false);

}  // namespace spool::detail
