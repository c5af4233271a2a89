// QR, singular value and symmetric eigenvalue decompositions.
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/linalg.hpp>
#include <spool/ops/products.hpp>
#include <spool/ops/rearrange.hpp>
#include <spool/ops/slices.hpp>
#include <spool/ops/sums.hpp>

#include "linalg/matrix_batch.hpp"

namespace spool {

using namespace detail;

namespace {

Tensor as_row(const Tensor& vectors) { return unsqueeze(vectors, -2); }
Tensor as_column(const Tensor& vectors) { return unsqueeze(vectors, -1); }
Tensor minus_transpose(const Tensor& x) { return x - transpose(x); }

/// Entry (i, j) of `x` over `values[j] - values[i]`. The diagonal of `x` is zero and stays so.
Tensor over_gaps(const Tensor& x, const Tensor& values) {
    if (x.empty()) return x;
    return x / (as_row(values) - as_column(values) + eye(values.size(-1), values.dtype()));
}

/// The gradient of the first `count` columns of a basis. The others only complete it, in one of many ways.
Tensor leading_columns_grad(std::string_view op, const Tensor& g, std::int64_t count) {
    if (sum(slice(g, -1, count) != 0).item<bool>()) {
        fail<GraphError>(op, ": only the first ", count, " vectors of a basis of ", g.shape(),
                         " have a derivative, since the others are not unique");
    }
    return narrow(g, -1, 0, count);
}

/// For a square `r`.
Tensor tall_qr_grad(const Tensor& q, const Tensor& r, const Tensor& q_grad, const Tensor& r_grad) {
    const Tensor lower = tril(matmul(r, transpose(triu(r_grad))) - matmul(transpose(q_grad), q));
    const Tensor symmetric = lower + transpose(tril(lower, -1));
    return solve_triangular(transpose(r), q_grad + matmul(q, symmetric), {.left = false});
}

class QrBackward final : public BackwardOp {
public:
    void backward(BackwardContext& context) override {
        const std::int64_t n = context.output(1).size(-1);
        const std::int64_t k = std::min(context.output(0).size(-2), n);
        const Tensor q = narrow(context.output(0), -1, 0, k);
        const Tensor r = narrow(context.output(1), -2, 0, k);
        const Tensor q_grad = leading_columns_grad("qr", context.output_grad(0), k);
        const Tensor r_grad = narrow(context.output_grad(1), -2, 0, k);
        if (n == k) return context.set_input_grad(0, tall_qr_grad(q, r, q_grad, r_grad));

        // The first k columns of a wide matrix fix q, and the rest of r is qᵀ times the others.
        const Tensor rest = matmul(q, slice(r, -1, k));
        const Tensor rest_grad = slice(r_grad, -1, k);
        const Tensor square_grad =
            tall_qr_grad(q, slice(r, -1, 0, k), q_grad + matmul(rest, transpose(rest_grad)), slice(r_grad, -1, 0, k));
        context.set_input_grad(0, cat({square_grad, matmul(q, rest_grad)}, -1));
    }
};

/// The share of the left singular vectors' gradient `g` in that of the matrix, before the product with vᵀ.
Tensor singular_vectors_share(const Tensor& u, const Tensor& s, const Tensor& g) {
    const Tensor within = matmul(transpose(u), g);
    Tensor share = matmul(u, over_gaps(minus_transpose(within), square(s))) * as_row(s);
    if (u.size(-2) == u.size(-1)) return share;
    return std::move(share) + (g - matmul(u, within)) / as_row(s);
}

/// Outputs that nothing used add no term, so the values alone have a gradient even where they repeat.
class SvdBackward final : public BackwardOp {
public:
    void backward(BackwardContext& context) override {
        const Tensor s = context.output(1);
        const std::int64_t k = s.size(-1);
        const Tensor u = narrow(context.output(0), -1, 0, k);
        const Tensor vh = narrow(context.output(2), -2, 0, k);
        Tensor left = u * as_row(context.output_grad(1));
        if (context.has_output_grad(0)) {
            left += singular_vectors_share(u, s, leading_columns_grad("svd", context.output_grad(0), k));
        }
        Tensor total = matmul(left, vh);
        if (context.has_output_grad(2)) {
            const Tensor v_grad = leading_columns_grad("svd", transpose(context.output_grad(2)), k);
            total += matmul(u, transpose(singular_vectors_share(transpose(vh), s, v_grad)));
        }
        context.set_input_grad(0, std::move(total));
    }
};

class EighBackward final : public BackwardOp {
public:
    void backward(BackwardContext& context) override {
        const Tensor vectors = context.output(1);
        Tensor left = vectors * as_row(context.output_grad(0));
        if (context.has_output_grad(1)) {
            const Tensor turn = minus_transpose(matmul(transpose(vectors), context.output_grad(1))) * 0.5;
            left += matmul(vectors, over_gaps(turn, context.output(0)));
        }
        context.set_input_grad(0, matmul(left, transpose(vectors)));
    }
};

template <class Derivative>
std::vector<Tensor> record_factors(Op& op, const Tensor& a, std::vector<Tensor> factors) {
    if (!needs_grad(a)) return op.results(std::move(factors));
    return record(op.saving_outputs(), std::move(factors), {a}, std::make_unique<Derivative>());
}

/// The singular values. The vectors go to `u` and `vh`, if those are wanted.
Tensor decompose_singular(const Op& op, const Tensor& a, const MatrixBatch& u, const MatrixBatch& vh) {
    const MatrixBatch matrices(a);
    const MatrixBatch s(batch_shape(a), Shape{std::min(a.size(-2), a.size(-1))});
    if (!s.empty() || !u.empty() || !vh.empty()) {
        matrices.for_each([&](std::int64_t i) {
            if (!singular_values(matrices[i], u[i], s[i], vh[i])) fail_matrix(op, a, i, "is not finite");
        });
    }
    return s.to(a.dtype());
}

/// The eigenvalues. The vectors go to `vectors`, if those are wanted.
Tensor decompose_symmetric(const Op& op, const Tensor& a, bool upper, const MatrixBatch& vectors) {
    const MatrixBatch matrices(upper ? transpose(a.detach()) : a);
    const MatrixBatch values(batch_shape(a), Shape{a.size(-1)});
    if (!values.empty()) {
        matrices.for_each([&](std::int64_t i) {
            if (!symmetric_eigen(matrices[i], values[i], vectors[i])) fail_matrix(op, a, i, "is not finite");
        });
    }
    return values.to(a.dtype());
}

}  // namespace

QrResult qr(const Tensor& a, const QrOptions& options) {
    Op op("qr", a, attribute("mode", options.mode));
    require_matrices(op, a);
    const std::int64_t inner = options.mode == QrMode::complete ? a.size(-2) : std::min(a.size(-2), a.size(-1));
    const MatrixBatch matrices(a);
    const MatrixBatch q(batch_shape(a), Shape{a.size(-2), inner});
    const MatrixBatch r(batch_shape(a), Shape{inner, a.size(-1)});
    if (!q.empty()) matrices.for_each([&](std::int64_t i) { householder_qr(matrices[i], q[i], r[i]); });
    const auto factors = record_factors<QrBackward>(op, a, {q.to(a.dtype()), r.to(a.dtype())});
    return {factors[0], factors[1]};
}

SvdResult svd(const Tensor& a, const SvdOptions& options) {
    Op op("svd", a, attribute("full_matrices", options.full_matrices));
    require_matrices(op, a);
    const std::int64_t m = a.size(-2);
    const std::int64_t n = a.size(-1);
    const MatrixBatch u(batch_shape(a), Shape{m, options.full_matrices ? m : std::min(m, n)});
    const MatrixBatch vh(batch_shape(a), Shape{options.full_matrices ? n : std::min(m, n), n});
    const Tensor s = decompose_singular(op, a, u, vh);
    const auto factors = record_factors<SvdBackward>(op, a, {u.to(a.dtype()), s, vh.to(a.dtype())});
    return {factors[0], factors[1], factors[2]};
}

Tensor svdvals(const Tensor& a) {
    Op op("svdvals", a);
    require_matrices(op, a);
    return op.result(needs_grad(a) ? svd(a, {.full_matrices = false}).s : decompose_singular(op, a, {}, {}));
}

EighResult eigh(const Tensor& a, const EighOptions& options) {
    Op op("eigh", a, attribute("upper", options.upper));
    require_square(op, a);
    const MatrixBatch vectors(batch_shape(a), Shape{a.size(-1), a.size(-1)});
    const Tensor values = decompose_symmetric(op, a, options.upper, vectors);
    const auto factors = record_factors<EighBackward>(op, a, {values, vectors.to(a.dtype())});
    return {factors[0], factors[1]};
}

Tensor eigvalsh(const Tensor& a, const EighOptions& options) {
    Op op("eigvalsh", a, attribute("upper", options.upper));
    require_square(op, a);
    return op.result(needs_grad(a) ? eigh(a, options).eigenvalues : decompose_symmetric(op, a, options.upper, {}));
}

}  // namespace spool
