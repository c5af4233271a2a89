// The derivative that `eigh` and `svd` share.
#pragma once

#include <spool/tensor.hpp>

namespace spool::detail {

/// The factors of `u · diag(values) · vᵀ`, or their gradients, of which one that nothing used is undefined. A symmetric
/// matrix has only `v`.
struct Spectrum {
    Tensor values, u, v;
};

/// Turns the columns of new `f64` vectors, where their values are equal, into a basis that lies along no axis. A result
/// that uses them can then not give them a gradient of zero by chance, which would pass for not using them.
void turn_equal_vectors(const Tensor& values, const Tensor& vectors);

/// The gradient of `a`. Throws if it depends on the choice among vectors that are not unique. `vectors_hidden` says
/// that only this function has seen the vectors.
Tensor spectral_grad(const Tensor& a, const Spectrum& factors, const Spectrum& grads, bool vectors_hidden = false);

}  // namespace spool::detail
