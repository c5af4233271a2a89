// Plain C++ on numbers: nested derivatives, long loops and rows of data.
#include <doctest/doctest.h>

#include <Eigen/Dense>
#include <complex>
#include <spool/eigen.hpp>
#include <spool/scalars.hpp>
#include <spool/spool.hpp>

using namespace spool;
using doctest::Approx;
using Doubles = std::vector<double>;

namespace {

bool near(const Tensor& a, const Tensor& b) {
    return a.shape() == b.shape() && allclose(a, b, {.rtol = 1e-9, .atol = 1e-9});
}
bool near(const Doubles& a, const Doubles& b) { return near(tensor(a), tensor(b)); }

template <class Vector>
using NumberIn = typename std::decay_t<Vector>::value_type;

}  // namespace

TEST_SUITE_BEGIN("tape");

TEST_CASE("a function may take a gradient inside, and be differentiated through it") {
    const auto outer = [](const auto& x) {
        const auto inner = [&](const auto& y) { return x[0] * y[0] * y[0] + sin(y[0]); };
        return x[0] * scalars::value_and_grad(inner, std::vector{x[1]}).grad[0];  // 2 a a b + a cos b
    };
    const double a = 1.5, b = 0.7;
    CHECK(near(scalars::value_and_grad(outer, {a, b}).grad, {4 * a * b + std::cos(b), 2 * a * a - a * std::sin(b)}));
    CHECK(scalars::hessian(outer, {a, b}).at({0, 1}) == Approx(4 * a - std::sin(b)));
}

TEST_CASE("a long loop keeps a few states, and not its whole tape") {
    const auto step = [](const auto& state, const auto& rates, std::int64_t /*number*/) {
        return std::vector{state[0] + 1e-5 * state[1], state[1] - 1e-5 * rates[0] * sin(state[0])};
    };
    const auto plain = [&](const auto& x) {
        std::vector state{x[0], x[1]};
        for (int i = 0; i < 200'000; ++i) state = step(state, std::vector{x[2]}, i);
        return state[0];
    };
    const auto thrifty = [&](const auto& x) {
        return scalars::iterate(step, std::vector{x[0], x[1]}, std::vector{x[2]}, 200'000)[0];
    };
    const Doubles want = scalars::value_and_grad(plain, {1.0, 0.0, 9.8}).grad;
    scalars::set_tape_limit(20'000);
    CHECK(near(scalars::value_and_grad(thrifty, {1.0, 0.0, 9.8}).grad, want));
    scalars::set_tape_limit(1 << 28);
}

TEST_CASE("a function of one row of data and of shared numbers is one op between tensors") {
    const auto miss = [](const auto& row, const auto& shared) {
        const auto error = row[1] - shared[0] * exp(shared[1] * row[0]);
        return error > 0 ? error : -2 * error;
    };
    const Tensor rows = variable(randn({1000, 2}, DType::f64)), shared = variable(tensor({0.5, 0.2}));
    const Tensor error = select(rows, 1, 1) - shared[0] * exp(shared[1] * select(rows, 1, 0));
    const Tensor want = where(error > 0, error, -2 * error), got = scalars::apply_rows(miss, rows, shared);
    CHECK(near(got, want));
    const auto ours = grad(sum(square(got)), {rows, shared}), theirs = grad(sum(square(want)), {rows, shared});
    CHECK(near(ours[0], theirs[0]));
    CHECK(near(ours[1], theirs[1]));
}

TEST_CASE("std::complex works on differentiable numbers") {
    const auto power = [](const auto& x) {
        const std::complex<NumberIn<decltype(x)>> z(x[0], x[1]);
        return (exp(z) * z).real();  // e^a (a cos b - b sin b)
    };
    CHECK(near(scalars::value_and_grad(power, {0.0, 0.0}).grad, {1.0, 0.0}));
}

TEST_SUITE_END();
