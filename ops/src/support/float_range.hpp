// The ends of a floating type's range, for ops that must not overflow or vanish on the way.
#pragma once

#include <cmath>
#include <limits>
#include <spool/detail/visit.hpp>

namespace spool::detail {

inline double largest_finite(DType dtype) {
    return visit_float(dtype, []<class T>(T) -> double { return std::numeric_limits<T>::max(); });
}

inline double least_normal(DType dtype) {
    return visit_float(dtype, []<class T>(T) -> double { return std::numeric_limits<T>::min(); });
}

/// Whether each element of a contiguous floating tensor has a magnitude from `least` to the largest finite one.
inline bool all_finite_from(const Tensor& x, double least) {
    return visit_float(x.dtype(), [&]<class T>(T) {
        std::int64_t outside = 0;  // With no early exit, the loop vectorizes.
        for (const T v : x.data<T>()) {
            outside += std::abs(v) >= static_cast<T>(least) && std::isfinite(v) ? 0 : 1;
        }
        return outside == 0;
    });
}

}  // namespace spool::detail
