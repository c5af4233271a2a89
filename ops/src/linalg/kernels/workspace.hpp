// The working copies that the factorizations run on, and the products between their parts.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <spool/detail/parallel.hpp>

#include "linalg/kernels/row_kernels.hpp"

namespace spool::detail {

/// A matrix in the form that the row kernels need. It starts as zeros.
template <class T>
class Workspace : public Rows<T> {
public:
    Workspace(Index rows, Index columns) : Rows<T>{nullptr, stride_for(columns)}, values_(rows * this->stride) {
        this->data = values_.data();
        std::fill_n(this->data, rows * this->stride, T{0});
    }
    Workspace(MatrixView<T> from, Index rows, Index columns) : Workspace(rows, columns) {
        row_kernels(T{}).copy(from, rows, columns, *this);
    }

    /// Long rows lie an odd number of lines apart, so that a column spreads over all of the cache's sets.
    static Index stride_for(Index columns) {
        const Index lines = ceil_div(columns, line_elements<T>);
        return (lines < 4 ? lines : lines | 1) * line_elements<T>;
    }

private:
    Scratch<T> values_;
};

/// Recursion stops at this many rows, and cuts only at its multiples, so that each part starts on a line.
inline constexpr Index leaf_size = 16;

constexpr Index first_half(Index size, Index leaf = leaf_size) { return ceil_div(size, 2 * leaf) * leaf; }

/// `c -= a · b`, for a `b` and a `c` in workspaces. It takes in their padding, since whole vectors are faster.
template <class T>
void subtract_product(Index m, Index n, Index k, MatrixView<T> a, MatrixView<T> b, Rows<T> c) {
    constexpr Index unit = line_elements<T> / 2;
    const Index columns = b.column_stride == 1 && b.row_stride != 1 ? ceil_div(n, unit) * unit : n;
    gemm(Gemm<T>{m, columns, k, a, b, c.data, c.stride, nullptr, true, true});
}

/// The same where only the entries on and above the diagonal matter, and `m <= n`. Some below it change too.
template <class T>
void subtract_upper_product(Index m, Index n, Index k, MatrixView<T> a, MatrixView<T> b, Rows<T> c) {
    if (m <= 3 * leaf_size) return subtract_product(m, n, k, a, b, c);
    const Index half = first_half(m);
    subtract_upper_product(half, half, k, a, b, c);
    subtract_product(half, n - half, k, a, b.from(0, half), c.from(0, half));
    subtract_upper_product(m - half, n - half, k, a.from(half, 0), b.from(0, half), c.from(half, half));
}

/// Magnitudes up to this, and down to its inverse, leave room for sums and for the digits of small terms.
template <class T>
inline constexpr T safe_level = static_cast<T>(sizeof(T) == 4 ? 0x1p80 : 0x1p900);

/// The largest power of two that is at most `x` and normal, or 1 if `x` is zero or NaN. Scaling by it is exact.
template <class T>
T power_below(T x) {
    return x > 0 ? std::ldexp(T{1}, std::ilogb(std::max(x, std::numeric_limits<T>::min()))) : 1;
}

}  // namespace spool::detail
