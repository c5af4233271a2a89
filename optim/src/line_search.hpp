// A line search for the strong Wolfe conditions: bracketing, then zooming in by cubic interpolation.
#pragma once

#include <functional>
#include <spool/tensor.hpp>

namespace spool::detail {

inline constexpr std::int64_t max_probes = 25;

/// The loss at some length along a line, with its slope along that line and its whole gradient.
struct LinePoint {
    double length;
    double loss;
    double slope;
    Tensor gradient;
};

/// A point that meets both conditions, or else the lowest one found: `start`, if none is lower. It gives up when the
/// bracket is narrower than `resolution`, and after `most_probes`.
LinePoint search_line(const std::function<LinePoint(double)>& probe, const LinePoint& start, double first_length,
                      double resolution, std::int64_t most_probes);

}  // namespace spool::detail
