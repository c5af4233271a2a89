// Fits the Lotka-Volterra equations to noisy counts of prey and predators, by differentiating through a Runge-Kutta
// solver. The four rates and the two starting populations are learned:
//
//     d prey / dt      = prey * (birth - predation * predators)
//     d predators / dt = predators * (conversion * prey - death)
//
// The counts are simulated, so the last line can give the largest relative error of the six constants.
#include <cstdint>
#include <iomanip>
#include <iostream>
#include <spool/spool.hpp>
#include <string>
#include <vector>

using namespace spool;

namespace {

constexpr std::int64_t observations = 121;
constexpr double interval = 0.125;  // Years between two counts.
constexpr double noise = 0.05;      // Each count is off by about 5%.

/// Returns the logarithms of both populations, a row for each count. In logarithms, none can turn negative.
Tensor simulate(const Tensor& constants) {
    const std::vector<Tensor> c = unbind(constants, 0);
    const Tensor alone = stack({c[0], -c[3]});    // How each species grows without the other.
    const Tensor meeting = stack({-c[1], c[2]});  // What one of the other species adds to that.
    const auto slope = [=](const Tensor& /*time*/, const Tensor& y) { return alone + meeting * flip(exp(y), 0); };
    const Tensor times = arange(observations, DType::f64) * interval;
    return solvers::odeint(slope, log(stack({c[4], c[5]})), times, {.method = solvers::Method::rk4});
}

}  // namespace

int main() {
    manual_seed(1);
    const std::vector<std::string> names{"birth", "predation", "conversion", "death", "first prey", "first predators"};
    const Tensor truth = tensor({1.1, 0.4, 0.2, 0.7, 6.0, 1.5});  // Doubles give f64, which suits a line search.
    const Tensor clean = simulate(truth);
    const Tensor observed = clean + noise * randn_like(clean);

    // Learning logarithms keeps each constant positive, and gives all of them one scale. Each starts at 1.
    const Parameter log_constants(zeros_like(truth));
    const auto loss = [&] { return mse_loss(simulate(exp(log_constants)), observed); };
    std::cout << std::fixed << std::setprecision(3) << "residual before " << sqrt(loss()).item() << '\n';

    // Few unknowns and a smooth loss suit L-BFGS. Its one step calls the loss, and backward, as often as it needs.
    optim::LBFGS({log_constants}, {.max_iter = 200}).step(loss);
    std::cout << "residual after  " << sqrt(loss()).item() << ", with noise of " << noise << '\n';

    const Tensor fitted = exp(log_constants).detach();
    std::cout << "\nconstant           true  fitted\n";
    for (std::int64_t i = 0; i < truth.numel(); ++i) {
        std::cout << std::left << std::setw(15) << names[i] << std::right << std::setw(8) << truth.at({i})
                  << std::setw(8) << fitted.at({i}) << '\n';
    }
    std::cout << "\nlargest relative error " << amax(abs(fitted / truth - 1)).item() << '\n';
}
