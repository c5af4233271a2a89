// Compiled functions against the tape.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <random>
#include <spool/eigen.hpp>
#include <spool/scalars.hpp>
#include <spool/spool.hpp>
#include <spool/vmap.hpp>
#include <thread>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using Doubles = std::vector<double>;

namespace {

bool generates_code() { return instruction_set().starts_with("AVX"); }

template <class T>
T random_step(unsigned choice, const T& a, const T& b) {
    switch (choice % 44) {
        case 0:
            return a + b;
        case 1:
            return a - b;
        case 2:
            return a * b;
        case 3:
            return a / (1 + b * b);
        case 4:
            return 0.3 * a - 2;
        case 5:
            return -a;
        case 6:
            return a > b ? a * 0.5 : b * a;
        case 7:
            return fmax(a, b);
        case 8:
            return fmin(a, T(0.5));
        case 9:
            return abs(a);
        case 10:
            return copysign(a, b);
        case 11:
            return sqrt(abs(a));
        case 12:
            return sin(a) * cos(b);
        case 13:
            return exp(-abs(a));
        case 14:
            return log1p(a * a) + log(2 + sin(b));
        case 15:
            return tanh(a) + atan(b);
        case 16:
            return pow(a, 2);
        case 17:
            return pow(1 + abs(a), tanh(b));
        case 18:
            return hypot(a, b);
        case 19:
            return atan2(a, b);
        case 20:
            return floor(a * 0.37) * b;
        case 21:
            return fma(a, b, a);
        case 22:
            return fmod(a, T(1.7));
        case 23:
            return erf(a) - cbrt(2 + cos(b));
        case 24:
            return lerp(a, b, T(0.25));
        case 25:
            return a * T(0) + b;
        case 26:
            return isfinite(a) ? a : b;
        case 27:
            return lgamma(2 + tanh(a));
        case 28:
            return ldexp(a, -2);
        case 29:
            return a * static_cast<int>(2 * tanh(b));
        default:
            return choice % 2 == 0 ? 0.5 * (a + b) : a * tanh(b) - 0.7 * b;
    }
}

/// It has more live values than there are registers.
struct RandomFunction {
    template <class T>
    std::vector<T> operator()(std::vector<T> all) const {
        std::mt19937 random(seed);
        for (int step = 0; step < steps; ++step) {
            const T a = all[random() % all.size()], b = all[random() % all.size()];
            all.push_back(random_step(random(), a, b));
        }
        std::vector<T> sums(outputs);
        for (std::size_t i = all.size(); i-- > 0;) sums[i % outputs] += i % 3 == 0 ? T(0) : all[i];
        return sums;
    }

    unsigned seed;
    std::size_t outputs;
    int steps = 120;
};

/// Where the tape gives a number, `got` has the same. The order of sums decides what becomes of an infinite slope.
bool agrees(const Tensor& got, const Tensor& want) {
    return got.shape() == want.shape() && close(where(isfinite(want), got, 0), where(isfinite(want), want, 0), 1e-9);
}

Tensor dense(const scalars::SparseMatrix& matrix) { return from_eigen(Eigen::MatrixXd(to_eigen(matrix))); }

}  // namespace

TEST_CASE("random functions have the tape's Jacobians, also at special values") {
    on_each_instruction_set([] {
        for (unsigned seed = 0; seed < 30; ++seed) {
            INFO("seed ", seed, " on ", instruction_set());
            const RandomFunction plain{seed, std::array<std::size_t, 3>{1, 3, 9}[seed % 3]};
            const auto fast = scalars::compile(plain);
            Doubles at = sample({5}).to_vector<double>();
            for (const double special : {0.4, 0.4001, 0.0, -0.0, infinity, not_a_number, 1e-310}) {
                at[seed % 5] = special;
                const Tensor want = scalars::jacobian(plain, at);
                CHECK(agrees(scalars::jacobian(fast, at), want));
                CHECK(agrees(dense(scalars::sparse_jacobian(fast, at)), dense(scalars::sparse_jacobian(plain, at))));
                CHECK(allclose(scalars::apply(fast, tensor(at)), scalars::apply(plain, tensor(at)),
                               {.rtol = 1e-13, .atol = 0, .equal_nan = true}));
            }
            CHECK((fast.report().replays > 0) == generates_code());
        }
    });
}

TEST_CASE("and its second derivatives") {
    for (unsigned seed = 0; seed < 20; ++seed) {
        INFO("seed ", seed);
        const auto plain = [seed](const auto& x) { return RandomFunction{seed, 1, 40}(x)[0]; };
        const auto fast = scalars::compile(plain);
        for (const Tensor start = sample({4}); const double shift : {0.0, 1e-3}) {
            const Doubles at = (start + shift).to_vector<double>(), direction = sample({4}).to_vector<double>();
            const Tensor want = scalars::hessian(plain, at);
            CHECK(agrees(scalars::hessian(fast, at), want));
            CHECK(agrees(dense(scalars::sparse_hessian(fast, at)), want));
            CHECK(agrees(tensor(scalars::hvp(fast, at, direction)), matmul(want, tensor(direction))));
            Doubles slopes(4), second(16);
            scalars::grad_and_hessian(fast, at, slopes, second);
            CHECK(agrees(tensor(second, {4, 4}), want));
            CHECK(agrees(tensor(slopes), tensor(scalars::value_and_grad(plain, at).grad)));
            CHECK(scalars::value_grad_and_hvp(fast, at, direction).value ==
                  doctest::Approx(scalars::value_and_grad(plain, at).value));
        }
    }
}

TEST_CASE("rows in lanes have the tape's values and gradients, whichever path they take") {
    on_each_instruction_set([] {
        for (unsigned seed = 0; seed < 12; ++seed) {
            INFO("seed ", seed, " on ", instruction_set());
            const auto plain = [seed](auto row, const auto& shared) {
                row.insert(row.end(), shared.begin(), shared.end());
                return RandomFunction{seed, 1 + seed % 2, 20}(row);
            };
            const auto fast = scalars::compile(plain);
            Tensor data = sample({seed == 0 ? 4500 : 150, 2});
            data.set({17, 0}, 0);
            const Tensor rows = variable(data), shared = variable(sample({3}));
            const Tensor want = scalars::apply_rows(plain, rows, shared), got = scalars::apply_rows(fast, rows, shared);
            CHECK(agrees(got, want));
            const Tensor seeds = sample(want.shape());
            const Tensors ours = grad(got, {rows, shared}, {.seeds = {seeds}}),
                          theirs = grad(want, {rows, shared}, {.seeds = {seeds}});
            CHECK(agrees(ours[0], theirs[0]));
            CHECK(agrees(ours[1], theirs[1]));
            CHECK((fast.report().replays > 0) == generates_code());
        }
    });
}

TEST_CASE("rows in lanes give the same bits in each call, on any threads and vectors, and under transforms") {
    const auto plain = [](const auto& row, const auto& w) {
        return row[0] > 1.9 ? w[0] * row[0] : exp(w[0] * row[0]) * w[1];
    };
    const Tensor rows = sample({9000, 1}), w = variable(sample({2}));
    const auto fast = scalars::compile(plain);
    const auto slope = [&](const auto& f) { return grad(sum(scalars::apply_rows(f, rows, w)), w); };
    check_reproducible([&] { return slope(scalars::compile(plain)); });
    const Tensor first = slope(fast);
    for (int call = 0; call < 5; ++call) CHECK(equal(slope(fast), first));

    const auto on = [&](const auto& f) {
        return [=](const Tensor& v) { return scalars::apply_rows(f, slice(rows, 0, 0, 40), v); };
    };
    const Tensor many = sample({3, 2});
    CHECK(close(jacobian(on(fast), w), jacobian(on(plain), w)));
    CHECK(close(vmap(on(fast), many), vmap(on(plain), many)));
    CHECK(close(scalars::apply_rows(fast, rows.to(DType::f32), w.to(DType::f32)), scalars::apply_rows(plain, rows, w),
                1e-5));
}

TEST_CASE("elementwise takes a compiled function, to second order and under vmap") {
    const auto plain = [](auto v, auto w) {
        return v > 0 ? exp(-v * w) * sin(v) : tanh(v * w) + log1p(v * v) + cos(w);
    };
    const auto fast = scalars::compile(plain);
    const Tensor x = variable(sample({30, 20})), w = variable(sample({20}));
    const auto all_of = [&](const auto& f) {
        const Tensor y = elementwise("wave", f, x, w);
        const Tensors slopes = grad(sum(square(y)), {x, w}, {.create_graph = true});
        const Tensor mapped = vmap([&](const Tensor& row) { return elementwise("wave", f, row, w); }, x);
        return joined({y, slopes[0], slopes[1], grad(sum(slopes[1]), x), mapped});
    };
    CHECK(close(all_of(fast), all_of(plain)));
    CHECK((fast.report().replays > 0) == generates_code());
    CHECK(close(elementwise("wave", fast, x.to(DType::f32), w.to(DType::f32)), elementwise("wave", plain, x, w), 1e-5));
}

TEST_CASE("corners are no branches, and keep the tape's derivatives") {
    const auto plain = [](const auto& x) {
        return fmax(x[0], x[1]) * 3 + fmin(x[0], x[1]) + abs(x[0]) * copysign(x[1], x[0]);
    };
    const auto fast = scalars::compile(plain, {.check_captures = false});
    for (const double a : {-1.0, 0.0, 2.0}) {
        for (const double b : {-1.0, 0.0, 2.0}) {
            CHECK(scalars::value_and_grad(fast, {a, b}).grad == scalars::value_and_grad(plain, {a, b}).grad);
            CHECK(equal(scalars::hessian(fast, {a, b}), scalars::hessian(plain, {a, b})));
        }
    }
    CHECK(fast.report().recordings == (generates_code() ? 2 : 0));
}

TEST_CASE("a number that the output does not use cannot spoil a compiled gradient") {
    const auto fast = scalars::compile([](const auto& x) { return fmax(sqrt(x[0]) * x[1], x[1]); });
    CHECK(scalars::value_and_grad(fast, {4.0, 1.0}).grad == Doubles{0.25, 2});
    CHECK(scalars::value_and_grad(fast, {-4.0, 1.0}).grad == Doubles{0, 1});
    CHECK(scalars::value_and_grad(fast, {0.0, 1.0}).grad == Doubles{0, 1});
}

TEST_CASE("Eigen, complex numbers, loops and inner gradients compile") {
    const auto plain = []<class T>(const std::vector<T>& x) {
        const Eigen::MatrixX<T> a = Eigen::Map<const Eigen::MatrixX<T>>(x.data(), 3, 3);
        const Eigen::MatrixX<T> square = a * a.transpose() + Eigen::MatrixX<T>::Identity(3, 3);
        const auto step = [](const auto& state, const auto& rates, std::int64_t) {
            return std::vector{state[0] * cos(rates[0])};
        };
        return square.llt().solve(a.col(0)).sum() + sqrt(std::complex<T>(2 + x[0] * x[0], x[1])).imag() +
               scalars::iterate(step, std::vector{x[2]}, {x[3]}, 5)[0] +
               scalars::value_and_grad([&](const auto& y) { return sin(y[0] * x[4]); }, {x[5]}).grad[0];
    };
    const auto fast = scalars::compile(plain);
    for (int call = 0; call < 6; ++call) {
        const Doubles at = sample({9}).to_vector<double>();
        CHECK(close(tensor(scalars::value_and_grad(fast, at).grad), tensor(scalars::value_and_grad(plain, at).grad)));
    }
    CHECK(fast.report().replays == (generates_code() ? 6 : 0));
    const auto bowl = scalars::compile([](const auto& x) { return pow(x[0] - 1, 2) + cosh(x[1] - x[0]); });
    CHECK(close(tensor(scalars::minimize(bowl, {0.0, 0.0}).at), tensor({1.0, 1.0}), 1e-6));
}

TEST_CASE("the report says why calls stay on the tape") {
    if (!generates_code()) return;
    const auto obstacle_of = [](const auto& plain, int calls) {
        const auto fast = scalars::compile(plain);
        for (int call = 0; call < calls; ++call) {
            const Doubles at = sample({30}).to_vector<double>();
            REQUIRE(
                close(tensor(scalars::value_and_grad(fast, at).grad), tensor(scalars::value_and_grad(plain, at).grad)));
        }
        CHECK(fast.report().recordings <= 16);
        CHECK(fast.report().replays + fast.report().plain_calls == calls);
        return fast.report().obstacle;
    };
    CHECK(obstacle_of([](const auto& x) { return x[0] * x[1].value(); }, 500).find("taken out") != std::string::npos);
    const auto sorted = [](auto x) { return std::ranges::sort(x), x[0] * x[20]; };
    CHECK(obstacle_of(sorted, 500).find("comparisons") != std::string::npos);
    const auto very_long = [](const auto& x) {
        auto y = x[0];
        for (std::int64_t i = 0; i < scalars::max_instructions / 2; ++i) y = y + x[1];
        return y;
    };
    CHECK(obstacle_of(very_long, 2).find("2^21") != std::string::npos);
}

TEST_CASE("a changed capture is noticed on each path, and later calls are right") {
    if (!generates_code()) return;
    double weight = 1;
    const auto fast = scalars::compile([&](const auto& x) { return x[0] > 0 ? x[0] : x[0] * weight; });
    const auto go_on = [&] {
        for (int call = 0; call < 20; ++call) scalars::value_and_grad(fast, {call % 2 - 0.5});
    };
    go_on();
    weight = 2;
    CHECK(fails_with(go_on, {"captured number"}));
    CHECK(scalars::value_and_grad(fast, {-1.0}).grad[0] == 2);
}

TEST_CASE("spans of the wrong size, or that overlap, are refused") {
    const auto fast = scalars::compile([](const auto& x) { return std::array{x[0] * x[1], x[1]}; });
    Doubles at{1, 2}, values(2), slopes(4);
    scalars::value_and_jacobian(fast, at, values, slopes);
    CHECK(slopes == Doubles{2, 1, 0, 1});
    CHECK(fails_with([&] { scalars::value_and_jacobian(fast, at, values, std::span(slopes).first(3)); },
                     {"4 derivatives", "3"}));
    CHECK(fails_with([&] { scalars::value_and_jacobian(fast, at, at, slopes); }, {"overlap"}));
}

TEST_CASE("threads share a compiled function") {
    const auto fast = scalars::compile([](const auto& x) { return x[0] > 0 ? x[0] * x[0] : x[0] * x[0] * x[0]; });
    std::atomic<int> right = 0;
    {
        std::vector<std::jthread> threads;
        for (int each = 0; each < 4; ++each) {
            threads.emplace_back([&] {
                for (int x = -500; x < 500; ++x)
                    right += scalars::value_and_grad(fast, {1.0 * x}).grad[0] == (x > 0 ? 2 * x : 3 * x * x) ? 1 : 0;
            });
        }
    }
    CHECK(right == 4000);
}

TEST_CASE("where the system forbids generated code, the tape gives the results") {
    if (!generates_code()) return;
    std::jthread([] {  // A filter binds only its own thread.
        sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                               BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
                               BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
                               BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
                               BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
                               BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
        const sock_fprog filter{std::size(rules), rules};
        CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
        CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
        const auto fast = scalars::compile([](const auto& x) { return x[0] * x[1]; });
        for (const double x : {1.0, 2.0, 3.0}) CHECK(scalars::value_and_grad(fast, {x, 5.0}).grad == Doubles{5, x});
        CHECK(fast.report().plain_calls == 3);
        CHECK(fast.report().obstacle.find("no code") != std::string::npos);
    });
}

TEST_CASE("gradients pass through a compiled function between tensors") {
    int replayed = 0;
    for (unsigned seed = 0; seed < 10; ++seed) {
        INFO("seed ", seed);
        const RandomFunction plain{seed, 3, 40};
        const auto fast = scalars::compile(plain);
        const Tensor x = sample({5});
        const auto applied = [&](const Tensor& v) { return scalars::apply(fast, v); };
        const Tensor want = scalars::jacobian(plain, x.to_vector<double>());
        CHECK(agrees(jacobian(applied, x), want));
        CHECK(agrees(jvp(applied, x, ones_like(x)), sum(want, 1)));
        INFO(fast.report().obstacle);
        // A derivative that is NaN sends the call to the tape.
        CHECK((fast.report().replays > 0 || !generates_code() ||
               fast.report().obstacle.find("NaN") != std::string::npos));
        replayed += fast.report().replays > 0 ? 1 : 0;
    }
    CHECK((replayed > 5) == generates_code());
}

TEST_CASE("tests of a number's kind are branches, and rare functions compile") {
    const auto plain = [](const auto& x) {
        if (isnan(x[0])) return 2 * x[1];
        if (isinf(x[0])) return 3 * x[1];
        if ((x[0] <=> x[1]) < 0) return hypot(x[0], x[1], x[2]);
        return remainder(x[0], x[1]) * nextafter(x[2], x[0]);
    };
    const auto fast = scalars::compile(plain);
    for (const double first : {0.5, 7.25, not_a_number, -infinity, 0.25, 9.5, infinity}) {
        const auto got = scalars::value_and_grad(fast, {first, 2.0, 3.0});
        const auto want = scalars::value_and_grad(plain, {first, 2.0, 3.0});
        CHECK(got.value == want.value);
        CHECK(close(tensor(got.grad), tensor(want.grad)));
    }
    CHECK((fast.report().plain_calls == 0) == generates_code());
}
