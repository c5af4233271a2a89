// Differential equations against exact solutions, and against the values that Hairer and others have published.
#include <spool/solvers.hpp>
#include <spool/vmap.hpp>

#include "support/checks.hpp"

namespace spool::testing {
namespace {

using solvers::Method;
using solvers::odeint;

constexpr Method methods[] = {Method::dopri5, Method::rk4, Method::stiff};

/// From y(0) = 1, the solution is 1 / (1 + t²).
Tensor bell(const Tensor& t, const Tensor& y) { return -2 * t * y * y; }
Tensor decay(const Tensor& /*time*/, const Tensor& y) { return -y; }

Tensor driven(In in, const solvers::OdeOptions& options) {
    const auto field = [w = in[1]](const Tensor& t, const Tensor& y) { return tanh(matmul(w, y)) + sin(t * w[0]); };
    return odeint(field, in[0], tensor({0.0, 0.2, 0.5}), options);
}

bool agrees(const Tensor& actual, const Tensor& expected, double share) {
    INFO(actual, " against ", expected);
    return allclose(actual, expected, {.rtol = share, .atol = 0});
}

}  // namespace

TEST_CASE("odeint: the table of ops") {
    check_ops({{"odeint", {sample({2}), sample({2, 2})}, [](In in) { return driven(in, {.method = Method::rk4}); }}});
}

TEST_CASE("odeint: each method converges at its order") {
    const auto reading_time = [](const Tensor& t, const Tensor& y) { return -2 * t.item() * y * y; };
    for (const Method method : methods) {
        for (const solvers::Field& field : {solvers::Field(bell), solvers::Field(reading_time)}) {
            const auto error_at = [&](double step) {
                const Tensor path =
                    odeint(field, scalar(1.0), tensor({0.0, 2.0}), {.method = method, .step_size = step});
                return std::abs(path.at({1}) - 0.2);
            };
            const double order = std::log2(error_at(1.0 / 32) / error_at(1.0 / 64));
            CHECK(order == doctest::Approx(method == Method::dopri5 ? 5 : 4).epsilon(0.06));
        }
    }
}

TEST_CASE("odeint: adaptive steps meet their tolerance, in both directions and both types") {
    for (const Method method : {Method::dopri5, Method::stiff}) {
        for (const double end : {3.0, -3.0}) {
            const Tensor times = linspace(0, end, 41, DType::f64), exact = 1 / (1 + square(times));
            for (const double rtol : {1e-4, 1e-10})
                CHECK(agrees(odeint(bell, scalar(1.0), times, {method, rtol, rtol / 100}), exact, 30 * rtol));
            const Tensor narrow = odeint(bell, scalar(1.f), times, {method});
            CHECK(narrow.dtype() == DType::f32);
            CHECK(agrees(narrow.to(DType::f64), exact, 2e-5));
        }
    }
}

TEST_CASE("odeint: more times cost Dormand and Prince's method no more steps") {
    const auto calls_for = [](std::int64_t count) {
        int calls = 0;
        odeint([&](const Tensor& t, const Tensor& y) { return ++calls, bell(t, y); }, scalar(1.0),
               linspace(0, 3, count));
        return calls;
    };
    CHECK(calls_for(2) == calls_for(500));
}

TEST_CASE("odeint: Arenstorf's orbit closes") {
    const auto field = [](const Tensor& /*time*/, const Tensor& y) {
        const double moon = 0.012277471, earth = 1 - moon;
        const Tensor near = earth / pow(hypot(y[0] + moon, y[1]), 3), far = moon / pow(hypot(y[0] - earth, y[1]), 3);
        return stack({y[2], y[3], y[0] + 2 * y[3] - near * (y[0] + moon) - far * (y[0] - earth),
                      y[1] - 2 * y[2] - (near + far) * y[1]});
    };
    const Tensor start = tensor({0.994, 0.0, 0.0, -2.00158510637908252240537862224});
    CHECK(close(odeint(field, start, tensor({0.0, 17.0652165601579625588917206249}), {.rtol = 1e-12, .atol = 1e-12})[1],
                start, 1e-7));
}

TEST_CASE("odeint: the stiff problems of Robertson and Van der Pol") {
    const auto robertson = [](const Tensor& /*time*/, const Tensor& y) {
        const Tensor slow = 0.04 * y[0] - 1e4 * y[1] * y[2], fast = 3e7 * y[1] * y[1];
        return stack({-slow, slow - fast, fast});
    };
    const Tensor late =
        odeint(robertson, tensor({1.0, 0.0, 0.0}), tensor({0.0, 1e11}), {Method::stiff, 1e-8, 1e-16, 3000})[1];
    CHECK(agrees(late, tensor({0.2083340149701255e-7, 0.8333360770334713e-13, 0.9999999791665050}), 1e-6));
    const Tensor narrow =
        odeint(robertson, tensor({1.f, 0.f, 0.f}), tensor({0, 40}), {.method = Method::stiff, .max_steps = 3000})[1];
    CHECK(agrees(narrow, tensor({0.7158271f, 9.185535e-6f, 0.2841637f}), 1e-4));

    const auto van_der_pol = [](const Tensor& /*time*/, const Tensor& y) {
        return stack({y[1], ((1 - y[0] * y[0]) * y[1] - y[0]) / 1e-6});
    };
    const Tensor end =
        odeint(van_der_pol, tensor({2.0, 0.0}), tensor({0.0, 2.0}), {Method::stiff, 1e-7, 1e-7, 5000})[1];
    CHECK(agrees(end, tensor({1.706167732170483, -0.8928097010247975}), 1e-6));
}

TEST_CASE("odeint: derivatives are those of the steps taken, on the tape or not") {
    const Tensors inputs{sample({2}), sample({2, 2})};
    for (const Method method : methods) {
        for (const std::int64_t taped : {1000, 1}) {
            const auto solve = [=](In in) {
                return driven(in, {.method = method, .step_size = 0.2, .taped_steps = taped});
            };
            const GradcheckReport report = gradcheck(solve, inputs, {.order = 2, .atol = 1e-8, .rtol = 1e-7});
            CHECK_MESSAGE(report.passed, report);
        }
    }
    const auto slopes = [&](Method method, std::int64_t taped, JacobianMode mode) {
        return joined(
            jacobian([=](In in) { return driven(in, {.method = method, .rtol = 1e-9, .taped_steps = taped}); }, inputs,
                     {.mode = mode}));
    };
    const Tensor expected = joined(jacobian([](In in) { return driven(in, {.step_size = 0.01}); }, inputs));
    for (const Method method : {Method::dopri5, Method::stiff}) {
        const Tensor taped = slopes(method, 1000, JacobianMode::reverse);
        CHECK(close(taped, expected, 1e-7));
        CHECK(close(slopes(method, 3, JacobianMode::reverse), taped, 1e-12));
        CHECK(close(slopes(method, 3, JacobianMode::forward), taped, 1e-12));
    }
}

TEST_CASE("odeint: a long solve keeps few states, and notices a field that has changed") {
    const Parameter rate(scalar(0.5));
    const auto field = [=](const Tensor& /*time*/, const Tensor& y) { return -rate.value() * y; };
    const auto solve = [&] {
        return odeint(field, ones({256}, DType::f64), tensor({0, 1}),
                      {.method = Method::rk4, .step_size = 1e-3, .taped_steps = 40});
    };
    const auto before = memory_stats().live_bytes;
    const Tensor path = solve();
    CHECK(memory_stats().live_bytes - before < 1000 * 256 * 8);
    mean(path[1]).backward();
    CHECK(rate.grad().item() == doctest::Approx(-std::exp(-0.5)).epsilon(1e-12));
    const Tensor stale = solve();
    rate.set_value(scalar(0.6));
    CHECK(fails_with([&] { sum(stale).backward(); }, {"recompute", "changed"}));
}

TEST_CASE("odeint: a large state takes the same steps as a small one, and vmap gives each sample its own") {
    const Tensor times = tensor({0.0, 0.7, 2.0}), starts = sample({2000}, 0.1, 3);
    const solvers::OdeOptions fixed{.step_size = 0.1};
    CHECK(
        equal(slice(odeint(bell, starts, times, fixed), 1, 0, 3), odeint(bell, slice(starts, 0, 0, 3), times, fixed)));
    for (const Method method : methods) {
        const auto solve = [&](const Tensor& start) { return odeint(bell, start, times, {method}); };
        CHECK(close(vmap(solve, slice(starts, 0, 0, 3))[2], solve(starts[2]), 1e-14));
    }
}

TEST_CASE("odeint: edges") {
    for (const Method method : methods) {
        CHECK(equal(odeint(decay, ones({2}), tensor({5}), {method}), ones({1, 2})));
        CHECK(odeint(decay, ones({0, 2}), tensor({0, 1}), {method}).shape() == Shape{2, 0, 2});
        CHECK(equal(odeint(decay, zeros({2}), tensor({0, 100}), {method}), zeros({2, 2})));
        const Tensor speed = variable(tensor({3.0}));
        sum(odeint([=](const Tensor&, const Tensor&) { return speed; }, tensor({0.0}), tensor({1e9, 1e9 + 2}),
                   {method}))
            .backward();
        CHECK(speed.grad().item() == doctest::Approx(2));
    }
    const auto pulse = [](const Tensor& t, const Tensor&) { return exp(-square((t - 7) * 20)); };
    const Tensor area = odeint(pulse, scalar(0.0), tensor({0, 10}), {.max_step_size = 0.05})[1];
    CHECK(area.item() == doctest::Approx(std::tgamma(0.5) / 20).epsilon(1e-6));
}

TEST_CASE("odeint: errors") {
    const Tensor one = scalar(1.0), span = tensor({0.0, 2.0});
    const auto explodes = [](const Tensor& /*time*/, const Tensor& y) { return y * y; };
    const auto ends = [](const Tensor& t, const Tensor& /*y*/) { return sqrt(1.5 - t); };
    CHECK(fails_with([&] { odeint(explodes, one, span); }, {"odeint", "vanishes", "time 1"}));
    CHECK(fails_with([&] { odeint(ends, one, span); }, {"odeint", "not finite", "time 1.5"}));
    CHECK(fails_with([&] { odeint(ends, one, span, {Method::stiff}); }, {"odeint", "time 1.5"}));
    CHECK(fails_with([&] { odeint(ends, one, span, {.method = Method::rk4, .step_size = 0.25}); },
                     {"odeint", "not finite", "time 1.75"}));
    CHECK(fails_with([&] { odeint(decay, scalar(not_a_number), span); }, {"odeint", "not finite", "time 0"}));
    CHECK(fails_with([&] { odeint(decay, one, span * 1e5, {.max_steps = 200}); },
                     {"max_steps", "200", "time", "Method::stiff"}));
    CHECK(fails_with([&] { odeint([](const Tensor& t, const Tensor&) { return t; }, ones({2}), span); },
                     {"odeint", "[]", "[2]"}));
    CHECK(fails_with([&] { odeint(decay, scalar(1), span); }, {"odeint", "i64"}));
    CHECK(fails_with([&] { odeint(decay, one, one); }, {"odeint", "vector of times"}));
    CHECK(fails_with([&] { odeint(decay, one, tensor({0, 2, 1})); }, {"odeint", "1 follows 2"}));
    CHECK(fails_with([&] { odeint(decay, one, tensor({0.0, infinity})); }, {"odeint", "finite"}));
    CHECK(fails_with([&] { odeint(decay, one, variable(span)); }, {"odeint", "by the times"}));
    CHECK(fails_with([&] { odeint(decay, one, span, {.step_size = 0}); }, {"odeint", "step_size"}));
}

}  // namespace spool::testing
