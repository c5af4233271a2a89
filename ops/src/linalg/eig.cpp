// The eigenvalues of a general matrix, by Eigen's QR algorithm.
#include <Eigen/Eigenvalues>

#include "linalg/each_matrix.hpp"

namespace spool {

using namespace detail;
using fft::Complex;

namespace {

/// The kernel gives one tensor, with a row of values above the vectors, and the real parts above the imaginary ones.
EigResult unpacked(const Tensor& x) {
    const Tensors parts = split(x, {1, x.size(-1), 1, x.size(-1)}, -2);
    return {{squeeze(parts[0], -2), squeeze(parts[2], -2)}, {parts[1], parts[3]}};
}

/// With m = v⁻¹ · da · v, the values move by the diagonal of m, and the vectors by v · (m / gaps). That lets their
/// lengths and phases drift, so `eig` fixes those afterwards.
Tensor eig_grad(const Tensor& g, const Tensor& result) {
    const auto [values, v] = unpacked(result);
    const auto [by_values, by_vectors] = unpacked(g);
    if (v.real.empty()) return v.real;
    const Complex adjoint{transpose(v.real), -transpose(v.imag)}, pulls = matmul(adjoint, by_vectors);
    const Index n = g.size(-1);
    // The first n rows of this real matrix's inverse give the real part of a product with v⁻ᴴ.
    const Tensor a = cat({cat({adjoint.real, -adjoint.imag}, -1), cat({adjoint.imag, adjoint.real}, -1)}, -2);
    const Tensor inverse = inverse_if_any(a);
    if (!inverse.defined()) fail<GraphError>("eig: a repeated eigenvalue lacks a vector, so there is no derivative");
    // Rounding moves a value by as much more as its left vector is long, and so splits one that lacks a vector.
    const Tensor lengths = narrow(vector_norm(inverse, 2, -2, keepdim), -1, 0, n), identity = eye(n);
    const Complex gaps = conj(values.map(as_row) - values.map(as_column));
    const Tensor apart = abs(gaps) > 64 * epsilon_of(DType::f64) * per_matrix(amax(abs(values), -1)) * lengths;
    const Tensor is_used = as_row(abs(by_values) + sum(abs(pulls), -2) > 0);
    require_all<GraphError>("eig", apart | ~is_used | (identity == 1), "a repeated eigenvalue has no derivative");
    const Complex b = matmul(pulls / (gaps + ~apart) * apart + by_values.map(as_row) * identity, adjoint);
    return matmul(narrow(inverse, -2, 0, n), cat({b.real, b.imag}, -2));
}

Tensor eigenpairs(const Tensor& a) {
    static constexpr Definition definition = general_op<eigenpairs>("eig", leading, {.checks = true});
    const Op op(definition, a);
    const Index n = a.size(-1);
    const Tensor rows = packed(a), result = zeros(matrices(batch_of(a), 2 * n + 2, n), DType::f64);
    using RowMajor = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
    for (Index i = 0; i * n * n < a.numel(); ++i) {
        const auto matrix = RowMajor::Map(raw<double>(rows) + i * n * n, n, n);
        if (!matrix.allFinite()) op.fail<Error>("matrix ", i, " of ", a.shape(), " is not finite");
        const double scale = power_below(matrix.cwiseAbs().maxCoeff());  // Eigen's thresholds suit entries near 1.
        const Eigen::EigenSolver<Eigen::MatrixXd> solver(matrix / scale);
        if (solver.info() != Eigen::Success) op.fail<Error>("matrix ", i, " of ", a.shape(), " does not converge");
        Eigen::MatrixXcd pairs(n + 1, n);
        pairs << solver.eigenvalues().transpose() * scale, solver.eigenvectors();
        RowMajor::Map(rows_of<double>(result, i).data, 2 * n + 2, n) << pairs.real(), pairs.imag();
    }
    return record(op, result, wrt(a, &eig_grad));
}

}  // namespace

EigResult eig(const Tensor& a) {
    Op op("eig", a);
    require_square(op, a);
    const Tensor pairs = eigenpairs(as_type(a, DType::f64)), order = argsort(narrow(pairs.detach(), -2, 0, 1), -1);
    auto [values, v] = unpacked(gather(pairs, -1, broadcast_to(order, pairs.shape())));
    if (!a.empty()) {
        // Among entries of nearly one size, the first is taken, whichever way they are rounded.
        const Tensor largest = argmax(abs(v) * as_column(linspace(1, 1 - 1e-9, a.size(-1), DType::f64)), -2, keepdim);
        v = v / v.map([&](const Tensor& part) { return gather(part, -2, largest); });
        v = v / sqrt(sum(square(v.real) + square(v.imag), -2, keepdim));
    }
    const auto cast = [&](const Tensor& part) { return as_type(part, wider(a.dtype())); };
    const Tensors parts = op.results({cast(values.real), cast(values.imag), cast(v.real), cast(v.imag)});
    return {{parts[0], parts[1]}, {parts[2], parts[3]}};
}

}  // namespace spool
