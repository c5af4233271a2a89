// Triangular systems, and the Cholesky and LU factorizations, for one matrix of `float` or `double`.
//
// Each halves its matrix until a few rows are left, so nearly all the work is in matrix products. The cuts depend on
// the sizes alone, which keeps the bits the same on any thread count.
#pragma once

#include "linalg/kernels/workspace.hpp"
#include "support/unbounded.hpp"

namespace spool::detail {

/// Which part of a square matrix is read.
struct Triangle {
    bool upper = false;
    bool unit_diagonal = false;
};

template <class T>
struct Triangular {
    /// Replaces `x`, which lies in a workspace, by `a⁻¹ · x`.
    static void solve(MatrixView<T> a, Index size, Triangle triangle, Rows<T> x, Index columns);

    /// Writes the `l` of `a = l · lᵀ`, from the lower triangle. Returns the least share of a diagonal entry that
    /// cancellation left, which is not above zero unless `a` is positive definite.
    static T cholesky(MatrixView<T> a, Index size, Rows<T> l);

    /// Writes the symmetric gradient of that `a`.
    static void cholesky_backward(MatrixView<T> l, MatrixView<T> l_grad, Index size, Rows<T> a_grad);
};

/// Whether rows whose largest magnitudes lie between these two can compete for pivots as they are.
template <class T>
bool are_level(T least, T most) {
    return most <= 256 * least && most < safe_level<T> && least > 1 / safe_level<T>;
}

/// Writes a power of two for each row of a square matrix, so that no row wins a pivot by its scale alone.
template <class T>
void find_row_scales(MatrixView<T> a, Index size, T* scales);

/// From the terms `a[i][j] · inverse[j][i]`, which no scaling of rows or columns changes. Each is the determinant's
/// relative change for one in that entry, so their squares say whether rounding the entries could make it zero. Their
/// sum is `size`, unless the rounding of the elimination itself made the inverse up.
inline bool is_singular(double sum, double squares, Index size, double epsilon) {
    const double tolerance = epsilon * (6 + std::sqrt(size));
    return !(squares * tolerance * tolerance < 1 && std::abs(sum - static_cast<double>(size)) < 0.5);
}

/// `l · u` is the matrix with its rows scaled and reordered. This points at the caller's memory.
template <class T>
struct Lu {
    Index size;
    Rows<T> factors;  ///< Laid out as a workspace. The ones on the diagonal of `l` are left out.
    T* scales;        ///< A power of two for each row of the matrix.
    Index* order;     ///< The row of the matrix that each row of the factors came from.

    /// Returns a rough estimate of the condition number, which is infinite or NaN if a pivot is zero.
    T factorize(MatrixView<T> a) const;

    /// Writes `a⁻¹ · b` or `a⁻ᵀ · b`.
    void solve(MatrixView<T> b, Index columns, bool transposed, Rows<T> x) const;
    void invert(Rows<T> inverse) const;
    [[nodiscard]] Unbounded determinant() const;
};

}  // namespace spool::detail
