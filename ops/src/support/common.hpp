// What the source of an op builds on: its scope, the helpers for kernels and batching rules, and the everyday ops that
// compositions and derivatives are written in.
#pragma once

#include <algorithm>
#include <limits>
#include <spool/basic_ops.hpp>
#include <spool/detail/dims.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/math.hpp>
#include <spool/ops/products.hpp>
#include <spool/ops/reductions.hpp>

#include "support/batching.hpp"
#include "support/fused.hpp"

namespace spool::detail {

// The ends of a floating type's range, for ops that must not overflow or vanish on the way.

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
