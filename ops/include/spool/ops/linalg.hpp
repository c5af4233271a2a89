// Dense linear algebra. The last two dimensions are a matrix, and leading ones are a batch that broadcasts.
//
//     const Tensor x = solve(a, b);
//     const auto [values, vectors] = eigh(covariance);
//
// Each function takes `f32` or `f64`, and is differentiable to any order unless it says otherwise.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <spool/fft.hpp>

namespace spool {

/// The inverse. Throws if a matrix is singular.
Tensor inv(const Tensor& a);

/// The determinant. Its derivatives are right at singular matrices too.
Tensor det(const Tensor& a);

/// What `slogdet` gives.
struct SlogdetResult {
    Tensor sign;       ///< 0 for a singular matrix. It has no history.
    Tensor logabsdet;  ///< `-inf` for a singular matrix.
};

/// The determinant as `sign * exp(logabsdet)`, which neither overflows nor underflows.
SlogdetResult slogdet(const Tensor& a);

/// The options of `solve`.
struct SolveOptions {
    bool left = true;  ///< If not, solves `x · a = b`.
};

/// The `x` of `a · x = b`. A `b` of one dimension, or with the shape of `a` less its last, holds vectors. Throws if a
/// matrix is singular.
Tensor solve(const Tensor& a, const Tensor& b, const SolveOptions& options = {});

/// The options of `solve_triangular`.
struct SolveTriangularOptions {
    bool upper = false;          ///< Which triangle of `a` is read.
    bool left = true;            ///< If not, solves `x · a = b`.
    bool unitriangular = false;  ///< Takes the diagonal as ones, without reading it.
};

/// The same for a triangular `a` and a matrix `b`. A zero on the diagonal gives infinities or NaN.
Tensor solve_triangular(const Tensor& a, const Tensor& b, const SolveTriangularOptions& options = {});

/// The options of `cholesky` and `cholesky_solve`.
struct CholeskyOptions {
    bool upper = false;  ///< Whether the factor is `u` in `uᵀ · u`, and not `l` in `l · lᵀ`.
};

/// The triangular factor of `a`. It reads that triangle of `a`, and gives a symmetric gradient. Throws unless `a` is
/// positive definite.
Tensor cholesky(const Tensor& a, const CholeskyOptions& options = {});

/// The `x` of `a · x = b` for a matrix `b`, from the Cholesky factor of `a`.
Tensor cholesky_solve(const Tensor& b, const Tensor& factor, const CholeskyOptions& options = {});

/// The options of `pinv`.
struct PinvOptions {
    /// Singular values up to this share of the largest count as zero. By default that is what rounding can explain:
    /// about the type's epsilon times the root of the shorter side.
    std::optional<double> rtol{};
};

/// The Moore-Penrose inverse. Derivatives are those along which the rank stays the same.
Tensor pinv(const Tensor& a, const PinvOptions& options = {});

/// The options of `lstsq`.
struct LstsqOptions {
    std::optional<double> rcond{};  ///< As `PinvOptions::rtol`.
};

/// What `lstsq` gives.
struct LstsqResult {
    Tensor solution;   ///< The `x`.
    Tensor residuals;  ///< The sum of squares of `a · x - b`, for each column of `b`.
    Tensor rank;       ///< Of each matrix of `a`, in `i64`.
};

/// The shortest `x` that minimizes `|a · x - b|`, for an `a` of any shape and rank. `b` is as in `solve`.
LstsqResult lstsq(const Tensor& a, const Tensor& b, const LstsqOptions& options = {});

/// How much of `q` is computed.
enum class QrMode : std::uint8_t {
    reduced,   ///< For `a` of [m, n] and k = min(m, n): `q` is [m, k] and `r` is [k, n].
    complete,  ///< `q` is [m, m] and `r` is [m, n]. The columns of `q` past k have no derivative.
};

/// The options of `qr`.
struct QrOptions {
    QrMode mode = QrMode::reduced;  ///< Whether `q` is square.
};

/// What `qr` gives.
struct QrResult {
    Tensor q;  ///< Has orthonormal columns.
    Tensor r;  ///< Upper triangular.
};

/// `a = q · r`. The derivative needs the first min(m, n) columns of `a` to be independent.
QrResult qr(const Tensor& a, const QrOptions& options = {});

/// The options of `svd`.
struct SvdOptions {
    /// Makes `u` and `vh` square. Their vectors past min(m, n) have no derivative.
    bool full_matrices = true;
};

/// What `svd` gives.
struct SvdResult {
    Tensor u;   ///< The left singular vectors, in columns.
    Tensor s;   ///< Descending.
    Tensor vh;  ///< The right singular vectors, in rows.
};

/// `a = u · diag(s) · vh`. Throws unless `a` is finite. A derivative throws if it depends on the choice among the
/// vectors of values that repeat or are zero.
SvdResult svd(const Tensor& a, const SvdOptions& options = {});
/// The singular values alone, descending.
Tensor svdvals(const Tensor& a);

/// The options of `eigh`, `eigvalsh` and `symmetric_function`.
struct EighOptions {
    bool upper = false;  ///< Which triangle of `a` is read.
};

/// What `eigh` gives.
struct EighResult {
    Tensor eigenvalues;   ///< Ascending.
    Tensor eigenvectors;  ///< In columns, each with its largest entry positive.
};

/// The eigenvalues and eigenvectors of a symmetric `a`, with a symmetric gradient. Throws unless the triangle is
/// finite. A derivative throws if it depends on the choice among the vectors of values that repeat.
EighResult eigh(const Tensor& a, const EighOptions& options = {});
/// The eigenvalues alone, ascending.
Tensor eigvalsh(const Tensor& a, const EighOptions& options = {});

/// The matrix with the eigenvectors of a symmetric `a` and the eigenvalues `function(values)`, such as its root or its
/// logarithm. `function` gets them in `f64`, and treats each on its own, in ops with two derivatives. The result has
/// two derivatives by `a`, which are right also where eigenvalues repeat.
Tensor symmetric_function(const Tensor& a, const std::function<Tensor(const Tensor&)>& function,
                          const EighOptions& options = {});

/// What `eig` gives.
struct EigResult {
    fft::Complex eigenvalues;   ///< Ascending by the real part. Of a conjugate pair, the upper one comes first.
    fft::Complex eigenvectors;  ///< In columns of length 1, each with its largest entry real and positive.
};

/// The eigenvalues and eigenvectors of any real, finite `a`. A derivative throws if it reaches a value that repeats.
EigResult eig(const Tensor& a);
/// The eigenvalues alone.
inline fft::Complex eigvals(const Tensor& a) { return eig(a).eigenvalues; }

/// The matrix exponential, `I + a + a² / 2 + ...`.
Tensor matrix_exp(const Tensor& a);

/// The cross product of the vectors of three elements along `dim`. The other dimensions broadcast.
Tensor cross(const Tensor& a, const Tensor& b, std::int64_t dim = -1);

}  // namespace spool
