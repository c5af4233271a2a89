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

}  // namespace spool::detail
