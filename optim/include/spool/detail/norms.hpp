// Euclidean norms in f64 that neither overflow nor vanish on the way.
#pragma once

#include <cmath>
#include <spool/detail/strided.hpp>

namespace spool::detail {

/// Not finite if an element is not.
inline double norm_of(const Tensor& x) {
    const double squares = sum_of_squares(x);
    if (x.dtype() == DType::f32 || (squares > 1e-200 && squares < 1e200)) return std::sqrt(squares);
    const double scale = squares < 1 ? 0x1p600 : 0x1p-600;
    return std::sqrt(sum_of_squares(x, scale)) / scale;
}

/// The norm of two parts together. Unlike `hypot`, it keeps a NaN beside an infinity.
inline double joined_norm(double a, double b) { return std::isnan(a + b) ? a + b : std::hypot(a, b); }

}  // namespace spool::detail
