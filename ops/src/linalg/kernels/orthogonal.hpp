// The QR, symmetric eigenvalue and singular value decompositions of one matrix. An output that is null is not wanted.
#pragma once

#include "linalg/kernels/workspace.hpp"

namespace spool::detail {

/// For `a` of [m, n], writes `q` of [m, inner] and `r` of [inner, n], where `inner` is `m` or the smaller side.
template <class T>
void householder_qr(MatrixView<T> a, Index m, Index n, Index inner, Rows<T> q, Rows<T> r);

/// From the lower triangle. Returns false if that is not finite.
bool symmetric_eigen(MatrixView<double> a, Index size, double* values, Rows<double> vectors);

struct SvdRequest {
    Rows<double> u;
    double* s;
    Rows<double> vh;
    bool full;       ///< Whether both bases are square.
    double epsilon;  ///< Of the type that the results will be rounded to.
};

/// For `a` of [m, n]. Returns false if it is not finite.
bool singular_values(MatrixView<double> a, Index m, Index n, const SvdRequest& request);

// The steps of those two.

struct Tridiagonal {
    double* diagonal;
    double* beside;  ///< Entry `i` links the rows `i` and `i + 1`.

    [[nodiscard]] Tridiagonal from(Index row) const { return {diagonal + row, beside + row}; }
};

/// Leaves the eigenvalues on the diagonal, in no order. Rows of zeros in the workspace `vectors` get their
/// eigenvectors, unless it is null. The squares of the entries must fit.
void diagonalize(Tridiagonal t, Index size, Rows<double> vectors);

/// Decomposes `count` rows of a `length` that is no smaller, and whose squares fit, and overwrites them. The values
/// come in no order. Rows of zeros in the two workspaces get their vectors, unless those are null.
void decompose_by_bidiagonal(Rows<double> a, Index count, Index length, double* values, Rows<double> short_vectors,
                             Rows<double> long_vectors);

/// The places of the values in ascending order, or in descending order for a `direction` of -1. Ties keep theirs.
PoolVector<Index> sorted_order(const double* values, Index count, double direction = 1);

}  // namespace spool::detail
