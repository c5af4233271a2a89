// Triangular solves, Cholesky, LU and the determinant. Eigen's classes stay as they are, and get other kernels: plain
// loops, or for a large matrix of `Real` a correction of the result on doubles.
#pragma once

#include <spool/detail/eigen/products.hpp>

namespace spool::detail {

/// Whether a correction by the inverse of this triangular matrix is faster than loops, and about as accurate.
template <class N, class Derived>
bool is_worth_correcting(const Eigen::MatrixBase<Derived>& triangle) {
    if (!std::is_same_v<N, scalars::Real> || triangle.rows() < 32) return false;
    const Eigen::ArrayXd sizes = plain_values(triangle.diagonal()).array().abs();
    return sizes.allFinite() && sizes.minCoeff() > 1e-4 * sizes.maxCoeff();
}

template <int mode>
Eigen::MatrixXd triangular_inverse(const Eigen::MatrixXd& a) {
    return a.triangularView<mode>().solve(Eigen::MatrixXd::Identity(a.rows(), a.cols()));
}

/// Turns `x` into `a⁻¹ x`.
template <int mode, class Triangle, class Unknowns>
void substitute(const Triangle& a, Unknowns&& x) {
    using N = typename std::decay_t<Unknowns>::Scalar;
    const Eigen::Index size = a.rows();
    if constexpr (std::is_same_v<N, scalars::Real>) {
        if (x.cols() >= 8 && ((mode & Eigen::UnitDiag) != 0 ? size >= 32 : is_worth_correcting<N>(a))) {
            const Eigen::MatrixX<N> triangle = a.template triangularView<mode>();
            const Eigen::MatrixXd values = plain_values(triangle),
                                  found = values.triangularView<mode>().solve(plain_values(x));
            x = with_values(triangular_inverse<mode>(values) * (x - triangle * found).eval(), found);
            return;
        }
    }
    constexpr bool is_lower = (mode & Eigen::Lower) != 0;
    for (Eigen::Index column = 0; column < x.cols(); ++column) {
        for (Eigen::Index done = 0; done < size; ++done) {
            const Eigen::Index i = is_lower ? done : size - 1 - done, first = is_lower ? 0 : i + 1;
            N rest = x.coeff(i, column);
            for (Eigen::Index j = first; j < first + done; ++j) rest -= a.coeff(i, j) * x.coeff(j, column);
            x.coeffRef(i, column) = (mode & Eigen::UnitDiag) != 0 ? rest : rest / a.coeff(i, i);
        }
    }
}

template <class Lhs, class Rhs, int side, int mode>
struct TriangularSolver {
    static void run(const Lhs& a, Rhs& x) {
        if constexpr (side == Eigen::OnTheLeft) {
            substitute<mode>(a, x);
        } else {
            substitute<mode ^ Eigen::Lower ^ Eigen::Upper>(a.transpose(), x.transpose());
        }
    }
};

/// The first `steps` steps of Gaussian elimination without pivoting. False if a pivot is zero, and then it stops there.
template <class Matrix>
bool eliminate(Matrix& a, Eigen::Index steps) {
    for (Eigen::Index k = 0; k < steps; ++k) {
        if (a(k, k) == 0) return false;
        for (Eigen::Index i = k + 1; i < a.rows(); ++i) a(i, k) /= a(k, k);
        for (Eigen::Index j = k + 1; j < a.cols(); ++j) {
            for (Eigen::Index i = k + 1; i < a.rows(); ++i) a(i, j) -= a(i, k) * a(k, j);
        }
    }
    return true;
}

/// By Laplace's expansion, which divides by nothing.
template <class N>
N small_determinant(const Eigen::MatrixX<N>& a) {
    const Eigen::Index rest = a.rows() - 1;
    N total = rest < 0 ? 1 : 0;
    for (Eigen::Index i = 0; i <= rest; ++i) {
        Eigen::MatrixX<N> minor = a.bottomRightCorner(rest, rest);
        minor.topRows(i) = a.topRightCorner(i, rest);
        total += (i % 2 == 0 ? a(i, 0) : -a(i, 0)) * small_determinant(minor);
    }
    return total;
}

/// A determinant's derivatives up to order k see a loss of rank of at most k, so the last k pivots are not divided by.
template <class N>
N determinant_of(const Eigen::MatrixX<N>& given) {
    const Eigen::MatrixXd values = plain_values(given);
    if (given.rows() >= 32 && is_worth_correcting<N>(values.partialPivLu().matrixLU()))
        return given.partialPivLu().determinant();
    const Eigen::FullPivLU<Eigen::MatrixXd> pivots(values);
    Eigen::MatrixX<N> a = pivots.permutationP() * given * pivots.permutationQ();
    const Eigen::Index last = std::min<Eigen::Index>(orders_of<N>, a.rows()), steps = a.rows() - last;
    if (!eliminate(a, steps)) return 0;
    const N size = a.diagonal().head(steps).prod() * small_determinant<N>(a.bottomRightCorner(last, last));
    return pivots.permutationP().determinant() == pivots.permutationQ().determinant() ? size : -size;
}

}  // namespace spool::detail

// NOLINTBEGIN(readability-identifier-naming): Eigen's names.
namespace Eigen::internal {

template <class Lhs, spool::detail::OfDifferentiable Rhs, int side, int mode>
struct triangular_solver_selector<Lhs, Rhs, side, mode, NoUnrolling, 1>
    : spool::detail::TriangularSolver<Lhs, Rhs, side, mode> {};
template <class Lhs, spool::detail::OfDifferentiable Rhs, int side, int mode>
struct triangular_solver_selector<Lhs, Rhs, side, mode, NoUnrolling, Dynamic>
    : spool::detail::TriangularSolver<Lhs, Rhs, side, mode> {};

template <spool::detail::Differentiable N>
struct llt_inplace<N, Lower> {
    /// Gives the first pivot that is not positive, or -1.
    template <class Matrix>
    static Index blocked(Matrix& a) {
        using namespace spool::detail;
        if constexpr (std::is_same_v<N, spool::scalars::Real>) {
            if (is_worth_correcting<N>(a)) {
                const LLT<MatrixXd> plain(plain_values(a));
                const MatrixXd root = plain.matrixL();
                if (plain.info() == Success && is_worth_correcting<N>(root)) {
                    const MatrixXd inverse = triangular_inverse<Lower>(root);
                    const MatrixX<N> whole = a.template selfadjointView<Lower>();
                    MatrixX<N> change = inverse * whole * inverse.transpose();
                    change.template triangularView<StrictlyUpper>().setZero();
                    change.diagonal() *= 0.5;
                    a.template triangularView<Lower>() = with_values(root * change, root);
                    return -1;
                }
            }
        }
        for (Index j = 0; j < a.rows(); ++j) {
            for (Index i = j; i < a.rows(); ++i) {
                N rest = a.coeff(i, j);
                for (Index k = 0; k < j; ++k) rest -= a.coeff(i, k) * a.coeff(j, k);
                if (i == j && rest <= 0) return j;
                a.coeffRef(i, j) = i == j ? sqrt(rest) : rest / a.coeff(j, j);
            }
        }
        return -1;
    }

    template <class Matrix, class Vector>
    static Index rankUpdate(Matrix& a, const Vector& v, const N& weight) {
        const MatrixX<N> root = a.template triangularView<Lower>();
        a.template triangularView<Lower>() = MatrixX<N>(root * root.transpose() + v * weight * v.transpose());
        return blocked(a);
    }
};

template <spool::detail::Differentiable N, int order, class Pivot, int size>
struct partial_lu_impl<N, order, Pivot, size> {
    static Index blocked_lu(Index rows, Index columns, N* data, Index stride, Pivot* swaps, Pivot& swap_count) {
        using namespace spool::detail;
        Map<Matrix<N, Dynamic, Dynamic, order>, 0, OuterStride<>> a(data, rows, columns, OuterStride<>(stride));
        Matrix<double, size, size, order> plain = a.unaryExpr([](const N& x) { return static_cast<double>(x); });
        const Index first_zero = partial_lu_impl<double, order, Pivot, size>::blocked_lu(
            rows, columns, plain.data(), plain.outerStride(), swaps, swap_count);
        for (Index k = 0; k < rows; ++k) a.row(k).swap(a.row(swaps[k]));
        if constexpr (std::is_same_v<N, spool::scalars::Real> && size == Dynamic) {
            if (is_worth_correcting<N>(plain)) {
                const MatrixXd lower = plain.template triangularView<UnitLower>(),
                               upper = plain.template triangularView<Upper>();
                const MatrixX<N> change = triangular_inverse<UnitLower>(lower) * a * triangular_inverse<Upper>(upper);
                const MatrixX<N> below = change.template triangularView<StrictlyLower>(),
                                 above = change.template triangularView<Upper>();
                a = with_values(lower * below + above * upper, plain);
                return first_zero;
            }
        }
        if (eliminate(a, rows - 1)) return first_zero;
        if (is_active(a))
            fail<spool::GraphError>("PartialPivLU: the matrix is singular, so its factors have no derivative");
        a = constants<N>(plain);
        return first_zero;
    }
};

template <class Derived, int size>
    requires(spool::detail::Differentiable<typename traits<Derived>::Scalar> && (size == Dynamic || size > 4))
struct determinant_impl<Derived, size> {
    static auto run(const Derived& a) { return spool::detail::determinant_of<typename traits<Derived>::Scalar>(a); }
};

}  // namespace Eigen::internal
// NOLINTEND(readability-identifier-naming)
