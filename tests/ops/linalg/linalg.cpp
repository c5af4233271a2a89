#include <cmath>
#include <limits>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

Tensor identity(std::int64_t size) { return eye(size, DType::f64); }
Tensor symmetrized(const Tensor& a) { return (a + transpose(a)) / 2; }
Tensor matrix(std::initializer_list<double> values, std::int64_t rows) { return reshape(tensor(values), {rows, -1}); }

/// With singular values that are far from zero and from each other.
Tensor conditioned(const Shape& shape) {
    const std::int64_t rows = shape[shape.rank() - 2];
    return sample(shape, -0.4, 0.4) + eye(rows, shape.back(), DType::f64) * (arange(shape.back(), DType::f64) + 2);
}

Tensor of_rank(std::int64_t rank, std::int64_t rows, std::int64_t columns) {
    return matmul(sample({rows, rank}), sample({rank, columns}));
}

bool has_orthonormal_columns(const Tensor& q) { return close(matmul(transpose(q), q), identity(q.size(-1)), 1e-12); }

/// Laplace's expansion: a polynomial in plain ops, so all its derivatives are right everywhere.
Tensor expanded_det(const Tensor& a) {
    if (a.size(0) == 1) return sum(a);
    const Tensor below = slice(a, 0, 1);
    Tensor total = scalar(0.0);
    for (std::int64_t j = 0; j < a.size(1); ++j) {
        const Tensor rest = cat({slice(below, 1, 0, j), slice(below, 1, j + 1)}, 1);
        total += (j % 2 == 0 ? 1 : -1) * select(select(a, 0, 0), 0, j) * expanded_det(rest);
    }
    return total;
}

Tensor qr_factors(const Tensor& a, QrMode mode = QrMode::reduced) {
    const auto [q, r] = qr(a, {.mode = mode});
    return joined({q, r});
}

Tensor svd_factors(In in) {
    const auto [u, s, vh] = svd(in[0], {.full_matrices = false});
    return joined({u, s, vh});
}

Tensor least_squares(In in) {
    const LstsqResult fit = lstsq(in[0], in[1]);
    return joined({fit.solution, fit.residuals});
}

}  // namespace

TEST_CASE("linalg: derivatives of solvers and determinants") {
    manual_seed(1);
    const Tensor a = conditioned({3, 3});
    const Tensor batch = conditioned({2, 3, 3});
    check_ops({
        {"inv", {batch}, [](In in) { return inv(in[0]); }},
        {"det", {batch}, [](In in) { return det(in[0]); }},
        {"slogdet", {-batch}, [](In in) { return slogdet(in[0]).logabsdet; }},
        {"solve", {batch, sample({3, 2})}, [](In in) { return solve(in[0], in[1]); }},
        {"solve, one matrix", {a, sample({2, 3, 2})}, [](In in) { return solve(in[0], in[1]); }},
        {"solve, vectors", {batch, sample({2, 3})}, [](In in) { return solve(in[0], in[1]); }},
        {"solve, right", {a, sample({2, 3})}, [](In in) { return solve(in[0], in[1], {.left = false}); }},
        {"cholesky", {batch}, [](In in) { return cholesky(symmetrized(in[0])); }},
        {"cholesky, upper", {a}, [](In in) { return cholesky(symmetrized(in[0]), {.upper = true}); }},
        {"cholesky_solve", {sample({3, 2}), batch}, [](In in) { return cholesky_solve(in[0], in[1]); }},
        {"pinv, tall", {conditioned({2, 3, 2})}, [](In in) { return pinv(in[0]); }},
        {"pinv, wide", {conditioned({2, 3})}, [](In in) { return pinv(in[0]); }},
        {"pinv, of lower rank",
         {conditioned({4, 2}), conditioned({2, 3})},
         [](In in) { return pinv(matmul(in[0], in[1]), {.rtol = 1e-5}); }},
        {"lstsq, tall", {conditioned({2, 4, 2}), sample({4, 2})}, least_squares},
        {"lstsq, wide", {conditioned({2, 3}), sample({2})}, least_squares},
    });
    for (int flags = 0; flags < 8; ++flags) {
        const SolveTriangularOptions options{(flags & 1) != 0, (flags & 2) != 0, (flags & 4) != 0};
        check_ops({{"solve_triangular " + std::to_string(flags), {a, sample({2, 3, 3})}, [=](In in) {
                        return solve_triangular(in[0], in[1], options);
                    }}});
    }
}

TEST_CASE("linalg: derivatives of decompositions") {
    manual_seed(2);
    for (const Shape& shape : {Shape{2, 3, 3}, {4, 2}, {2, 4}}) {
        check_ops({{"qr", {conditioned(shape)}, [](In in) { return qr_factors(in[0]); }},
                   {"qr, complete", {conditioned(shape)}, [](In in) { return qr(in[0], {QrMode::complete}).r; }},
                   {"svd", {conditioned(shape)}, svd_factors},
                   {"svd, full", {conditioned(shape)}, [](In in) { return narrow(svd(in[0]).u, -1, 0, 2); }},
                   {"svdvals", {conditioned(shape)}, [](In in) { return svdvals(in[0]); }}});
    }
    check_ops({{"eigh",
                {conditioned({2, 3, 3})},
                [](In in) {
                    const auto [values, vectors] = eigh(symmetrized(in[0]));
                    return joined({values, vectors});
                }},
               {"eigvalsh", {conditioned({3, 3})}, [](In in) { return eigvalsh(symmetrized(in[0]), {.upper = true}); }},
               {"symmetric_function", {conditioned({2, 3, 3})}, [](In in) {
                    return symmetric_function(symmetrized(in[0]), [](const Tensor& x) { return log(x); });
                }}});
}

TEST_CASE("linalg: three derivatives of the determinant, at every rank") {
    manual_seed(3);
    const Tensor direction = sample({4, 4});
    for (std::int64_t rank = 0; rank <= 4; ++rank) {
        for (const Tensor& values : {of_rank(rank, 4, 4), of_rank(rank, 4, 4) + 1e-11 * sample({4, 4}),
                                     matmul(eye(4, rank, DType::f64), sample({rank, 4}))}) {
            const Tensor a = variable(values);
            Tensor actual = det(a);
            Tensor expected = expanded_det(a);
            for (int order = 1; order <= 3; ++order) {
                actual = grad(sum(actual * direction), a, {.create_graph = true});
                expected = grad(sum(expected * direction), a, {.create_graph = true});
                CHECK_MESSAGE(close(actual, expected), "rank ", rank, ", order ", order);
            }
        }
    }
}

TEST_CASE("linalg: determinants at the edge of the range") {
    CHECK(det(diag_embed(tensor({1e200, 1e200, -1e-200, 1e-200}))).item() == doctest::Approx(-1));
    const auto [sign, logabsdet] = slogdet(stack({identity(3) * -1e300, zeros({3, 3}, DType::f64)}));
    CHECK(equal(sign, tensor({-1.0, 0.0})));
    CHECK(close(logabsdet, tensor({900 * std::log(10.0), -infinity})));

    const Tensor a = variable(stack({identity(2) * 2, zeros({2, 2}, DType::f64)}));
    const Tensor slopes = grad(sum(slogdet(a).logabsdet), a);
    CHECK(equal(select(slopes, 0, 0), identity(2) / 2));
    CHECK(!std::isfinite(slopes.at({1, 0, 0})));
}

TEST_CASE("linalg: solutions satisfy their systems") {
    manual_seed(4);
    const Tensor a = sample({2, 1, 40, 40});
    const Tensor b = sample({3, 40, 5});
    const Tensor all_b = broadcast_to(b, {2, 3, 40, 5});
    CHECK(close(matmul(a, solve(a, b)), all_b));
    CHECK(close(matmul(inv(a), matmul(a, b)), all_b));
    const Tensor v = sample({40});
    CHECK(close(matmul(unsqueeze(solve(a, v, {.left = false}), -2), a), broadcast_to(v, {2, 1, 1, 40})));

    const Tensor positive = matmul(a, transpose(a)) + identity(40);
    const Tensor unread = triu(full({40, 40}, infinity, DType::f64), 1);
    const Tensor l = cholesky(positive + unread);
    CHECK(equal(l, tril(l)));
    CHECK(close(matmul(l, transpose(l)), positive));
    CHECK(close(matmul(l, solve_triangular(l + unread, b)), all_b));
    CHECK(close(matmul(positive, cholesky_solve(b, transpose(l), {.upper = true})), all_b));
    CHECK(solve(eye(2), ones({2}, DType::f64)).dtype() == DType::f64);
}

TEST_CASE("linalg: least squares") {
    const LstsqResult line = lstsq(matrix({1, 0, 1, 1, 1, 2}, 3), tensor({6.0, 0.0, 0.0}));
    CHECK(close(line.solution, tensor({5.0, -3.0})));
    CHECK(close(line.residuals, scalar(6.0)));
    CHECK(line.rank.item() == 2);

    const LstsqResult shortest = lstsq(matrix({1, 1, 2, 2}, 2), tensor({2.0, 4.0}));
    CHECK(close(shortest.solution, tensor({1.0, 1.0})));
    CHECK(shortest.rank.item() == 1);
    CHECK(lstsq(matrix({1, 0, 0, 1e-3}, 2), ones({2}), {.rcond = 1e-2}).rank.item() == 1);
    CHECK(equal(pinv(zeros({2, 3})), zeros({3, 2})));
}

TEST_CASE("linalg: more rows do not cost a least-squares fit its intercept") {
    for (const std::int64_t rows : {4000, 400'000}) {
        const Tensor day = arange(rows).to(DType::f32);  // Every number here is exact in f32.
        const Tensor a = stack({ones({rows}), day}, 1);
        const LstsqResult fit = lstsq(a, 500 + 2 * day);
        CHECK(fit.rank.item() == 2);
        CHECK(close(fit.solution, tensor({500.0, 2.0}), 1e-6));
        CHECK(close(matmul(transpose(a), pinv(transpose(a)).to(DType::f64))[0][0], scalar(1.0), 1e-5));
    }
}

TEST_CASE("linalg: rounding adds nothing to the rank") {
    manual_seed(6);
    for (const auto& [rows, columns] : {std::pair{2, 2}, {3, 3}, {5, 40}, {20'000, 3}, {60, 60}, {3000, 20}}) {
        for (const DType dtype : {DType::f32, DType::f64}) {
            for (const int rank : {1, std::min(rows, columns) - 1}) {
                INFO(rows, " by ", columns, " in ", dtype);
                const Tensor a = matmul(sample({4, rows, rank}).to(dtype), sample({4, rank, columns}).to(dtype));
                CHECK(all(lstsq(a, ones({rows})).rank == rank).item<bool>());
            }
            CHECK(lstsq(full({rows, columns}, 0.1, dtype), ones({rows})).rank.item() == 1);
        }
    }
}

TEST_CASE("linalg: lstsq leaves a residual of rounding size") {
    for (const auto& [rows, columns] : {std::pair{10, 10}, {40, 11}, {11, 40}, {50, 50}}) {
        const Tensor a = 1 / (unsqueeze(arange(rows, DType::f64), 1) + arange(columns, DType::f64) + 1);
        const Tensor b = sum(a, 1);
        for (const Tensor& given : {a, variable(a)})
            CHECK(amax(abs(matmul(a, lstsq(given, b).solution) - b)).item() < 1e-13);
    }
}

TEST_CASE("linalg: factors multiply back to the matrix") {
    manual_seed(5);
    const Tensor graded = pow(10.0, -arange(30, DType::f64) / 2);
    for (const Tensor& a : {sample({1, 1}), sample({7, 3}), sample({3, 7}), sample({70, 60}), of_rank(5, 20, 33),
                            sample({30, 30}) * graded, ones({15, 15}, DType::f64), zeros({14, 16}, DType::f64)}) {
        INFO(a.shape());
        const std::int64_t k = std::min(a.size(0), a.size(1));
        for (const bool full : {false, true}) {
            const auto [q, r] = qr(a, {.mode = full ? QrMode::complete : QrMode::reduced});
            CHECK(q.size(1) == (full ? a.size(0) : k));
            CHECK(has_orthonormal_columns(q));
            CHECK(equal(r, triu(r)));
            CHECK(close(matmul(q, r), a, 1e-12));

            const auto [u, s, vh] = svd(a, {.full_matrices = full});
            CHECK(vh.size(0) == (full ? a.size(1) : k));
            CHECK(has_orthonormal_columns(u));
            CHECK(has_orthonormal_columns(transpose(vh)));
            CHECK(close(matmul(narrow(u, 1, 0, k) * s, narrow(vh, 0, 0, k)), a, 1e-12));
            CHECK(close(svdvals(a * 1e250) / 1e250, s, 1e-12));
        }
        const Tensor gram = matmul(a, transpose(a));
        const auto [values, vectors] = eigh(triu(gram), {.upper = true});
        CHECK(has_orthonormal_columns(vectors));
        CHECK(close(matmul(gram, vectors), vectors * values, 1e-12));
        CHECK(close(narrow(flip(eigvalsh(gram), 0), 0, 0, k), square(svdvals(a)), 1e-12));
    }
}

TEST_CASE("linalg: repeated values have a gradient") {
    const Tensor a = variable(identity(3));
    CHECK(close(grad(sum(eigvalsh(a)), a), identity(3)));
    CHECK(close(grad(sum(svdvals(a)), a), identity(3)));
}

TEST_CASE("linalg: empty matrices and batches") {
    for (const Shape& shape : {Shape{0, 0}, {3, 0}, {0, 3}, {0, 3, 2}, {2, 0, 0}}) {
        INFO(shape);
        const Tensor a = variable(zeros(shape));
        const Tensor b = ones({a.size(-2), 2});
        for (const Tensor& result : {qr_factors(a), svd_factors({a}), pinv(a), least_squares({a, b})}) {
            CHECK(grad(sum(result), a).shape() == shape);
        }
    }
    CHECK(equal(svd(zeros({3, 0})).u, eye(3)));
    CHECK(equal(qr(zeros({3, 0}), {QrMode::complete}).q, eye(3)));
    CHECK(equal(det(zeros({2, 0, 0})), ones({2})));
    const Tensor countless = zeros({std::int64_t{1} << 40, 0, 0});
    CHECK(joined({inv(countless), cholesky(countless), svdvals(countless), eigvalsh(countless)}).empty());
}

TEST_CASE("linalg: the same bits on any thread count") {
    check_reproducible([] {
        const Tensor a = sample({200, 8, 8});
        return joined({inv(a), det(a), svdvals(a), eigh(a).eigenvectors, qr(a).q});
    });
}

TEST_CASE("linalg: errors") {
    const Tensor second_singular = stack({eye(2), ones({2, 2})});
    const Tensor not_finite = full({2, 2}, std::numeric_limits<double>::quiet_NaN());
    CHECK(fails_with([] { inv(ones({2, 3})); }, {"inv", "square", "[2, 3]"}));
    CHECK(fails_with([] { qr(ones({3})); }, {"qr", "matrices", "[3]"}));
    CHECK(fails_with([] { det(ones({2, 2}, DType::i64)); }, {"det", "i64"}));
    CHECK(fails_with([&] { inv(second_singular); }, {"inv", "matrix 1 of [2, 2, 2]", "singular"}));
    CHECK(fails_with([&] { solve(second_singular, ones({2})); }, {"solve", "matrix 1", "singular"}));
    CHECK(fails_with([] { solve(eye(2), ones({3, 1})); }, {"solve", "[3, 1]", "[2, 2]"}));
    CHECK(fails_with([&] { solve(second_singular, ones({3, 2, 1})); }, {"solve", "[2]", "[3]"}));
    CHECK(fails_with([] { solve_triangular(eye(2), ones({2})); }, {"solve_triangular", "[2]"}));
    CHECK(fails_with([&] { cholesky(second_singular); }, {"cholesky", "matrix 1", "positive definite"}));
    CHECK(fails_with([&] { cholesky(not_finite); }, {"positive definite"}));
    CHECK(fails_with([&] { svd(not_finite); }, {"svd", "not finite"}));
    CHECK(fails_with([&] { eigh(not_finite); }, {"eigh", "not finite"}));
    CHECK(fails_with([&] { lstsq(not_finite, ones({2})); }, {"lstsq", "not finite"}));
    CHECK(fails_with([] { pinv(eye(2), {.rtol = -1}); }, {"pinv", "-1"}));

    const Tensor tall = variable(conditioned({3, 2}));
    CHECK(fails_with([&] { sum(svd(tall).u).backward(); }, {"svd", "first 2 vectors"}));
    CHECK(fails_with([&] { sum(qr(tall, {QrMode::complete}).q).backward(); }, {"qr", "first 2 vectors"}));
}
