// Each function on each kind of number, against finite differences and the tensor op.
#include <algorithm>
#include <numeric>
#include <random>
#include <set>
#include <spool/scalars.hpp>
#include <sstream>
#include <unordered_set>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using doctest::Approx;
using scalars::Dual;
using scalars::Real;
using std::abs, std::hypot, std::lerp;

namespace {

using Point = std::vector<double>;
using Second = scalars::Nested<Dual<>>;

/// A function of two numbers in every form.
struct Forms {
    std::string name;
    std::function<double(double, double)> plain;
    std::function<Real(Real, Real)> reverse;
    std::function<Dual<>(Dual<>, Dual<>)> forward;
    std::function<Second(Second, Second)> second;
    std::function<Tensor(Tensor, Tensor)> on_tensors;

    [[nodiscard]] scalars::ValueAndGrad at(const Point& p) const {
        return scalars::value_and_grad([this](const auto& v) { return reverse(v[0], v[1]); }, p);
    }
    [[nodiscard]] Tensor hessian_at(const Point& p) const {
        return scalars::hessian([this](const auto& v) { return second(v[0], v[1]); }, p);
    }
    [[nodiscard]] UnaryFunction as_op() const {
        return [this](const Tensor& v) { return on_tensors(select(v, 0, 0), select(v, 0, 1)); };
    }
};

#define OF(T, expression) (+[]([[maybe_unused]] T x, [[maybe_unused]] T y) -> T { return expression; })
#define LIKE(on_numbers, on_tensors)                                                                               \
    Forms {                                                                                                        \
        #on_numbers, OF(double, on_numbers), OF(Real, on_numbers), OF(Dual<>, on_numbers), OF(Second, on_numbers), \
            OF(Tensor, on_tensors)                                                                                 \
    }
#define BOTH(expression) LIKE(expression, expression)

void check_derivatives(const Forms& f, const Point& p) {
    INFO(f.name, " at ", p[0], ", ", p[1]);
    const auto [value, slopes] = f.at(p);
    const Tensor curvature = f.hessian_at(p);
    CHECK(value == f.plain(p[0], p[1]));
    for (const int k : {0, 1}) {
        constexpr double h = 1e-6;
        const double dx = k == 0 ? h : 0, dy = k == 1 ? h : 0;
        const Point above{p[0] + dx, p[1] + dy}, below{p[0] - dx, p[1] - dy};
        const double difference = (f.plain(above[0], above[1]) - f.plain(below[0], below[1])) / (2 * h);
        CHECK(slopes[k] == Approx(difference).epsilon(1e-7));
        CHECK(f.forward({p[0], dx / h}, {p[1], dy / h}).tangent() == Approx(slopes[k]).epsilon(1e-12));
        CHECK(close(select(curvature, 0, k), (tensor(f.at(above).grad) - tensor(f.at(below).grad)) / (2 * h), 1e-7));
    }
    CHECK(close(tensor(slopes), value_and_grad(f.as_op(), tensor(p)).grad, 1e-12));
    CHECK(close(curvature, hessian(f.as_op(), tensor(p)), 1e-11));
}

/// The same seed builds the same tree on any type. Branches share their leaves and some of their results.
template <class T>
T random_tree(unsigned seed, const T& x, const T& y) {
    std::mt19937 random(seed);
    std::vector<T> made{x, y, x * 0 + 0.7};
    for (int step = 0; step < 14; ++step) {
        const T a = made[made.size() - 1 - random() % 2], b = made[random() % made.size()];
        const T choices[] = {a + b,   a - b,   a * b,       a / (2 + b * b),     sin(a),
                             tanh(b), 1.5 - a, exp(-a * a), atan2(a, 3 + cos(b))};
        made.push_back(choices[random() % std::size(choices)]);
    }
    return made.back() + made[made.size() / 2];
}

}  // namespace

TEST_CASE("each function has the right first and second derivatives") {
    const Forms rows[] = {
        BOTH(x + y),
        BOTH(x - y),
        BOTH(x * y),
        BOTH(x / y),
        BOTH(3 * x * x * (y / 4)),
        BOTH((2 + x) * (y + 1) + (x - 3) * (5 - y) + 2 / -x),
        LIKE(((x += y, x *= y, x -= 1, x /= y, x *= 3, x -= y, x /= 2, x += 4), ++x, y--, x * y),
             ((((x + y) * y - 1) / y * 3 - y) / 2 + 5) * (y - 1)),
        BOTH(sqrt(x)),
        LIKE(cbrt(-x), -pow(x, 1.0 / 3)),
        BOTH(exp(x)),
        LIKE(exp2(x), pow(2.0, x)),
        BOTH(expm1(x)),
        BOTH(log(x)),
        BOTH(log2(x)),
        BOTH(log10(x)),
        BOTH(log1p(x)),
        BOTH(pow(x, y)),
        BOTH(pow(-x, 3)),
        BOTH(pow(2.5, y)),
        BOTH(hypot(x, -y)),
        LIKE(hypot(x, y, x * y), sqrt(x * x + y * y + square(x * y))),
        LIKE(fma(x, y, x), x * y + x),
        LIKE(lerp(y, x * y, x), y + x * (x * y - y)),
        BOTH(sin(x)),
        BOTH(cos(x)),
        BOTH(tan(x)),
        BOTH(asin(x)),
        BOTH(acos(x)),
        BOTH(atan(x)),
        BOTH(atan2(x, -y)),
        BOTH(sinh(x)),
        BOTH(cosh(x)),
        BOTH(tanh(x)),
        BOTH(asinh(-x)),
        BOTH(acosh(1 + x)),
        BOTH(atanh(x)),
        BOTH(erf(x)),
        BOTH(erfc(x)),
        BOTH(lgamma(y) + lgamma(-x)),
        LIKE(tgamma(y), exp(lgamma(y))),
        BOTH(abs(x - y) * y),
        LIKE(fabs(-x) * copysign(y, x - y), x * y * sign(x - y)),
        LIKE(fmin(x * x, y * y), minimum(x * x, y * y)),
        LIKE(fmax(x * x, y * y), maximum(x * x, y * y)),
        LIKE(fdim(x * x, y), relu(x * x - y)),
        BOTH(x * (floor(y) + 2 * ceil(y) + 4 * trunc(-y) + 8 * round(y))),
        LIKE(fmod(-7 * x * x, y), -remainder(7 * x * x, y)),
        LIKE(remainder(7 * x * x, y), 7 * x * x - y * round(7 * x * x / y)),
        LIKE(ldexp(x * y, 3) + scalbn(y, -1) + nextafter(x, y), 8 * x * y + y / 2 + x),
    };
    for (const Forms& row : rows) {
        for (const Point& p : {Point{0.3, 1.7}, Point{0.85, 0.4}}) check_derivatives(row, p);
    }
}

TEST_CASE("random expressions have the right derivatives") {
    for (unsigned seed = 0; seed < 60; ++seed) {
        const auto tree = [seed]<class T>(T x, T y) { return random_tree(seed, x, y); };
        check_derivatives({"tree " + std::to_string(seed), tree, tree, tree, tree, tree}, {0.6, -0.9});
    }
}

TEST_CASE("corners agree with the tensor ops") {
    const std::pair<Forms, std::vector<Point>> rows[] = {
        {BOTH(abs(x)), {{0, 0}}},
        {BOTH(pow(x, y)), {{0, 0}, {0, 1}, {0, 2}, {2, 0}}},
        {BOTH(pow(x, 0) + pow(x, 1) + pow(x, 2) + pow(0.0, y)), {{0, 0}, {0, 2}, {-1, 1}}},
        {BOTH(sqrt(x) + y), {{0, 1}}},
        {BOTH(atan2(x, y) + hypot(x, y)), {{0, 0}}},
        {LIKE(fmax(x, y) + 3 * fmin(x, 1), maximum(x, y) + 3 * minimum(x, 1)), {{1, 1}}},
    };
    for (const auto& [f, points] : rows) {
        for (const Point& p : points) {
            INFO(f.name, " at ", p[0], ", ", p[1]);
            const auto expected = value_and_grad(f.as_op(), tensor(p));
            CHECK(f.at(p).value == expected.value.item());
            CHECK(f.at(p).grad == expected.grad.to_vector<double>());
            CHECK(f.forward({p[0], 1}, p[1]).tangent() == expected.grad.at({0}));
            CHECK(f.forward(p[0], {p[1], 1}).tangent() == expected.grad.at({1}));
        }
    }
}

TEST_CASE("what the result does not use cannot spoil its derivatives") {
    const auto f = [](const auto& v) {
        const auto unused = sqrt(v[0]) * v[1] / v[0], undefined = log(-v[1]) * v[1];
        const decltype(unused) two = 2;
        return fmin(undefined, fmax(sqrt(v[0]), v[1] * v[1])) + pow(-v[1], two) + hypot(v[0], v[0]) + isnan(unused);
    };
    CHECK(scalars::value_and_grad(f, {0.0, 3.0}).grad == Point{0, 12});
    CHECK(scalars::hessian(f, {0.0, 3.0}).to_vector<double>() == Point{0, 0, 0, 4});
    CHECK(f(std::vector<Dual<>>{{0, 1}, {3, 1}}).tangent() == 12);
}

TEST_CASE("the parts of a number keep its derivative") {
    int power = 0, quotient = 0;
    Dual<> whole;
    const Dual<> x(-12.5, 1), fraction = modf(x, &whole), mantissa = frexp(x, &power), rest = remquo(x, 4, &quotient);
    CHECK(Point{fraction.value(), fraction.tangent(), whole.value(), whole.tangent()} == Point{-0.5, 1, -12, 0});
    CHECK(Point{mantissa.value(), mantissa.tangent(), rest.value(), rest.tangent()} ==
          Point{-12.5 / 16, 1.0 / 16, -0.5, 1});
    CHECK(std::vector<long>{power, quotient, ilogb(x), lround(x), lrint(x), static_cast<int>(x)} ==
          std::vector<long>{4, -3, 3, -13, -12, -12});
}

TEST_CASE("a Real serves the standard library as a double does") {
    static_assert(std::is_trivially_copyable_v<Real> && std::totally_ordered_with<Real, double>);
    static_assert(!std::is_convertible_v<Real, double>);
    static_assert(std::numeric_limits<Real>::epsilon() == 0x1p-52 && std::numeric_limits<Dual<float>>::digits == 24);

    const auto f = [](std::vector<Real> v) {
        CHECK(std::set(v.begin(), v.end()).size() == 3);
        CHECK(std::unordered_set(v.begin(), v.end()).size() == 3);
        std::ranges::sort(v);
        return std::inner_product(v.begin(), v.begin() + 2, v.begin(), Real(0)) + std::clamp<Real>(v[3], 0, 9) +
               max(v[0], 1.5) + min(7, v[0]);
    };
    CHECK(scalars::value_and_grad(f, {5.0, 1.0, 2.0, 2.0}).value == 12.5);
    CHECK(scalars::value_and_grad(f, {5.0, 1.0, 2.0, 5.0}).grad[1] == 3);

    std::stringstream stream;
    stream << Real(0.25) * 2;
    Real read;
    stream >> read;
    CHECK(read == 0.5);
}
