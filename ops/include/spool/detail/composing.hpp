// For code that is mostly made of other ops: the usual ones, and a few tools.
#pragma once

#include <cmath>
#include <spool/detail/definitions.hpp>
#include <spool/detail/layout.hpp>
#include <spool/detail/promote.hpp>
#include <spool/detail/visit.hpp>
#include <spool/factories.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/indexing.hpp>
#include <spool/ops/linalg.hpp>
#include <spool/ops/piecewise.hpp>
#include <spool/ops/rearrange.hpp>
#include <spool/ops/slices.hpp>
#include <spool/ops/sorting.hpp>
#include <spool/ops/views.hpp>

namespace spool::detail {

using Index = std::int64_t;
inline double epsilon_of(DType dtype) { return dtype == DType::f64 ? 0x1p-52 : 0x1p-23; }

/// The inverse, or an undefined tensor if `a` is singular up to rounding.
inline Tensor inverse_if_any(const Tensor& a) try { return inv(a); } catch (const Error& error) {
    return typeid(error) == typeid(Error) ? Tensor() : throw;
}

/// Ends code that has branched on values. An op that `record` alone makes tells `vmap` to loop, and not to refuse.
inline Tensor after_branching(OpName name, const Tensor& x) {
    return record({.name = name, .order = Order::any}, x.detach(), wrt(x, std::identity(), std::identity()));
}

}  // namespace spool::detail
