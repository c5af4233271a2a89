// Fits the three rates of Robertson's reactions to noisy concentrations, by differentiating through a stiff solver:
//
//     A -> B        2 B -> B + C        B + C -> A + C
//
// The rates span nine decades, so an explicit method would need millions of steps. The measurements are simulated, so
// the program can check the fit against the truth. It draws its result in reaction_rates.svg.
#include <cstdio>
#include <spool/solvers.hpp>
#include <spool/spool.hpp>

#include "plot.hpp"

using namespace spool;

namespace {

constexpr double noise = 0.02;  // Each measurement is off by about 2%.

/// The concentrations of A, B and C at each of `times`, from pure A at the time 0.
Tensor concentrations(const Tensor& rates, const Tensor& times) {
    const Tensor changes = tensor({{-1.0, 1.0, 0.0}, {0.0, -1.0, 1.0}, {1.0, -1.0, 0.0}});  // A row for each reaction.
    const auto field = [=](const Tensor& /*time*/, const Tensor& y) {
        return matmul(rates * stack({y[0], y[1] * y[1], y[1] * y[2]}), changes);
    };
    const solvers::OdeOptions options{.method = solvers::Method::stiff, .rtol = 1e-6, .atol = 1e-12};
    return slice(solvers::odeint(field, tensor({1.0, 0.0, 0.0}), pad(times, {1, 0}), options), 0, 1);
}

}  // namespace

int main() {
    manual_seed(1);
    const Tensor truth = tensor({0.04, 3e7, 1e4}), guess = tensor({0.3, 1e6, 1e3});
    const Tensor decades = linspace(-3, 5, 25, DType::f64), times = pow(10, decades);
    const Tensor measured = concentrations(truth, times) * exp(noise * randn({25, 3}, DType::f64));

    // In logarithms, the rates stay positive, and the scarce B counts as much as the others.
    const auto residuals = [&](const Tensor& log_rates) {
        return flatten(log(concentrations(exp(log_rates), times) / measured));
    };
    const Tensor fit = solvers::least_squares(residuals, log(guess), {.tolerance = 1e-6});
    const Tensor j = jacobian(residuals, fit), errors = noise * sqrt(diagonal(inv(matmul(transpose(j), j))));
    std::puts("    guess     fitted               true");
    for (int i = 0; i < 3; ++i)
        std::printf("%9.3g  %9.4g +- %.1f%%  %9.3g\n", guess.at({i}), exp(fit).at({i}), 100 * errors.at({i}),
                    truth.at({i}));

    const Tensor fine = linspace(-3, 5, 200, DType::f64), scales = tensor({1.0, 1e4, 1.0});
    std::vector<plot::Panel> panels;
    for (const auto& [title, rates] :
         {std::pair("Measurements and the first guess", guess), std::pair("Measurements and the fit", exp(fit))}) {
        const Tensor curves = transpose(concentrations(rates, pow(10, fine)) * scales),
                     dots = transpose(measured * scales);
        plot::Panel& panel = panels.emplace_back(plot::Panel{title, "log10 of the time", {}});
        for (int i = 0; const char* name : {"A", "10,000 B", "C"}) {
            panel.series.push_back({name, plot::colours[i], fine, curves[i]});
            panel.series.push_back({"", plot::colours[i], decades, dots[i], true});
            ++i;
        }
    }
    plot::save("reaction_rates.svg", panels);

    std::printf("largest relative error %.4f\n", amax(abs(exp(fit) / truth - 1)).item());
    return all(abs(fit - log(truth)) < 3 * errors).item<bool>() ? 0 : 1;
}
