// Times the gradient of a small neural ODE, for bench/neural_ode.py, which writes the file.
//
//     spool_neural_ode FILE RTOL ATOL SECONDS    prints microseconds, calls of the field, the loss, the gradient's norm
//     spool_neural_ode FILE STEPS                takes that many fixed steps, and prints the peak memory in MB
#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <spool/spool.hpp>

#include "resident.hpp"

using namespace spool;

int main(int argc, char** argv) {
    if (argc != 3 && argc != 5)
        return std::fputs("usage: spool_neural_ode FILE (RTOL ATOL SECONDS | STEPS)\n", stderr), 2;
    set_num_threads(1);
    const NamedTensors file = io::load_npz(argv[1]);
    std::vector<Tensor> w;
    for (const char* name : {"w1", "b1", "w2", "b2", "w3", "b3"}) w.push_back(variable(file.at(name)));
    const Tensor times = file.at("times");

    std::int64_t calls = 0;
    const auto field = [&](const Tensor& /*time*/, const Tensor& y) {
        ++calls;
        return linear(tanh(linear(tanh(linear(y, w[0], w[1])), w[2], w[3])), w[4], w[5]);
    };
    Tensor loss;
    const auto gradient = [&](const solvers::OdeOptions& options) {
        calls = 0;
        loss = mean(square(solvers::odeint(field, file.at("start"), times, options)));
        for (const Tensor& weight : w) weight.zero_grad();
        loss.backward();
    };

    if (argc == 3) {
        gradient({.step_size = times.at({-1}) / std::atof(argv[2])});
        return std::printf("%.1f\n", static_cast<double>(workloads::peak_resident_bytes()) / 1e6), 0;
    }
    const solvers::OdeOptions options{.rtol = std::atof(argv[2]), .atol = std::atof(argv[3])};
    double squares = 0;
    gradient(options);
    for (const Tensor& weight : w) squares += sum(square(weight.grad())).item();
    std::vector<double> seconds;
    for (double spent = 0; spent < std::atof(argv[4]) || seconds.size() < 3; spent += seconds.back()) {
        const auto start = std::chrono::steady_clock::now();
        gradient(options);
        seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    }
    std::ranges::sort(seconds);
    std::printf("%.1f %lld %.9g %.9g\n", seconds[seconds.size() / 2] * 1e6, static_cast<long long>(calls), loss.item(),
                std::sqrt(squares));
}
