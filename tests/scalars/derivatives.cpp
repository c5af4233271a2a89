// Jacobians, Hessians and minima, and other libraries' code on `Real`.
#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <Eigen/QR>
#include <boost/numeric/odeint/integrate/integrate_adaptive.hpp>
#include <boost/numeric/odeint/stepper/generation/generation_controlled_runge_kutta.hpp>
#include <boost/numeric/odeint/stepper/generation/generation_runge_kutta_dopri5.hpp>
#include <boost/numeric/odeint/stepper/runge_kutta4.hpp>
#include <spool/eigen.hpp>
#include <spool/scalars.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using doctest::Approx;
using scalars::Real;

namespace {

using Numbers = std::vector<Real>;
using Point = std::vector<double>;
using RealMatrix = Eigen::Matrix<Real, Eigen::Dynamic, Eigen::Dynamic>;
using RealVector = Eigen::Matrix<Real, Eigen::Dynamic, 1>;

const auto rosenbrock = [](const auto& x) {
    auto total = 0 * x[0];
    for (std::size_t i = 0; i + 1 < x.size(); ++i) total += 100 * pow(x[i + 1] - x[i] * x[i], 2) + pow(1 - x[i], 2);
    return total;
};

}  // namespace

TEST_CASE("a Jacobian of numbers is the same from either side, dense or sparse") {
    for (const std::size_t rows : {2, 9}) {
        const auto f = [rows](const Numbers& x) {
            const Real shared = x[0] * x[3], unused = log(-x[1]) * x[2];
            Numbers y{isnan(unused) ? 4.0 : 0.0};
            while (y.size() < rows) y.push_back(sin(y.back() + shared) * x[y.size() % 3]);
            return y;
        };
        const auto on_tensors = [rows](const Tensor& at) {
            const Tensors x = unbind(at, 0);
            Tensors y{scalar(4.0)};
            while (y.size() < rows) y.push_back(sin(y.back() + x[0] * x[3]) * x[y.size() % 3]);
            return stack(y);
        };
        const Point at{0.5, 1.5, -1, 2, 7};
        const Tensor expected = jacobian(on_tensors, tensor(at));
        CHECK(close(scalars::jacobian(f, at), expected));
        const scalars::SparseMatrix sparse = scalars::sparse_jacobian(f, at);
        CHECK(close(from_eigen(to_eigen(sparse).toDense()), expected));
        CHECK(std::ssize(sparse.values) == sum(expected != 0).item());
    }
    CHECK(scalars::jacobian(rosenbrock, {1.0, 2.0}).shape() == Shape{2});
    CHECK(scalars::jacobian([](const Numbers&) { return std::array<Real, 2>{}; }, {}).shape() == Shape{2, 0});
}

TEST_CASE("a sparse Jacobian keeps its pattern at zeros, and a full row beside a band costs little") {
    constexpr std::size_t size = 30'000;
    const auto arrow = [](const Numbers& x) {
        Numbers y(size);
        for (std::size_t i = 1; i < size; ++i) {
            y[i] = x[i] * x[i - 1];
            y[0] += x[i] + y[i];
        }
        return y;
    };
    const scalars::SparseMatrix found = scalars::sparse_jacobian(arrow, Point(size));
    CHECK(found.row_starts[1] == size);
    CHECK(found.values.size() == size + 2 * (size - 1));
    CHECK(std::is_sorted(found.columns.begin(), found.columns.begin() + size));
    CHECK(Point(found.values.begin(), found.values.begin() + 3) == Point{0, 1, 1});
}

TEST_CASE("every driver refuses a stale number that it needs") {
    Real stale;
    (void)scalars::value_and_grad([&](const Numbers& x) { return stale = x[0] * x[1] + x[2] * x[3]; }, Point(4, 1));
    const auto f = [&](const Numbers& x) {
        const Real spoiled = x[0] * stale;
        return Numbers{x[0] * 2, x[0] > 0 ? spoiled : 1};
    };
    CHECK(fails_with([&] { scalars::jacobian(f, {1.0}); }, {"jacobian", "another tape"}));
    CHECK(fails_with([&] { scalars::sparse_jacobian(f, {1.0}); }, {"sparse_jacobian", "another tape"}));
    CHECK(fails_with([&] { scalars::hessian([&](const auto& x) { return x[0] * stale; }, {1.0}); }, {"another tape"}));
    CHECK(scalars::jacobian(f, {-1.0}).to_vector<double>() == Point{2, 0});
}

TEST_CASE("hvp and minimize on Rosenbrock's function") {
    CHECK(scalars::hvp(rosenbrock, {1.0, 1.0}, {1.0, 2.0}) == Point{802 - 800, -400 + 400});
    CHECK(fails_with([] { scalars::hvp(rosenbrock, {1.0, 1.0}, {1.0}); }, {"hvp", "direction"}));

    const NoGrad no_grad;
    const scalars::Minimum found = scalars::minimize(rosenbrock, {0.2, -1.0, 0.5, 2.0, 1.5});
    CHECK(close(tensor(found.at), ones({5}, DType::f64), 1e-6));
    CHECK(found.value < 1e-12);
    CHECK(scalars::minimize(rosenbrock, {-1.2, 1.0}, {.max_iter = 2}).value > 1);
    CHECK(fails_with([] { scalars::minimize([](const Numbers& x) { return log(x[0]); }, {-1.0}); }, {"not finite"}));
}

TEST_CASE("Eigen's decompositions give the derivatives of solve, also at a right side of zeros") {
    constexpr std::int64_t n = 12;
    const auto on_tensors = [](const Tensor& x) {
        const Tensor root = reshape(slice(x, 0, 0, n * n), {n, n});
        return solve(matmul(transpose(root, 0, 1), root) + eye(n, DType::f64), slice(x, 0, n * n, n * n + n));
    };
    const std::function<RealVector(const RealMatrix&, const RealVector&)> solvers[] = {
        [](const RealMatrix& a, const RealVector& b) -> RealVector { return a.partialPivLu().solve(b); },
        [](const RealMatrix& a, const RealVector& b) -> RealVector { return a.llt().solve(b); },
        [](const RealMatrix& a, const RealVector& b) -> RealVector { return a.householderQr().solve(b); },
    };
    for (const double right_side : {1, 0}) {
        const Tensor at = cat({sample({n * n}), sample({n}) * right_side});
        const Tensor expected = jacobian(on_tensors, at);
        for (const auto& solver : solvers) {
            const auto f = [&](const Numbers& x) {
                const RealMatrix root = RealMatrix::Map(x.data(), n, n);
                const RealMatrix a = root * root.transpose() + Eigen::MatrixXd::Identity(n, n);
                return solver(a, RealVector::Map(x.data() + n * n, n));
            };
            CHECK(close(scalars::jacobian(f, at.to_vector<double>()), expected));
        }
    }
}

TEST_CASE("large Eigen products mix Real and double") {
    constexpr std::int64_t n = 20;
    const Tensor fixed = sample({n, n}), at = sample({n, n});
    const Eigen::MatrixXd w = as_eigen<double>(fixed);
    const auto f = [&](const Numbers& x) {
        const RealMatrix a = RealMatrix::Map(x.data(), n, n).transpose();
        const RealMatrix both = w * a - 2.0 * a * w;
        return Real((w * both.col(0)).array().sin().sum());
    };
    const auto on_tensors = [&](const Tensor& a) {
        return sum(sin(matmul(fixed, select(matmul(fixed, a) - 2 * matmul(a, fixed), 1, 0))));
    };
    CHECK(close(tensor(scalars::value_and_grad(f, at.to_vector<double>()).grad, {n, n}),
                value_and_grad(on_tensors, at).grad));
}

TEST_CASE("Boost.Odeint's steppers run on Real") {
    namespace odeint = boost::numeric::odeint;
    using State = std::vector<Real>;
    // These compute their coefficients as `Real` once, and must serve one tape after another.
    odeint::runge_kutta4<State, Real> fixed;
    const auto adaptive = odeint::make_controlled<odeint::runge_kutta_dopri5<State, Real>>(1e-10, 1e-10);

    for (const double omega : {1.5, 0.5}) {
        const auto ends = [&](const Numbers& x) {
            const auto spring = [&](const State& s, State& slope, Real /*time*/) {
                slope = {s[1], -x[1] * x[1] * s[0]};
            };
            State a{x[0], 0}, b = a;
            for (int step = 0; step < 200; ++step) fixed.do_step(spring, a, step * x[2] / 200, x[2] / 200);
            odeint::integrate_adaptive(adaptive, spring, b, Real(0), x[2], Real(0.1));
            return Numbers{a[0], b[0]};
        };
        // The solution is x[0] cos(x[1] x[2]).
        const Tensor exact = tensor({std::cos(2 * omega), -6 * std::sin(2 * omega), -3 * omega * std::sin(2 * omega)});
        CHECK(close(scalars::jacobian(ends, {3.0, omega, 2.0}), stack({exact, exact}), 1e-7));
    }
}
