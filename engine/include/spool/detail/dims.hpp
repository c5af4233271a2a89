// Putting together shapes and lists of dimensions.
#pragma once

#include <spool/shape.hpp>

namespace spool::detail {

/// The axes from `first` up to but not including `end`.
inline Dims axis_range(std::int64_t first, std::int64_t end) {
    Dims axes;
    for (std::int64_t axis = first; axis < end; ++axis) axes.push_back(axis);
    return axes;
}

inline Shape followed_by(Shape front, const Shape& back) {
    for (const std::int64_t size : back) front.push_back(size);
    return front;
}

/// The amounts for `pad` that change only `dim`, counted from the front, of a tensor of that rank.
inline Dims margins_along(std::int64_t dim, std::int64_t rank, std::int64_t before, std::int64_t after) {
    return followed_by(Shape::filled(2 * (rank - 1 - dim), 0), {before, after});
}

}  // namespace spool::detail
