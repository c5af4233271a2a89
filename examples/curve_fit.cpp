// Fits a damped wave to noisy samples by Levenberg-Marquardt, and reports how well the data fix each parameter.
// The model is written once, and `jacobian` supplies its derivatives.
#include <cmath>
#include <cstdio>
#include <spool/ops.hpp>

using namespace spool;

namespace {

constexpr const char* names[] = {"amplitude", "decay", "frequency", "offset"};

Tensor wave(const Tensor& parameters, const Tensor& time) {
    const std::vector<Tensor> p = unbind(parameters);
    return p[0] * exp(-p[1] * time) * cos(p[2] * time) + p[3];
}

double sum_of_squares(const Tensor& x) { return dot(x, x).item(); }

/// Each step solves (JᵀJ + damping · diag(JᵀJ)) step = Jᵀr. Little damping gives the Gauss-Newton step, and much
/// damping a short step downhill.
Tensor minimize(const UnaryFunction& residuals, Tensor parameters) {
    const Tensor identity = eye(parameters.numel(), DType::f64);
    double damping = 1e-2;
    for (int iteration = 0; iteration < 100; ++iteration) {
        const Tensor r = residuals(parameters);
        const Tensor j = jacobian(residuals, parameters);
        const Tensor curvature = matmul(transpose(j), j);
        const Tensor step = solve(curvature + damping * curvature * identity, matmul(r, j));
        if (sum_of_squares(step) < 1e-16) break;

        const bool improves = sum_of_squares(residuals(parameters - step)) < sum_of_squares(r);
        if (improves) parameters -= step;
        damping *= improves ? 0.3 : 4;
    }
    return parameters;
}

/// The covariance of the fit is (JᵀJ)⁻¹ times the variance of the noise, which the residuals estimate.
Tensor standard_errors(const UnaryFunction& residuals, const Tensor& parameters) {
    const Tensor r = residuals(parameters);
    const Tensor j = jacobian(residuals, parameters);
    const double variance = sum_of_squares(r) / static_cast<double>(r.numel() - parameters.numel());
    return sqrt(diagonal(inv(matmul(transpose(j), j))) * variance);
}

}  // namespace

int main() {
    manual_seed(1);
    const Tensor truth = tensor({2.0, 0.4, 3.0, 0.5});
    const Tensor time = linspace(0, 6, 120, DType::f64);
    const Tensor samples = wave(truth, time) + 0.05 * randn_like(time);

    const auto residuals = [&](const Tensor& parameters) { return wave(parameters, time) - samples; };
    const Tensor fit = minimize(residuals, tensor({1.0, 1.0, 2.5, 0.0}));
    const Tensor errors = standard_errors(residuals, fit);

    bool recovered = true;
    for (int i = 0; i < fit.numel(); ++i) {
        std::printf("%-10s %.4f +- %.4f   (true value %.1f)\n", names[i], fit.at({i}), errors.at({i}), truth.at({i}));
        recovered = recovered && std::abs(fit.at({i}) - truth.at({i})) <= 3 * errors.at({i});
    }
    std::puts(recovered ? "Each true value is within three standard errors." : "The fit missed a true value.");
    return recovered ? 0 : 1;
}
