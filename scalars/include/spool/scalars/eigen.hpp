// What Eigen must know to compute with `Real` and `Dual`, also beside plain numbers. <spool/eigen.hpp> includes it.
#pragma once

#include <Eigen/Core>
#include <Eigen/SparseCore>
#include <spool/scalars/dual.hpp>
#include <spool/scalars/sparse_matrix.hpp>

namespace spool::detail {

template <class N>
concept Differentiable = requires(N x) { []<class V, class P>(calculus::Functions<N, V, P>&) {}(x); };

template <class N, class Plain = typename PlainOf<N>::type>
struct EigenTraits : Eigen::GenericNumTraits<N> {
    enum { RequireInitialization = 1, ReadCost = 2, AddCost = 8, MulCost = 8 };
    static N dummy_precision() { return Eigen::NumTraits<Plain>::dummy_precision(); }
};

}  // namespace spool::detail

namespace Eigen {

template <>
struct NumTraits<spool::scalars::Real> : spool::detail::EigenTraits<spool::scalars::Real> {};
template <class T>
struct NumTraits<spool::scalars::Dual<T>> : spool::detail::EigenTraits<spool::scalars::Dual<T>> {};

template <spool::detail::Differentiable N, class Op>
struct ScalarBinaryOpTraits<N, double, Op> {
    using ReturnType = N;
};
template <spool::detail::Differentiable N, class Op>
struct ScalarBinaryOpTraits<double, N, Op> {
    using ReturnType = N;
};

// The kernels for large products cannot mix types, and may start threads, which have no tape. Plain loops do as well.
namespace internal {
template <class Lhs, class Rhs>
    requires spool::detail::Differentiable<typename Product<Lhs, Rhs>::Scalar>
struct generic_product_impl<Lhs, Rhs, DenseShape, DenseShape, GemmProduct>
    : generic_product_impl<Lhs, Rhs, DenseShape, DenseShape, CoeffBasedProductMode> {};
template <class Lhs, class Rhs>
    requires spool::detail::Differentiable<typename Product<Lhs, Rhs>::Scalar>
struct generic_product_impl<Lhs, Rhs, DenseShape, DenseShape, GemvProduct>
    : generic_product_impl<Lhs, Rhs, DenseShape, DenseShape, CoeffBasedProductMode> {};
}  // namespace internal

// Triangular solvers skip an element that is zero by this test, and would lose its derivative.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SPOOL_KEEP_ZEROS(N)                                \
    template <>                                            \
    inline bool not_equal_strict(const N& a, const N& b) { \
        return a != b || !a.is_constant();                 \
    }
// NOLINTEND(bugprone-macro-parentheses)
namespace numext {
SPOOL_KEEP_ZEROS(spool::scalars::Real)
SPOOL_KEEP_ZEROS(spool::scalars::Dual<spool::scalars::Real>)
SPOOL_KEEP_ZEROS(spool::scalars::Dual<double>)
SPOOL_KEEP_ZEROS(spool::scalars::Dual<float>)
SPOOL_KEEP_ZEROS(spool::scalars::Dual<spool::scalars::Dual<double>>)
SPOOL_KEEP_ZEROS(spool::scalars::Dual<spool::scalars::Dual<float>>)
}  // namespace numext
#undef SPOOL_KEEP_ZEROS

}  // namespace Eigen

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
