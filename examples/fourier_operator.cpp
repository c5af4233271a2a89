// A Fourier neural operator learns to solve Burgers' equation on a ring, from the velocity at the start to that at t =
// 0.5:
//
//     du/dt + u du/dx = viscosity * d²u/dx²
//
// The data are exact solutions, which `odeint` confirms. The network learns on 64 points. Its weights
// belong to frequencies and not to points, so it is also tested on 256. It draws its result in fourier_operator.svg.
#include <cstdio>
#include <numbers>
#include <spool/fft.hpp>
#include <spool/solvers.hpp>
#include <spool/spool.hpp>

#include "plot.hpp"

using namespace spool;

namespace {

constexpr double viscosity = 0.02, duration = 0.5;
constexpr std::int64_t points = 256, coarseness = 4, modes = 12, width = 16;

Tensor wave_numbers() { return 2 * std::numbers::pi * fft::rfftfreq(points, 1.0 / points, DType::f64); }

/// Sums of five random waves, as [count, points].
Tensor random_starts(std::int64_t count) {
    const fft::Complex waves{randn({count, 5}, DType::f64), randn({count, 5}, DType::f64)};
    const fft::Complex spectrum = (0.15 * waves / arange(1, 6)).map([](const Tensor& x) { return pad(x, {1, 0}); });
    return fft::irfft(spectrum, {.n = points, .norm = fft::Norm::forward});
}

/// In a spectrum, a derivative is a product with `i k`.
Tensor simulate(const Tensor& starts) {
    const Tensor k = wave_numbers();
    const auto field = [&](const Tensor& /*time*/, const Tensor& u) {
        return fft::irfft(-times_i(fft::rfft(u * u / 2) * k) - fft::rfft(u) * (viscosity * k * k));
    };
    return solvers::odeint(field, starts, tensor({0.0, duration}), {.rtol = 1e-6, .atol = 1e-8})[1];
}

/// Cole and Hopf's substitution, u = -2 viscosity * (log heat)', turns the equation into that of heat.
Tensor exact_solution(const Tensor& starts) {
    const Tensor k = wave_numbers();
    const Tensor potential = fft::irfft(-times_i(fft::rfft(starts)) / maximum(k, 1));
    const fft::Complex heat = fft::rfft(exp(-potential / (2 * viscosity))) * exp(-viscosity * duration * k * k);
    return -2 * viscosity * fft::irfft(times_i(heat * k)) / fft::irfft(heat);
}

/// Mixes the channels of [batch, points, width] at each point, and again at each of the lowest frequencies.
struct FourierLayer : nn::Layer {
    Parameter real{randn({modes, width, width}) / (2 * width)}, imag{randn({modes, width, width}) / (2 * width)};
    nn::Linear local{width, width};

    void members(nn::Members& add) override {
        add("real", real);
        add("imag", imag);
        add("local", local);
    }

    Tensor forward(const Tensor& x) override {
        const fft::Complex low = fft::rfft(transpose(x, 0, 1), {.dim = 0})[indexing::Slice(0, modes)];
        const Tensor global = fft::irfft(matmul(low, {real, imag}), {.n = x.size(1), .dim = 0});
        return gelu(local(x) + transpose(global, 0, 1));
    }
};

Tensor relative_errors(const Tensor& actual, const Tensor& expected) {
    return vector_norm(actual - expected, 2, -1) / vector_norm(expected, 2, -1);
}

Tensor coarse(const Tensor& u) { return slice(u, -1, 0, points, coarseness); }

}  // namespace

int main() {
    manual_seed(1);
    constexpr std::int64_t samples = 400, held_out = 40, batch = 20, epochs = 100;
    const Tensor starts = random_starts(samples + held_out), ends = exact_solution(starts);
    const double solver_error = amax(relative_errors(simulate(narrow(starts, 0, 0, 4)), narrow(ends, 0, 0, 4))).item();
    std::printf("odeint and the exact solution differ by %.0e\n", solver_error);
    const std::vector<Tensor> inputs = split(starts.to(DType::f32), {samples, held_out}),
                              targets = split(ends.to(DType::f32), {samples, held_out});

    nn::Sequential net{nn::Linear(1, width), FourierLayer(), FourierLayer(),
                       FourierLayer(),       FourierLayer(), nn::Linear(width, 1)};
    const auto predict = [&](const Tensor& u) { return squeeze(net(unsqueeze(u, -1)), -1); };
    optim::AdamW optimizer(net.parameters());
    std::vector<double> history;
    for (std::int64_t epoch = 0; epoch < epochs; ++epoch) {
        optimizer.set_lr(5e-3 * (1 + std::cos(std::numbers::pi * static_cast<double>(epoch) / epochs)));
        for (const Tensor& rows : split(randperm(samples), batch)) {
            mean(relative_errors(predict(coarse(inputs[0][rows])), coarse(targets[0][rows]))).backward();
            optimizer.step();
            optimizer.zero_grad();
        }
        const NoGrad no_grad;
        history.push_back(mean(relative_errors(predict(coarse(inputs[1])), coarse(targets[1]))).item());
    }

    const NoGrad no_grad;
    const Tensor predicted = predict(inputs[1]), errors = relative_errors(predicted, targets[1]);
    const Tensor x = arange(points) / points, worst = argmax(errors);
    const auto& colours = plot::colours;
    plot::save("fourier_operator.svg", {{"Velocity in the worst of 40 new cases",
                                         "x",
                                         {{"start", colours[3], x, inputs[1][worst]},
                                          {"exact end", colours[0], x, targets[1][worst]},
                                          {"network", colours[1], coarse(x), coarse(predicted[worst]), true}}},
                                        {"Mean relative error on new cases, as log10",
                                         "epoch",
                                         {{"", colours[0], arange(1, epochs + 1), log10(tensor(history))}}}});
    std::printf("relative error on new cases, at 64 points:  %.4f\n", history.back());
    std::printf("relative error on new cases, at 256 points: %.4f\n", mean(errors).item());
    return solver_error < 1e-5 && history.back() < 0.01 && mean(errors).item() < 0.01 ? 0 : 1;
}
