// Derivatives of `eigh`, `svd` and `symmetric_function` where values repeat or are zero.
#include <spool/functional.hpp>
#include <spool/vmap.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

Tensor symmetric(const Tensor& a) { return (a + transpose(a)) / 2; }
Tensor slope(const UnaryFunction& function, const Tensor& at) { return value_and_grad(function, at).grad; }
Tensor pattern_like(const Tensor& x) { return reshape(cos(arange(x.numel(), x.dtype())), x.shape()); }
Tensor weighted(const Tensor& x) { return sum(x * pattern_like(x)); }
Tensor rotation(std::int64_t rows, std::int64_t columns) { return qr(sample({rows, columns})).q; }

/// Symmetric matrices with these values: a diagonal one, and one in which equal values differ by rounding.
Tensors with_eigenvalues(const Tensor& values) {
    const Tensor q = rotation(values.size(0), values.size(0));
    return {diag_embed(values), symmetric(matmul(q * values, transpose(q)))};
}

Tensors with_singular_values(const Tensor& values, std::int64_t rows) {
    const std::int64_t k = values.size(0);
    return {eye(rows, k, DType::f64) * values, matmul(rotation(rows, k) * values, rotation(k, k))};
}

/// Against finite differences. Forward mode, `vmap` and `f32` must then agree with that gradient.
void check_smooth(const UnaryFunction& f, const Tensor& at, int order = 2) {
    INFO(at);
    const GradcheckReport report = gradcheck([&](In in) { return f(in[0]); }, {at}, {.order = order, .atol = 1e-6});
    CHECK_MESSAGE(report.passed, report);
    const Tensor expected = slope(f, at);
    const Tensor direction = pattern_like(at);
    const Tensor other = at + direction / 16;
    CHECK(close(jvp(f, at, direction), sum(expected * direction)));
    CHECK(close(slope(f, at.to(DType::f32)), expected, 1e-4));
    CHECK(close(vmap([&](const Tensor& a) { return slope(f, a); }, stack({other, at})),
                stack({slope(f, other), expected})));
    if (order < 2) return;
    const Tensor change = (slope(f, at + 1e-5 * direction) - slope(f, at - 1e-5 * direction)) / 2e-5;
    CHECK(close(hvp(f, at, direction), change, 1e-6));
}

void check_refused(const UnaryFunction& f, const Tensor& at, const std::string& fault = "repeats") {
    INFO(at);
    const std::vector<std::string> words{fault, "symmetric_function"};
    CHECK(fails_with([&] { slope(f, at); }, words));
    CHECK(fails_with([&] { slope(f, at.to(DType::f32)); }, words));
    CHECK(fails_with([&] { jvp(f, at, pattern_like(at)); }, words));
    const Tensor batch = stack({at + pattern_like(at) / 16, at});
    CHECK(fails_with([&] { vmap([&](const Tensor& a) { return slope(f, a); }, batch); }, words));
}

/// Depends on the space that the columns span, and not on their signs or their basis.
Tensor of_span(const Tensor& columns) { return weighted(matmul(columns, transpose(columns))); }
Tensor eigenvectors(const Tensor& a, std::int64_t first, std::int64_t count) {
    return narrow(eigh(symmetric(a)).eigenvectors, -1, first, count);
}

Tensor by_vectors(const Tensor& a, const UnaryFunction& function) {
    const auto [values, vectors] = eigh(symmetric(a));
    return matmul(vectors * function(values), transpose(vectors));
}

const UnaryFunction root = [](const Tensor& x) { return sqrt(x); };
const UnaryFunction logarithm = [](const Tensor& x) { return log(x); };

}  // namespace

TEST_CASE("repeated values: eigenvectors that the result does not use do not matter") {
    manual_seed(1);
    const auto tilt = [](const Tensor& a) {
        return square(dot(flatten(eigenvectors(a, 0, 1)), tensor({1.0, 2.0, 3.0})));
    };
    CHECK(close(slope(tilt, diag_embed(tensor({4.0, 4.0, 1.0}))),
                tensor({0.0, 0.0, -1.0, 0.0, 0.0, -2.0, -1.0, -2.0, 0.0}, {3, 3})));
    const Tensors matrices = with_eigenvalues(tensor({4.0, 4.0, 1.0}));
    for (const Tensor& a : matrices) {
        check_smooth(tilt, a);
        check_smooth([&](const Tensor& x) { return weighted(value_and_grad(tilt, x, {.create_graph = true}).grad); },
                     a);
        check_smooth([&](const Tensor& x) { return tilt(x) * square(eigvalsh(symmetric(x))[0]); }, a);
        check_smooth([](const Tensor& x) { return sum(eigvalsh(symmetric(x))) * sum(x); }, a, 1);
        check_smooth([](const Tensor& x) { return sum(eigvalsh(symmetric(x * x))); }, a);
        check_smooth([](const Tensor& x) { return of_span(eigenvectors(x, 1, 2)); }, a, 1);
    }
    const auto first_of_batch = [](const Tensor& a) {
        const auto [values, vectors] = eigh(symmetric(a));
        return of_span(narrow(vectors[0], 1, 0, 1)) * values[0][0];
    };
    check_smooth(first_of_batch, stack({matrices[1], eye(3, DType::f64), zeros({3, 3}, DType::f64)}));
}

TEST_CASE("repeated values: singular vectors that the result does not use do not matter") {
    manual_seed(2);
    const auto alignment = [](const Tensor& a) {
        return square(dot(select(svd(a, {.full_matrices = false}).u, 1, 0), tensor({1.0, 2.0, 3.0})));
    };
    CHECK(close(slope(alignment, tensor({1.0, 0.0, 2.0, 0.0, 2.0, 0.0}, {3, 2})),
                tensor({-44.0, 0.0, -88.0, 0.0, 110.0, 0.0}, {3, 2}) / 81));
    const auto leading = [](const Tensor& a) {
        const auto [u, s, vh] = svd(a);
        return weighted(outer(select(u, 1, 0), vh[0])) * s[0];
    };
    const auto polar = [](const Tensor& a) {
        const auto [u, s, vh] = svd(a, {.full_matrices = false});
        return weighted(matmul(u, vh));
    };
    for (const std::int64_t rows : {3, 5}) {
        for (const Tensor& values : {tensor({3.0, 1.0, 1.0}), tensor({3.0, 1.0, 0.0}), tensor({3.0, 0.0, 0.0})}) {
            for (const Tensor& a : with_singular_values(values, rows)) {
                check_smooth(leading, a);
                check_smooth(leading, transpose(a));
            }
        }
        for (const Tensor& a : with_singular_values(tensor({3.0, 1.0, 0.0}), rows))
            check_smooth([](const Tensor& x) { return of_span(unsqueeze(svd(x).vh[2], 1)); }, a, 1);
        for (const Tensor& a : with_singular_values(tensor({2.0, 2.0, 2.0}), rows)) {
            check_smooth(polar, a, 1);
            check_smooth([](const Tensor& x) { return sum(svdvals(x)); }, a);
        }
    }
}

TEST_CASE("repeated values: a derivative that depends on the choice of vectors throws") {
    manual_seed(3);
    const auto rebuilt = [](const Tensor& a) {
        const auto [u, s, vh] = svd(a, {.full_matrices = false});
        return matmul(u * s, vh);
    };
    for (const Tensor& a : with_eigenvalues(tensor({1.0, 1.0, 4.0}))) {
        check_refused([](const Tensor& x) { return weighted(by_vectors(x, root)); }, a);
        check_refused([](const Tensor& x) { return weighted(by_vectors(x, logarithm)); }, a);
        check_refused([](const Tensor& x) { return of_span(eigenvectors(x, 0, 1)); }, a);
        check_refused([&](const Tensor& x) { return weighted(rebuilt(x)); }, a);
        CHECK(close(slope([&](const Tensor& x) { return vector_norm(rebuilt(x)); }, a), a / vector_norm(a)));
    }
    // With the unit vectors for a basis, every gradient that reaches the repeated pair would be zero.
    check_refused([](const Tensor& x) { return by_vectors(x, logarithm)[0][1]; }, diag_embed(tensor({1.0, 1.0, 4.0})));
    const Tensor unit = eye(2, DType::f64);
    check_refused([](const Tensor& x) { return sum(eigenvectors(x, 0, 2)); }, unit);
    check_refused([](const Tensor& x) { return by_vectors(x, root)[0][1]; }, unit);
    check_refused([](const Tensor& x) { return by_vectors(x, logarithm)[0][1]; }, unit);
    for (const Tensor& a : with_singular_values(tensor({3.0, 0.0}), 3)) {
        check_refused([](const Tensor& x) { return of_span(narrow(svd(x).u, 1, 1, 1)); }, a, "is zero");
        check_refused([&](const Tensor& x) { return weighted(rebuilt(x)); }, transpose(a), "is zero");
    }
    for (const Tensor& direction : {tensor({1.0, 2.0, 2.0, 3.0}, {2, 2}), 1 - unit}) {
        const auto log_volume = [](const Tensor& a) { return sum(log(eigvalsh(symmetric(a)))); };
        const auto distortion = [](const Tensor& a) { return sum(square(svdvals(a) - 1)); };
        CHECK(fails_with([&] { hvp(log_volume, 2 * unit, direction); }, {"eigh", "repeats"}));
        CHECK(fails_with([&] { hvp(distortion, unit, direction); }, {"svd", "repeats"}));
    }
}

TEST_CASE("repeated values: symmetric_function has two derivatives at any gap") {
    manual_seed(4);
    const Tensor weights = tensor({1.0, 2.0, 0.0, 2.0, -1.0, 3.0, 0.0, 3.0, 1.0}, {3, 3});
    // The matrix is 4 on `line` and 1 on `plane`, and each block is divided by the sum of its two roots.
    const Tensor line = ones({3, 3}, DType::f64) / 3;
    const Tensor plane = eye(3, DType::f64) - line;
    const auto block = [&](const Tensor& left, const Tensor& right) { return matmul(matmul(left, weights), right); };
    CHECK(close(slope([&](const Tensor& a) { return sum(symmetric_function(a, root) * weights); }, 4 * line + plane),
                block(line, line) / 4 + (block(line, plane) + block(plane, line)) / 3 + block(plane, plane) / 2));

    const auto by_values = [](const Tensor& a) {
        return weighted(symmetric_function(symmetric(a), [](const Tensor& x) { return 1 / x; }));
    };
    const auto by_inverse = [](const Tensor& a) { return weighted(inv(symmetric(a))); };
    for (const double gap : {0.0, 1e-15, 1e-12, 1e-9, 1e-7, 1e-6, 1e-5, 3e-5, 1e-4, 1e-3, 0.3}) {
        for (const Tensor& a : with_eigenvalues(tensor({1.0, 1 + gap, 1 + 3 * gap, -2.0}))) {
            CAPTURE(gap);
            CHECK(close(slope(by_values, a), slope(by_inverse, a)));
            CHECK(close(hvp(by_values, a, pattern_like(a)), hvp(by_inverse, a, pattern_like(a)), 1e-5));
        }
    }
    const auto corner = [](const Tensor& a) { return 2 * symmetric_function(a, logarithm)[0][1]; };
    CHECK(close(slope(corner, diag_embed(tensor({1e-18, 2e-18, 1.0})))[0][1], scalar(std::log(2.0) * 1e18)));
    const UnaryFunction floored = [](const Tensor& x) { return clamp(x, 2); };
    for (const UnaryFunction& function : {root, logarithm, floored}) {
        for (const Tensor& a : with_eigenvalues(tensor({1.0, 1.0, 3.0, 5.0})))
            check_smooth([&](const Tensor& x) { return weighted(symmetric_function(symmetric(x), function)); }, a);
    }
}

TEST_CASE("repeated values: symmetric_function has second derivatives by a tensor that its function holds") {
    manual_seed(6);
    const auto power = [](const Tensor& a, const Tensor& p) {
        return symmetric_function(symmetric(a), [&](const Tensor& x) { return pow(x, p); });
    };
    for (const Tensor& values : {tensor({0.5, 2.0, 3.0}), tensor({2.0, 2.0, 3.0})}) {
        const Tensor q = rotation(3, 3), a = variable(matmul(q * values, transpose(q))), p = variable(scalar(0.7));

        // The trace is the sum of the values' powers.
        const Tensors first = grad(trace(power(a, p)), {a, p}, {.create_graph = true});
        const Tensor mixed = matmul(q * pow(values, -0.3) * (1 + 0.7 * log(values)), transpose(q));
        CHECK(close(grad(weighted(first[0]), p, {.create_graph = true}), weighted(mixed), 1e-10));
        CHECK(close(grad(first[1], p), sum(pow(values, 0.7) * square(log(values))), 1e-10));

        // Other weights also turn the vectors.
        const auto slopes = [&](const Tensor& exponent) {
            const Tensors both = grad(weighted(power(a, exponent)), {a, exponent}, {.create_graph = true});
            return weighted(both[0]) + both[1];
        };
        const Tensor change = (slopes(variable(scalar(0.7 + 1e-5))) - slopes(variable(scalar(0.7 - 1e-5)))) / 2e-5;
        CHECK(close(grad(slopes(p), p), change, 1e-7));
    }
}

TEST_CASE("repeated values: what the function of symmetric_function may be") {
    manual_seed(5);
    const Tensor a = with_eigenvalues(tensor({2.0, 2.0, 3.0}))[1];
    const auto power = [](In in) {
        return symmetric_function(symmetric(in[0]), [&](const Tensor& x) { return pow(x, in[1]); });
    };
    CHECK(close(power({a, scalar(2.0)}), matmul(a, a)));
    CHECK(gradcheck(power, {a, scalar(0.7)}).passed);
    CHECK(fails_with([&] { gradcheck(power, {a, scalar(0.7)}, {.order = 2}); }, {"symmetric_function", "holds"}));
    CHECK(close(symmetric_function(triu(a), root, {.upper = true}), symmetric_function(tril(a), root)));
    CHECK(symmetric_function(zeros({2, 0, 0}), root).shape() == Shape{2, 0, 0});

    const Tensor x = variable(a);
    CHECK(fails_with([&] { symmetric_function(x, [](const Tensor& s) { return s / sum(s); }); }, {"on its own"}));
    CHECK(fails_with([&] { symmetric_function(x, [](const Tensor& s) { return sum(s); }); }, {"[]", "[3]"}));
    Tensor derivative = symmetric_function(x, root);
    for (int order = 0; order < 2; ++order) derivative = grad(weighted(derivative), x, {.create_graph = true});
    CHECK(fails_with([&] { grad(weighted(derivative), x); }, {"symmetric_function", "two derivatives"}));
}
