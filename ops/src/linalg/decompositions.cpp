// QR, singular value and symmetric eigenvalue decompositions.
#include <spool/detail/dims.hpp>

#include "linalg/each_matrix.hpp"
#include "linalg/kernels/orthogonal.hpp"
#include "linalg/spectral_grad.hpp"

namespace spool {

using namespace detail;

namespace {

/// The gradient of the first `count` columns of a basis. The others only complete it, in one of many ways.
Tensor leading_columns_grad(std::string_view owner, const Tensor& g, std::int64_t count) {
    if (count == g.size(-1)) return g;
    require_all<GraphError>(owner, slice(g, -1, count) == 0,
                            text("only the first ", count, " vectors of a basis of ", g.shape(),
                                 " have a derivative, since the others are not unique"));
    return narrow(g, -1, 0, count);
}

/// The symmetric matrix with this lower triangle.
Tensor mirrored(const Tensor& x) { return tril(x) + transpose(tril(x, -1)); }

/// For a square `r`. An undefined `q_grad` is zero.
Tensor tall_qr_grad(const Tensor& q, const Tensor& r, const Tensor& q_grad, const Tensor& r_grad) {
    const Tensor from_r = matmul(r, transpose(triu(r_grad)));
    if (!q_grad.defined()) return matmul(q, transpose(solve_triangular(r, mirrored(from_r), {.upper = true})));
    const Tensor symmetric = mirrored(from_r - matmul(transpose(q_grad), q));
    return solve_triangular(transpose(r), q_grad + matmul(q, symmetric), {.left = false});
}

void qr_backward(BackwardContext& context) {
    const std::int64_t n = context.output(1).size(-1);
    const std::int64_t k = std::min(context.output(0).size(-2), n);
    const Tensor q = narrow(context.output(0), -1, 0, k);
    const Tensor r = narrow(context.output(1), -2, 0, k);
    const Tensor q_grad =
        context.has_output_grad(0) || n > k ? leading_columns_grad("qr", context.output_grad(0), k) : Tensor();
    const Tensor r_grad = narrow(context.output_grad(1), -2, 0, k);
    if (n == k) return context.set_input_grad(0, tall_qr_grad(q, r, q_grad, r_grad));

    // The first k columns of a wide matrix fix q, and the rest of r is qᵀ times the others.
    const Tensor rest = matmul(q, slice(r, -1, k));
    const Tensor rest_grad = slice(r_grad, -1, k);
    const Tensor square_grad =
        tall_qr_grad(q, slice(r, -1, 0, k), q_grad + matmul(rest, transpose(rest_grad)), slice(r_grad, -1, 0, k));
    context.set_input_grad(0, cat({square_grad, matmul(q, rest_grad)}, -1));
}

Tensor grad_if_used(BackwardContext& context, std::size_t output) {
    return context.has_output_grad(output) ? context.output_grad(output) : Tensor();
}

void svd_backward(BackwardContext& context, const Tensor& a) {
    const std::int64_t k = context.output(1).size(-1);
    const Spectrum factors{context.output(1), narrow(context.output(0), -1, 0, k),
                           transpose(narrow(context.output(2), -2, 0, k))};
    Spectrum grads{grad_if_used(context, 1), grad_if_used(context, 0), grad_if_used(context, 2)};
    if (grads.u.defined()) grads.u = leading_columns_grad("svd", grads.u, k);
    if (grads.v.defined()) grads.v = leading_columns_grad("svd", transpose(grads.v), k);
    context.set_input_grad(0, spectral_grad(a, factors, grads));
}

Tensors record_factors(const Op& op, const Tensor& a, Tensors factors, auto derivative) {
    for (Tensor& factor : factors) factor = as_type(std::move(factor), a.dtype());
    return record(op.saving_outputs(), std::move(factors), {a}, backward_of(std::move(derivative)));
}

/// `u`, `s` and `vh` in `f64`. The first and the last are undefined without `options`.
Tensors decompose_singular(const Op& op, const Tensor& a, const SvdOptions* options) {
    const Tensor wide = values_as(a, DType::f64);
    const Index m = a.size(-2);
    const Index n = a.size(-1);
    const Index count = std::min(m, n);
    const bool full = options && options->full_matrices;
    const Tensor s = allocate(followed_by(batch_of(a), {count}), DType::f64);
    const Tensor u = options ? allocate(matrices(batch_of(a), m, full ? m : count), DType::f64) : Tensor();
    const Tensor vh = options ? allocate(matrices(batch_of(a), full ? n : count, n), DType::f64) : Tensor();
    if (s.empty() && (!options || (u.empty() && vh.empty()))) return {u, s, vh};
    for_each_matrix(a, [&](Index i) {
        const SvdRequest request{rows_of<double>(u, i), raw_mut<double>(s) + i * count, rows_of<double>(vh, i), full,
                                 epsilon_of(a.dtype())};
        if (!singular_values(matrix_of<double>(wide, i), m, n, request))
            reject_matrix(op, a.shape(), i, "is not finite");
    });
    return {u, s, vh};
}

/// The eigenvalues, and the vectors if they are wanted, in `f64`.
Tensors decompose_symmetric(const Op& op, const Tensor& a, bool upper, bool with_vectors) {
    const Tensor wide = values_as(a, DType::f64);
    const Index size = a.size(-1);
    const Tensor values = allocate(followed_by(batch_of(a), {size}), DType::f64);
    const Tensor vectors = with_vectors ? allocate(a.shape(), DType::f64) : Tensor();
    if (a.empty()) return {values, vectors};
    for_each_matrix(a, [&](Index i) {
        const MatrixView<double> matrix = matrix_of<double>(wide, i);
        if (!symmetric_eigen(upper ? matrix.transposed() : matrix, size, raw_mut<double>(values) + i * size,
                             rows_of<double>(vectors, i))) {
            reject_matrix(op, a.shape(), i, "is not finite");
        }
    });
    return {values, vectors};
}

Tensors record_eigh(const Tensor& a, bool upper, bool vectors_hidden, bool turned) {
    static constexpr Definition definition = general_op<record_eigh>("eigh", leading, {.checks = true});
    Op op(definition, a, attribute("upper", upper), attribute("vectors_hidden", vectors_hidden),
          attribute("turned", turned));
    require_square(op, a);
    Tensors factors = decompose_symmetric(op, a, upper, true);
    if (turned) turn_equal_vectors(factors[0], factors[1]);
    return record_factors(op, a, std::move(factors), [=](BackwardContext& context) {
        const Spectrum grads{grad_if_used(context, 0), {}, grad_if_used(context, 1)};
        context.set_input_grad(0, spectral_grad(a, {context.output(0), {}, context.output(1)}, grads, vectors_hidden));
    });
}

Tensors record_svd(const Tensor& a, bool full_matrices, bool turned) {
    static constexpr Definition definition = general_op<record_svd>("svd", leading, {.checks = true});
    const Op op(definition, a, attribute("full_matrices", full_matrices), attribute("turned", turned));
    require_matrices(op, a);
    const SvdOptions options{full_matrices};
    Tensors factors = decompose_singular(op, a, &options);
    if (turned) {
        turn_equal_vectors(factors[1], factors[0]);
        turn_equal_vectors(factors[1], transpose(factors[2]));
    }
    return record_factors(op, a, std::move(factors), [a](BackwardContext& context) { svd_backward(context, a); });
}

}  // namespace

QrResult qr(const Tensor& a, const QrOptions& options) {
    if (is_bf16(a)) return qr(widen(a), options);
    static constexpr Definition definition = general_op<[](Call c) {
        const auto [q, r] = qr(c[0], {c["mode"]});
        return Tensors{q, r};
    }>("qr", leading);
    const Op op(definition, a, attribute("mode", options.mode));
    require_matrices(op, a);
    const Index m = a.size(-2);
    const Index n = a.size(-1);
    const Index inner = options.mode == QrMode::complete ? m : std::min(m, n);
    const Tensor q = allocate(matrices(batch_of(a), m, inner), a.dtype());
    const Tensor r = allocate(matrices(batch_of(a), inner, n), a.dtype());
    visit_float(a.dtype(), [&]<class T>(T) {
        if (q.empty()) return;
        for_each_matrix(
            a, [&](Index i) { householder_qr(matrix_of<T>(a, i), m, n, inner, rows_of<T>(q, i), rows_of<T>(r, i)); });
    });
    const auto factors = record_factors(op, a, {q, r}, qr_backward);
    return {factors[0], factors[1]};
}

SvdResult svd(const Tensor& a, const SvdOptions& options) {
    const auto factors = record_svd(widen(a), options.full_matrices, needs_grad(a));
    return {factors[0], factors[1], factors[2]};
}

Tensor svdvals(const Tensor& a) {
    if (is_bf16(a)) return svdvals(widen(a));
    static constexpr Definition definition = general_op<svdvals>("svdvals", leading, {.checks = true});
    Op op(definition, a);
    require_matrices(op, a);
    if (needs_grad(a)) op.in_parts();
    return op.result(needs_grad(a) ? svd(a, {.full_matrices = false}).s
                                   : as_type(decompose_singular(op, a, nullptr)[1], a.dtype()));
}

EighResult eigh(const Tensor& a, const EighOptions& options) {
    const auto factors = record_eigh(widen(a), options.upper, false, needs_grad(a));
    return {factors[0], factors[1]};
}

Tensor eigvalsh(const Tensor& a, const EighOptions& options) {
    if (is_bf16(a)) return eigvalsh(widen(a), options);
    static constexpr Definition definition =
        general_op<[](Call c) { return eigvalsh(c[0], {c["upper"]}); }>("eigvalsh", leading, {.checks = true});
    Op op(definition, a, attribute("upper", options.upper));
    require_square(op, a);
    if (needs_grad(a)) op.in_parts();
    return op.result(needs_grad(a) ? record_eigh(a, options.upper, true, false)[0]
                                   : as_type(decompose_symmetric(op, a, options.upper, false)[0], a.dtype()));
}

}  // namespace spool
