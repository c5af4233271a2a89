// Eigen's eigenvalue and singular value solvers, for differentiable numbers. Their iterations stop when the values have
// converged, whatever the derivatives do. So these run on doubles, and then correct the vectors as Ogita and Aishima
// do.
#pragma once

#include <spool/detail/eigen/least_squares.hpp>

// NOLINTBEGIN(readability-identifier-naming): Eigen's names.
namespace spool::detail {

/// Whether two of these values are equal but for rounding, as the tensor ops judge that.
template <class Values>
bool has_repeats(const Values& values) {
    const double gap = values.size() > 0 ? 2e-13 * values.cwiseAbs().maxCoeff() : 0;
    for (Eigen::Index i = 0; i < values.size(); ++i) {
        if (((values.head(i).array() - values(i)).abs() <= gap).any()) return true;
    }
    return false;
}

inline void refuse_repeats(bool repeats, const char* call) {
    if (repeats)
        fail<GraphError>(
            call, ": a value repeats or is zero, so the result depends on a choice of vectors and has no derivative");
}

/// The eigenvectors of a symmetric `a`, from their values. `form(x)` is `xᵀ a x`.
template <class N, class Form>
Eigen::MatrixX<N> corrected_basis(const Eigen::MatrixXd& basis, const Form& form) {
    Eigen::MatrixX<N> x = constants<N>(basis);
    for (int order = 0; order < orders_of<N>; ++order) {
        const Eigen::MatrixX<N> overlaps = x.transpose() * x, s = form(x);
        const Eigen::VectorX<N> values = s.diagonal().cwiseQuotient(overlaps.diagonal());
        Eigen::MatrixX<N> turn(x.cols(), x.cols());
        for (Eigen::Index j = 0; j < x.cols(); ++j) {
            for (Eigen::Index i = 0; i < x.cols(); ++i)
                turn(i, j) = i == j ? (1 - overlaps(j, j)) / 2
                                    : (s(i, j) - values(j) * overlaps(i, j)) / (values(j) - values(i));
        }
        x = with_values(x + x * turn, basis);
    }
    return x;
}

/// The diagonal of `leftᵀ a right`.
template <class N>
Eigen::VectorX<N> diagonal_between(const Eigen::MatrixX<N>& left, const Eigen::MatrixX<N>& a,
                                   const Eigen::MatrixX<N>& right) {
    return left.cwiseProduct(Eigen::MatrixX<N>(a * right)).colwise().sum().transpose();
}

template <class Matrix, class Plain>
class EigenSvd : public LeastSquares<Matrix, Plain, true> {
    using Base = LeastSquares<Matrix, Plain, true>;
    using Base::a_, Base::plain_;
    using Numbers = typename Base::Numbers;

public:
    using Scalar = typename Matrix::Scalar;
    using Index = Eigen::Index;

    EigenSvd() = default;
    EigenSvd(Index /*rows*/, Index /*columns*/, unsigned options = 0) : options_(options) {}
    explicit EigenSvd(const Matrix& a, unsigned options = 0) { compute(a, options); }

    EigenSvd& compute(const Matrix& a) { return compute(a, options_); }
    EigenSvd& compute(const Matrix& a, unsigned options) {
        a_ = a;
        options_ = options;
        const auto either = [&](unsigned full, unsigned thin) { return (options & full) != 0 ? full : thin; };
        plain_.compute(plain_values(a_), either(Eigen::ComputeFullU, Eigen::ComputeThinU) |
                                             either(Eigen::ComputeFullV, Eigen::ComputeThinV));
        values_.reset();
        u_.reset();
        v_.reset();
        return *this;
    }

    [[nodiscard]] bool computeU() const { return (options_ & (Eigen::ComputeFullU | Eigen::ComputeThinU)) != 0; }
    [[nodiscard]] bool computeV() const { return (options_ & (Eigen::ComputeFullV | Eigen::ComputeThinV)) != 0; }
    [[nodiscard]] Index nonzeroSingularValues() const { return plain_.nonzeroSingularValues(); }

    [[nodiscard]] const auto& singularValues() const {
        if (values_) return *values_;
        const Index count = plain_.singularValues().size();
        // A first derivative needs no derivative of the vectors.
        const bool is_first = orders_of<Scalar> == 1 || !is_active(a_);
        refuse_repeats(!is_first && has_zero(), "singularValues");
        const Numbers u = constants<Scalar>(plain_.matrixU().leftCols(count)),
                      v = constants<Scalar>(plain_.matrixV().leftCols(count));
        const Eigen::VectorX<Scalar> found =
            is_first ? diagonal_between(u, a_, v) : Eigen::VectorX<Scalar>(images().colwise().norm().transpose());
        return values_.emplace(with_values(found, plain_.singularValues()));
    }
    [[nodiscard]] const auto& matrixU() const {
        return u_ ? *u_ : u_.emplace(vectors(plain_.matrixU(), a_.transpose()));
    }
    [[nodiscard]] const auto& matrixV() const { return v_ ? *v_ : v_.emplace(vectors(plain_.matrixV(), a_)); }

private:
    static constexpr int rows_known = Matrix::RowsAtCompileTime, columns_known = Matrix::ColsAtCompileTime;

    [[nodiscard]] bool has_zero() const {
        const Eigen::VectorXd& values = plain_.singularValues();
        return (values.array() <= 2e-13 * values.template lpNorm<Eigen::Infinity>()).any();
    }

    /// The matrix times each vector of its shorter side.
    [[nodiscard]] Numbers images() const {
        return a_.rows() >= a_.cols() ? Numbers(a_ * matrixV()) : Numbers(a_.transpose() * matrixU());
    }

    /// The right singular vectors of `a`, from their values.
    [[nodiscard]] Numbers vectors(const Eigen::MatrixXd& basis, const Numbers& a) const {
        if (!is_active(a)) return constants<Scalar>(basis);
        if (basis.cols() < basis.rows()) {
            refuse_repeats(has_zero(), "JacobiSVD");
            return with_values(images().colwise().normalized(), basis);
        }
        Eigen::VectorXd values = Eigen::VectorXd::Zero(basis.cols());
        values.head(plain_.singularValues().size()) = plain_.singularValues();
        refuse_repeats(has_repeats(values), "JacobiSVD");
        return corrected_basis<Scalar>(basis, [&](const Numbers& x) -> Numbers {
            const Numbers image = a * x;
            return image.transpose() * image;
        });
    }

    unsigned options_ = 0;
    mutable std::optional<Eigen::Vector<Scalar, std::min(rows_known, columns_known)>> values_;
    mutable std::optional<Eigen::Matrix<Scalar, rows_known, rows_known>> u_;
    mutable std::optional<Eigen::Matrix<Scalar, columns_known, columns_known>> v_;
};

}  // namespace spool::detail

namespace Eigen {

template <spool::detail::OfDifferentiable M, int preconditioner>
class JacobiSVD<M, preconditioner> : public spool::detail::EigenSvd<M, JacobiSVD<MatrixXd>> {
public:
    using spool::detail::EigenSvd<M, JacobiSVD<MatrixXd>>::EigenSvd;
};

template <spool::detail::OfDifferentiable M>
class BDCSVD<M> : public spool::detail::EigenSvd<M, BDCSVD<MatrixXd>> {
public:
    using spool::detail::EigenSvd<M, BDCSVD<MatrixXd>>::EigenSvd;
};

template <spool::detail::OfDifferentiable M>
class SelfAdjointEigenSolver<M> {
public:
    using MatrixType = M;
    using Scalar = typename M::Scalar;
    using RealScalar = Scalar;
    using RealVectorType = Vector<Scalar, M::RowsAtCompileTime>;
    using EigenvectorsType = Matrix<Scalar, M::RowsAtCompileTime, M::ColsAtCompileTime>;
    static_assert(spool::detail::Differentiable<Scalar>, "This decomposition has no derivatives for complex numbers");

    SelfAdjointEigenSolver() = default;
    explicit SelfAdjointEigenSolver(Index /*size*/) {}
    template <class Derived>
    explicit SelfAdjointEigenSolver(const EigenBase<Derived>& a, int options = ComputeEigenvectors) {
        compute(a, options);
    }

    template <class Derived>
    SelfAdjointEigenSolver& compute(const EigenBase<Derived>& given, int options = ComputeEigenvectors) {
        using namespace spool::detail;
        using Numbers = MatrixX<Scalar>;
        const Numbers a = Numbers(given.derived()).template selfadjointView<Lower>();
        const SelfAdjointEigenSolver<MatrixXd> plain(plain_values(a));
        info_ = plain.info();
        repeats_ = is_active(a) && has_repeats(plain.eigenvalues());
        Numbers x = constants<Scalar>(plain.eigenvectors());
        if (is_active(a) && !repeats_ && ((options & ComputeEigenvectors) != 0 || orders_of<Scalar> > 1))
            x = corrected_basis<Scalar>(plain.eigenvectors(),
                                        [&](const Numbers& v) -> Numbers { return v.transpose() * a * v; });
        values_ = with_values(diagonal_between(x, a, x), plain.eigenvalues());
        m_eivec = x;
        has_vectors_ = (options & ComputeEigenvectors) != 0;
        return *this;
    }
    SelfAdjointEigenSolver& computeDirect(const M& a, int options = ComputeEigenvectors) { return compute(a, options); }

    [[nodiscard]] ComputationInfo info() const { return info_; }
    [[nodiscard]] const RealVectorType& eigenvalues() const {
        spool::detail::refuse_repeats(repeats_ && spool::detail::orders_of<Scalar> > 1, "eigenvalues");
        return values_;
    }
    [[nodiscard]] const EigenvectorsType& eigenvectors() const {
        if (!has_vectors_) spool::detail::fail("eigenvectors: the solver was asked for eigenvalues only");
        spool::detail::refuse_repeats(repeats_, "eigenvectors");
        return m_eivec;
    }
    [[nodiscard]] M operatorSqrt() const {
        return eigenvectors() * values_.cwiseSqrt().asDiagonal() * m_eivec.transpose();
    }
    [[nodiscard]] M operatorInverseSqrt() const {
        return eigenvectors() * values_.cwiseSqrt().cwiseInverse().asDiagonal() * m_eivec.transpose();
    }

protected:
    EigenvectorsType m_eivec;  // The generalized solver goes on from these.

private:
    RealVectorType values_;
    ComputationInfo info_ = Success;
    bool repeats_ = false, has_vectors_ = false;
};

/// It gives eigenvalues alone, and their first derivatives.
template <spool::detail::OfDifferentiable M>
class EigenSolver<M> {
public:
    using Scalar = typename M::Scalar;
    using EigenvalueType = Vector<std::complex<Scalar>, M::RowsAtCompileTime>;
    static_assert(spool::detail::orders_of<Scalar> == 1, "EigenSolver has first derivatives only");

    EigenSolver() = default;
    explicit EigenSolver(const M& a, bool vectors = true) { compute(a, vectors); }

    EigenSolver& compute(const M& given, bool /*vectors*/ = true) {
        using namespace spool::detail;
        const MatrixX<Scalar> a = given;
        const EigenSolver<MatrixXd> plain(plain_values(a));
        info_ = plain.info();
        const MatrixXcd right = plain.eigenvectors(), left = right.inverse().transpose();
        // Rounding splits a value that lacks a vector, and then the vectors are nearly dependent.
        refuse_repeats(is_active(a) && (has_repeats(plain.eigenvalues()) || !(left.norm() < 1e7)), "eigenvalues");
        const auto part = [&](const MatrixXd& w, const MatrixXd& v) {
            return diagonal_between(constants<Scalar>(w), a, constants<Scalar>(v));
        };
        const VectorX<Scalar> real = part(left.real(), right.real()) - part(left.imag(), right.imag());
        const VectorX<Scalar> imaginary = part(left.real(), right.imag()) + part(left.imag(), right.real());
        values_.resize(a.rows());
        for (Index i = 0; i < a.rows(); ++i) {
            const std::complex<double> value = plain.eigenvalues()(i);
            values_(i) = is_active(a)
                             ? std::complex(with_value(real(i), value.real()), with_value(imaginary(i), value.imag()))
                             : std::complex<Scalar>(value.real(), value.imag());
        }
        return *this;
    }

    [[nodiscard]] ComputationInfo info() const { return info_; }
    [[nodiscard]] const EigenvalueType& eigenvalues() const { return values_; }

private:
    EigenvalueType values_;
    ComputationInfo info_ = Success;
};

}  // namespace Eigen
// NOLINTEND(readability-identifier-naming)
