#include <algorithm>
#include <spool/detail/fail.hpp>
#include <spool/shape.hpp>

namespace spool {

Shape::Shape(std::initializer_list<detail::AnyInteger> sizes) {
    for (const auto size : sizes) values_.push_back(size.value);
}

Shape::Shape(const std::int64_t* first, const std::int64_t* last) : values_(first, last) {}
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

Shape::Shape(Shape&& other) noexcept { *this = std::move(other); }

Shape& Shape::operator=(Shape&& other) noexcept {
    if (other.size() <= values_.capacity()) return *this = other;
    values_ = std::move(other.values_);
    return *this;
}

Shape::~Shape() = default;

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

}  // namespace spool
