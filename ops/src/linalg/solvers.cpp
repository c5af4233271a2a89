// Linear systems: square, triangular, positive definite and least squares.
#include "linalg/elimination.hpp"

namespace spool {

using namespace detail;

namespace {

/// How a square system is posed.
struct SystemForm {
    std::optional<Triangle> triangle;
    bool left = true;
    bool vectors = false;

    /// A right-hand side or a solution as columns, and back.
    [[nodiscard]] Tensor as_columns(const Tensor& b) const {
        return vectors ? unsqueeze(b, -1) : left ? b : transpose(b);
    }
    [[nodiscard]] Tensor from_columns(const Tensor& x) const {
        return vectors ? squeeze(x, -1) : left ? x : transpose(x);
    }

    [[nodiscard]] Triangle triangle_of(bool transposed) const {
        return {triangle->upper != transposed, triangle->unit_diagonal};
    }

    /// `a`, or a matrix like its transpose, with zeros in the entries that are not read.
    [[nodiscard]] Tensor part_of(Tensor a, bool transposed) const {
        if (!triangle) return a;
        const int skipped = triangle->unit_diagonal ? 1 : 0;
        return triangle_of(transposed).upper ? triu(std::move(a), skipped) : tril(std::move(a), -skipped);
    }
};

/// As an argument of a scope. A pass that writes out small systems takes the plain ones.
void describe(OpEvent& event, const SystemForm& form) {
    detail::describe(event, with_state(form));
    add_attribute(event, "plain", !form.triangle && form.left);
}

/// A batch of matrices side by side, so that one factorization serves them all.
Tensor side_by_side(const Tensor& b) { return b.dim() == 2 ? b : transpose(flatten(transpose(b), 0, -2)); }

Tensor solve_system(const Tensor& a, const Tensor& b, const SystemForm& form, const Op* user = nullptr);

/// The samples come before the batches of both operands, which broadcast.
Tensors solving(BatchedCall& b) {
    const std::int64_t own = b.state<SystemForm>().vectors ? 1 : 2;
    const std::int64_t batch = std::max(b.shape_of(0).rank() - 2, b.shape_of(1).rank() - own);
    b.align(0, batch + 2);
    b.align(1, batch + own);
    return b.run();
}

constexpr auto solve_again = [](Call c) { return solve_system(c[0], c[1], c.state<SystemForm>()); };

/// For x = a⁻¹ · b with the gradient g, that of b is a⁻ᵀ · g, and that of a is -(a⁻ᵀ · g) · xᵀ.
class SolveBackward final : public BackwardOp {
public:
    /// `b` is in columns.
    SolveBackward(const SystemForm& form, const Tensor& a, const Tensor& b)
        : form_(form),
          a_(a),
          elimination_(a, wider(a.dtype(), b.dtype()), a.dim() == 2 && !b.empty() ? b.numel() / b.size(-2) : b.size(-1),
                       form.triangle) {}

    /// `a⁻¹ · b` or `a⁻ᵀ · b`, without history.
    [[nodiscard]] Tensor solution(const Tensor& b, bool transposed, const Op* refusing = nullptr) const {
        if (a_.dim() > 2 || b.dim() == 2) return elimination_.solve(b, transposed, refusing);
        const Tensor x = elimination_.solve(side_by_side(b.detach()), transposed, refusing);
        return transpose(reshape(transpose(x), matrices(batch_of(b), b.size(-1), b.size(-2))));
    }

    void backward(BackwardContext& context) override {
        const Tensor g = form_.as_columns(context.output_grad(0));
        const Tensor b_grad = solution_of_transpose(g);
        if (context.needs_grad(1)) context.set_input_grad(1, form_.from_columns(b_grad));
        if (!context.needs_grad(0)) return;

        Tensor rows = -b_grad;
        Tensor columns = form_.as_columns(context.output(0));
        if (a_.dim() == 2) {
            rows = side_by_side(rows);
            columns = side_by_side(columns);
        }
        // The gradient of a transposed view is laid out as that view is, so that it joins the others in one pass.
        const bool turned = a_.strides().back() != 1;
        if (form_.left == turned) std::swap(rows, columns);
        Tensor a_grad = form_.part_of(matmul(rows, transpose(columns)), turned);
        context.set_input_grad(0, turned ? transpose(a_grad) : std::move(a_grad));
    }

private:
    /// With the factors at hand, unless the pass records.
    [[nodiscard]] Tensor solution_of_transpose(const Tensor& g) const {
        const Tensor a = form_.left ? transpose(a_) : a_;
        const SystemForm form{form_.triangle ? std::optional(form_.triangle_of(form_.left)) : std::nullopt};
        if (grad_enabled()) return solve_system(a, g, form);
        return Op(solve_backward_op, a, g, form).result(solution(g, form_.left));
    }

    SystemForm form_;
    Tensor a_;
    Elimination elimination_;
};

/// For operands whose matrices' sizes agree. Errors and the node have the name of the op that the `user` called.
Tensor solve_system(const Tensor& a, const Tensor& b, const SystemForm& form, const Op* user) {
    const Op op(solve_op, a, b, form);
    OpInfo info = op.saving_outputs();
    if (user) info.name = user->name();
    Tensor columns = form.as_columns(b.detach());
    if (a.dim() > 2) columns = for_batch(columns, broadcast_shapes(info.name, batch_of(a), batch_of(columns)));
    auto system = std::make_unique<SolveBackward>(form, a, columns);
    Tensor x = form.from_columns(system->solution(columns, !form.left, user && !op.stands_in() ? user : &op));
    return record(info, std::move(x), {a, b}, std::move(system));
}

bool holds_vectors(const Tensor& a, const Tensor& b) {
    return b.dim() == 1 || b.shape() == Shape(a.shape().begin(), a.shape().end() - 1);
}

/// Checks that dimension `dim` of `b` has an entry for each row of `a`.
void require_right_side(const Op& op, const Tensor& a, const Tensor& b, std::int64_t dim) {
    if (!is_bf16(b)) require_floating(op.name(), b);
    if (b.dim() < -dim || b.size(dim) != a.size(-2)) {
        op.fail("a right-hand side of ", b.shape(), " does not fit matrices of ", a.shape());
    }
}

/// The pseudoinverse as `scaled_v · ut`, without history and in `f64`.
struct Pseudoinverse {
    Tensor scaled_v, ut, rank;
};

/// What rounding the entries can add to a singular value, as a share of the largest, and what the solver's sums can.
double default_cutoff(const Tensor& a) {
    const auto [shorter, longer] = std::minmax({a.size(-2), a.size(-1)});
    return epsilon_of(a.dtype()) * std::sqrt(shorter) + 2 * epsilon_of(DType::f64) * std::sqrt(longer);
}

Pseudoinverse pseudoinverse_of(const Op& op, const Tensor& a, std::optional<double> rtol) {
    if (rtol && !(*rtol >= 0)) op.fail<Error>("the tolerance must be at least 0, not ", *rtol);
    require_all(op.name(), isfinite(a), text("the matrices of ", a.shape(), " are not finite"));
    const auto [u, s, vh] = svd(values_as(a, DType::f64), {.full_matrices = false});
    const Tensor kept = s > slice(s, -1, 0, 1) * rtol.value_or(default_cutoff(a));
    return {transpose(vh) * as_row(where(kept, reciprocal(s), 0)), transpose(u), sum(kept, -1)};
}

/// Golub and Pereyra's derivative of p = pinv(a), with no product larger than `a`.
Tensor pseudoinverse_grad(const Tensor& a, const Tensor& p, const Tensor& g) {
    if (a.size(-2) < a.size(-1)) return transpose(pseudoinverse_grad(transpose(a), transpose(p), transpose(g)));
    const Tensor pt = transpose(p);
    const Tensor columns = matmul(transpose(g), matmul(p, pt));
    const Tensor rows = matmul(pt, matmul(p, transpose(g)));
    return (columns - matmul(a, matmul(p, columns))) + (rows - matmul(rows, matmul(p, a))) - matmul(pt, matmul(g, pt));
}

/// `matrix`, with the history that it has as the pseudoinverse of `a`.
Tensor as_pseudoinverse(const Tensor& a, const Tensor& matrix) {
    static constexpr Definition definition = general_op<as_pseudoinverse>("pseudoinverse", spreading);
    const Op op(definition, a, matrix);
    return record(op, matrix, wrt(a, [a](const Tensor& g, const Tensor& p) { return pseudoinverse_grad(a, p, g); }));
}

/// As one matrix with history, in `f64`.
Tensor record_pseudoinverse(const Tensor& a, const Pseudoinverse& factors) {
    return as_pseudoinverse(as_type(a, DType::f64), matmul(factors.scaled_v, factors.ut));
}

}  // namespace

const Definition detail::solve_op = general_op<solve_again>("solve_system", solving, {.checks = true});
const Definition detail::solve_backward_op = general_op<solve_again>("solve_backward", solving, {.reuses = true});

Tensor solve(const Tensor& a, const Tensor& b, const SolveOptions& options) {
    Op op("solve", a, b, attribute("left", options.left));
    require_square(op, a);
    const bool vectors = holds_vectors(a, b);
    require_right_side(op, a, b, vectors || !options.left ? -1 : -2);
    return op.result(solve_system(widen(a), widen(b), {std::nullopt, options.left, vectors}, &op));
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, const SolveTriangularOptions& options) {
    if (is_bf16(a) || is_bf16(b)) return solve_triangular(widen(a), widen(b), options);
    Op op("solve_triangular", a, b, attribute("upper", options.upper), attribute("left", options.left),
          attribute("unitriangular", options.unitriangular));
    require_square(op, a);
    require_matrices(op, b);
    require_right_side(op, a, b, options.left ? -2 : -1);
    return op.result(solve_system(a, b, {Triangle{options.upper, options.unitriangular}, options.left}, &op));
}

Tensor cholesky_solve(const Tensor& b, const Tensor& factor, const CholeskyOptions& options) {
    Op op("cholesky_solve", b, factor, attribute("upper", options.upper));
    require_square(op, factor);
    require_right_side(op, factor, b, -2);
    broadcast_shapes(op.name(), batch_of(factor), batch_of(b));
    const Tensor turned = transpose(factor);
    const Tensor halfway = solve_triangular(options.upper ? turned : factor, b);
    return op.result(solve_triangular(options.upper ? factor : turned, halfway, {.upper = true}));
}

Tensor pinv(const Tensor& a, const PinvOptions& options) {
    Op op("pinv", a, attribute("rtol", options.rtol));
    require_matrices(op, a);
    return op.result(record_pseudoinverse(a, pseudoinverse_of(op, a, options.rtol)).to(wider(a.dtype())));
}

LstsqResult lstsq(const Tensor& a, const Tensor& b, const LstsqOptions& options) {
    Op op("lstsq", a, b, attribute("rcond", options.rcond));
    require_matrices(op, a);
    const bool vectors = holds_vectors(a, b);
    require_right_side(op, a, b, vectors ? -1 : -2);
    const Tensor columns = vectors ? unsqueeze(b, -1) : b;
    broadcast_shapes(op.name(), batch_of(a), batch_of(columns));

    // Only one factor after the other leaves a residual of rounding size. Their product gives the derivatives.
    const Pseudoinverse inverse = pseudoinverse_of(op, a, options.rcond);
    Tensor x = matmul(inverse.scaled_v, matmul(inverse.ut, columns.detach()));
    if (needs_grad(a, b)) {
        const Tensor rough = matmul(record_pseudoinverse(a, inverse), columns);
        x += rough - rough.detach();
    }
    const Tensor residuals = sum(square(matmul(a, x) - columns), -2);
    const auto finish = [&](const Tensor& result) {
        return (vectors ? squeeze(result, -1) : result).to(wider(a.dtype(), b.dtype()));
    };
    const auto outputs = op.results({finish(x), finish(residuals), inverse.rank});
    return {outputs[0], outputs[1], outputs[2]};
}

}  // namespace spool
