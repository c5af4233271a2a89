// Plain C++ on numbers: nested derivatives, long loops, rows of data, and `scalars::compile`.
#include <doctest/doctest.h>

#include <Eigen/Dense>
#include <array>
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
TEST_SUITE_BEGIN("compile");

TEST_CASE("a compiled function stands in for the plain one, and is seldom called") {
    int calls = 0;
    const auto plain = [](const auto& x) {
        return sin(x[0] * x[1]) / (1 + x[2] * x[2]) + fmax(x[0], x[2]) * abs(x[1]);
    };
    const auto fast = scalars::compile([&](const auto& x) { return ++calls, plain(x); });
    for (int round = 0; round < 200; ++round) {
        const Doubles at = randn({3}, DType::f64).to_vector<double>();
        const auto want = scalars::value_and_grad(plain, at), got = scalars::value_and_grad(fast, at);
        REQUIRE(got.value == Approx(want.value).epsilon(1e-12));
        REQUIRE(near(got.grad, want.grad));
    }
    CHECK(calls <= 12);  // `fmax` and `abs` are no branches.
    CHECK(near(scalars::hessian(fast, {0.3, 0.4, 0.5}), scalars::hessian(plain, {0.3, 0.4, 0.5})));
    CHECK(near(scalars::apply(fast, tensor({0.3, 0.4, 0.5})), scalars::apply(plain, tensor({0.3, 0.4, 0.5}))));
}

TEST_CASE("branches and loops on values stay right, and paths that come back are not recorded again") {
    int calls = 0;
    const auto plain = [](const auto& x) {
        auto y = x[0];
        while (y < 10) y = y * x[1];
        return y > 15 ? y * y : y * x[0].value();  // Even a number that was taken out.
    };
    const auto fast = scalars::compile([&](const auto& x) { return ++calls, plain(x); });
    const std::array<Doubles, 4> points{{{1.0, 2.0}, {3.0, 2.0}, {3.1, 2.0}, {11.0, 2.0}}};
    for (int round = 0; round < 400; ++round) {
        const Doubles& at = points[round % 4];
        REQUIRE(near(scalars::value_and_grad(fast, at).grad, scalars::value_and_grad(plain, at).grad));
    }
    CHECK(calls <= 24);
}

TEST_CASE("a control loop gets Jacobians into its own memory") {
    const auto arm = [](const auto& q) {
        using T = NumberIn<decltype(q)>;
        const Eigen::Vector2<T> elbow(cos(q[0]), sin(q[0])), hand(cos(q[0] + q[1]), sin(q[0] + q[1]));
        return Eigen::Vector2<T>(elbow + hand);
    };
    const auto fast = scalars::compile(arm);
    std::array<double, 2> place{};
    std::array<double, 4> slopes{};
    for (int round = 0; round < 50; ++round) {
        const std::array at{0.1 * round, 0.5};
        scalars::value_and_jacobian(fast, at, place, slopes);  // A replay allocates nothing.
        REQUIRE(place[1] == Approx(std::sin(at[0]) + std::sin(at[0] + at[1])));
        REQUIRE(near(tensor(Doubles(slopes.begin(), slopes.end()), {2, 2}), scalars::jacobian(arm, {at[0], at[1]})));
    }
}

TEST_CASE("a sparse Hessian costs in proportion to its entries") {
    const auto chain = [](const auto& x) {
        NumberIn<decltype(x)> total = 0;
        for (std::size_t i = 1; i < x.size(); ++i) total += pow(x[i] - x[i - 1] * x[i - 1], 2);
        return total;
    };
    const Doubles at = randn({30}, DType::f64).to_vector<double>();
    const Eigen::MatrixXd dense = to_eigen(scalars::sparse_hessian(scalars::compile(chain), at));
    CHECK(near(from_eigen(dense), scalars::hessian(chain, at)));
    CHECK(to_eigen(scalars::sparse_hessian(chain, Doubles(100'000, 0.5))).nonZeros() == 299'998);
}

TEST_CASE("a captured number that changes is an error within as many calls again") {
    double weight = 1;
    const auto fast = scalars::compile([&](const auto& x) { return x[0] * weight; });
    const auto go_on = [&] {
        for (int round = 0; round < 20; ++round) scalars::value_and_grad(fast, {1.0 * round});
    };
    go_on();
    weight = 2;
    CHECK_THROWS_AS(go_on(), GraphError);
}

TEST_SUITE_END();
