// Fits a damped wave to noisy samples by Levenberg-Marquardt, and reports how well the data fix each parameter.
// The model is written once, and Spool supplies its derivatives. First it checks itself on a problem of NIST's.
#include <cmath>
#include <cstdio>
#include <spool/ops.hpp>
#include <spool/solvers.hpp>

using namespace spool;

namespace {

constexpr const char* names[] = {"amplitude", "decay", "frequency", "offset"};

Tensor wave(const Tensor& parameters, const Tensor& time) {
    const std::vector<Tensor> p = unbind(parameters);
    return p[0] * exp(-p[1] * time) * cos(p[2] * time) + p[3];
}

double sum_of_squares(const Tensor& x) { return dot(x, x).item(); }

/// The covariance of the fit is (JᵀJ)⁻¹ times the variance of the noise, which the residuals estimate.
Tensor standard_errors(const UnaryFunction& residuals, const Tensor& parameters) {
    const Tensor r = residuals(parameters);
    const Tensor j = jacobian(residuals, parameters);
    const double variance = sum_of_squares(r) / static_cast<double>(r.numel() - parameters.numel());
    return sqrt(diagonal(inv(matmul(transpose(j), j))) * variance);
}

/// Misra1a of NIST's Statistical Reference Datasets: D. Misra's 1978 measurements of adsorbed volume against pressure.
bool matches_certified_values() {
    const Tensor pressure =
        tensor({77.6, 114.9, 141.1, 190.8, 239.9, 289.0, 332.8, 378.4, 434.8, 477.3, 536.8, 593.1, 689.1, 760.0});
    const Tensor volume =
        tensor({10.07, 14.73, 17.94, 23.93, 29.61, 35.18, 40.02, 44.82, 50.76, 55.05, 61.01, 66.40, 75.47, 81.78});
    const Tensor certified =
        tensor({2.3894212918e2, 5.5015643181e-4, 2.7070075241, 7.2668688436e-6});  // Then their errors.
    const auto residuals = [&](const Tensor& b) {
        return select(b, 0, 0) * -expm1(-select(b, 0, 1) * pressure) - volume;
    };
    double worst = 0;
    for (const Tensor& start : {tensor({500.0, 1e-4}), tensor({250.0, 5e-4})}) {
        const Tensor fit = solvers::least_squares(residuals, start);
        worst = std::max(worst, amax(abs(cat({fit, standard_errors(residuals, fit)}) / certified - 1)).item());
    }
    std::printf("Misra1a, from both of NIST's starts: within %.0e of the certified values and errors.\n", worst);
    return worst < 1e-7;
}

}  // namespace

int main() {
    if (!matches_certified_values()) return 1;
    manual_seed(1);
    const Tensor truth = tensor({2.0, 0.4, 3.0, 0.5});
    const Tensor time = linspace(0, 6, 120, DType::f64);
    const Tensor samples = wave(truth, time) + 0.05 * randn_like(time);

    const auto residuals = [&](const Tensor& parameters) { return wave(parameters, time) - samples; };
    const Tensor fit = solvers::least_squares(residuals, tensor({1.0, 1.0, 2.5, 0.0}));
    const Tensor errors = standard_errors(residuals, fit);

    bool recovered = true;
    for (int i = 0; i < fit.numel(); ++i) {
        std::printf("%-10s %.4f +- %.4f   (true value %.1f)\n", names[i], fit.at({i}), errors.at({i}), truth.at({i}));
        recovered = recovered && std::abs(fit.at({i}) - truth.at({i})) <= 3 * errors.at({i});
    }
    std::puts(recovered ? "Each true value is within three standard errors." : "The fit missed a true value.");
    return recovered ? 0 : 1;
}
