// Determinants, and the inverses and cofactors that are their derivatives.
#include <atomic>
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/linalg.hpp>
#include <spool/ops/products.hpp>
#include <spool/ops/slices.hpp>
#include <spool/ops/sums.hpp>

#include "linalg/matrix_batch.hpp"

namespace spool {

using namespace detail;

namespace {

enum class IfSingular : std::uint8_t { fail, not_finite };

Tensor record_inverse(Op& op, const Tensor& a, IfSingular if_singular) {
    const MatrixBatch matrices(a);
    const MatrixBatch inverses(batch_shape(a), a.empty() ? a : eye(a.size(-1), DType::f64));
    if (!a.empty()) {
        matrices.for_each([&](std::int64_t i) {
            if (!lu_solve(matrices[i], inverses[i]) && if_singular == IfSingular::fail)
                fail_matrix(op, a, i, "is singular");
        });
    }
    return record(op, inverses.to(a.dtype()), wrt(a, [](const Tensor& g, const Tensor& inverse) {
                      const Tensor transposed = transpose(inverse);
                      return -matmul(transposed, matmul(g, transposed));
                  }));
}

bool is_nearly_singular(const Tensor& a) {
    constexpr double least_pivot_ratio = 1e-6;
    const MatrixBatch matrices(a);
    std::atomic<bool> found = false;
    matrices.for_each([&](std::int64_t i) {
        if (lu_determinant(matrices[i]).pivot_ratio < least_pivot_ratio) found = true;
    });
    return found;
}

Tensor cofactors(const Tensor& a);

/// The determinant's Hessian times `g`.
Tensor cofactors_grad(const Tensor& a, const Tensor& c, const Tensor& g) {
    if (a.empty()) return g;
    if (!is_nearly_singular(a)) {
        const Tensor inverse = transpose(inv(a));
        return sum(g * inverse, {-2, -1}, keepdim) * c - matmul(c, matmul(transpose(g), inverse));
    }
    // Those two terms would cancel. The determinant is linear in each row, so its derivative along `g` is also a sum of
    // determinants, each with one row taken from `g`. That needs no inverse, but n times the work.
    Tensor total = zeros_like(a);
    for (std::int64_t row = 0; row < a.size(-2); ++row) {
        total += select_scatter(cofactors(select_scatter(a, select(g, -2, row), -2, row)), 0, -2, row);
    }
    return total;
}

/// The determinant's gradient, for an `a` in `f64`.
Tensor cofactors(const Tensor& a) {
    Op op("det_backward", a);
    const MatrixBatch matrices(a);
    if (!a.empty()) matrices.for_each([&](std::int64_t i) { cofactor_matrix(matrices[i]); });
    return record(op, matrices.to(DType::f64),
                  wrt(a, [a](const Tensor& g, const Tensor& c) { return cofactors_grad(a, c, g); }));
}

/// As in PyTorch, a singular matrix gets a gradient that is not finite, and the rest of its batch is unharmed.
Tensor log_determinant_grad(const Tensor& a) {
    Op op("slogdet_backward", a);
    return record_inverse(op, transpose(a), IfSingular::not_finite);
}

}  // namespace

Tensor inv(const Tensor& a) {
    Op op("inv", a);
    require_square(op, a);
    return record_inverse(op, a, IfSingular::fail);
}

Tensor det(const Tensor& a) {
    Op op("det", a);
    require_square(op, a);
    const MatrixBatch matrices(a);
    const MatrixBatch values(batch_shape(a), Shape{});
    matrices.for_each([&](std::int64_t i) { *values[i].data = lu_determinant(matrices[i]).value; });
    return record(op, values.to(a.dtype()),
                  wrt(a, [a](const Tensor& g) { return per_matrix(g) * cofactors(a.to(DType::f64)); }));
}

SlogdetResult slogdet(const Tensor& a) {
    Op op("slogdet", a);
    require_square(op, a);
    const MatrixBatch matrices(a);
    const MatrixBatch signs(batch_shape(a), Shape{});
    const MatrixBatch logarithms(batch_shape(a), Shape{});
    matrices.for_each([&](std::int64_t i) {
        const Determinant determinant = lu_determinant(matrices[i]);
        *signs[i].data = determinant.sign;
        *logarithms[i].data = determinant.log_magnitude;
    });
    const Tensor logabsdet = record({.name = "logabsdet", .order = Order::any}, logarithms.to(a.dtype()),
                                    wrt(a, [a](const Tensor& g) { return per_matrix(g) * log_determinant_grad(a); }));
    const auto outputs = op.results({signs.to(a.dtype()), logabsdet});
    return {outputs[0], outputs[1]};
}

}  // namespace spool
