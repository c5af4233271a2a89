// Shapes and strides.
#include <spool/shape.hpp>

#include "common.hpp"

namespace spool {

Shape::Shape(std::initializer_list<detail::AnyInteger> sizes) {
    for (const auto size : sizes) values_.push_back(size.value);
}

Shape::Shape(const std::int64_t* first, const std::int64_t* last) : values_(first, last) {}
Shape::Shape(Shape&& other) noexcept { *this = std::move(other); }
Shape::~Shape() = default;

// For a few sizes, a plain loop takes a third of the time of the container's own copy.
Shape::Shape(const Shape& other) {
    for (const std::int64_t size : other) values_.push_back(size);
}

Shape& Shape::operator=(const Shape& other) {
    if (this == &other) return *this;
    values_.clear();
    for (const std::int64_t size : other) values_.push_back(size);
    return *this;
}

Shape& Shape::operator=(Shape&& other) noexcept {
    if (other.size() <= values_.capacity()) return *this = other;
    values_ = std::move(other.values_);
    return *this;
}

Shape Shape::filled(std::int64_t rank, std::int64_t value) {
    Shape shape;
    shape.values_.assign(static_cast<std::size_t>(rank), value);
    return shape;
}

void Shape::push_back(std::int64_t size) { values_.push_back(size); }
void Shape::insert(std::int64_t dim, std::int64_t size) { values_.insert(values_.begin() + dim, size); }
void Shape::erase(std::int64_t dim) { values_.erase(values_.begin() + dim); }

std::int64_t Shape::numel() const {
    if (rank() > max_rank) detail::fail<ShapeError>("a shape has at most ", max_rank, " dimensions, not ", rank());
    // Sizes beside a zero are bounded too, so that no stride can overflow.
    std::int64_t product = 1;
    bool has_zero = false;
    for (const std::int64_t size : *this) {
        if (size < 0) detail::fail<ShapeError>("a size cannot be negative: ", *this);
        has_zero |= size == 0;
        if (__builtin_mul_overflow(product, std::max<std::int64_t>(size, 1), &product) || product > max_elements) {
            detail::fail<ShapeError>("a shape has at most 2^48 elements: ", *this);
        }
    }
    return has_zero ? 0 : product;
}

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
    while (axes_.size() < 2) axes_.push_back({1, 1});
}

}  // namespace detail
}  // namespace spool
