// Limiting a tensor, differentiably: for instance a gradient made with `create_graph`. The clippers that work on a
// model's gradients between steps are in `spool::optim`.
#pragma once

#include <spool/tensor.hpp>

namespace spool {

/// Each element held within [min, max]. Those that this leaves unchanged pass their gradient on.
Tensor clip_values(const Tensor& x, double min, double max);
/// The same within [-limit, limit].
Tensor clip_values(const Tensor& x, double limit);

/// `x` scaled down to a norm of `max_norm`, if its own is greater. The derivative includes that of the factor. A
/// tensor with an infinity or NaN comes back as it is.
Tensor clip_norm(const Tensor& x, double max_norm, double norm_type = 2);

}  // namespace spool
