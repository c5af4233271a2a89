// Shows in a Markdown table, on one thread, what the drivers of plain C++ cost beside a tape that is driven by hand,
// and how many addresses a tape takes. It fails if a Jacobian of one observation takes more than 1.3 times as long, or
// if the addresses are out of proportion.
#include <unistd.h>

#include <array>
#include <cstdio>
#include <fstream>
#include <spool/factories.hpp>
#include <spool/grad_mode.hpp>
#include <spool/ops.hpp>
#include <spool/random.hpp>
#include <spool/scalars.hpp>
#include <spool/threads.hpp>

#include "best_time.hpp"

namespace {

using namespace spool;
using scalars::Real;
using Doubles = std::vector<double>;

constexpr double most_ratio = 1.3;
constexpr std::size_t camera_size = 11, cameras = 50, inputs_of_one = camera_size + 4;

/// Where a camera, with a rotation, a centre and a lens, sees a point, times a weight.
template <class T>
std::array<T, 2> projected(const T* c, const T* point, const T& weight) {
    const std::array<T, 3> p{point[0] - c[3], point[1] - c[4], point[2] - c[5]};
    const T angle = sqrt(c[0] * c[0] + c[1] * c[1] + c[2] * c[2]), cosine = cos(angle), sine = sin(angle);
    const std::array<T, 3> w{c[0] / angle, c[1] / angle, c[2] / angle};
    const T along = (w[0] * p[0] + w[1] * p[1] + w[2] * p[2]) * (1.0 - cosine);
    std::array<T, 3> q;
    for (std::size_t i = 0; i < 3; ++i)
        q[i] =
            p[i] * cosine + (w[(i + 1) % 3] * p[(i + 2) % 3] - w[(i + 2) % 3] * p[(i + 1) % 3]) * sine + w[i] * along;
    const T u = q[0] / q[2], v = q[1] / q[2], radius = u * u + v * v;
    const T lens = c[6] * (1.0 + c[9] * radius + c[10] * radius * radius);
    return {weight * (lens * u + c[7]), weight * (lens * v + c[8])};
}

const auto one_observation = [](const auto& x) { return projected(x.data(), &x[camera_size], x[camera_size + 3]); };

double print_row(const char* name, std::size_t size, double usual, const std::function<void()>& action) {
    const double taken = microseconds(action);
    std::printf("| %s | %zu | %.0f | %.0f | %.2f |\n", name, size, taken, usual, taken / usual);
    return taken / usual;
}

/// Bundle adjustment: a Jacobian with two rows for each observation. By hand, each observation has a tape of its own.
bool print_jacobians(std::size_t observations) {
    const Doubles all = (rand({cameras * camera_size + 4 * observations}, DType::f64) + 1).to_vector<double>();
    Doubles values(2 * inputs_of_one * observations);
    const auto each = [&](const auto& differentiate) {
        Doubles at(inputs_of_one);
        auto next = values.begin();
        for (std::size_t i = 0; i < observations; ++i) {
            std::copy_n(&all[i % cameras * camera_size], camera_size, at.begin());
            std::copy_n(&all[cameras * camera_size + 4 * i], 4, &at[camera_size]);
            differentiate(at, [&](std::span<const double> found) { next = std::ranges::copy(found, next).out; });
        }
    };
    const double by_hand = microseconds([&] {
        each([](const Doubles& at, const auto& keep) {
            scalars::Tape tape;
            for (const Real& y : one_observation(tape.variables(at))) tape.backward(y), keep(tape.grads());
        });
    });
    const double dense = print_row("`jacobian` of each observation", observations, by_hand, [&] {
        each([](const Doubles& at, const auto& keep) {
            const Tensor found = scalars::jacobian(one_observation, at);
            keep(found.data<double>());
        });
    });
    const double sparse = print_row("`sparse_jacobian` of each", observations, by_hand, [&] {
        each([](const Doubles& at, const auto& keep) { keep(scalars::sparse_jacobian(one_observation, at).values); });
    });
    const auto whole = [&](const std::vector<Real>& x) {
        std::vector<Real> rows;
        rows.reserve(2 * observations);
        for (std::size_t i = 0; i < observations; ++i) {
            const Real* const own = &x[cameras * camera_size + 4 * i];
            for (const Real& y : projected(&x[i % cameras * camera_size], own, own[3])) rows.push_back(y);
        }
        return rows;
    };
    print_row("`sparse_jacobian` of all", observations, by_hand, [&] { scalars::sparse_jacobian(whole, all); });
    return std::max(dense, sparse) <= most_ratio;
}

/// These are set against the gradient on one plain tape.
void print_others(std::size_t size) {
    const auto total = [](const auto& x) {
        auto sum = 0 * x[0];
        for (std::size_t i = 0; i + inputs_of_one <= x.size(); i += inputs_of_one)
            sum += projected(&x[i], &x[i + camera_size], x[i + camera_size + 3])[0];
        return sum;
    };
    const Tensor rows = variable(rand({size, inputs_of_one}, DType::f64) + 1);
    const Doubles at = rows.to_vector<double>();
    const double plain = microseconds([&] { scalars::value_and_grad(total, at); });
    print_row("`hvp`", size, plain, [&] { scalars::hvp(total, at, at); });
    print_row("`sparse_hessian`", size, plain, [&] { scalars::sparse_hessian(total, at); });
    const auto of_row = [](const auto& row, const auto& /*shared*/) { return one_observation(row)[0]; };
    print_row("`apply_rows`", size, plain, [&] { grad(sum(scalars::apply_rows(of_row, rows, zeros({0}))), rows); });

    const auto step = [](std::vector<Real> u, const std::vector<Real>& rate, std::int64_t /*number*/) {
        for (std::size_t i = 1; i < u.size(); ++i) u[i] += 1e-4 * rate[0] * u[i - 1] * (1.0 - u[i]);
        return u;
    };
    const Doubles start(100, 0.5);
    const auto steps = static_cast<std::int64_t>(size);
    const auto looped = [&](std::vector<Real> u) {
        const std::vector rate{u[0]};
        for (std::int64_t i = 0; i < steps; ++i) u = step(std::move(u), rate, i);
        return u.back();
    };
    const auto iterated = [&](const std::vector<Real>& u) { return scalars::iterate(step, u, {u[0]}, steps).back(); };
    print_row("`iterate`", size, microseconds([&] { scalars::value_and_grad(looped, start); }),
              [&] { scalars::value_and_grad(iterated, start); });
}

double megabytes_of_addresses() {
    double pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    return pages * static_cast<double>(sysconf(_SC_PAGESIZE)) / 1e6;
}

bool print_addresses() {
    std::puts("| Entries | MB that they hold | MB of addresses |\n|--:|--:|--:|");
    bool fits = true;
    for (const int entries : {10, 100'000, 10'000'000}) {
        scalars::release_tape_memory();
        const double before = megabytes_of_addresses();
        scalars::Tape tape;
        const Real x = tape.variable(1);
        Real y = tape.variable(1);
        for (int i = 0; i < entries; ++i) y += x;
        tape.backward(y);
        const double held = entries * 32 / 1e6, taken = megabytes_of_addresses() - before;
        std::printf("| %d | %.1f | %.1f |\n", entries, held, taken);
        fits &= taken <= 2 * held + 1 && y.value() == entries + 1 && tape.grad(x) == entries;
    }
    return fits;
}

}  // namespace

int main() try {
    set_num_threads(1);
    manual_seed(1);
    const bool fits = print_addresses();
    std::puts("\n| Call | Size | µs | µs by hand, or for one gradient | Ratio |\n|---|--:|--:|--:|--:|");
    bool is_lean = true;
    for (const std::size_t size : {3000, 30'000}) is_lean &= print_jacobians(size), print_others(size);
    return fits && is_lean ? 0 : 1;
} catch (const Error& error) {
    std::fprintf(stderr, "spool_tapes: %s\n", error.what());
    return 2;
}
