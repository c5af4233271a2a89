// Times `scalars::compile` on one thread, in a Markdown table: rows in lanes, a small Jacobian against Ceres, branches
// that never repeat, and what preparing costs. It fails if results differ, or if a ratio is below its least.
#include <ceres/jet.h>

#include <cstdio>
#include <spool/factories.hpp>
#include <spool/grad.hpp>
#include <spool/ops.hpp>
#include <spool/random.hpp>
#include <spool/scalars.hpp>
#include <spool/threads.hpp>

#include "best_time.hpp"

namespace {

using namespace spool;
using Doubles = std::vector<double>;

bool holds = true;

/// Each action gives a result, by which the two sides are compared.
void compare(const std::string& name, double least, const std::function<Tensor()>& ours,
             const std::function<Tensor()>& theirs) {
    const bool agree = allclose(ours(), theirs(), {.rtol = 1e-5, .atol = 1e-5});
    double our_time = 1e300, their_time = 1e300;
    for (int round = 0; round < 2; ++round)
        our_time = std::min(our_time, microseconds(ours)), their_time = std::min(their_time, microseconds(theirs));
    std::printf("| %s | %.1f | %.1f | %.2f%s |\n", name.c_str(), our_time, their_time, their_time / our_time,
                agree ? "" : ", and the results differ");
    holds = holds && agree && their_time / our_time >= least;
}

/// Counts with a Poisson law, a floor under the rate, and a rare outlier that is weighed less.
void likelihood(std::int64_t count, const std::string& instructions, double least) {
    const auto plain = [](const auto& row, const auto& w) {
        const auto score = w[0] + w[1] * row[0] + w[2] * row[1];
        const auto rate = exp(score) + exp(w[3] - row[0] * row[0]) / (1 + exp(-w[4] * row[1]));
        return row[2] > 2.5 ? rate - 2.5 * log(rate) : rate - row[2] * log(rate);
    };
    set_instruction_set(instructions);
    const Tensor rows = randn({count, 3}, DType::f64), w = variable(randn({5}, DType::f64) * 0.3);
    const auto gradient = [&](const auto& f) {
        return [&, f] { return grad(sum(scalars::apply_rows(f, rows, w)), w); };
    };
    compare("a likelihood of " + std::to_string(count) + " rows on " + instructions + ", against the tape", least,
            gradient(scalars::compile(plain)), gradient(plain));
    set_instruction_set(instruction_sets().front());
}

void elements(DType dtype) {
    const auto plain = [](auto v, auto w) { return v > 0 ? exp(-v * w) * sin(v) : tanh(v * w) + log1p(v * v); };
    const Tensor x = variable(randn({100'000}, dtype)), w = rand({100'000}, dtype);
    const auto gradient = [&](const auto& f) { return [&, f] { return grad(sum(elementwise("wave", f, x, w)), x); }; };
    compare(std::string("`elementwise` on 100,000 of `") + (dtype == DType::f32 ? "f32" : "f64") +
                "`, against the plain function",
            1, gradient(scalars::compile(plain)), gradient(plain));
}

/// Where a camera of nine numbers sees a point of three.
template <class T>
std::array<T, 2> reprojection(const T* x) {
    const T *c = x, *p = x + 9;
    const T angle = sqrt(c[0] * c[0] + c[1] * c[1] + c[2] * c[2]), cosine = cos(angle), sine = sin(angle);
    const T inverse = 1.0 / angle;
    const std::array<T, 3> w{c[0] * inverse, c[1] * inverse, c[2] * inverse};
    const T along = (w[0] * p[0] + w[1] * p[1] + w[2] * p[2]) * (1.0 - cosine);
    const auto turned = [&](int i, int j, int k) {
        return p[i] * cosine + (w[j] * p[k] - w[k] * p[j]) * sine + w[i] * along + c[3 + i];
    };
    const T depth = turned(2, 0, 1), u = turned(0, 1, 2) / depth, v = turned(1, 2, 0) / depth, radius = u * u + v * v;
    const T lens = c[6] * (1.0 + radius * (c[7] + c[8] * radius));
    return {lens * u, lens * v};
}

void small_jacobians() {
    constexpr std::size_t count = 1000, inputs = 12;
    const Doubles points = (rand({count * inputs}, DType::f64) + 1).to_vector<double>();
    Doubles slopes(count * 2 * inputs);
    const auto fast = scalars::compile([](const auto& x) { return reprojection(x.data()); });
    const auto result = [&] { return tensor(Doubles(slopes.end() - 100, slopes.end())); };
    const auto ours = [&] {
        std::array<double, 2> values{};
        for (std::size_t i = 0; i < count; ++i)
            scalars::value_and_jacobian(fast, {&points[i * inputs], inputs}, values,
                                        {&slopes[i * 2 * inputs], 2 * inputs});
        return result();
    };
    const auto theirs = [&] {
        using Jet = ceres::Jet<double, inputs>;
        std::array<Jet, inputs> x;
        for (std::size_t i = 0; i < count; ++i) {
            for (std::size_t j = 0; j < inputs; ++j) x[j] = Jet(points[i * inputs + j], static_cast<int>(j));
            double* to = &slopes[i * 2 * inputs];
            for (const Jet& y : reprojection(x.data())) to = std::copy_n(y.v.data(), inputs, to);
        }
        return result();
    };
    compare("1,000 Jacobians of 2 x 12, against `ceres::Jet`", 2, ours, theirs);
}

void branches() {
    const auto plain = [](const auto& x) {
        auto total = x[0];
        for (const auto& each : x) total += each > 0 ? each * total * 1e-3 : each * each;
        return total;
    };
    const auto fresh_points = [](const auto& f) {
        return [f, numbers = randn({101'000}, DType::f64).to_vector<double>(), next = 0]() mutable {
            double total = 0;
            for (int call = 0; call < 100; ++call, next = (next + 1) % 100'000)
                total += scalars::value_and_grad(f, Doubles(&numbers[next], &numbers[next + 1000])).grad[0];
            return scalar(total);
        };
    };
    const auto ours = (manual_seed(1), fresh_points(scalars::compile(plain)));
    compare("100 gradients through 1,000 new branches, against the tape", 0.8, ours,
            (manual_seed(1), fresh_points(plain)));
}

void preparing(int operations) {
    const auto plain = [operations](const auto& x) {
        auto a = x[0], b = x[1];
        for (int done = 0; done < operations; done += 5) a = a + b * x[2], b = b - a * a * x[3];
        return a;
    };
    const Doubles at{0.3, 0.1, 1e-6, 1e-6};
    const auto fast = scalars::compile(plain, {.check_captures = false});
    scalars::value_and_grad(fast, at);
    const double first = microseconds([&] { scalars::value_and_grad(scalars::compile(plain), at); });
    const double replay = microseconds([&] { scalars::value_and_grad(fast, at); });
    const double tape = microseconds([&] { scalars::value_and_grad(plain, at); });
    std::printf("| %d | %.0f | %.1f | %.1f | %.0f |\n", operations, first, replay, tape, first / (tape - replay));
}

}  // namespace

int main() {
    set_num_threads(1);
    std::puts("| Case | Compiled, µs | The other, µs | Ratio |\n|---|--:|--:|--:|");
    for (const std::string& set : instruction_sets()) {
        if (set.starts_with("AVX")) likelihood(20'000, set, set == "AVX3" ? 6 : 4);
    }
    for (const std::int64_t count : {30, 300, 300'000}) likelihood(count, instruction_sets().front(), 0.8);
    elements(DType::f32), elements(DType::f64);
    small_jacobians();
    branches();
    std::puts("\n| Operations | First call, µs | Replay, µs | Tape, µs | Calls until it pays |\n|--:|--:|--:|--:|--:|");
    for (const int operations : {500, 5'000, 50'000, 500'000}) preparing(operations);
    return holds ? 0 : 1;
}
