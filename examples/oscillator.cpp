// A physics-informed network solves u'' + 0.4u' + 4u = 0, with u(0) = 1 and u'(0) = 0, on [0, 5]. It sees no solution:
// its loss is how far its own derivatives miss the equation.
#include <cmath>
#include <iostream>
#include <spool/spool.hpp>

using namespace spool;

namespace {

Tensor exact(const Tensor& t) {
    const double frequency = std::sqrt(4 - 0.2 * 0.2);
    return exp(-0.2 * t) * (cos(frequency * t) + 0.2 / frequency * sin(frequency * t));
}

/// Each `u` depends on its own `t` alone, so the gradient of their sum holds every slope.
Tensor slope(const Tensor& u, const Tensor& t) { return grad(sum(u), t, {.create_graph = true}); }

}  // namespace

int main() {
    manual_seed(0);
    nn::Sequential net{nn::Linear(1, 32), nn::Tanh(), nn::Linear(32, 32), nn::Tanh(), nn::Linear(32, 1)};
    net.to(DType::f64);
    const auto solution = [&](const Tensor& t) { return net(t - 2.5); };

    const Tensor t = variable(unsqueeze(linspace(0, 5, 128, DType::f64), 1));
    const auto loss = [&] {
        const Tensor u = solution(t);
        const Tensor velocity = slope(u, t);
        const Tensor residual = slope(velocity, t) + 0.4 * velocity + 4 * u;
        return mean(square(residual)) + sum(square(select(u, 0, 0) - 1) + square(select(velocity, 0, 0)));
    };

    // Adam finds the valley, and L-BFGS its floor.
    optim::Adam adam(net.parameters(), {.lr = 5e-3});
    for (int step = 0; step < 2000; ++step) adam.step(loss);
    std::cout << "loss after Adam " << loss().item() << '\n';

    optim::LBFGS lbfgs(net.parameters(), {.max_iter = 2000, .tolerance_grad = 1e-12, .tolerance_change = 1e-16});
    lbfgs.step(loss);
    std::cout << "loss after L-BFGS " << loss().item() << '\n';

    const Tensor everywhere = unsqueeze(linspace(0, 5, 5001, DType::f64), 1);
    std::cout << "largest error " << amax(abs(solution(everywhere) - exact(everywhere))).item() << '\n';
}
