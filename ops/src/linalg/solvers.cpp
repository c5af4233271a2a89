// Linear systems: square, triangular, positive definite and least squares.
#include <limits>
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

/// How the matrix of a square system is read.
struct Structure {
    bool triangular = false;
    bool upper = false;
    bool unit_diagonal = false;

    [[nodiscard]] Structure transposed() const { return {triangular, !upper, unit_diagonal}; }

    /// `a` with zeros in the entries that are not read.
    [[nodiscard]] Tensor part_of(const Tensor& a) const {
        if (!triangular) return a;
        return upper ? triu(a, unit_diagonal ? 1 : 0) : tril(a, unit_diagonal ? -1 : 0);
    }
};

Tensor solve_as(Structure structure, const Tensor& a, const Tensor& b) {
    if (!structure.triangular) return solve(a, b);
    return solve_triangular(a, b, {.upper = structure.upper, .unitriangular = structure.unit_diagonal});
}

/// For x = a⁻¹ · b with the gradient g, that of b is a⁻ᵀ · g, and that of a is -(a⁻ᵀ · g) · xᵀ.
class SolveBackward final : public BackwardOp {
public:
    SolveBackward(Structure structure, Tensor a) : structure_(structure), a_(std::move(a)) {}

    void backward(BackwardContext& context) override {
        const Tensor b_grad = solve_as(structure_.transposed(), transpose(a_), context.output_grad(0));
        if (context.needs_grad(0)) {
            context.set_input_grad(0, structure_.part_of(-matmul(b_grad, transpose(context.output(0)))));
        }
        if (context.needs_grad(1)) context.set_input_grad(1, b_grad);
    }

private:
    Structure structure_;
    Tensor a_;
};

/// `a⁻¹ · b` for matrices whose sizes agree.
Tensor solve_system(const Op& op, Structure structure, const Tensor& a, const Tensor& b) {
    if (a.dim() == 2 && b.dim() > 2) {  // One factorization serves all, with the batch as further columns.
        const Tensor rows = transpose(b);
        const Tensor x = solve_system(op, structure, a, transpose(flatten(rows, 0, -2)));
        return transpose(reshape(transpose(x), rows.shape()));
    }
    const Shape batch = broadcast_shapes(op.name(), batch_shape(a), batch_shape(b));
    const MatrixBatch x(batch, b);
    if (!x.empty()) {
        const MatrixBatch matrices(batch, a);
        matrices.for_each([&](std::int64_t i) {
            if (structure.triangular)
                return triangular_solve(matrices[i], x[i], structure.upper, structure.unit_diagonal);
            if (!lu_solve(matrices[i], x[i])) fail_matrix(op, matrices.to(DType::f64), i, "is singular");
        });
    }
    Tensor value = x.to(wider(a.dtype(), b.dtype()));
    if (!needs_grad(a, b)) return value;
    // Under a name of its own, the caller's scope stays open: it may still transpose the result.
    return record({.name = "solve_system", .order = Order::any, .save_outputs = true}, std::move(value), {a, b},
                  std::make_unique<SolveBackward>(structure, a));
}

Tensor solve_from_side(const Op& op, Structure structure, const Tensor& a, const Tensor& b, bool left) {
    if (left) return solve_system(op, structure, a, b);
    return transpose(solve_system(op, structure.transposed(), transpose(a), transpose(b)));
}

bool holds_vectors(const Tensor& a, const Tensor& b) {
    return b.dim() == 1 || b.shape() == Shape(a.shape().begin(), a.shape().end() - 1);
}

/// Checks that dimension `dim` of `b` has an entry for each row of `a`.
void require_right_side(const Op& op, const Tensor& a, const Tensor& b, std::int64_t dim) {
    require_floating(op.name(), b);
    if (b.dim() < -dim || b.size(dim) != a.size(-2)) {
        op.fail("a right-hand side of ", b.shape(), " does not fit matrices of ", a.shape());
    }
}

struct Pseudoinverse {
    Tensor matrix;
    Tensor rank;
};

/// Without history, and in `f64`.
Pseudoinverse pseudoinverse_of(const Op& op, const Tensor& a, double rtol) {
    if (sum(isfinite(a)).item<std::int64_t>() != a.numel()) {
        op.fail<Error>("the matrices of ", a.shape(), " are not finite");
    }
    const auto [u, s, vh] = svd(a.detach().to(DType::f64), {.full_matrices = false});
    const Tensor kept = s > slice(s, -1, 0, 1) * rtol;
    const Tensor inverse_s = where(kept, reciprocal(s), 0);
    return {matmul(transpose(vh) * unsqueeze(inverse_s, -2), transpose(u)), sum(kept, -1)};
}

/// Golub and Pereyra's derivative of p = pinv(a), with no product larger than `a`.
Tensor pseudoinverse_grad(const Tensor& a, const Tensor& p, const Tensor& g) {
    if (a.size(-2) < a.size(-1)) return transpose(pseudoinverse_grad(transpose(a), transpose(p), transpose(g)));
    const Tensor pt = transpose(p);
    const Tensor columns = matmul(transpose(g), matmul(p, pt));
    const Tensor rows = matmul(pt, matmul(p, transpose(g)));
    return (columns - matmul(a, matmul(p, columns))) + (rows - matmul(rows, matmul(p, a))) - matmul(pt, matmul(g, pt));
}

/// With history, and in `f64`.
Pseudoinverse record_pseudoinverse(const Op& op, const Tensor& a, std::optional<double> rtol) {
    if (rtol && !(*rtol >= 0)) op.fail<Error>("the tolerance must be at least 0, not ", *rtol);
    const double epsilon =
        visit_float(a.dtype(), []<class T>(T) -> double { return std::numeric_limits<T>::epsilon(); });
    const Tensor wide = a.to(DType::f64);
    auto [matrix, rank] =
        pseudoinverse_of(op, wide, rtol.value_or(epsilon * static_cast<double>(std::max(a.size(-2), a.size(-1)))));
    Op inner("pseudoinverse", wide);
    return {record(inner, std::move(matrix),
                   wrt(wide, [wide](const Tensor& g, const Tensor& p) { return pseudoinverse_grad(wide, p, g); })),
            rank};
}

/// The symmetric gradient of `a` in a = l · lᵀ.
Tensor cholesky_grad(const Tensor& l, const Tensor& g) {
    const Tensor lower = tril(matmul(transpose(l), tril(g)));
    const Tensor middle = (lower + transpose(tril(lower, -1))) * 0.5;
    return solve_triangular(l, solve_triangular(transpose(l), middle, {.upper = true}), {.left = false});
}

}  // namespace

Tensor solve(const Tensor& a, const Tensor& b, const SolveOptions& options) {
    Op op("solve", a, b, attribute("left", options.left));
    require_square(op, a);
    const bool vectors = holds_vectors(a, b);
    require_right_side(op, a, b, vectors || !options.left ? -1 : -2);
    if (!vectors) return op.result(solve_from_side(op, {}, a, b, options.left));
    return op.result(squeeze(solve_system(op, {}, options.left ? a : transpose(a), unsqueeze(b, -1)), -1));
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, const SolveTriangularOptions& options) {
    Op op("solve_triangular", a, b, attribute("upper", options.upper), attribute("left", options.left),
          attribute("unitriangular", options.unitriangular));
    require_square(op, a);
    require_matrices(op, b);
    require_right_side(op, a, b, options.left ? -2 : -1);
    return op.result(solve_from_side(op, {true, options.upper, options.unitriangular}, a, b, options.left));
}

Tensor cholesky(const Tensor& a, const CholeskyOptions& options) {
    Op op("cholesky", a, attribute("upper", options.upper));
    require_square(op, a);
    if (options.upper) return op.result(transpose(cholesky(transpose(a))));
    const MatrixBatch factors(a);
    if (!factors.empty()) {
        factors.for_each([&](std::int64_t i) {
            if (!cholesky_factor(factors[i])) fail_matrix(op, a, i, "is not positive definite");
        });
    }
    return record(op, factors.to(a.dtype()),
                  wrt(a, [](const Tensor& g, const Tensor& l) { return cholesky_grad(l, g); }));
}

Tensor cholesky_solve(const Tensor& b, const Tensor& factor, const CholeskyOptions& options) {
    Op op("cholesky_solve", b, factor, attribute("upper", options.upper));
    require_square(op, factor);
    require_right_side(op, factor, b, -2);
    const Structure lower{.triangular = true};
    const Tensor l = options.upper ? transpose(factor) : factor;
    return op.result(solve_system(op, lower.transposed(), transpose(l), solve_system(op, lower, l, b)));
}

Tensor pinv(const Tensor& a, const PinvOptions& options) {
    Op op("pinv", a, attribute("rtol", options.rtol));
    require_matrices(op, a);
    return op.result(record_pseudoinverse(op, a, options.rtol).matrix.to(a.dtype()));
}

LstsqResult lstsq(const Tensor& a, const Tensor& b, const LstsqOptions& options) {
    Op op("lstsq", a, b, attribute("rcond", options.rcond));
    require_matrices(op, a);
    const bool vectors = holds_vectors(a, b);
    require_right_side(op, a, b, vectors ? -1 : -2);
    const Tensor columns = vectors ? unsqueeze(b, -1) : b;
    broadcast_shapes(op.name(), batch_shape(a), batch_shape(columns));

    const auto [inverse, rank] = record_pseudoinverse(op, a, options.rcond);
    const Tensor x = matmul(inverse, columns);
    const Tensor residuals = sum(square(matmul(a, x) - columns), -2);
    const auto finish = [&](const Tensor& result) {
        return (vectors ? squeeze(result, -1) : result).to(wider(a.dtype(), b.dtype()));
    };
    const auto outputs = op.results({finish(x), finish(residuals), rank});
    return {outputs[0], outputs[1], outputs[2]};
}

}  // namespace spool
