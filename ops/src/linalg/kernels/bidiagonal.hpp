// The singular value decomposition by way of a bidiagonal matrix. Its time hardly depends on the values.
#pragma once

#include "linalg/kernels/workspace.hpp"

namespace spool::detail {

/// Decomposes `count` rows of a `length` that is no smaller, and whose squares fit, and overwrites them. The values
/// come in no order. Rows of zeros in the two workspaces get their vectors, unless those are null.
void decompose_by_bidiagonal(Rows<double> a, Index count, Index length, double* values, Rows<double> short_vectors,
                             Rows<double> long_vectors);

}  // namespace spool::detail
