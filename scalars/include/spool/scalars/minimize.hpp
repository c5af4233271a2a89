// The local minimum of a smooth function of numbers, by L-BFGS.
//
//     const auto bowl = [](const auto& x) { return pow(x[0] - 1, 2) + cosh(x[1] - x[0]); };
//     scalars::minimize(bowl, {0.0, 0.0}).at;  // [1, 1]
#pragma once

#include <cstdint>
#include <functional>
#include <spool/scalars/derivatives.hpp>
#include <vector>

namespace spool::scalars {

/// As for `optim::LBFGS`, but with defaults for a whole search rather than for one step of many.
struct MinimizeOptions {
    std::int64_t max_iter = 1000;     ///< The most line searches.
    double tolerance_grad = 1e-8;     ///< It ends when no element of the gradient exceeds this.
    double tolerance_change = 1e-15;  ///< It also ends when the value or the point changes by less.
    std::int64_t history_size = 20;   ///< The latest moves from which the curvature is estimated.
};

/// Where the search ended. The gradient tells whether that is a minimum.
struct Minimum {
    std::vector<double> at;    ///< The point.
    double value;              ///< The function there.
    std::vector<double> grad;  ///< Its gradient there.
};

}  // namespace spool::scalars

namespace spool::detail {
scalars::Minimum minimize_by(const std::function<scalars::ValueAndGrad(const std::vector<double>&)>& evaluate,
                             const std::vector<double>& start, const scalars::MinimizeOptions& options);
}

namespace spool::scalars {

/// Walks downhill from `start`. The function may be a compiled one.
template <class Function>
Minimum minimize(Function function, const std::vector<double>& start, const MinimizeOptions& options = {}) {
    const auto evaluate = [&](const std::vector<double>& at) { return value_and_grad(function, at); };
    return detail::minimize_by(evaluate, start, options);
}

}  // namespace spool::scalars
