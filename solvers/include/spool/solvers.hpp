// Differential equations, roots and curve fits. Gradients reach whatever the given function captures.
//
//     const Tensor path = solvers::odeint([=](const Tensor& t, const Tensor& y) { return -rate * y; }, start, times);
//     const Tensor root = solvers::find_root([=](const Tensor& x) { return x * x - a; }, guess);
#pragma once

#include <cmath>
#include <spool/functional.hpp>

namespace spool::solvers {

/// `dy/dt`, in the shape of `y`. The time is a scalar of the type of `y`.
using Field = std::function<Tensor(const Tensor& time, const Tensor& y)>;

/// How `odeint` takes a step.
enum class Method : std::uint8_t {
    dopri5,  ///< Dormand and Prince's method of order 5. It interpolates, so more times cost no more steps.
    rk4,     ///< The classical Runge-Kutta method. Without `step_size`, it takes one step from each time to the next.
    stiff,   ///< Hairer and Wanner's RODAS, of order 4. Each step inverts a matrix with a row for each element of `y`.
};

/// The options of `odeint`.
struct OdeOptions {
    Method method = Method::dopri5;     ///< The kind of step.
    double rtol = 1e-7;                 ///< A step's error may be `atol + rtol * abs(y)`, as a root mean square.
    double atol = 1e-9;                 ///< See `rtol`.
    std::int64_t max_steps = 1000000;   ///< More are an error. Rejected ones count.
    std::optional<double> step_size{};  ///< Takes even steps of at most this size, and controls no error.
    double max_step_size = HUGE_VAL;    ///< Keeps adaptive steps from missing a pulse.
    /// So many steps stay on the tape. Later ones run again in the backward pass, on the terms of `recompute`.
    std::int64_t taped_steps = 1000;
};

/// The solution at each of `times`, along a new first dimension. They rise or fall strictly, and `start` belongs to the
/// first. Derivatives, of any order, are those of the steps taken. There are none by the times.
Tensor odeint(const Field& field, const Tensor& start, const Tensor& times, const OdeOptions& options = {});

/// The options of `find_root` and `least_squares`.
struct RootOptions {
    std::optional<double> tolerance{};  ///< Of the last step, relative to `x`. By default 2e-12, or 6e-6 in `f32`.
    std::int64_t max_steps = 200;       ///< More are an error.
    int order = 3;  ///< The highest derivative that may be taken. Each costs a call of the function.
};

/// An `x` at which `function` is zero, by damped Newton steps from `guess`. The function gives as many elements as it
/// takes. Derivatives follow from the implicit function theorem. Throws if the search does not converge.
Tensor find_root(const UnaryFunction& function, const Tensor& guess, const RootOptions& options = {});

/// An `x` at which the sum of the squared `residuals` is least, by Levenberg-Marquardt steps, on the same terms.
Tensor least_squares(const UnaryFunction& residuals, const Tensor& guess, const RootOptions& options = {});

}  // namespace spool::solvers
