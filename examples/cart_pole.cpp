// Model-predictive control of a cart with a pole. At each step, the controller improves a plan of forces by a fixed
// number of gradient steps through a simulation of the next second, and applies the first. The gradient is compiled,
// so a step takes no memory and about the same time as any other. The last line gives the pole's final angle.
#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <iostream>
#include <spool/scalars.hpp>
#include <vector>

using namespace spool;

namespace {

constexpr std::size_t horizon = 25, state_size = 4;
constexpr double time_step = 0.04, strongest = 15;

/// The cart's place and speed, and the pole's angle from upright and its rate.
template <class T>
using State = std::array<T, state_size>;

template <class T>
State<T> advanced(const State<T>& state, const T& force) {
    using std::cos, std::sin;
    constexpr double gravity = 9.81, mass = 1.1, pole_mass = 0.1, half_length = 0.5;
    const auto& [place, speed, angle, spin] = state;
    const T sine = sin(angle), cosine = cos(angle),
            push = (force + pole_mass * half_length * spin * spin * sine) / mass;
    const T turn = (gravity * sine - cosine * push) / (half_length * (4.0 / 3 - pole_mass / mass * cosine * cosine));
    const T new_speed = speed + time_step * (push - pole_mass * half_length / mass * turn * cosine);
    const T new_spin = spin + time_step * turn;
    return {place + time_step * new_speed, new_speed, angle + time_step * new_spin, new_spin};
}

/// The plan corrects a rough rule that keeps the pole up. Without it, the cost would be too steep for gradient steps.
template <class T>
T force_for(const State<T>& state, const T& correction) {
    using std::fmax, std::fmin;
    return fmax(T(-strongest), fmin(T(strongest), 25 * state[2] + 5 * state[3] + correction));
}

/// The inputs are the plan and then the present state. That changes between calls, so it may not be captured.
const auto cost = []<class T>(const std::vector<T>& x) {
    State<T> state{x[horizon], x[horizon + 1], x[horizon + 2], x[horizon + 3]};
    T total = 0;
    for (std::size_t k = 0; k < horizon; ++k) {
        state = advanced(state, force_for(state, x[k]));
        total += 2 * state[0] * state[0] + state[1] * state[1] + 5 * state[2] * state[2] + 0.01 * x[k] * x[k];
    }
    return total;
};

}  // namespace

int main() {
    const auto fast = scalars::compile(cost, {.check_captures = false});
    std::array<double, horizon + state_size> inputs{}, slopes{};
    scalars::value_and_grad(fast, inputs, slopes);  // The first call prepares the code, so it comes before the loop.

    constexpr int steps = 300;
    State<double> state{1.5, 0, 0.4, 0};
    double total_time = 0, worst_time = 0;
    for (int step = 0; step < steps; ++step) {
        const auto start = std::chrono::steady_clock::now();
        std::ranges::copy(state, inputs.begin() + horizon);
        for (int round = 0; round < 40; ++round) {
            scalars::value_and_grad(fast, inputs, slopes);
            for (std::size_t k = 0; k < horizon; ++k) inputs[k] -= 0.3 * slopes[k];
        }
        const double force = force_for(state, inputs[0]);
        std::shift_left(inputs.begin(), inputs.begin() + horizon, 1);
        const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
        total_time += taken.count(), worst_time = std::max(worst_time, taken.count());
        state = advanced(state, force);
    }

    const CompileReport report = fast.report();
    std::cout << report.replays << " replays and " << report.plain_calls << " calls on the tape\n"
              << "a step takes " << total_time / steps << " µs on average, and " << worst_time << " µs at worst\n"
              << "final place " << state[0] << ", final angle " << std::abs(state[2]) << '\n';
    return std::abs(state[0]) < 0.02 && std::abs(state[2]) < 0.01 ? 0 : 1;
}
