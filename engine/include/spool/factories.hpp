// Making tensors: from C++ values, from a user's buffer, or filled. The random ones are in <spool/random.hpp>.
#pragma once

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <memory>
#include <ranges>
#include <spool/detail/fail.hpp>
#include <spool/detail/storage.hpp>
#include <spool/tensor.hpp>
#include <vector>

namespace spool {

namespace detail {
void check_value_count(std::size_t count, const Shape& shape);
Tensor adopt_buffer(void* data, const Shape& shape, DType dtype, std::function<void()> release);
}  // namespace detail

/// Copies row-major values from a vector, an array or a span. The tensor takes its type from them.
template <std::ranges::sized_range Values>
    requires Number<std::ranges::range_value_t<Values>>
Tensor tensor(const Values& values, const Shape& shape) {
    using T = StoredAs<std::ranges::range_value_t<Values>>;
    detail::check_value_count(std::ranges::size(values), shape);
    Tensor result = detail::allocate(shape, dtype_of<T>);
    std::ranges::transform(values, detail::raw_mut<T>(result), [](auto value) { return static_cast<T>(value); });
    return result;
}

/// The same as a vector.
template <std::ranges::sized_range Values>
    requires Number<std::ranges::range_value_t<Values>>
Tensor tensor(const Values& values) {
    return tensor(values, Shape{std::ranges::size(values)});
}

/// From a braced list, in a shape: `tensor({1.f, 2.f, 3.f, 4.f}, {2, 2})`.
template <Number T>
Tensor tensor(std::initializer_list<T> values, const Shape& shape) {
    return tensor(std::span<const T>(values), shape);
}

/// A vector from a braced list: `tensor({1.0, 2.0})` is `f64`, and `tensor({1.f, 2.f})` is `f32`.
template <Number T>
Tensor tensor(std::initializer_list<T> values) {
    return tensor(std::span<const T>(values));
}

namespace detail {

/// Appends the numbers of a nested list. The first list at each depth sets that size of `shape`.
template <class List, class T>
void read_literal(const List& list, std::int64_t depth, Shape& shape, std::vector<T>& values) {
    if constexpr (Number<List>) {
        values.push_back(list);
    } else {
        if (depth == shape.rank()) shape.push_back(std::ssize(list));
        if (shape[depth] != std::ssize(list)) {
            fail<ShapeError>("tensor: the lists of dimension ", depth, " differ in length: ", shape[depth], " and ",
                             std::ssize(list));
        }
        for (const auto& entry : list) read_literal(entry, depth + 1, shape, values);
    }
}

template <class T, class List>
Tensor literal(const List& entries) {
    Shape shape;
    std::vector<T> values;
    read_literal(entries, 0, shape, values);
    return tensor(values, shape);
}

}  // namespace detail

/// A matrix from nested braces: `tensor({{1.f, 2.f}, {3.f, 4.f}})`. Throws if neighbouring lists differ in length.
template <Number T, std::size_t count>
Tensor tensor(const std::initializer_list<T> (&rows)[count]) {
    return detail::literal<T>(std::span(rows));
}

/// The same, three deep.
template <Number T, std::size_t count>
Tensor tensor(const std::initializer_list<std::initializer_list<T>> (&matrices)[count]) {
    return detail::literal<T>(std::span(matrices));
}

/// The same, four deep.
template <Number T, std::size_t count>
Tensor tensor(const std::initializer_list<std::initializer_list<std::initializer_list<T>>> (&blocks)[count]) {
    return detail::literal<T>(std::span(blocks));
}

/// Takes over a vector's storage without a copy. If the shape does not fit, the vector stays as it was.
template <Element T>
    requires(!std::same_as<T, bool>)
Tensor from_vector(std::vector<T>&& values, const Shape& shape) {
    detail::check_value_count(values.size(), shape);
    const auto owner = std::make_shared<std::vector<T>>(std::move(values));
    return detail::adopt(owner->data(), shape, dtype_of<T>, owner);
}

/// Takes over a row-major buffer without a copy. Spool may write to it, and calls `release` when the last tensor
/// over it is gone. If this throws, the buffer is still the caller's.
template <Element T>
Tensor from_buffer(T* data, const Shape& shape, std::function<void()> release) {
    return detail::adopt_buffer(data, shape, dtype_of<T>, std::move(release));
}

/// A tensor of rank 0 with the type of its value: `scalar(1.0)` is `f64`.
Tensor scalar(Scalar value);
Tensor scalar(Scalar value, DType dtype);

/// Each element is `value`.
Tensor full(const Shape& shape, Scalar value, DType dtype = DType::f32);
/// Each element is 0.
Tensor zeros(const Shape& shape, DType dtype = DType::f32);
/// Each element is 1.
Tensor ones(const Shape& shape, DType dtype = DType::f32);
/// `full`, with the shape and the type of `x`.
Tensor full_like(const Tensor& x, Scalar value);
/// `zeros`, with the shape and the type of `x`.
Tensor zeros_like(const Tensor& x);
/// `ones`, with the shape and the type of `x`.
Tensor ones_like(const Tensor& x);

/// From `start` up to but not including `end`. As in PyTorch, integer arguments give `i64`, and others `f32`.
Tensor arange(Scalar end);
Tensor arange(Scalar end, DType dtype);
Tensor arange(Scalar start, Scalar end, Scalar step = 1);
Tensor arange(Scalar start, Scalar end, Scalar step, DType dtype);

/// `steps` evenly spaced values, with both ends.
Tensor linspace(double start, double end, std::int64_t steps, DType dtype = DType::f32);

/// A matrix with ones on its main diagonal, and zeros elsewhere.
Tensor eye(std::int64_t size, DType dtype = DType::f32);
Tensor eye(std::int64_t rows, std::int64_t columns, DType dtype = DType::f32);

}  // namespace spool
