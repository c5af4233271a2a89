// Eigenvalues and eigenvectors of a symmetric tridiagonal matrix, and singular values by way of a bidiagonal one.
#pragma once

#include "linalg/kernels/workspace.hpp"

namespace spool::detail {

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
