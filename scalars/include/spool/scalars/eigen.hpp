// Eigen's matrices of differentiable numbers, also beside plain ones. <spool/eigen.hpp> includes it.
#pragma once

#include <spool/detail/eigen/spectra.hpp>
#include <spool/detail/eigen/zeros.hpp>
#include <spool/scalars/sparse_matrix.hpp>

namespace spool::scalars {

/// A copy, stored by columns as Eigen's sparse solvers want it. It is a template so that only its callers compile it.
template <class Index = int>
Eigen::SparseMatrix<double, Eigen::ColMajor, Index> to_eigen(const SparseMatrix& matrix) {
    const std::vector<Index> starts(matrix.row_starts.begin(), matrix.row_starts.end());
    const std::vector<Index> columns(matrix.columns.begin(), matrix.columns.end());
    return Eigen::Map<const Eigen::SparseMatrix<double, Eigen::RowMajor, Index>>(
        matrix.rows, matrix.cols, std::ssize(matrix.values), starts.data(), columns.data(), matrix.values.data());
}

}  // namespace spool::scalars

namespace spool {
using scalars::to_eigen;
}
