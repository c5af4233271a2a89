// What Eigen must know to compute with differentiable numbers, also beside plain ones, and what the other files here
// share. They keep Eigen from skipping work at a zero that depends on a variable, which would lose its derivative.
//
// Most find a result on doubles and then correct it: a step of Newton's method from the exact answer changes no value,
// and gets one more order of derivatives right. Such a step consists of products, which are recorded as matrices.
#pragma once

#include <Eigen/Dense>
#include <Eigen/SparseCore>
#include <spool/detail/fail.hpp>
#include <spool/scalars/nested.hpp>

namespace spool::detail {

template <class N, class Plain = typename PlainOf<N>::type>
struct EigenTraits : Eigen::GenericNumTraits<N> {
    enum { RequireInitialization = 1, ReadCost = 2, AddCost = 8, MulCost = 8 };
    static N dummy_precision() { return Eigen::NumTraits<Plain>::dummy_precision(); }
};

/// A differentiable number, or a complex one of those.
template <class Scalar>
concept HasDerivatives = Differentiable<Scalar> || Differentiable<typename Scalar::value_type>;

template <class Matrix>
concept OfDifferentiable = HasDerivatives<typename Eigen::internal::traits<Matrix>::Scalar>;

template <class Derived>
Eigen::MatrixXd plain_values(const Eigen::MatrixBase<Derived>& a) {
    return a.unaryExpr([](const auto& x) { return static_cast<double>(x); });
}

template <class Derived>
bool is_active(const Eigen::MatrixBase<Derived>& a) {
    return a.unaryExpr([](const auto& x) { return !x.is_constant(); }).any();
}

/// The derivatives of `x`, with exactly this value.
template <class N>
N with_value(const N& x, double value) {
    using Plain = typename PlainOf<N>::type;
    return x - static_cast<Plain>(x) + static_cast<Plain>(value);
}

template <class Derived>
Eigen::MatrixX<typename Derived::Scalar> with_values(const Eigen::MatrixBase<Derived>& a,
                                                     const Eigen::MatrixXd& values) {
    Eigen::MatrixX<typename Derived::Scalar> result = a;
    for (Eigen::Index i = 0; i < result.size(); ++i) result(i) = with_value(result(i), values(i));
    return result;
}

template <class N, class Derived>
Eigen::MatrixX<N> constants(const Eigen::MatrixBase<Derived>& values) {
    return values.template cast<N>();
}

}  // namespace spool::detail

namespace Eigen {

template <>
struct NumTraits<spool::scalars::Real> : spool::detail::EigenTraits<spool::scalars::Real> {};
template <>
struct NumTraits<spool::scalars::Symbolic> : spool::detail::EigenTraits<spool::scalars::Symbolic> {};
template <class T>
struct NumTraits<spool::scalars::Dual<T>> : spool::detail::EigenTraits<spool::scalars::Dual<T>> {};
template <class T>
struct NumTraits<spool::scalars::Nested<T>> : spool::detail::EigenTraits<spool::scalars::Nested<T>> {};

template <spool::detail::Differentiable N, class Op>
struct ScalarBinaryOpTraits<N, double, Op> {
    using ReturnType = N;
};
template <spool::detail::Differentiable N, class Op>
struct ScalarBinaryOpTraits<double, N, Op> {
    using ReturnType = N;
};

}  // namespace Eigen
