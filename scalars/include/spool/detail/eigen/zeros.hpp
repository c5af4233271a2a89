// The other places where Eigen takes a shortcut at a zero. Each is closed, throws, or does not compile.
#pragma once

#include <spool/detail/eigen/traits.hpp>

namespace spool::detail {

template <class Type>
struct NoDerivatives {
    static_assert(sizeof(Type*) == 0,
                  "This part of Eigen would lose derivatives; docs/scalars.md lists what keeps them");
};

/// Solves by rows, where Eigen tests for no zero.
template <class Lhs, class Rhs, int mode>
struct SparseSubstitution {
    static void run(const Lhs& a, Rhs& x) {
        using ByRows = Eigen::SparseMatrix<typename Rhs::Scalar, Eigen::RowMajor>;
        Eigen::internal::sparse_solve_triangular_selector<ByRows, Rhs, mode>::run(ByRows(a), x);
    }
};

template <class N, class Quaternion>
Eigen::AngleAxis<N> angle_and_axis(const Quaternion& q) {
    const N sine = q.vec().stableNorm();
    if (sine != 0) return {2 * atan2(sine, abs(q.w())), Eigen::Vector3<N>(q.vec() / (q.w() < 0 ? -sine : sine))};
    if (is_active(q.vec()))
        fail<GraphError>("AngleAxis: a rotation by zero has no axis, and so no derivative; use the quaternion");
    return {N(0), Eigen::Vector3<N>::UnitX()};
}

}  // namespace spool::detail

// NOLINTBEGIN(readability-identifier-naming,bugprone-macro-parentheses): Eigen's names, and types as arguments.
namespace Eigen {

namespace internal {

/// `sparseView` and `prune` drop what is much smaller than zero. Nothing that depends on a variable is.
template <spool::detail::Differentiable N>
struct scalar_fuzzy_impl<N> : scalar_fuzzy_default_impl<N, false, false> {
    template <class Other>
    static bool isMuchSmallerThan(const N& x, const Other& reference, const N& precision) {
        return abs(x) <= numext::abs(reference) * precision && (x.is_constant() || reference != Other(0));
    }
};

template <class Lhs, spool::detail::OfDifferentiable Rhs, int mode>
struct sparse_solve_triangular_selector<Lhs, Rhs, mode, Lower, ColMajor>
    : spool::detail::SparseSubstitution<Lhs, Rhs, mode> {};
template <class Lhs, spool::detail::OfDifferentiable Rhs, int mode>
struct sparse_solve_triangular_selector<Lhs, Rhs, mode, Upper, ColMajor>
    : spool::detail::SparseSubstitution<Lhs, Rhs, mode> {};
template <class Lhs, spool::detail::OfDifferentiable Rhs, int mode, int half>
struct sparse_solve_triangular_sparse_selector<Lhs, Rhs, mode, half, ColMajor> : spool::detail::NoDerivatives<Rhs> {};

}  // namespace internal

#define SPOOL_ANGLE_AXIS(N)                                                   \
    template <>                                                               \
    template <class Derived>                                                  \
    AngleAxis<N>& AngleAxis<N>::operator=(const QuaternionBase<Derived>& q) { \
        return *this = spool::detail::angle_and_axis<N>(q);                   \
    }
SPOOL_FOR_EACH_NUMBER(SPOOL_ANGLE_AXIS)
#undef SPOOL_ANGLE_AXIS

template <spool::detail::HasDerivatives N>
class JacobiRotation<N> : spool::detail::NoDerivatives<N> {};

#define SPOOL_REFUSE(Class)                      \
    template <spool::detail::OfDifferentiable M> \
    class Class<M> : spool::detail::NoDerivatives<M> {};
SPOOL_REFUSE(ComplexEigenSolver)
SPOOL_REFUSE(ComplexSchur)
SPOOL_REFUSE(GeneralizedEigenSolver)
SPOOL_REFUSE(HessenbergDecomposition)
SPOOL_REFUSE(RealQZ)
SPOOL_REFUSE(RealSchur)
SPOOL_REFUSE(Tridiagonalization)
#undef SPOOL_REFUSE

// An iteration stops when its values have converged, however far its derivatives lag.
template <class Solver>
class IterativeSolverBase;
template <class Solver>
    requires spool::detail::OfDifferentiable<typename internal::traits<Solver>::MatrixType>
class IterativeSolverBase<Solver> : spool::detail::NoDerivatives<Solver> {};

template <class M, class Ordering>
class SparseQR;
template <spool::detail::OfDifferentiable M, class Ordering>
class SparseQR<M, Ordering> : spool::detail::NoDerivatives<M> {};

}  // namespace Eigen
// NOLINTEND(readability-identifier-naming,bugprone-macro-parentheses)
