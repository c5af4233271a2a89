// The SIMD elementary functions against the C library, over the whole range of each type.
#include <cmath>
#include <limits>
#include <numbers>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

struct Function {
    const char* name;
    Tensor (*op)(Tensor);
    long double (*exact)(long double);
    double ulps;
};

const Function elementary_functions[] = {
    {"exp", spool::exp, std::exp, 2},
    {"log", spool::log, std::log, 3},
    {"sin", spool::sin, std::sin, 4},
    {"cos", spool::cos, std::cos, 4},
    {"tanh", spool::tanh, std::tanh, 5},
    {"sqrt", spool::sqrt, std::sqrt, 0.5},
    {"sigmoid", sigmoid, [](long double x) { return 1 / (1 + std::exp(-x)); }, 4},
};

/// Each binade, the special values, the edges of overflow and underflow, and the zeros of sine and cosine.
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
    for (const double bound : {1.0, 4.0, 20.0, 130.0, 800.0, 40000.0}) {
        for (const T value : sample({1000}, 0, bound).to_vector<T>()) values.push_back(value);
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

template <class T>
void check_accuracy() {
    const std::vector<T> values = arguments<T>();
    const Tensor x = tensor(values);
    for (const Function& function : elementary_functions) {
        std::vector<long double> exact;
        for (const T value : values) exact.push_back(function.exact(value));
        on_each_instruction_set([&] {
            const std::vector<T> actual = function.op(x).template to_vector<T>();
            double worst = 0;
            T at = 0;
            for (std::size_t i = 0; i < values.size(); ++i) {
                const double error = error_in_ulps(actual[i], exact[i]);
                if (error > worst) at = values[i];
                worst = std::max(worst, error);
            }
            INFO(std::string(function.name), " of ", x.dtype(), " at ", at);
            CHECK(worst <= function.ulps);

            // One element takes a path of its own.
            for (std::size_t i = 0; i < values.size(); i += i < 8 ? 1 : 97) {
                CHECK(close(function.op(scalar(values[i])), scalar(actual[i]), 0));
            }
        });
        check_reproducible([&] { return function.op(where(isfinite(function.op(x)), x, 1)); });
    }
}

}  // namespace

TEST_CASE("elementary functions in f32 are within a few ulps everywhere") { check_accuracy<float>(); }
TEST_CASE("elementary functions in f64 are within a few ulps everywhere") { check_accuracy<double>(); }
