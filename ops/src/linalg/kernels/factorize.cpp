#include "linalg/kernels/factorize.hpp"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <Eigen/QR>
#include <Eigen/SVD>
#include <cmath>
#include <limits>

namespace spool::detail {
namespace {

using Eigen::Index;
using Matrix = Eigen::MatrixXd;
using Lu = Eigen::PartialPivLU<Matrix>;

/// Column-major Eigen sees row-major memory as the transpose.
Eigen::Map<Matrix> transpose_of(DenseMatrix m) { return {m.data, m.columns, m.rows}; }
Matrix load(DenseMatrix m) { return transpose_of(m).transpose(); }
void store(const Matrix& value, DenseMatrix to) { transpose_of(to) = value.transpose(); }
bool wanted(DenseMatrix output) { return output.rows > 0 && output.columns > 0; }

// Every product and substitution goes through these, so that Eigen's kernels are instantiated once.
Matrix product(const Matrix& a, const Matrix& b) { return a * b; }

void substitute(const Matrix& a, Matrix& b, bool upper, bool unit_diagonal) {
    if (b.size() == 0) return;
    if (upper) {
        Matrix triangle = a;
        if (unit_diagonal) triangle.diagonal().setOnes();
        triangle.triangularView<Eigen::Upper>().solveInPlace(b);
    } else if (unit_diagonal) {
        a.triangularView<Eigen::UnitLower>().solveInPlace(b);
    } else {
        a.triangularView<Eigen::Lower>().solveInPlace(b);
    }
}

Matrix solve_with(const Lu& lu, const Matrix& b) {
    Matrix x = lu.permutationP() * b;
    substitute(lu.matrixLU(), x, false, true);
    substitute(lu.matrixLU(), x, true, false);
    return x;
}

Determinant determinant_of(const Lu& lu) {
    const auto pivots = lu.matrixLU().diagonal();
    Determinant result;
    result.value = result.sign = static_cast<double>(lu.permutationP().determinant());
    for (const double pivot : pivots) {
        result.value *= pivot;
        result.sign *= (pivot > 0) - (pivot < 0);
        result.log_magnitude += std::log(std::abs(pivot));
    }
    // A partial product may leave the range of a double although the whole does not.
    if (!std::isnormal(result.value)) result.value = result.sign * std::exp(result.log_magnitude);
    if (result.sign == 0) result.sign = 0;  // Never -0.
    result.pivot_ratio = result.sign == 0 ? 0 : pivots.cwiseAbs().minCoeff() / pivots.cwiseAbs().maxCoeff();
    return result;
}

/// A power of two near the largest magnitude. Dividing by it is exact, and keeps squares within range.
double scale_of(const Matrix& a) {
    const double largest = a.cwiseAbs().maxCoeff();
    return std::isnormal(largest) ? std::ldexp(1.0, std::ilogb(largest)) : 1;
}

/// Whether the entry of the largest magnitude in a column is negative.
bool points_down(const Matrix& vectors, Index column) {
    return -vectors.col(column).minCoeff() > vectors.col(column).maxCoeff();
}

struct Qr {
    Matrix q, r;
};

Qr qr_of(const Matrix& a, Index q_columns, Index r_rows) {
    const Eigen::HouseholderQR<Matrix> qr(a);
    Qr result{Matrix::Identity(a.rows(), q_columns), qr.matrixQR().topRows(r_rows).triangularView<Eigen::Upper>()};
    if (q_columns > 0) qr.householderQ().applyThisOnTheLeft(result.q);
    return result;
}

struct Svd {
    Matrix u, s, v;
};

/// For a finite `a` that is no wider than tall. Without `u_columns` it gives the values alone.
Svd svd_of(Matrix a, Index u_columns) {
    constexpr Index few_columns = 12;
    const Index n = a.cols();
    const double scale = scale_of(a);
    a /= scale;
    // Jacobi's method is accurate but takes many sweeps. Turned by the eigenvectors of aᵀ · a, the columns are nearly
    // orthogonal already, so it starts from a triangle that is nearly diagonal.
    Matrix turn;
    if (n > few_columns) {
        turn = Eigen::SelfAdjointEigenSolver<Matrix>(product(a.transpose(), a)).eigenvectors().rowwise().reverse();
        a = product(a, turn);
    }
    Qr qr = qr_of(a, u_columns, n);
    Svd result;
    if (u_columns == 0) {
        result.s = Eigen::JacobiSVD<Matrix, Eigen::NoQRPreconditioner>(qr.r).singularValues() * scale;
        return result;
    }
    constexpr int both_sides = Eigen::ComputeFullU | Eigen::ComputeFullV;
#if EIGEN_VERSION_AT_LEAST(3, 4, 90)
    const Eigen::JacobiSVD<Matrix, int{Eigen::NoQRPreconditioner} | both_sides> jacobi(qr.r);
#else
    const Eigen::JacobiSVD<Matrix, Eigen::NoQRPreconditioner> jacobi(qr.r, both_sides);
#endif
    result.s = jacobi.singularValues() * scale;
    result.v = n > few_columns ? product(turn, jacobi.matrixV()) : jacobi.matrixV();
    result.u = std::move(qr.q);
    result.u.leftCols(n) = product(result.u.leftCols(n), jacobi.matrixU());
    for (Index i = 0; i < n; ++i) {
        if (!points_down(result.v, i)) continue;
        result.u.col(i) *= -1;
        result.v.col(i) *= -1;
    }
    return result;
}

}  // namespace

Determinant lu_determinant(DenseMatrix a) { return a.rows == 0 ? Determinant() : determinant_of(Lu(load(a))); }

bool lu_solve(DenseMatrix a, DenseMatrix b) {
    const Lu lu(load(a));
    store(solve_with(lu, load(b)), b);
    return (lu.matrixLU().diagonal().array() != 0).all();
}

void triangular_solve(DenseMatrix a, DenseMatrix b, bool upper, bool unit_diagonal) {
    Matrix x = load(b);
    substitute(load(a), x, upper, unit_diagonal);
    store(x, b);
}

bool cholesky_factor(DenseMatrix a) {
    const Eigen::LLT<Matrix> llt(load(a));
    store(llt.matrixL(), a);
    return llt.info() == Eigen::Success && (llt.matrixLLT().diagonal().array() > 0).all();
}

void householder_qr(DenseMatrix a, DenseMatrix q, DenseMatrix r) {
    if (a.columns == 0) return store(Matrix::Identity(q.rows, q.columns), q);
    const Matrix matrix = load(a);
    const double scale = scale_of(matrix);
    const Qr qr = qr_of(matrix / scale, q.columns, r.rows);
    store(qr.q, q);
    store(qr.r * scale, r);
}

bool symmetric_eigen(DenseMatrix a, DenseMatrix values, DenseMatrix vectors) {
    const Matrix lower = load(a).triangularView<Eigen::Lower>();
    if (!lower.allFinite()) return false;
    const Eigen::SelfAdjointEigenSolver<Matrix> solver(
        lower, wanted(vectors) ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
    store(solver.eigenvalues(), values);
    if (wanted(vectors)) {
        Matrix basis = solver.eigenvectors();
        for (Index i = 0; i < basis.cols(); ++i) basis.col(i) *= points_down(basis, i) ? -1 : 1;
        store(basis, vectors);
    }
    return solver.info() == Eigen::Success;
}

bool singular_values(DenseMatrix a, DenseMatrix u, DenseMatrix s, DenseMatrix vh) {
    if (s.rows == 0) {
        for (const DenseMatrix basis : {u, vh}) store(Matrix::Identity(basis.rows, basis.columns), basis);
        return true;
    }
    if (!transpose_of(a).allFinite()) return false;
    const bool wide = a.columns > a.rows;
    const Svd svd = wide ? svd_of(transpose_of(a), vh.rows) : svd_of(load(a), u.columns);
    store(svd.s, s);
    if (wanted(u)) {
        store(wide ? svd.v : svd.u, u);
        transpose_of(vh) = wide ? svd.u : svd.v;
    }
    return true;
}

void cofactor_matrix(DenseMatrix a) {
    const Index n = a.rows;
    const Matrix matrix = load(a);
    const Lu lu(matrix);
    const double determinant = determinant_of(lu).value;
    const Matrix adjugate = solve_with(lu, Matrix::Identity(n, n)) * determinant;
    if (!matrix.allFinite() || (std::isnormal(determinant) && adjugate.allFinite())) {
        transpose_of(a) = adjugate;
        return;
    }
    // The cofactors of u · s · vᵀ are ±u · c · vᵀ, where each entry of c is the product of the other singular values.
    Svd svd = svd_of(matrix, n);
    const double sign = determinant_of(Lu(svd.u)).sign * determinant_of(Lu(svd.v)).sign;
    for (Index i = 0; i < n; ++i) {
        double others = sign;
        for (Index j = n - 1; j >= 0; --j) others *= j == i ? 1 : svd.s(j, 0);
        svd.u.col(i) *= others;
    }
    store(product(svd.u, svd.v.transpose()), a);
}

}  // namespace spool::detail
