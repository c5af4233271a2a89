// Eigen's QR decompositions, for differentiable numbers. They decide on doubles, and then correct the solution.
#pragma once

#include <optional>
#include <spool/detail/eigen/triangular.hpp>

// NOLINTBEGIN(readability-identifier-naming): Eigen's names.
namespace spool::detail {

/// What the decompositions of a matrix that may be tall or wide share. `Plain` is Eigen's own, on doubles.
template <class Matrix, class Plain, bool gives_least_norm>
class LeastSquares {
public:
    using MatrixType = Matrix;
    using Scalar = typename Matrix::Scalar;
    using RealScalar = Scalar;
    using Index = Eigen::Index;
    static_assert(Differentiable<Scalar>, "This decomposition has no derivatives for complex numbers");

    [[nodiscard]] Index rows() const { return a_.rows(); }
    [[nodiscard]] Index cols() const { return a_.cols(); }
    [[nodiscard]] Index rank() const { return plain_.rank(); }
    [[nodiscard]] Eigen::ComputationInfo info() const { return plain_.info(); }
    void setThreshold(const Scalar& threshold) { plain_.setThreshold(static_cast<double>(threshold)); }

    template <class Rhs>
    [[nodiscard]] Eigen::Matrix<Scalar, Matrix::ColsAtCompileTime, Rhs::ColsAtCompileTime> solve(
        const Eigen::MatrixBase<Rhs>& rhs) const {
        using Eigen::MatrixXd;
        const Numbers b = rhs.template cast<Scalar>();
        const MatrixXd values = plain_values(a_), found = plain_.solve(plain_values(b));
        const bool is_wide = rows() < cols();
        const Eigen::ColPivHouseholderQR<MatrixXd> tall(is_wide ? MatrixXd(values.transpose()) : values);
        Index kept = tall.rank();
        if constexpr (requires { plain_.rank(); }) kept = plain_.rank();
        if (kept < tall.cols() || (is_wide && !gives_least_norm)) {
            if (is_active(a_))
                fail<GraphError>("solve: the matrix has rank ", kept, " and ", cols(),
                                 " columns, so this solution has no derivative");
            return with_values(constants<Scalar>(MatrixXd(plain_.solve(MatrixXd::Identity(rows(), rows())))) * b,
                               found);
        }
        const MatrixXd thin = tall.householderQ() * MatrixXd::Identity(tall.rows(), tall.cols());
        const MatrixXd inverse =
            tall.colsPermutation() *
            tall.matrixR().topRows(tall.cols()).template triangularView<Eigen::Upper>().solve(thin.transpose());
        const Numbers p = constants<Scalar>(inverse);
        // A wide matrix gives x = aᵀ y. A tall one leaves a miss, which its columns must stay orthogonal to.
        Numbers x = constants<Scalar>(is_wide ? MatrixXd(inverse * found) : found);
        for (int order = 0; order < orders_of<Scalar>; ++order) {
            const Numbers miss = b - a_ * (is_wide ? Numbers(a_.transpose() * x) : x);
            if (is_wide) {
                x += p * (p.transpose() * miss).eval();
                continue;
            }
            x += p * miss;
            if (rows() > cols())
                x += p * (p.transpose() * ((a_ - constants<Scalar>(values)).transpose() * miss).eval()).eval();
        }
        return with_values(is_wide ? Numbers(a_.transpose() * x) : x, found);
    }

protected:
    using Numbers = Eigen::MatrixX<Scalar>;

    Numbers a_;
    Plain plain_;
};

template <class Matrix, class Plain, bool gives_least_norm = false>
class EigenQr : public LeastSquares<Matrix, Plain, gives_least_norm> {
    using Base = LeastSquares<Matrix, Plain, gives_least_norm>;
    using Base::a_, Base::plain_;
    using Numbers = typename Base::Numbers;

public:
    using Scalar = typename Matrix::Scalar;
    using Index = Eigen::Index;

    EigenQr() = default;
    EigenQr(Index /*rows*/, Index /*columns*/) {}
    template <class Derived>
    explicit EigenQr(const Eigen::EigenBase<Derived>& a) {
        compute(a);
    }

    template <class Derived>
    EigenQr& compute(const Eigen::EigenBase<Derived>& a) {
        a_ = a.derived();
        plain_.compute(plain_values(a_));
        factors_.reset();
        return *this;
    }

    [[nodiscard]] bool isInvertible() const { return plain_.isInvertible(); }
    [[nodiscard]] bool isInjective() const { return plain_.isInjective(); }
    [[nodiscard]] bool isSurjective() const { return plain_.isSurjective(); }
    [[nodiscard]] Index dimensionOfKernel() const { return plain_.dimensionOfKernel(); }
    [[nodiscard]] const auto& colsPermutation() const { return plain_.colsPermutation(); }
    [[nodiscard]] auto inverse() const { return this->solve(Numbers::Identity(a_.rows(), a_.rows())); }
    [[nodiscard]] auto pseudoInverse() const { return inverse(); }
    [[nodiscard]] Scalar absDeterminant() const { return abs(determinant_of(a_)); }
    [[nodiscard]] Scalar logAbsDeterminant() const {
        return a_.partialPivLu().matrixLU().diagonal().array().abs().log().sum();
    }

    [[nodiscard]] const Matrix& matrixQR() const { return factors().packed; }
    [[nodiscard]] const Matrix& matrixR() const { return matrixQR(); }
    [[nodiscard]] const auto& hCoeffs() const { return factors().weights; }
    [[nodiscard]] auto householderQ() const { return Eigen::householderSequence(matrixQR(), hCoeffs()); }
    [[nodiscard]] auto matrixQ() const { return householderQ(); }

private:
    struct Factors {
        Matrix packed;
        Eigen::VectorX<Scalar> weights;
    };

    /// As Eigen finds them, except that a column whose tail is zero but may move is reflected too.
    const Factors& factors() const {
        constexpr bool swaps_columns = std::is_same_v<Plain, Eigen::ColPivHouseholderQR<Eigen::MatrixXd>>;
        static_assert(swaps_columns || std::is_same_v<Plain, Eigen::HouseholderQR<Eigen::MatrixXd>>,
                      "Only HouseholderQR and ColPivHouseholderQR give differentiable factors");
        if (factors_) return *factors_;
        Numbers a = a_;
        if constexpr (swaps_columns) a = a_ * plain_.colsPermutation();
        Eigen::VectorX<Scalar> weights(std::min(a.rows(), a.cols())), room(a.cols());
        for (Index k = 0; k < weights.size(); ++k) {
            auto tail = a.col(k).tail(a.rows() - k - 1);
            if (!is_active(tail) && plain_values(tail).isZero(0)) continue;
            const Scalar length = a.col(k).tail(a.rows() - k).norm(), head = a(k, k) >= 0 ? -length : length;
            if (length == 0)
                fail<GraphError>("HouseholderQR: the columns are dependent, so the factors have no derivative");
            tail /= a(k, k) - head;
            weights(k) = (head - a(k, k)) / head;
            a(k, k) = head;
            a.bottomRightCorner(a.rows() - k, a.cols() - k - 1)
                .applyHouseholderOnTheLeft(tail, weights(k), room.data());
        }
        return factors_.emplace(Factors{a, weights});
    }

    mutable std::optional<Factors> factors_;
};

}  // namespace spool::detail

namespace Eigen {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define SPOOL_QR(Class, gives_least_norm)                                                  \
    template <spool::detail::OfDifferentiable M>                                           \
    class Class<M> : public spool::detail::EigenQr<M, Class<MatrixXd>, gives_least_norm> { \
    public:                                                                                \
        using spool::detail::EigenQr<M, Class<MatrixXd>, gives_least_norm>::EigenQr;       \
    };
// NOLINTEND(bugprone-macro-parentheses)
SPOOL_QR(HouseholderQR, false)
SPOOL_QR(ColPivHouseholderQR, false)
SPOOL_QR(FullPivHouseholderQR, false)
SPOOL_QR(CompleteOrthogonalDecomposition, true)
#undef SPOOL_QR

}  // namespace Eigen
// NOLINTEND(readability-identifier-naming)
