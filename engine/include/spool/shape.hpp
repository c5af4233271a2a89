// Short lists of integers: a tensor's sizes, its strides, and the dimensions that an op works on.
#pragma once

#include <boost/container/small_vector.hpp>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <vector>

namespace spool {

namespace detail {

template <class T>
concept Integer = std::integral<T> && !std::same_as<T, bool>;

/// Lets one braced list mix `int`, `size_t` and `int64_t` without narrowing errors.
struct AnyInteger {
    template <Integer T>
    constexpr AnyInteger(T number) : value(static_cast<std::int64_t>(number)) {}
    std::int64_t value;
};

}  // namespace detail

/// Sizes, outermost first: `Shape{batch, 3, values.size()}`. The empty shape is a scalar's.
class Shape {
public:
    /// The type of a size.
    using value_type = std::int64_t;

    Shape() = default;
    Shape(std::initializer_list<detail::AnyInteger> sizes);
    template <detail::Integer T>
    Shape(const std::vector<T>& sizes) : Shape(sizes.data(), sizes.data() + sizes.size()) {}
    template <detail::Integer T>
    Shape(const T* first, const T* last) {
        while (first != last) push_back(static_cast<std::int64_t>(*first++));
    }
    // What may allocate is compiled once, in the library. Inline, it would slow every build that uses a shape.
    /// The sizes in a range, or those of another shape.
    Shape(const std::int64_t* first, const std::int64_t* last);
    Shape(const Shape& other);
    Shape(Shape&& other) noexcept;
    /// Replaces all sizes.
    Shape& operator=(const Shape& other);
    Shape& operator=(Shape&& other) noexcept;
    ~Shape();

    /// `rank` sizes, each of them `value`.
    static Shape filled(std::int64_t rank, std::int64_t value);

    /// The number of dimensions.
    [[nodiscard]] std::int64_t rank() const { return static_cast<std::int64_t>(values_.size()); }
    /// The rank, as a container reports it.
    [[nodiscard]] std::size_t size() const { return values_.size(); }
    /// Whether the rank is 0.
    [[nodiscard]] bool empty() const { return values_.empty(); }
    /// The product of the sizes. Throws for a negative size, and past `max_rank` or `max_elements`.
    [[nodiscard]] std::int64_t numel() const;

    /// One size, unchecked like a vector's. `Tensor::size` checks, and counts from the end too.
    std::int64_t operator[](std::int64_t dim) const { return values_.data()[dim]; }
    std::int64_t& operator[](std::int64_t dim) { return values_.data()[dim]; }
    /// The size of the last dimension.
    [[nodiscard]] std::int64_t back() const { return values_.back(); }
    std::int64_t& back() { return values_.back(); }

    /// The first size.
    [[nodiscard]] const std::int64_t* begin() const { return values_.data(); }
    /// One past the last size.
    [[nodiscard]] const std::int64_t* end() const { return values_.data() + values_.size(); }
    /// The first size, for writing.
    std::int64_t* begin() { return values_.data(); }
    /// One past the last size, for writing.
    std::int64_t* end() { return values_.data() + values_.size(); }

    /// Adds a last dimension.
    void push_back(std::int64_t size);
    /// Adds a dimension before `dim`.
    void insert(std::int64_t dim, std::int64_t size);
    /// Removes a dimension.
    void erase(std::int64_t dim);

    /// Whether the ranks and all sizes agree.
    friend bool operator==(const Shape& a, const Shape& b) {
        if (a.rank() != b.rank()) return false;
        for (std::int64_t dim = 0; dim < a.rank(); ++dim) {
            if (a[dim] != b[dim]) return false;
        }
        return true;
    }

private:
    boost::container::small_vector<std::int64_t, 5> values_;
};

/// Prints `[2, 3]`.
std::ostream& operator<<(std::ostream& out, const Shape& shape);

/// Steps between neighbours along each dimension, in elements.
using Strides = Shape;

/// One position in a tensor: an index for each dimension.
using Position = Shape;

/// One integer or several: `sum(x, 1)`, `sum(x, {0, -1})`. A negative dimension counts from the end.
class Dims : public Shape {
public:
    using Shape::Shape;
    Dims() = default;
    Dims(const Shape& values) : Shape(values) {}
    template <detail::Integer T>
    Dims(T value) : Shape{value} {}
};

/// The most dimensions that a tensor may have.
inline constexpr std::int64_t max_rank = 64;
/// The most elements that a tensor may have.
inline constexpr std::int64_t max_elements = std::int64_t{1} << 48;

}  // namespace spool
