#include "line_search.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

namespace spool::detail {
namespace {

constexpr double sufficient_decrease = 1e-4;
constexpr double flat_enough = 0.9;

/// Where the cubic through both points is least, kept between the bounds. If it has no minimum, their middle.
double cubic_minimum(const LinePoint& a, const LinePoint& b, double bound, double other_bound) {
    const double bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length);
    const double root = std::copysign(std::sqrt(bend * bend - a.slope * b.slope), b.length - a.length);
    const double least = b.length - (b.length - a.length) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root);
    if (!std::isfinite(least)) return (bound + other_bound) / 2;
    return std::clamp(least, std::min(bound, other_bound), std::max(bound, other_bound));
}

}  // namespace

LinePoint search_line(const std::function<LinePoint(double)>& probe, const LinePoint& start, double first_length,
                      double resolution, std::int64_t most_probes) {
    LinePoint best = start;
    std::optional<LinePoint> wall;  // Once it is known, an acceptable point lies between it and `best`.
    double length = first_length;
    for (int probes = 0; probes < std::min(most_probes, max_probes); ++probes) {
        LinePoint point = probe(length);
        const bool lower = std::isfinite(point.loss) && std::isfinite(point.slope) && point.loss < best.loss &&
                           point.loss <= start.loss + sufficient_decrease * length * start.slope;
        if (!lower) {
            wall = std::move(point);
        } else if (std::abs(point.slope) <= -flat_enough * start.slope) {
            return point;
        } else {
            if (point.slope * (wall ? wall->length - length : 1) >= 0) wall = best;
            if (!wall) length = cubic_minimum(best, point, 2 * length, 10 * length);
            best = std::move(point);
        }
        if (!wall) continue;
        const double width = wall->length - best.length;
        if (std::abs(width) < resolution) break;
        length = cubic_minimum(best, *wall, best.length + 0.1 * width, wall->length - 0.1 * width);
    }
    return best;
}

}  // namespace spool::detail
