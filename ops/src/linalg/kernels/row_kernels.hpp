// The vector loops under the factorizations. Each gives the same bits on AVX2 and AVX-512.
//
// They work on whole cache lines, and so have no ragged ends: a row starts on a line, and may be read and written up
// to the end of its last one. Where a sum runs over that padding, it must hold zeros.
#pragma once

#include <spool/detail/pool.hpp>

#include <spool/detail/gemm.hpp>

namespace spool::detail {

using Index = std::int64_t;

template <class T>
inline constexpr Index line_elements = block_alignment / sizeof(T);

/// The matrix [[cosine, sine], [-sine, cosine]].
struct Rotation {
    double cosine, sine;
};

/// A step of the reduction to tridiagonal form, in one pass over the rows [first, end) of a symmetric matrix, from the
/// line that holds `first` on: `a -= v · wᵀ + w · vᵀ`, and then `product += a · next`.
struct SymmetricStep {
    Rows<double> a;
    Index first, end;
    const double *v, *w, *next;
    double* product;
};

/// Sums over the terms `weight / (pole - x)`, and over their slopes for the poles on each side of `x`.
struct PoleSums {
    double total, magnitude, slope_below, slope_above;
};

template <class T>
struct RowKernels {
    /// Any strides do for `from`, and `to` needs no padding.
    void (*copy)(MatrixView<T> from, Index rows, Index columns, Rows<T> to);
    /// The largest magnitude, or NaN if an element is not finite.
    T (*largest)(const T* x, Index count);
    T (*dot)(const T* x, const T* y, Index count);
    void (*scale)(T* x, T factor, Index count);
    /// `y += factor · x`.
    void (*add_multiple)(T* y, T factor, const T* x, Index count);
    /// Solves a lower triangular system of a few rows in place.
    void (*substitute)(MatrixView<T> lower, Index size, bool unit_diagonal, Rows<T> x, Index columns);
    /// Takes multiples of row 0 from the others, within one line, to clear `column`, and leaves the multipliers there.
    /// Returns the row whose entry in the next column is then the largest.
    Index (*eliminate)(Rows<T> lines, Index rows, Index column);
    /// Multiplies each row by `1 - tau · v · vᵀ`.
    void (*reflect)(const T* v, T tau, Rows<T> x, Index rows, Index columns);
    /// Applies rotation `i` to the rows `i` and `i + 1`, for each `i` in turn.
    void (*rotate)(const Rotation* rotations, Index count, Rows<double> x, Index columns);
    void (*update_and_multiply)(const SymmetricStep& step);
    /// At `x = origin + offset`. The padding of `poles` holds infinities.
    PoleSums (*sum_poles)(const double* poles, const double* weights, Index count, double origin, double offset);
};

const RowKernels<float>& row_kernels(float);
const RowKernels<double>& row_kernels(double);

}  // namespace spool::detail
