// Determinants, and the inverses and cofactors that are their derivatives.
#include <cmath>
#include <spool/detail/promote.hpp>
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/linalg.hpp>
#include <spool/ops/products.hpp>
#include <spool/ops/slices.hpp>
#include <spool/ops/sums.hpp>

#include "linalg/elimination.hpp"
#include "linalg/kernels/orthogonal.hpp"

namespace spool {

using namespace detail;

namespace {

Tensor record_inverse(const Op& op, const Tensor& a, Tensor inverse) {
    const auto sandwich = [](const Tensor& outer, const Tensor& middle) {
        return -matmul(outer, matmul(middle, outer));
    };
    return record(op, std::move(inverse),
                  wrt(
                      a, [=](const Tensor& g, const Tensor& x) { return sandwich(transpose(x), g); },
                      [=](const Tensor& tangent, const Tensor& x) { return sandwich(x, tangent); }));
}

/// As in PyTorch, a singular matrix gives values that are not finite, and the rest of its batch is unharmed.
Tensor unchecked_inverse(const Tensor& a) {
    const Op op("slogdet_backward", a, general_op<unchecked_inverse>);
    return record_inverse(op, a, Elimination(a).inverse());
}

/// One number for each matrix of `a`.
Tensor numbers_of(const Tensor& a, const PoolVector<WideProduct>& determinants, double (WideProduct::*part)() const) {
    Tensor numbers = allocate(batch_of(a), a.dtype());
    visit_float(a.dtype(), [&]<class T>(T) {
        std::ranges::transform(determinants, raw_mut<T>(numbers),
                               [&](const WideProduct& x) { return static_cast<T>((x.*part)()); });
    });
    return numbers;
}

/// The cofactors of u · s · vᵀ are ±u · c · vᵀ, where each entry of c is the product of the other singular values.
/// This writes their transpose.
void adjugate_of_singular(MatrixView<double> a, Index size, double weight, Rows<double> adjugate) {
    const Tensor bases = allocate({2, size, size}, DType::f64);
    const Rows<double> u = rows_of<double>(bases, 0);
    const Rows<double> vh = rows_of<double>(bases, 1);
    const Scratch<double> s(size);
    if (!singular_values(a, size, size, {u, s.data(), vh, false, 0})) return;
    const PoolVector<WideProduct> turns = Elimination(bases).determinants();
    for (Index i = 0; i < size; ++i) {
        WideProduct others;
        others *= turns[0].sign() * turns[1].sign() * weight;
        for (Index j = 0; j < size; ++j) others *= j == i ? 1 : s[j];
        for (Index j = 0; j < size; ++j) vh[i][j] *= others.value();
    }
    gemm(Gemm<double>{size, size, size, vh.view().transposed(), u.view().transposed(), adjugate.data, adjugate.stride});
}

/// The determinant's gradient times one weight for each matrix, or 1. It has no history, and is in `f64`. The weights
/// come in here because the product may fit where the cofactors do not.
Tensor weighted_cofactors(const Tensor& matrices, const Tensor& weights) {
    const Tensor a = values_as(matrices, DType::f64);
    if (a.empty()) return a;
    const Index size = a.size(-1);
    const Tensor factors = weights.defined() ? packed(values_as(weights, DType::f64)) : Tensor();
    const Elimination elimination(a);
    const PoolVector<WideProduct> determinants = elimination.determinants();
    const Tensor adjugates = elimination.inverse();
    for_each_matrix(a, [&](Index i) {
        const double weight = factors.defined() ? raw<double>(factors)[i] : 1;
        const std::span entries(raw_mut<double>(adjugates) + i * size * size, static_cast<std::size_t>(size * size));
        if (!std::ranges::all_of(entries, [](double x) { return std::isfinite(x); })) {
            return adjugate_of_singular(matrix_of<double>(a, i), size, weight, {entries.data(), size});
        }
        WideProduct scale = determinants[static_cast<std::size_t>(i)];
        scale *= weight;
        for (double& entry : entries) entry = (WideProduct(scale) *= entry).value();
    });
    return transpose(adjugates);
}

Tensor cofactors(const Tensor& a);

/// The determinant's Hessian times `g`. Its scope hides a branch on values from transforms.
Tensor cofactors_grad(const Tensor& a, const Tensor& c, const Tensor& g) {
    Op op("det_second_backward", a, c, g, general_op<cofactors_grad>);
    if (a.empty()) return op.result(g);
    const Tensor inverse = transpose(unchecked_inverse(a));
    // These terms sum to the size, and grow as the matrix nears a singular one.
    if (sum(square(a.detach() * inverse.detach())).item() < 1e10) {
        return op.result(sum(g * inverse, {-2, -1}, keepdim) * c - matmul(c, matmul(transpose(g), inverse)));
    }
    // Those two terms would cancel. The determinant is linear in each row, so its derivative along `g` is also a sum of
    // determinants, each with one row taken from `g`. That needs no inverse, but n times the work.
    Tensor total = zeros_like(a);
    for (std::int64_t row = 0; row < a.size(-2); ++row) {
        total += select_scatter(cofactors(select_scatter(a, select(g, -2, row), -2, row)), 0, -2, row);
    }
    return op.result(std::move(total));
}

/// The determinant's gradient, for an `a` in `f64`.
Tensor cofactors(const Tensor& a) {
    const Op op("det_backward", a, general_op<cofactors>);
    return record(op, weighted_cofactors(a, {}),
                  wrt(a, [a](const Tensor& g, const Tensor& c) { return cofactors_grad(a, c, g); }));
}

}  // namespace

Tensor inv(const Tensor& a) {
    if (is_bf16(a)) return inv(widen(a));
    const Op op("inv", a, general_op<inv>);
    require_square(op, a);
    return record_inverse(op, a, Elimination(a).inverse(&op));
}

Tensor det(const Tensor& a) {
    if (is_bf16(a)) return det(widen(a));
    const Op op("det", a, general_op<det>);
    require_square(op, a);
    return record(op, numbers_of(a, Elimination(a).determinants(), &WideProduct::value), wrt(a, [a](const Tensor& g) {
                      return grad_enabled() ? per_matrix(g) * cofactors(as_type(a, DType::f64))
                                            : weighted_cofactors(a, g);
                  }));
}

SlogdetResult slogdet(const Tensor& a) {
    if (is_bf16(a)) return slogdet(widen(a));
    Op op("slogdet", a, Rules{Form::general, again<[](Call c) {
                                  const auto [sign, logabsdet] = slogdet(c[0]);
                                  return std::vector{sign, logabsdet};
                              }>});
    require_square(op, a);
    Elimination elimination(a);
    const PoolVector<WideProduct> determinants = elimination.determinants();
    const Tensor logabsdet =
        record({.name = "logabsdet", .order = Order::any}, numbers_of(a, determinants, &WideProduct::log_magnitude),
               wrt(a, [a, elimination = std::move(elimination)](const Tensor& g) {
                   Tensor weighted = per_matrix(g) * (grad_enabled() ? unchecked_inverse(a) : elimination.inverse());
                   return transpose(weighted);
               }));
    const auto outputs = op.results({numbers_of(a, determinants, &WideProduct::sign), logabsdet});
    return {outputs[0], outputs[1]};
}

}  // namespace spool
