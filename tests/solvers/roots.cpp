// Roots and fits against closed forms, and their derivatives against those forms' own.
#include <spool/solvers.hpp>
#include <spool/vmap.hpp>

#include "support/checks.hpp"

namespace spool::testing {
namespace {

using solvers::find_root;
using solvers::least_squares;

Tensor logarithm(const Tensor& a, int order = 3) {
    return find_root([&](const Tensor& x) { return exp(x) - a; }, zeros_like(a), {.order = order});
}

Tensor fitted_decay(const Tensor& samples) {
    const Tensor times = linspace(0, 2, samples.numel(), samples.dtype());
    return least_squares([&](const Tensor& p) { return p[0] * exp(-p[1] * times) - samples; },
                         ones({2}, samples.dtype()));
}

Tensor valley(const Tensor& x) { return stack({10 * (x[1] - x[0] * x[0]), 1 - x[0]}); }

}  // namespace

TEST_CASE("find_root: damping, scales and shapes") {
    // Plain Newton steps would diverge, leave the domain, or overflow.
    CHECK(close(find_root([](const Tensor& x) { return atan(x - 1); }, scalar(10.0)), scalar(1.0), 1e-15));
    CHECK(close(find_root([](const Tensor& x) { return log(x); }, scalar(50.0)), scalar(1.0), 1e-15));
    CHECK(close(find_root([](const Tensor& x) { return expm1(x); }, scalar(-30.0)), scalar(0.0), 1e-15));
    CHECK(close(find_root(valley, tensor({-1.2, 1.0})), tensor({1.0, 1.0}), 1e-15));
    CHECK(close(find_root([](const Tensor& x) { return x * x * x; }, scalar(1.0)), scalar(0.0), 1e-9));
    for (const double scale : {1e-12, 1e12}) {
        const Tensor root = find_root([=](const Tensor& x) { return square(x / scale) - 2; }, scalar(scale));
        CHECK(close(root / scale, scalar(std::sqrt(2)), 1e-15));
    }
    const Tensor a = sample({2, 3}, 0.1, 9);
    CHECK(close(logarithm(a), log(a), 1e-15));
    CHECK(close(logarithm(a.to(DType::f32)), log(a).to(DType::f32), 1e-6));
    CHECK(logarithm(zeros({0, 2})).shape() == Shape{0, 2});
    CHECK(!find_root(valley, variable(tensor({0.0, 0.0}))).requires_grad());
}

TEST_CASE("find_root: each derivative is exact up to the order asked for, and the next one throws") {
    for (const int order : {1, 3, 4}) {
        const Tensor a = variable(scalar(2.0));
        Tensor slope = logarithm(a, order);
        double expected = 0.5;
        for (int k = 1; k <= order; expected *= -0.5 * k++) {
            slope = grad(slope, a, {.create_graph = true});
            CHECK(slope.item() == doctest::Approx(expected).epsilon(1e-12));
        }
        CHECK(fails_with([&] { grad(slope, a); }, {"find_root", "order"}));
    }
}

TEST_CASE("solvers: transforms agree on a coupled system, and on a fit that leaves residuals") {
    const UnaryFunction equilibrium = [](const Tensor& p) {
        return find_root([&](const Tensor& x) { return tanh(matmul(reshape(p, {2, 2}), x) / 5 + p[0]) - x; },
                         zeros({2}, DType::f64));
    };
    const Tensor samples = tensor({2.0, 1.4, 0.5, 0.6});
    for (const UnaryFunction& solve : {equilibrium, UnaryFunction(fitted_decay)}) {
        const GradcheckReport report = gradcheck([&](In in) { return solve(in[0]); }, {samples}, {.order = 2});
        CHECK_MESSAGE(report.passed, report);
        const Tensor slopes = jacobian(solve, samples);
        CHECK(close(jacobian(solve, samples, {.mode = JacobianMode::forward}), slopes));
        const Tensor batch = stack({samples * 1.5, samples});
        CHECK(close(vmap(solve, batch)[1], solve(samples)));
        CHECK(close(vmap([&](const Tensor& x) { return jacobian(solve, x); }, batch)[1], slopes));
        const auto first = [&](const Tensor& x) { return solve(x)[0]; };
        const auto forward = [&](const Tensor& x) { return jacobian(first, x, {.mode = JacobianMode::forward}); };
        CHECK(close(jacobian(forward, samples, {.mode = JacobianMode::forward}), hessian(first, samples)));
        CHECK(close(solve(samples.to(DType::f32)).to(DType::f64), solve(samples), 1e-4));
    }
}

TEST_CASE("least_squares: linear, curved, badly scaled and redundant problems") {
    const Tensor a = sample({9, 3}) * tensor({1e-6, 1.0, 1e6}), b = sample({9});
    const auto fit = [&](const Tensor& y) {
        return least_squares([&](const Tensor& x) { return matmul(a, x) - y; }, zeros({3}, DType::f64));
    };
    const auto [q, r] = qr(a);
    const Tensor inverse = solve_triangular(r, transpose(q), {.upper = true});
    CHECK(allclose(fit(b), matmul(inverse, b), {.rtol = 1e-10, .atol = 0}));
    CHECK(allclose(jacobian(fit, b), inverse, {.rtol = 1e-10, .atol = 0}));
    CHECK(close(least_squares(valley, tensor({-1.2, 1.0})), tensor({1.0, 1.0}), 1e-14));
    CHECK(close(fitted_decay(3 * exp(-4 * linspace(0, 2, 9, DType::f64))), tensor({3.0, 4.0}), 1e-14));
    // The best constant is 0, which no relative tolerance reaches.
    CHECK(close(least_squares([](const Tensor& x) { return sin(x) - tensor({0.1, 0.2, -0.3}); }, scalar(1.0)),
                scalar(0.0)));
    const Tensor twins = least_squares([&](const Tensor& x) { return x[0] + x[1] - b; }, zeros({3}, DType::f64));
    CHECK(close(twins, tensor({0.5, 0.5, 0.0}) * mean(b)));
}

TEST_CASE("solvers: errors of roots and fits") {
    const auto above_zero = [](const Tensor& x) { return x * x + 1; };
    CHECK(fails_with([&] { find_root(above_zero, scalar(0.3)); }, {"find_root", "no convergence"}));
    CHECK(fails_with([&] { find_root(above_zero, scalar(0.0)); }, {"find_root", "singular"}));
    CHECK(
        fails_with([] { find_root([](const Tensor& x) { return exp(x); }, scalar(0.0)); }, {"find_root", "max_steps"}));
    CHECK(fails_with([] { find_root([](const Tensor& x) { return sqrt(x); }, scalar(-1.0)); },
                     {"find_root", "not finite"}));
    CHECK(fails_with([] { find_root(valley, ones({3})); }, {"find_root", "2 equations", "3 unknowns"}));
    CHECK(fails_with([] { find_root(valley, tensor({1, 2})); }, {"find_root", "i64"}));
    CHECK(fails_with([] { find_root(valley, ones({2}), {.order = 0}); }, {"find_root", "order"}));
    CHECK(fails_with([] { least_squares(valley, tensor({-1.2, 1.0}), {.max_steps = 2}); },
                     {"least_squares", "after 2 steps"}));
    const Tensor y = variable(ones({3}));
    CHECK(fails_with([&] { least_squares([&](const Tensor& x) { return x[0] + x[1] - y; }, zeros({2})); },
                     {"least_squares", "not isolated"}));
}

}  // namespace spool::testing
