// Determinants, and the inverses and cofactors that are their derivatives.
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
Tensor unchecked_inverse(const Tensor& a, const Elimination* known = nullptr) {
    static constexpr Definition definition =
        general_op<[](Call c) { return unchecked_inverse(c[0]); }>("slogdet_backward", leading, {.reuses = true});
    const Op op(definition, a);
    return record_inverse(op, a, known ? known->inverse() : Elimination(a).inverse());
}

/// One number for each matrix of `a`.
Tensor numbers_of(const Tensor& a, const PoolVector<Unbounded>& determinants, double (Unbounded::*part)() const) {
    Tensor numbers = allocate(batch_of(a), a.dtype());
    visit_float(a.dtype(), [&]<class T>(T) {
        std::ranges::transform(determinants, raw_mut<T>(numbers),
                               [&](const Unbounded& x) { return static_cast<T>((x.*part)()); });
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
    const PoolVector<Unbounded> turns = Elimination(bases).determinants();
    for (Index i = 0; i < size; ++i) {
        Unbounded others(turns[0].sign() * turns[1].sign() * weight);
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
    const PoolVector<Unbounded> determinants = elimination.determinants();
    const Tensor adjugates = elimination.inverse();
    for_each_matrix(a, [&](Index i) {
        const double weight = factors.defined() ? raw<double>(factors)[i] : 1;
        const std::span entries(raw_mut<double>(adjugates) + i * size * size, static_cast<std::size_t>(size * size));
        if (!std::ranges::all_of(entries, [](double x) { return std::isfinite(x); })) {
            return adjugate_of_singular(matrix_of<double>(a, i), size, weight, {entries.data(), size});
        }
        const Unbounded scale = determinants[static_cast<std::size_t>(i)] * Unbounded(weight);
        const double plain = scale.value();
        for (double& entry : entries) entry = std::isnormal(plain) ? plain * entry : (scale * Unbounded(entry)).value();
    });
    return transpose(adjugates);
}

Tensor det_grad(const Tensor& a, const Tensor& g) {
    return Op(det_backward_op, a, g).result(weighted_cofactors(a, g).to(a.dtype()));
}

Tensor cofactors(const Tensor& a);

/// The determinant's Hessian times `g`. It branches on values, so it is a primitive.
Tensor cofactors_grad(const Tensor& a, const Tensor& c, const Tensor& g) {
    static constexpr Definition definition = general_op<cofactors_grad>("det_second_backward", spreading);
    Op op(definition, a, c, g);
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
    static constexpr Definition definition = general_op<cofactors>("det_backward", leading);
    Op op(definition, a);
    return record(op, weighted_cofactors(a, {}),
                  wrt(a, [a](const Tensor& g, const Tensor& c) { return cofactors_grad(a, c, g); }));
}

/// As an op of its own, so that only the logarithm is on the tape. The sign is a note.
std::array<Tensor, 2> log_and_sign(const Tensor& a) {
    static constexpr Definition definition = general_op<log_and_sign>("logabsdet", leading);
    const Op op(definition, a);
    Elimination elimination(a);
    const PoolVector<Unbounded> determinants = elimination.determinants();
    Tensor sign = numbers_of(a, determinants, &Unbounded::sign);
    op.note(sign);
    auto derivative = [a, elimination = std::move(elimination)](const Tensor& g) {
        return transpose(per_matrix(g) * unchecked_inverse(a, &elimination));
    };
    return {record(op, numbers_of(a, determinants, &Unbounded::log_magnitude), wrt(a, std::move(derivative))), sign};
}

}  // namespace

Tensor inv(const Tensor& a) {
    if (is_bf16(a)) return inv(widen(a));
    static constexpr Definition definition = general_op<inv>("inv", leading, {.checks = true});
    Op op(definition, a);
    require_square(op, a);
    return record_inverse(op, a, Elimination(a).inverse(&op));
}

const Definition detail::det_op = general_op<det>("det", leading);

const Definition detail::det_backward_op = general_op<det_grad>("det_backward", spreading);

Tensor det(const Tensor& a) {
    if (is_bf16(a)) return det(widen(a));
    Op op(det_op, a);
    require_square(op, a);
    return record(op, numbers_of(a, Elimination(a).determinants(), &Unbounded::value), wrt(a, [a](const Tensor& g) {
                      return grad_enabled() ? per_matrix(g) * cofactors(as_type(a, DType::f64)) : det_grad(a, g);
                  }));
}

SlogdetResult slogdet(const Tensor& a) {
    Op op("slogdet", a);
    require_square(op, a);
    const auto [logabsdet, sign] = log_and_sign(widen(a));
    const auto outputs = op.results({sign, logabsdet});
    return {outputs[0], outputs[1]};
}

Tensor cross(const Tensor& a, const Tensor& b, std::int64_t dim) {
    Op op("cross", a, b);
    if (a.dim() != b.dim() || a.dim() == 0 || a.size(wrap_dim("cross", dim, a.shape())) != 3 || b.size(dim) != 3)
        op.fail("needs one rank, and the size 3 along dimension ", dim, ", not ", a.shape(), " and ", b.shape());
    broadcast_shapes("cross", a.shape(), b.shape());
    const Tensors u = unbind(a, dim), v = unbind(b, dim);
    return op.result(stack({u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]}, dim));
}

}  // namespace spool
