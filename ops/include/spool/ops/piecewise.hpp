// Elementwise functions with corners or steps. All pass NaN on, except `sign`.
#pragma once

#include <optional>
#include <spool/operand.hpp>

namespace spool {

/// The magnitude. The derivative at 0 is 0.
Tensor abs(Tensor x);
/// -1, 0 or 1.
Tensor sign(Tensor x);
/// Rounds down.
Tensor floor(Tensor x);
/// Rounds up.
Tensor ceil(Tensor x);
/// Rounds towards 0.
Tensor trunc(Tensor x);
/// Rounds to the nearest integer. Halves go to the even neighbour.
Tensor round(Tensor x);

/// The greater of each pair. A tie splits the gradient evenly.
Tensor maximum(Operand a, Operand b);
/// The lesser of each pair, likewise.
Tensor minimum(Operand a, Operand b);

/// `x` held between two bounds, of which either may be `std::nullopt`. Where `min` exceeds `max`, the result is `max`.
/// At a bound that is a number the gradient is 0; one that is a tensor shares it evenly, as in `maximum`.
Tensor clamp(Tensor x, std::optional<Operand> min, std::optional<Operand> max = std::nullopt);

/// `x` where it is positive, and 0 elsewhere. The derivative at 0 is 0.
Tensor relu(Tensor x);

}  // namespace spool
