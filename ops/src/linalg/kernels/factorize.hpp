// Factorizations of one matrix on raw memory. Eigen stays behind this interface, because it is slow to compile.
#pragma once

#include <cstdint>

namespace spool::detail {

/// Row-major and without gaps. A vector is one column. As an output, a default one means "not wanted".
struct DenseMatrix {
    double* data = nullptr;
    std::int64_t rows = 0;
    std::int64_t columns = 0;
};

struct Determinant {
    double value = 1;
    double sign = 1;
    double log_magnitude = 0;
    /// The smallest pivot over the largest, which hints at how near the matrix is to a singular one.
    double pivot_ratio = 1;
};

Determinant lu_determinant(DenseMatrix a);

/// Replaces `b` by `a⁻¹ · b`. Returns false if a pivot is zero.
bool lu_solve(DenseMatrix a, DenseMatrix b);

/// The same from the lower or the upper triangle of `a`.
void triangular_solve(DenseMatrix a, DenseMatrix b, bool upper, bool unit_diagonal);

/// Replaces `a` by its lower Cholesky factor. Returns false unless it is positive definite.
bool cholesky_factor(DenseMatrix a);

/// Fills as many columns of `q` and rows of `r` as they have.
void householder_qr(DenseMatrix a, DenseMatrix q, DenseMatrix r);

/// From the lower triangle. Returns false if that is not finite.
bool symmetric_eigen(DenseMatrix a, DenseMatrix values, DenseMatrix vectors);

/// Fills as many vectors as `u` and `vh` have. Returns false if `a` is not finite.
bool singular_values(DenseMatrix a, DenseMatrix u, DenseMatrix s, DenseMatrix vh);

/// Replaces `a` by the derivative of its determinant, also if it is singular.
void cofactor_matrix(DenseMatrix a);

}  // namespace spool::detail
