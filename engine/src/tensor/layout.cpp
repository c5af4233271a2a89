#include "common.hpp"

namespace spool {

namespace detail {

Strides row_major_strides(const Shape& shape) {
    Strides strides = shape;
    std::int64_t step = 1;
    for (std::int64_t dim = shape.rank() - 1; dim >= 0; --dim) {
        strides[dim] = step;
        step *= std::max<std::int64_t>(shape[dim], 1);
    }
    return strides;
}

std::int64_t wrap_dim(std::string_view op, std::int64_t dim, const Shape& shape) {
    const std::int64_t rank = std::max<std::int64_t>(shape.rank(), 1);
    if (dim < -rank || dim >= rank) fail<ShapeError>(op, ": dimension ", dim, " is out of range for ", shape);
    return dim < 0 ? dim + rank : dim;
}

Dims wrap_dims(std::string_view op, const Dims& dims, const Shape& shape) {
    Dims wrapped;
    for (const std::int64_t given : dims) {
        const std::int64_t dim = wrap_dim(op, given, shape);
        if (std::ranges::count(wrapped, dim) > 0) {
            fail<ShapeError>(op, ": dimension ", dim, " of ", shape, " appears twice in ", dims);
        }
        wrapped.push_back(dim);
    }
    return wrapped;
}

std::int64_t wrap_index(std::string_view op, std::int64_t index, std::int64_t dim, const Shape& shape) {
    const std::int64_t size = shape[dim];
    if (index < -size || index >= size) {
        fail<ShapeError>(op, ": index ", index, " is out of range for dimension ", dim, " of ", shape);
    }
    return index < 0 ? index + size : index;
}

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b) {
    Shape result = a.rank() >= b.rank() ? a : b;
    const Shape& shorter = a.rank() >= b.rank() ? b : a;
    std::int64_t dim = result.rank() - shorter.rank();
    for (const std::int64_t size : shorter) {
        if (result[dim] == 1) result[dim] = size;
        if (size != 1 && size != result[dim]) fail<ShapeError>(op, ": shapes do not broadcast: ", a, " and ", b);
        ++dim;
    }
    return result;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
    return from.rank() <= to.rank() &&
           std::equal(from.begin(), from.end(), to.end() - from.rank(),
                      [](std::int64_t size, std::int64_t wanted) { return size == 1 || size == wanted; });
}

Strides broadcast_strides(const Shape& shape, const Strides& strides, const Shape& to) {
    Strides result = Strides::filled(to.rank(), 0);
    const std::int64_t added = to.rank() - shape.rank();
    for (std::int64_t dim = 0; dim < shape.rank(); ++dim) {
        if (shape[dim] != 1) result[added + dim] = strides[dim];
    }
    return result;
}

Around::Around(const Shape& shape, std::int64_t dim) {
    for (std::int64_t d = 0; d < shape.rank(); ++d) (d < dim ? outer : d == dim ? size : inner) *= shape[d];
}

StridedRuns::StridedRuns(const Shape& shape, const Strides& strides) {
    for (std::int64_t dim = shape.rank() - 1; dim >= 0; --dim) {
        if (shape[dim] == 1) continue;
        if (!axes_.empty() && strides[dim] == axes_.back().size * axes_.back().stride) {
            axes_.back().size *= shape[dim];
        } else {
            axes_.push_back({shape[dim], strides[dim]});
        }
    }
    if (axes_.empty()) axes_.push_back({1, 1});
}

}  // namespace detail
}  // namespace spool
