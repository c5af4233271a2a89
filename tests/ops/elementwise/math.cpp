// The vector functions and their derivatives against the C library's `long double`, over the whole range of each type.
#include <cmath>
#include <limits>
#include <numbers>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

using Wide = long double;
using Curve = Wide (*)(Wide);
using Surface = Wide (*)(Wide, Wide);

constexpr int samples = 400;
constexpr Wide root_pi = 1 / std::numbers::inv_sqrtpi_v<Wide>;
constexpr Wide root_two = std::numbers::sqrt2_v<Wide>;

Wide logistic(Wide x) { return 1 / (1 + std::exp(-x)); }
Wide soft_plus(Wide x) { return std::max<Wide>(x, 0) + std::log1p(std::exp(-std::abs(x))); }
Wide one_less_square(Wide x) { return (1 - x) * (1 + x); }
Wide erf_slope(Wide x) { return 2 / root_pi * std::exp(-x * x); }

/// By Newton's method, from the right of the root, where it converges.
Wide inverse_erf(Wide y) {
    const Wide size = std::abs(y);
    if (!(size < 1)) return size == 1 ? y * infinity : not_a_number;
    Wide x = std::sqrt(-std::log1p(-size * size));
    for (int step = 0; step < 9; ++step) {
        const Wide tail = std::erfc(x);
        x += (size < 0.5 ? size - std::erf(x) : std::log(tail / (1 - size)) * tail) / erf_slope(x);
    }
    return std::copysign(x, y);
}

/// Digamma and trigamma of a positive number, from their recurrences and asymptotic series.
Wide psi(Wide x) {
    Wide sum = 0;
    for (int k = 59; k >= 0; --k) sum += 1 / (x + k) - std::log1p(1 / (x + k));
    const Wide u = 1 / ((x + 60) * (x + 60));
    return std::log(x) - sum - 0.5L / (x + 60) - u * (1.0L / 12 - u * (1.0L / 120 - u * (1.0L / 252 - u / 240)));
}
Wide psi_slope(Wide x) {
    const Wide r = 1 / (x + 60);
    const Wide u = r * r;
    Wide sum = r + u / 2 + r * u * (1.0L / 6 - u * (1.0L / 30 - u * (1.0L / 42 - u / 30)));
    for (int k = 59; k >= 0; --k) sum += 1 / ((x + k) * (x + k));
    return sum;
}

struct Function {
    const char* name;
    Tensor (*op)(Tensor);
    double ulps;
    Curve exact;
    Curve first = nullptr;
    Curve second = nullptr;
    double least = -infinity;  ///< Arguments below it are left out.
};

template <int halves>
constexpr Function power_of(const char* name, double ulps) {
    return {name, [](Tensor x) { return pow(x, halves / 2.0); }, ulps,
            [](Wide x) { return std::pow(x, halves / 2.0L); },
            [](Wide x) { return halves / 2.0L * std::pow(x, halves / 2.0L - 1); }};
}

#define OF(expression) [](Wide x) -> Wide { return expression; }
const Function one_argument[] = {
    {"sqrt", spool::sqrt, 0.5, std::sqrt, OF(0.5 / std::sqrt(x)), OF(-0.25 / x / std::sqrt(x))},
    {"rsqrt", rsqrt, 1.5, OF(1 / std::sqrt(x)), OF(-0.5 / x / std::sqrt(x)), OF(0.75 / x / x / std::sqrt(x))},
    {"reciprocal", reciprocal, 0.5, OF(1 / x), OF(-1 / x / x), OF(2 / x / x / x)},
    power_of<-5>("power -2.5", 6),
    power_of<-4>("power -2", 6),
    power_of<-3>("power -1.5", 6),
    power_of<3>("power 1.5", 3),
    power_of<6>("power 3", 3),
    power_of<7>("power 3.5", 3),
    power_of<8>("power 4", 3),
    power_of<10>("power 5", 1.5),
    {"floor", spool::floor, 0, std::floor},
    {"ceil", spool::ceil, 0, std::ceil},
    {"trunc", spool::trunc, 0, std::trunc},
    {"round", spool::round, 0, std::nearbyint},
    {"exp", spool::exp, 1.5, std::exp, std::exp, std::exp},
    {"expm1", spool::expm1, 2.5, std::expm1, std::exp, std::exp},
    {"log", spool::log, 1.5, std::log, OF(1 / x), OF(-1 / x / x)},
    {"log1p", spool::log1p, 1.5, std::log1p, OF(1 / (1 + x)), OF(-1 / (1 + x) / (1 + x))},
    {"log2", spool::log2, 2, std::log2, OF(1 / x / std::log(2.0L)), OF(-1 / x / x / std::log(2.0L))},
    {"log10", spool::log10, 1, std::log10, OF(1 / x / std::log(10.0L)), OF(-1 / x / x / std::log(10.0L))},
    {"sigmoid", sigmoid, 3, logistic},
    {"logit", [](Tensor x) { return logit(x); }, 3,
     OF(x < 0.25 ? std::log(x) - std::log1p(-x) : std::log1p((2 * x - 1) / (1 - x))), OF(1 / x / (1 - x))},
    {"sin", spool::sin, 2, std::sin, std::cos, OF(-std::sin(x))},
    {"cos", spool::cos, 2, std::cos, OF(-std::sin(x)), OF(-std::cos(x))},
    {"tan", spool::tan, 4, std::tan, OF(1 / std::cos(x) / std::cos(x))},
    {"asin", spool::asin, 3, std::asin, OF(1 / std::sqrt(one_less_square(x))),
     OF(x* std::pow(one_less_square(x), -1.5L))},
    {"acos", spool::acos, 2, std::acos, OF(-1 / std::sqrt(one_less_square(x)))},
    {"atan", spool::atan, 2.5, std::atan, OF(1 / (1 + x * x)), OF(-2 * x / (1 + x * x) / (1 + x * x))},
    {"sinh", spool::sinh, 3, std::sinh, std::cosh, std::sinh},
    {"cosh", spool::cosh, 2, std::cosh, std::sinh, std::cosh},
    {"tanh", spool::tanh, 3, std::tanh},
    {"asinh", spool::asinh, 2.5, std::asinh, OF(1 / std::sqrt(1 + x * x)), OF(-x* std::pow(1 + x * x, -1.5L))},
    {"acosh", spool::acosh, 2.5, std::acosh, OF(1 / std::sqrt(-one_less_square(x))),
     OF(-x* std::pow(-one_less_square(x), -1.5L))},
    {"atanh", spool::atanh, 2.5, std::atanh, OF(1 / one_less_square(x)),
     OF(2 * x / one_less_square(x) / one_less_square(x))},
    {"erf", spool::erf, 2, std::erf, erf_slope},
    {"erfc", spool::erfc, 7, std::erfc, OF(-erf_slope(x))},
    {"ndtr", ndtr, 7, OF(std::erfc(-x / root_two) / 2), OF(std::exp(-x* x / 2) / root_pi / root_two)},
    {"erfinv", erfinv, 5, inverse_erf, OF(1 / erf_slope(inverse_erf(x)))},
    {"lgamma", spool::lgamma, 8, std::lgamma},
    {"digamma", digamma, 10, psi, psi_slope, nullptr, 1e-300},
    {"trigamma", [](Tensor x) { return polygamma(1, x); }, 4, psi_slope, nullptr, nullptr, 1e-300},
    {"softplus", [](Tensor x) { return softplus(x, 1, infinity); }, 3, soft_plus, logistic,
     OF(logistic(x) * logistic(-x))},
    {"log_sigmoid", log_sigmoid, 3, OF(-soft_plus(-x)), OF(logistic(-x)), OF(-logistic(x) * logistic(-x))},
    {"softsign", softsign, 1.5, OF(x / (1 + std::abs(x))), OF(std::pow(1 + std::abs(x), -2))},
    {"tanhshrink", tanhshrink, 7,
     OF(std::abs(x) < 0.06
            ? x * x * x *
                  (1.0L / 3 - x * x *
                                  (2.0L / 15 -
                                   x * x *
                                       (17.0L / 315 -
                                        x * x * (62.0L / 2835 - x * x * (1382.0L / 155925 - x * x * 21844 / 6081075)))))
            : x - std::tanh(x)),
     OF(std::tanh(x) * std::tanh(x))},
};
#undef OF

struct PairFunction {
    const char* name;
    Tensor (*op)(Operand, Operand);
    double ulps;
    Surface exact;
    Surface by_x;
    Surface by_y;
};

Wide floored_remainder(Wide x, Wide y) {
    const Wide rest = std::fmod(x, y);
    return rest != 0 && (rest > 0) != (y > 0) ? rest + y : rest;
}

#define OF(expression) []([[maybe_unused]] Wide x, [[maybe_unused]] Wide y) -> Wide { return expression; }
const PairFunction two_arguments[] = {
    {"div", spool::div, 0.501, OF(x / y), OF(1 / y), OF(-x / y / y)},
    {"hypot", spool::hypot, 1.5, std::hypot, OF(x / std::hypot(x, y)), OF(y / std::hypot(x, y))},
    {"atan2", spool::atan2, 3, std::atan2, OF(y / (x * x + y * y)), OF(-x / (x * x + y * y))},
    {"pow", spool::pow, 1.5, std::pow, OF(y*(std::isnormal(x) ? std::pow(x, y) / x : std::pow(x, y - 1))),
     OF(std::pow(x, y) * std::log(x))},
    {"remainder", spool::remainder, 0.501, floored_remainder, OF(1), nullptr},
    {"xlogy", xlogy, 2.5, OF(x == 0 && (y <= 0 || std::isinf(y)) ? x : x * std::log(y)), OF(std::log(y)), OF(x / y)},
};
#undef OF

/// Each binade, the special values, the edges of overflow and underflow, the zeros of sine and cosine, and
/// the neighbours of ½, 1 and 2.
template <class T>
std::vector<T> arguments() {
    using Limits = std::numeric_limits<T>;
    std::vector<T> values{
        0, 1, Limits::denorm_min(), Limits::min(), Limits::max(), Limits::infinity(), Limits::quiet_NaN()};
    for (int exponent = Limits::min_exponent - Limits::digits; exponent < Limits::max_exponent; ++exponent) {
        values.push_back(std::ldexp(static_cast<T>(sample({}, 1, 2).item()), exponent));
    }
    for (const T edge : {Limits::denorm_min(), Limits::min(), Limits::max()}) {
        for (int step = -20; step <= 20; ++step) values.push_back(std::log(edge) + static_cast<T>(step) / 16);
    }
    for (int k = 1; k < 40000; k += 1 + k / 64) values.push_back(static_cast<T>(k * std::numbers::pi / 2));
    for (int exponent = 1; exponent < Limits::digits; ++exponent) {
        for (const T near : {T{0.5}, T{1}, T{2}}) {
            for (const T side : {T{-1}, T{1}}) values.push_back(near + std::ldexp(side, -exponent));
        }
    }
    for (const double bound : {1.0, 4.0, 20.0, 130.0, 800.0, 40000.0}) {
        for (const T value : sample({samples}, 0, bound).to_vector<T>()) values.push_back(value);
    }
    for (std::size_t i = values.size(); i-- > 0;) values.push_back(-values[i]);
    return values;
}

/// In units of the last place. A NaN, an infinity or the sign of a zero must be the same.
template <class T>
double error_in_ulps(T actual, long double exact) {
    using Limits = std::numeric_limits<T>;
    const auto rounded = static_cast<T>(exact);
    if (std::isnan(rounded)) return std::isnan(actual) ? 0 : INFINITY;
    if (std::isnan(actual) || std::signbit(actual) != std::signbit(rounded)) return INFINITY;
    if (actual == rounded) return 0;
    const T unit = std::max(std::ldexp(Limits::epsilon(), std::max(std::ilogb(rounded), -2000)), Limits::denorm_min());
    return std::isinf(rounded) ? INFINITY : static_cast<double>(std::abs(actual - exact) / unit);
}

/// Checks that no element's error exceeds `bound`.
template <class T>
void check_worst(const char* what, const std::vector<std::vector<T>>& inputs, const Tensor& results, double bound,
                 const std::function<double(std::size_t, T)>& error_of) {
    const std::vector<T> actual = results.to_vector<T>();
    double worst = 0;
    std::size_t at = 0;
    for (std::size_t i = 0; i < actual.size(); ++i) {
        const double error = error_of(i, actual[i]);
        if (error > worst) at = i;
        worst = std::max(worst, error);
    }
    INFO(std::string(what), " in ", results.dtype(), " is ", actual[at], " at ", inputs.front()[at], ", ",
         inputs.back()[at]);
    CHECK(worst <= bound);
}

template <class T>
void check_values(const std::vector<std::vector<T>>& inputs, const Tensor& results, const std::vector<Wide>& exact,
                  double ulps) {
    check_worst<T>("the value", inputs, results, ulps,
                   [&](std::size_t i, T actual) { return error_in_ulps(actual, exact[i]); });
}

/// Wherever the function and this derivative are normal numbers, the derivative must have four digits.
template <class T>
void check_derivative(const char* what, const std::vector<std::vector<T>>& inputs, const std::vector<Wide>& values,
                      const Tensor& results, const std::vector<Wide>& exact) {
    check_worst<T>(what, inputs, results, 1e-4, [&](std::size_t i, T actual) {
        if (!std::isnormal(static_cast<T>(values[i])) || !std::isnormal(static_cast<T>(exact[i]))) return 0.0;
        return std::isnan(actual) ? infinity : static_cast<double>(std::abs(actual / exact[i] - 1));
    });
}

template <class T>
void check_function(const Function& function, std::vector<T> values) {
    INFO(std::string(function.name));
    std::erase_if(values, [&](T value) { return value < function.least; });
    const auto at_each = [&](Curve curve) {
        std::vector<Wide> exact(curve ? values.size() : 0);
        for (std::size_t i = 0; i < exact.size(); ++i) exact[i] = curve(values[i]);
        return exact;
    };
    const std::vector<Wide> exact = at_each(function.exact);
    const std::vector<Wide> first = at_each(function.first);
    const Tensor x = variable(tensor(values));
    on_each_instruction_set([&] {
        const Tensor y = function.op(x);
        check_values<T>({values}, y, exact, function.ulps);
        if (function.first) check_derivative<T>("the derivative", {values}, exact, grad(sum(y), x), first);

        // A result depends neither on its neighbours nor on its place in a vector.
        CHECK(close(function.op(slice(x, 0, 1, x.numel(), 7)), slice(y, 0, 1, x.numel(), 7), 0));
        for (std::int64_t i = 0; i < 8; ++i) CHECK(close(function.op(select(x, 0, i)), select(y, 0, i), 0));
    });
    check_reproducible([&] { return function.op(where(isfinite(function.op(x)), x, 1)); });
    if (!function.first) return;
    const Tensor slope = grad(sum(function.op(x)), x, {.create_graph = true});
    check_derivative<T>("the recorded derivative", {values}, exact, slope, first);
    if (function.second)
        check_derivative<T>("the second derivative", {values}, exact, grad(sum(slope), x), at_each(function.second));
}

template <class T>
void check_function(const PairFunction& function, const std::vector<T>& values) {
    INFO(std::string(function.name));
    // All pairs of special values, and then any value with another, with a moderate one, and with its neighbour.
    std::vector<T> xs, ys;
    const auto add = [&](T x, T y) {
        xs.push_back(x);
        ys.push_back(y);
    };
    for (std::size_t i = 0; i < 14 * 14; ++i)
        add(values[i % 7] * (i / 7 % 2 ? -1 : 1), values[i / 14 % 7] * (i < 98 ? 1 : -1));
    const std::vector<T> moderate = sample({997}, -70, 70).to_vector<T>();
    for (std::size_t i = 1; i < values.size(); ++i) {
        add(values[i], i % 3 == 0 ? values[i * 7919 % values.size()] : i % 3 == 1 ? moderate[i % 997] : values[i - 1]);
    }
    const auto at_each = [&](Surface surface) {
        std::vector<Wide> exact(surface ? xs.size() : 0);
        for (std::size_t i = 0; i < exact.size(); ++i) exact[i] = surface(xs[i], ys[i]);
        return exact;
    };
    const std::vector<Wide> exact = at_each(function.exact);
    const std::vector<Wide> slopes[] = {at_each(function.by_x), at_each(function.by_y)};
    const Tensors inputs{variable(tensor(xs)), variable(tensor(ys))};
    on_each_instruction_set([&] {
        check_values<T>({xs, ys}, function.op(inputs[0], inputs[1]), exact, function.ulps);
        for (const bool records : {false, true}) {
            INFO("create_graph ", records);
            const Tensors gradients = grad(sum(function.op(inputs[0], inputs[1])), inputs, {.create_graph = records});
            check_derivative<T>("by x", {xs, ys}, exact, gradients[0], slopes[0]);
            if (function.by_y) check_derivative<T>("by y", {xs, ys}, exact, gradients[1], slopes[1]);
        }
    });
}

template <class T>
void check_accuracy() {
    const std::vector<T> values = arguments<T>();
    for (const Function& function : one_argument) check_function(function, values);
    for (const PairFunction& function : two_arguments) check_function(function, values);
}

}  // namespace

TEST_CASE("elementary functions in f32 are within a few ulps everywhere") { check_accuracy<float>(); }
TEST_CASE("elementary functions in f64 are within a few ulps everywhere") { check_accuracy<double>(); }

TEST_CASE("exact powers and logarithms come out exact") {
    on_each_instruction_set([] {
        for (const DType dtype : {DType::f32, DType::f64}) {
            const Tensor n = arange(0, 11, 1, dtype);
            const Tensor tens = pow(10, arange(11)).to(dtype);
            CHECK(equal(pow(10, n), tens));
            CHECK(equal(log10(tens), n));
            CHECK(equal(log2(pow(2, -n)), -n));
            CHECK(equal(pow(-n, 5), pow(-arange(11), 5).to(dtype)));
            CHECK(equal(hypot(3 * n, 4 * n), 5 * n));
        }
    });
}

TEST_CASE("a gradient that fits survives a slope that does not") {
    struct Case {
        UnaryFunction function;
        float at, seed;
        double expected;
    };
    const Case cases[] = {
        {[](const Tensor& x) { return 1e20 / x; }, 1e-10F, 1e-30F, -1e10},
        {[](const Tensor& x) { return 1e-20 / x; }, 1e15F, 1e35F, -1e-15},
        {[](const Tensor& x) { return reciprocal(x); }, 1e-25F, 1e-25F, -1e25},
        {[](const Tensor& x) { return rsqrt(x); }, 1e-30F, 1e-15F, -5e29},
        {[](const Tensor& x) { return square(x); }, 3e38F, 1e-8F, 6e30},
        {[](const Tensor& x) { return pow(x, -2); }, 1e-15F, 1e-30F, -2e15},
        {[](const Tensor& x) { return pow(x, -3); }, 1e10F, 1e30F, -3e-10},
        {[](const Tensor& x) { return atan(x); }, 1e25F, 1e30F, 1e-20},
        {[](const Tensor& x) { return atan2(x, 4e25); }, 3e25F, 1, 1.6e-26},
        {[](const Tensor& x) { return hypot(x, 1e30); }, 1e-20F, 1e30F, 1e-20},
        {[](const Tensor& x) { return xlogy(1e30, x); }, 1e25F, 1e20F, 1e25},
        {[](const Tensor& x) { return remainder(-3e38, x); }, 2e38F, 1, 2},
        {[](const Tensor& x) { return gelu(x, GeluApproximation::tanh); }, 1e20F, 1, 1},
        {[](const Tensor& x) { return mish(x); }, 3e38F, 1, 1},
    };
    for (const auto& [function, at, seed, expected] : cases) {
        for (const bool records : {false, true}) {
            INFO("expected ", expected, " with create_graph ", records);
            const Tensor x = variable(scalar(at));
            const double actual = grad(function(x), x, {.seeds = {scalar(seed)}, .create_graph = records}).item();
            CHECK(actual / expected == doctest::Approx(1));
        }
    }
}

TEST_CASE("higher derivatives and large orders stay in range") {
    const auto second = [](const UnaryFunction& function, float at) {
        const Tensor x = variable(scalar(at));
        return grad(grad(function(x), x, {.create_graph = true}), x).item();
    };
    CHECK(second([](const Tensor& y) { return atan2(y, 4e-15); }, 3e-15F) / -3.84e28 == doctest::Approx(1));
    CHECK(second([](const Tensor& y) { return atan2(y, 4e15); }, 3e15F) / -3.84e-32 == doctest::Approx(1));
    CHECK(second([](const Tensor& x) { return hypot(x, 4e-25); }, 3e-25F) / 1.28e24 == doctest::Approx(1));
    CHECK(second([](const Tensor& x) { return logaddexp(x, 0); }, 40) / std::exp(-40) == doctest::Approx(1));
    CHECK(logaddexp(scalar(3e38F), -3e38).item<float>() == 3e38F);

    Wide sum = 0;
    for (int k = 100; k < 200; ++k) sum += std::exp(std::lgamma(171.0L) - 171 * std::log(static_cast<Wide>(k)));
    CHECK(polygamma(170, scalar(100.0)).item() / static_cast<double>(-sum) == doctest::Approx(1));
}
