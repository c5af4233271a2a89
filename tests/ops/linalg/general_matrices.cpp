// The exponential and the eigenvalues of a general matrix, and the cross product.
#include "support/checks.hpp"

namespace spool::testing {
namespace {

/// The plain series, for matrices whose terms hardly cancel.
Tensor exp_by_series(const Tensor& a) {
    Tensor term = eye(a.size(-1), DType::f64), total = term;
    for (int k = 1; k < 80; ++k) total = total + (term = matmul(term, a) / k);
    return total;
}

bool is_relatively_near(const Tensor& actual, const Tensor& expected, double share) {
    return allclose(actual.to(DType::f64), expected, {.rtol = share, .atol = 0});
}

Tensor all_of_eig(const Tensor& a) {
    const auto [values, vectors] = eig(a);
    return joined({values.real, values.imag, vectors.real, vectors.imag});
}

}  // namespace

TEST_CASE("general matrices: the table of ops") {
    // One real eigenvalue, and a conjugate pair.
    const Tensor spiral = tensor({{0.5, -2.0, 0.3}, {1.1, 0.2, -0.4}, {0.2, 0.6, 2.5}});
    check_ops({
        {"matrix_exp", {sample({2, 3, 3}, -1, 1)}, [](In in) { return matrix_exp(in[0]); }},
        {"eig", {spiral}, [](In in) { return all_of_eig(in[0]); }},
        {"eigvals", {stack({spiral, -transpose(spiral)})}, [](In in) { return abs(eigvals(in[0])); }},
        {"cross", {sample({2, 3}), sample({1, 3})}, [](In in) { return cross(in[0], in[1]); }},
        {"cross along a first dimension",
         {sample({3, 2}), sample({3, 2})},
         [](In in) { return cross(in[0], in[1], 0); }},
    });
}

TEST_CASE("matrix_exp and its derivative are those of the series, at each norm of one batch") {
    for (const std::int64_t n : {1, 2, 5, 20}) {
        const Tensor sizes = reshape(tensor({0.0, 1e-9, 0.3, 1.0, 2.0, 9.0}), {6, 1, 1});
        const Tensor a = sample({6, n, n}, 0, 2) * sizes / n, seed = sample({6, n, n}, 0, 1e9);
        CHECK(is_relatively_near(matrix_exp(a), exp_by_series(a), 1e-13));
        CHECK(is_relatively_near(matrix_exp(a.to(DType::f32)), exp_by_series(a), 2e-5));
        CHECK(is_relatively_near(vjp(matrix_exp, a, seed), vjp(exp_by_series, a, seed), 1e-13));
    }
    const Tensor seed = sample({2, 2});
    const auto slope = [&](In in) { return vjp(matrix_exp, in[0], seed, {.create_graph = true}); };
    CHECK(gradcheck(slope, {sample({2, 2})}, {.order = 2}).passed);
}

TEST_CASE("matrix_exp at the edges") {
    const Tensor sheared = tensor({{std::exp(1.0), 1e8 * std::sinh(1.0)}, {0.0, std::exp(-1.0)}});
    CHECK(is_relatively_near(matrix_exp(tensor({{1.0, 1e8}, {0.0, -1.0}})), sheared, 1e-12));
    CHECK(is_relatively_near(matrix_exp(tensor({{1.f, 1e8f}, {0.f, -1.f}})), sheared, 1e-4));
    CHECK(is_relatively_near(matrix_exp(tensor({{-200.0}})), tensor({{std::exp(-200.0)}}), 1e-12));
    CHECK(equal(matrix_exp(-1e200 * eye(2, DType::f64)), zeros({2, 2}, DType::f64)));
    CHECK(equal(matrix_exp(tensor({{0.f, 1e30f}, {0.f, 0.f}})), tensor({{1.f, 1e30f}, {0.f, 1.f}})));
    const Tensor mixed = matrix_exp(reshape(tensor({not_a_number, 1.0, infinity}), {3, 1, 1}));
    CHECK(equal(flatten(isfinite(mixed)), tensor({false, true, false})));
    CHECK(mixed.at({1, 0, 0}) == doctest::Approx(std::exp(1.0)));
    CHECK(matrix_exp(zeros({3, 0, 0})).shape() == Shape{3, 0, 0});
    check_reproducible([] { return matrix_exp(sample({90, 90}, -0.2, 0.2)); });
}

TEST_CASE("eig solves its equation, at any scale") {
    for (const double scale : {1e-200, 1.0, 1e200}) {
        const Tensor a = sample({3, 7, 7}) * scale;
        const auto [values, vectors] = eig(a);
        const fft::Complex rows = values.map([](const Tensor& x) { return unsqueeze(x, -2); });
        CHECK(amax(abs(matmul(a, vectors) - vectors * rows)).item() < 1e-13 * scale);
        CHECK(close(vector_norm(abs(vectors), 2, -2), ones({3, 7}, DType::f64)));
        CHECK(close(amax(vectors.real, -2), amax(abs(vectors), -2)));
        CHECK(equal(values.real, sort(values.real).values));
    }
    // The companion matrix of (x - 2) (x² + 1).
    const fft::Complex roots = eigvals(tensor({{2.f, -1.f, 2.f}, {1.f, 0.f, 0.f}, {0.f, 1.f, 0.f}}));
    CHECK(close(stack({roots.real, roots.imag}), tensor({{0.f, 0.f, 2.f}, {1.f, -1.f, 0.f}}), 1e-6));
    CHECK(close(abs(eig(zeros({2, 2})).eigenvectors), eye(2)));
    CHECK(eig(zeros({2, 0, 0})).eigenvalues.imag.shape() == Shape{2, 0});
}

TEST_CASE("eig has a derivative only where its eigenvalue is simple") {
    const auto slope_of = [](const Tensor& a, int which) {
        return value_and_grad([=](const Tensor& x) { return eigvals(x).real[which]; }, a).grad;
    };
    const Tensor twice_one = diag_embed(tensor({1.0, 3.0, 1.0}));
    CHECK(close(slope_of(twice_one, 2), diag_embed(tensor({0.0, 1.0, 0.0}))));
    CHECK(fails_with([&] { slope_of(twice_one, 0); }, {"eig", "repeated"}));
    CHECK(fails_with([&] { slope_of(tensor({{1.0, 1.0}, {0.0, 1.0}}), 0); }, {"eig", "repeated"}));
    // A block of Jordan's in another basis, whose eigenvalue rounding splits.
    const Tensor basis = tensor({{1.0, 0.3}, {-0.7, 2.1}});
    CHECK(fails_with([&] { slope_of(matmul(basis, matmul(tensor({{1.0, 1.0}, {0.0, 1.0}}), inv(basis))), 0); },
                     {"eig", "repeated"}));
}

TEST_CASE("general matrices: values of cross, and errors") {
    CHECK(equal(cross(tensor({1, 2, 3}), tensor({4, 5, 6})), tensor({-3, 6, -3})));
    CHECK(fails_with([] { cross(ones({2}), ones({2})); }, {"cross", "3", "[2]"}));
    CHECK(fails_with([] { cross(ones({2, 3}), ones({3})); }, {"cross", "[2, 3]", "[3]"}));
    CHECK(fails_with([] { cross(ones({2, 3}), ones({4, 3})); }, {"cross", "[2, 3]", "[4, 3]"}));
    CHECK(fails_with([] { matrix_exp(ones({2, 3})); }, {"matrix_exp", "square"}));
    CHECK(fails_with([] { eig(ones({2, 2}, DType::i64)); }, {"eig", "i64"}));
    CHECK(fails_with([] { eigvals(full({2, 2}, infinity)); }, {"eig", "not finite"}));
}

}  // namespace spool::testing
