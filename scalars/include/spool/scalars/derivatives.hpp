// Gradients, Jacobians and Hessians of a function that takes a vector of numbers.
//
//     const auto polar = [](const auto& x) { return std::vector{x[0] * cos(x[1]), x[0] * sin(x[1])}; };
//     scalars::jacobian(polar, {2.0, 0.0});  // [[1, 0], [0, 2]]
#pragma once

#include <functional>
#include <spool/factories.hpp>
#include <spool/scalars/nested.hpp>
#include <spool/scalars/sparse_matrix.hpp>
#include <spool/scalars/tape.hpp>
#include <vector>

namespace spool::detail {

/// What a function of numbers returns: one of them, or a vector, an array or an Eigen vector.
template <class Number>
struct Outputs {
    Outputs(const Number& one) : numbers{one} {}
    Outputs(std::vector<Number> all) : numbers(std::move(all)), shape{numbers.size()} {}
    template <class Range>
        requires requires(const Range& range) { Number(*range.begin()); }
    Outputs(const Range& all) : Outputs(std::vector<Number>(all.begin(), all.end())) {}

    std::vector<Number> numbers;
    Shape shape;
};
using RealOutputs = Outputs<scalars::Real>;

void check_direction(std::size_t direction, std::size_t point);

}  // namespace spool::detail

namespace spool::scalars {

/// A function of numbers that returns one number, or a vector, an array or an Eigen vector of them.
using VectorFunction = std::function<detail::RealOutputs(std::vector<Real>&)>;
/// A function with one output that is written for one type of number, and that second derivatives take too.
using SecondOrderFunction = std::function<Dual<Real>(std::vector<Dual<Real>>&)>;

/// What `value_and_grad` gives, in the type of its point.
template <class Number>
struct ValueAndGradOf {
    Number value;              ///< The function's result.
    std::vector<Number> grad;  ///< Its derivative by each input.
};
/// What it gives for plain numbers.
using ValueAndGrad = ValueAndGradOf<double>;

/// What `value_grad_and_hvp` gives.
struct ValueGradAndHvp {
    double value;              ///< The function's result.
    std::vector<double> grad;  ///< Its derivative by each input.
    std::vector<double> hvp;   ///< Its Hessian times the direction.
};

/// The output and its gradient, for a function with one output.
template <class Function>
ValueAndGrad value_and_grad(Function&& function, const std::vector<double>& at) {
    Tape tape;
    std::vector<Real> x = tape.variables(at);
    const Real y = function(x);
    tape.backward(y);
    return {y.value(), tape.grads()};
}

/// The same inside a function that is being differentiated, at its own numbers. The results are differentiable in turn.
/// `function` must be generic, since it runs on `Nested<Number>`.
template <class Function, detail::Differentiable Number>
ValueAndGradOf<Number> value_and_grad(Function&& function, const std::vector<Number>& at) {
    detail::NestedTape<Number> tape(at);
    const Nested<Number> y = function(tape.inputs);
    return {y.value(), tape.gradient_of(y)};
}
template <class Function, detail::Differentiable Number>
ValueAndGradOf<Number> value_and_grad(Function&& function, std::initializer_list<Number> at) {
    return value_and_grad(function, std::vector<Number>(at));
}

/// An `f64` tensor with a row for each output. It calls the function once, and sweeps the tape for several outputs or
/// several inputs at a time, whichever are fewer.
Tensor jacobian(const VectorFunction& function, const std::vector<double>& at);

/// The same, with an entry wherever an output was computed from an input, even if that derivative is zero here. A row
/// costs only as much as the operations that lead to its output.
SparseMatrix sparse_jacobian(const VectorFunction& function, const std::vector<double>& at);

/// The output, its gradient, and the Hessian times `direction`, from one call of a generic function.
template <class Function>
ValueGradAndHvp value_grad_and_hvp(Function&& function, const std::vector<double>& at,
                                   const std::vector<double>& direction) {
    detail::check_direction(direction.size(), at.size());
    ValueGradAndHvp found{};
    if constexpr (std::invocable<Function&, std::vector<Nested<Dual<double>>>&>) {  // The slope of the gradient.
        std::vector<Dual<double>> moving(at.size());
        for (std::size_t i = 0; i < at.size(); ++i) moving[i] = {at[i], direction[i]};
        const auto [value, slopes] = value_and_grad(function, moving);
        found.value = value.value();
        found.grad.reserve(at.size());
        found.hvp.reserve(at.size());
        for (const Dual<double>& slope : slopes) {
            found.grad.push_back(slope.value());
            found.hvp.push_back(slope.tangent());
        }
    } else {  // The gradient of the slope, which takes about five times the entries.
        Tape tape;
        std::vector<Dual<Real>> moving(at.size());
        for (std::size_t i = 0; i < at.size(); ++i) moving[i] = {tape.variable(at[i]), direction[i]};
        const Dual<Real> y = function(moving);
        found.value = y.value().value();
        found.grad = (tape.backward(y.value()), tape.grads());
        found.hvp = (tape.backward(y.tangent()), tape.grads());
    }
    return found;
}

/// The Hessian times `direction` alone.
template <class Function>
std::vector<double> hvp(Function&& function, const std::vector<double>& at, const std::vector<double>& direction) {
    return value_grad_and_hvp(function, at, direction).hvp;
}

/// The second derivatives as an `f64` matrix, from one call for each input.
template <class Function>
Tensor hessian(Function&& function, const std::vector<double>& at) {
    std::vector<double> rows, unit(at.size());
    for (double& moves : unit) {
        moves = 1;
        const std::vector<double> row = hvp(function, at, unit);
        rows.insert(rows.end(), row.begin(), row.end());
        moves = 0;
    }
    return tensor(rows, {at.size(), at.size()});
}

/// The same from one call of a generic function, with an entry wherever two inputs meet in more than a sum.
template <class Function>
SparseMatrix sparse_hessian(Function&& function, const std::vector<double>& at) {
    return sparse_jacobian([&](const std::vector<Real>& x) { return value_and_grad(function, x).grad; }, at);
}

}  // namespace spool::scalars
