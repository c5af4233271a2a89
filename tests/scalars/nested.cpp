// Derivatives inside derivatives, and second derivatives.
#include <spool/scalars.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using doctest::Approx;
using scalars::Real;

namespace {

using Point = std::vector<double>;

template <class Function, class T>
T slope(const Function& f, const T& at) {
    return scalars::value_and_grad([&](const auto& x) { return f(x[0]); }, std::vector{at}).grad[0];
}

const auto chain = [](const auto& x) {
    auto total = x[0] * x[0];
    for (std::size_t i = 1; i < x.size(); ++i) total += sin(x[i] * x[i - 1]) + x[i];
    return total;
};

}  // namespace

TEST_CASE("gradients nest four deep, and keep their variables apart") {
    // d/dx (x · d/dy (x + y)) is 1. Confusing the two variables gives 2.
    CHECK(slope([](auto x) { return x * slope([&](auto y) { return x + y; }, x); }, 3.0) == 1);
    const auto mixed = [](auto a) {
        return slope(
            [&](auto b) {
                return slope([&](auto c) { return slope([&](auto d) { return exp(a * d) * b * c * c; }, c); }, b);
            },
            a);
    };
    // By hand: the inner three give d/db (b a e^(ab) (a b² + 2 b)) at b = a.
    const auto by_hand = [](auto a) { return a * exp(a * a) * (a * a * a * a * a + 5 * a * a * a + 4 * a); };
    CHECK(slope(mixed, 0.7) == Approx(slope(by_hand, 0.7)));
}

TEST_CASE("an inner number that outlives its gradient is refused") {
    const auto f = [](const std::vector<Real>& x) {
        scalars::Nested<Real> kept;
        slope([&](auto y) { return kept = y * y; }, x[0]);
        return slope([&](auto y) { return kept * y; }, x[0]);
    };
    CHECK(fails_with([&] { scalars::value_and_grad(f, {1.0}); }, {"another tape"}));
}

TEST_CASE("second derivatives take an entry for each operation, and agree in every form") {
    const Point at = sample({50}).to_vector<double>(), direction = sample({50}).to_vector<double>();
    const Tensor expected = hessian(
        [](const Tensor& x) { return square(x[0]) + sum(sin(slice(x, 0, 1, 50) * slice(x, 0, 0, 49))); }, tensor(at));
    const std::int64_t usual = scalars::tape_limit();
    scalars::set_tape_limit(3 * 50);
    const Tensor dense = scalars::hessian(chain, at);
    scalars::set_tape_limit(usual);
    CHECK(close(dense, expected));

    const auto [value, slopes] = scalars::value_and_grad(chain, at);
    for (const auto& found : {scalars::value_grad_and_hvp(chain, at, direction),
                              scalars::value_grad_and_hvp(scalars::SecondOrderFunction(chain), at, direction)}) {
        CHECK(found.value == value);
        CHECK(close(tensor(found.grad), tensor(slopes)));
        CHECK(close(tensor(found.hvp), matmul(expected, tensor(direction))));
    }

    const scalars::SparseMatrix sparse = scalars::sparse_hessian(chain, at);
    CHECK(close(tensor(sparse.values), masked_select(expected, expected != 0)));
    CHECK(scalars::sparse_hessian(chain, Point(100'000, 0.5)).values.size() == 299'998);
}

TEST_CASE("Jacobians of each shape agree with gradients, also where columns are coloured") {
    for (const auto& [rows, columns] : {std::pair{2, 9}, {3, 9}, {19, 21}, {9, 2}, {9, 3}, {21, 19}, {400, 400}}) {
        INFO(rows, " by ", columns);
        const auto f = [rows = rows](const std::vector<Real>& x) {
            Real shared = x[0];  // Each row's sweep would pass through all of this.
            for (int i = 0; i < 2000; ++i) shared = sin(shared * x[1]) + x[0];
            std::vector<Real> y;
            for (std::size_t i = 0; std::ssize(y) < rows; ++i)
                y.push_back(i == 1 ? 2 : shared * x[i % x.size()] * x[(i + 1) % x.size()]);
            return y;
        };
        const Point at = sample({columns}, 0.2, 0.9).to_vector<double>();
        scalars::Tape tape;
        Tensors gradients;
        for (const Real& y : f(tape.variables(at))) tape.backward(y), gradients.push_back(tensor(tape.grads()));
        const Tensor expected = stack(gradients);
        CHECK(close(scalars::jacobian(f, at), expected));
        const scalars::SparseMatrix sparse = scalars::sparse_jacobian(f, at);
        CHECK(close(tensor(sparse.values), masked_select(expected, expected != 0)));
        CHECK(equal(tensor(sparse.columns), select(nonzero(expected), 1, 1)));
    }
}
