// Gradients, Jacobians and Hessians of a function that takes a vector of numbers.
//
//     const auto polar = [](const auto& x) { return std::vector{x[0] * cos(x[1]), x[0] * sin(x[1])}; };
//     scalars::jacobian(polar, {2.0, 0.0});  // [[1, 0], [0, 2]]
#pragma once

#include <functional>
#include <spool/scalars/dual.hpp>
#include <spool/scalars/sparse_matrix.hpp>
#include <spool/scalars/tape.hpp>
#include <spool/tensor.hpp>
#include <vector>

namespace spool::detail {

/// What a function of numbers returns: one of them, or a vector, an array or an Eigen vector.
struct RealOutputs {
    RealOutputs(const scalars::Real& one) : numbers{one} {}
    RealOutputs(std::vector<scalars::Real> all) : numbers(std::move(all)), shape{numbers.size()} {}
    template <class Range>
        requires requires(const Range& range) { scalars::Real(*range.begin()); }
    RealOutputs(const Range& all) : RealOutputs(std::vector<scalars::Real>(all.begin(), all.end())) {}

    std::vector<scalars::Real> numbers;
    Shape shape;
};

}  // namespace spool::detail

namespace spool::scalars {

/// A function of numbers that returns one number, or a vector, an array or an Eigen vector of them.
using VectorFunction = std::function<detail::RealOutputs(std::vector<Real>&)>;
/// A generic function with one output, as second derivatives call it.
using SecondOrderFunction = std::function<Dual<Real>(std::vector<Dual<Real>>&)>;

/// What `value_and_grad` gives.
struct ValueAndGrad {
    double value;              ///< The function's result.
    std::vector<double> grad;  ///< Its derivative by each input.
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

/// An `f64` tensor with a row for each output. It calls the function once, and sweeps the tape for each output or for
/// each input, whichever are fewer.
Tensor jacobian(const VectorFunction& function, const std::vector<double>& at);

/// The same, with an entry wherever an output was computed from an input, even if that derivative is zero here. A row
/// costs only as much as the operations that lead to its output.
SparseMatrix sparse_jacobian(const VectorFunction& function, const std::vector<double>& at);

/// The Hessian times `direction`, from one call.
std::vector<double> hvp(const SecondOrderFunction& function, const std::vector<double>& at,
                        const std::vector<double>& direction);

/// The second derivatives as an `f64` matrix, from one call for each input.
Tensor hessian(const SecondOrderFunction& function, const std::vector<double>& at);

}  // namespace spool::scalars
