// A network as the right side of an ODE, fitted to a damped pendulum's paths by damped Gauss-Newton steps.
#include <iostream>
#include <spool/spool.hpp>

using namespace spool;

namespace {

/// The states after each of ten Runge-Kutta steps, from starts of [paths, 2].
Tensor integrate(const UnaryFunction& slope, const Tensor& starts) {
    const auto field = [=](const Tensor& /*time*/, const Tensor& state) { return slope(state); };
    return slice(solvers::odeint(field, starts, linspace(0, 2, 11, DType::f64), {.method = solvers::Method::rk4}), 0,
                 1);
}

Tensor pendulum(const Tensor& state) {
    const std::vector<Tensor> parts = unbind(state, 1);
    return stack({parts[1], -sin(parts[0]) - 0.1 * parts[1]}, 1);
}

}  // namespace

int main() {
    manual_seed(0);
    nn::Sequential net{nn::Linear(2, 12), nn::Tanh(), nn::Linear(12, 2)};
    net.to(DType::f64);
    const ParameterRegistry parameters = net.parameters();
    const auto errors_from = [&](const Tensor& starts) {
        return flatten(integrate([&](const Tensor& state) { return net(state); }, starts) -
                       integrate(pendulum, starts));
    };

    const Tensor starts = uniform({32, 2}, -1.5, 1.5, DType::f64);
    const auto residuals = [&](const Tensor& weights) {
        return nn::functional_call(net, nn::split_flat(parameters, weights), [&] { return errors_from(starts); });
    };
    Tensor weights = parameters.to_flat();
    double damping = 1;
    for (int iteration = 0; iteration < 200; ++iteration) {
        const Tensor r = residuals(weights), j = jacobian(residuals, weights);
        const Tensor normal_matrix = matmul(transpose(j), j) + damping * eye(weights.numel());
        const Tensor tried = weights - solve(normal_matrix, matmul(r, j));
        const bool is_better = vector_norm(residuals(tried)).item() < vector_norm(r).item();
        if (is_better) weights = tried;
        damping *= is_better ? 0.3 : 4;
    }
    parameters.from_flat(weights);

    const double error = amax(abs(errors_from(uniform({16, 2}, -1, 1, DType::f64)))).item();
    std::cout << "neural ODE: off by at most " << error << " on new paths\n";
    return error < 1e-3 ? 0 : 1;
}
