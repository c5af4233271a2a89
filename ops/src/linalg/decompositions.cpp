// QR, singular value and symmetric eigenvalue decompositions.
#include <spool/detail/promote.hpp>
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/linalg.hpp>
#include <spool/ops/products.hpp>
#include <spool/ops/rearrange.hpp>
#include <spool/ops/slices.hpp>
#include <spool/ops/sums.hpp>

#include "linalg/each_matrix.hpp"
#include "linalg/kernels/orthogonal.hpp"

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
    if (count < g.size(-1) && sum(slice(g, -1, count) != 0).item<bool>()) {
        fail<GraphError>(op, ": only the first ", count, " vectors of a basis of ", g.shape(),
                         " have a derivative, since the others are not unique");
    }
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

class QrBackward final : public BackwardOp {
public:
    void backward(BackwardContext& context) override {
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
};

/// The share of the left singular vectors' gradient `g` in that of the matrix, before the product with vᵀ.
Tensor singular_vectors_share(const Tensor& u, const Tensor& s, const Tensor& g) {
    const Tensor within = matmul(transpose(u), g);
    // The gaps between squares come in two factors, since the squares themselves may not fit.
    const Tensor sums = as_row(s) + as_column(s);
    Tensor share = matmul(u, over_gaps(minus_transpose(within), s) * (as_row(s) / where(sums == 0, 1, sums)));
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
std::vector<Tensor> record_factors(const Op& op, const Tensor& a, std::vector<Tensor> factors) {
    for (Tensor& factor : factors) factor = as_type(std::move(factor), a.dtype());
    return record(op.saving_outputs(), std::move(factors), {a}, std::make_unique<Derivative>());
}

Tensor allocate_vectors(const Tensor& a, Index size) {
    Shape shape = batch_of(a);
    shape.push_back(size);
    return allocate(shape, DType::f64);
}

/// `u`, `s` and `vh` in `f64`. The first and the last are undefined without `options`.
std::vector<Tensor> decompose_singular(const Op& op, const Tensor& a, const SvdOptions* options) {
    const Tensor wide = values_as(a, DType::f64);
    const Index m = a.size(-2);
    const Index n = a.size(-1);
    const Index count = std::min(m, n);
    const bool full = options && options->full_matrices;
    const Tensor s = allocate_vectors(a, count);
    const Tensor u = options ? allocate(matrices(batch_of(a), m, full ? m : count), DType::f64) : Tensor();
    const Tensor vh = options ? allocate(matrices(batch_of(a), full ? n : count, n), DType::f64) : Tensor();
    if (s.empty() && (!options || (u.empty() && vh.empty()))) return {u, s, vh};
    for_each_matrix(a, [&](Index i) {
        const SvdRequest request{rows_of<double>(u, i), raw_mut<double>(s) + i * count, rows_of<double>(vh, i), full,
                                 epsilon_of(a.dtype())};
        if (!singular_values(matrix_of<double>(wide, i), m, n, request)) fail_matrix(op, a.shape(), i, "is not finite");
    });
    return {u, s, vh};
}

/// The eigenvalues, and the vectors if they are wanted, in `f64`.
std::vector<Tensor> decompose_symmetric(const Op& op, const Tensor& a, bool upper, bool with_vectors) {
    const Tensor wide = values_as(a, DType::f64);
    const Index size = a.size(-1);
    const Tensor values = allocate_vectors(a, size);
    const Tensor vectors = with_vectors ? allocate(a.shape(), DType::f64) : Tensor();
    if (a.empty()) return {values, vectors};
    for_each_matrix(a, [&](Index i) {
        const MatrixView<double> matrix = matrix_of<double>(wide, i);
        if (!symmetric_eigen(upper ? matrix.transposed() : matrix, size, raw_mut<double>(values) + i * size,
                             rows_of<double>(vectors, i))) {
            fail_matrix(op, a.shape(), i, "is not finite");
        }
    });
    return {values, vectors};
}

}  // namespace

QrResult qr(const Tensor& a, const QrOptions& options) {
    if (is_bf16(a)) return qr(widen(a), options);
    const Op op("qr", a, attribute("mode", options.mode), Rules{Form::general, again<[](Call c) {
                                                                    const auto [q, r] = qr(c[0], {c["mode"]});
                                                                    return std::vector{q, r};
                                                                }>});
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
    const auto factors = record_factors<QrBackward>(op, a, {q, r});
    return {factors[0], factors[1]};
}

SvdResult svd(const Tensor& a, const SvdOptions& options) {
    if (is_bf16(a)) return svd(widen(a), options);
    const Op op("svd", a, attribute("full_matrices", options.full_matrices), Rules{Form::general, again<[](Call c) {
                                                                                       const auto [u, s, vh] = svd(
                                                                                           c[0], {c["full_matrices"]});
                                                                                       return std::vector{u, s, vh};
                                                                                   }>});
    require_matrices(op, a);
    const auto factors = record_factors<SvdBackward>(op, a, decompose_singular(op, a, &options));
    return {factors[0], factors[1], factors[2]};
}

Tensor svdvals(const Tensor& a) {
    if (is_bf16(a)) return svdvals(widen(a));
    Op op("svdvals", a, general_op<svdvals>);
    require_matrices(op, a);
    return op.result(needs_grad(a) ? svd(a, {.full_matrices = false}).s
                                   : as_type(decompose_singular(op, a, nullptr)[1], a.dtype()));
}

EighResult eigh(const Tensor& a, const EighOptions& options) {
    if (is_bf16(a)) return eigh(widen(a), options);
    const Op op("eigh", a, attribute("upper", options.upper), Rules{Form::general, again<[](Call c) {
                                                                        const auto [values, vectors] =
                                                                            eigh(c[0], {c["upper"]});
                                                                        return std::vector{values, vectors};
                                                                    }>});
    require_square(op, a);
    const auto factors = record_factors<EighBackward>(op, a, decompose_symmetric(op, a, options.upper, true));
    return {factors[0], factors[1]};
}

Tensor eigvalsh(const Tensor& a, const EighOptions& options) {
    if (is_bf16(a)) return eigvalsh(widen(a), options);
    Op op("eigvalsh", a, attribute("upper", options.upper),
          Rules{Form::general, again<[](Call c) { return eigvalsh(c[0], {c["upper"]}); }>});
    require_square(op, a);
    return op.result(needs_grad(a) ? eigh(a, options).eigenvalues
                                   : as_type(decompose_symmetric(op, a, options.upper, false)[0], a.dtype()));
}

}  // namespace spool
