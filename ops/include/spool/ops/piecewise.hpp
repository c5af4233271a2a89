// Elementwise functions with corners or steps. All pass NaN on, except `sign`.
#pragma once

#include <optional>
#include <spool/operand.hpp>

namespace spool {

/// The derivative at 0 is 0.
Tensor abs(Tensor x);
Tensor sign(Tensor x);
Tensor floor(Tensor x);
Tensor ceil(Tensor x);
Tensor trunc(Tensor x);
/// Halves go to the even neighbour.
Tensor round(Tensor x);

/// A tie splits the gradient evenly.
Tensor maximum(Operand a, Operand b);
Tensor minimum(Operand a, Operand b);

/// Either bound may be `std::nullopt`. Where `min` exceeds `max`, the result is `max`. At a bound that is a number
/// the gradient is 0; one that is a tensor shares it evenly, as in `maximum`.
Tensor clamp(Tensor x, std::optional<Operand> min, std::optional<Operand> max = std::nullopt);

/// The derivative at 0 is 0.
Tensor relu(Tensor x);

}  // namespace spool
