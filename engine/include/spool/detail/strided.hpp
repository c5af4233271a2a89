// Strided parts of a storage, and sums over and into them. Nothing here records.
#pragma once

#include <spool/detail/layout.hpp>
#include <spool/detail/storage.hpp>
#include <spool/tensor.hpp>

namespace spool::detail {

/// Where the elements of a view lie, counted from the first element of the tensor that it is taken of.
struct Layout {
    static Layout of(const Tensor& x) { return {x.shape(), x.strides()}; }
    static Layout dense(const Shape& shape) { return {shape, row_major_strides(shape)}; }

    /// Whether the elements lie side by side in row-major order.
    [[nodiscard]] bool is_contiguous() const;

    Shape shape;
    Strides strides;
    std::int64_t offset = 0;
};

inline Tensor view(const Tensor& x, const Layout& layout) {
    return view(x, layout.shape, layout.strides, layout.offset);
}

/// Like `copy_into`, but adds, and for floats only. An element that `target` shows several times gets the sum.
void add_into(const Tensor& target, const Tensor& source);

// These two run in f64, in blocks of a fixed size, so every thread count gives the same bits.

/// Sums over the dimensions along which `shape` would broadcast to `x`. Booleans and bytes sum as `i64`.
Tensor sum_values(const Tensor& x, const Shape& shape);

/// Sums each of `rows` runs of `size` floats or doubles, on the caller's thread.
template <class T>
void sum_rows(const T* values, std::int64_t rows, std::int64_t size, T* sums);

/// The sum of the squares of `x * scale`, for a floating tensor.
double sum_of_squares(const Tensor& x, double scale = 1);

}  // namespace spool::detail
