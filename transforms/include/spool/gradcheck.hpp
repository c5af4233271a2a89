// Checks derivatives against central differences.
//
//     const GradcheckReport report = gradcheck([](const std::vector<Tensor>& in) { return my_op(in[0]); }, {x});
//     if (!report.passed) std::cerr << report;
#pragma once

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <spool/functional.hpp>
#include <spool/registry.hpp>
#include <spool/tensor.hpp>
#include <string>
#include <vector>

namespace spool {

/// The options of `gradcheck`.
struct GradcheckOptions {
    int order = 1;       ///< 2 checks the second derivatives too.
    double step = 1e-5;  ///< How far an input moves to either side.
    /// An element passes within this distance of the numerical value.
    double atol = 1e-5;
    double rtol = 1e-3;  ///< An element also passes within this share of the numerical value.
};

/// One derivative, computed in two ways.
struct GradientComparison {
    double analytical = 0;      ///< From the op's own rule.
    double numerical = 0;       ///< From central differences.
    double absolute_error = 0;  ///< The distance between them.
    double relative_error = 0;  ///< The same as a share of the numerical value.
    bool passed = true;         ///< Never for a value that is not finite.
};

/// Judges one pair by the tolerances.
GradientComparison compare_gradients(double analytical, double numerical, const GradcheckOptions& options = {});

/// One entry of a Jacobian, and where it lies.
struct GradcheckElement : GradientComparison {
    int order = 1;             ///< 1 for a first derivative, 2 for a second.
    std::size_t input = 0;     ///< Its position among the inputs.
    std::string name;          ///< "input 0", or a parameter's path.
    std::int64_t element = 0;  ///< In row-major order.
    /// Which element of the output was differentiated: at order 2, of the first derivatives end to end.
    std::int64_t output_element = 0;
    /// Whether this is a forward rule's tangent, along all elements at once, against the backward rule's.
    bool forward = false;
};

/// What `gradcheck` found.
struct GradcheckReport {
    bool passed = true;        ///< Whether every entry did.
    std::int64_t checked = 0;  ///< Entries of the Jacobian.
    std::int64_t failed = 0;   ///< Those outside the tolerances.
    /// The entry that is farthest from passing, or nearest to failing.
    GradcheckElement worst;
    /// Whether `f32` rounding alone could explain each failure. The check then says nothing: repeat it in `f64`.
    bool too_coarse = false;
};

/// Prints the verdict and the worst entry.
std::ostream& operator<<(std::ostream& out, const GradcheckReport& report);

/// Compares the whole Jacobian for each floating input, at two calls of `function` for each input element and one
/// backward pass for each output element. Then it checks forward mode, if each op has it. Each call gets the same
/// random numbers, and leaves buffers as they were.
GradcheckReport gradcheck(const TensorFunction& function, const std::vector<Tensor>& inputs,
                          const GradcheckOptions& options = {});

/// The same over the trainable parameters. Their values and gradients stay as they were, also if `loss` throws.
GradcheckReport gradcheck(const std::function<Tensor()>& loss, const ParameterRegistry& parameters,
                          const GradcheckOptions& options = {});

/// The central difference of a function with one output element, along one row-major element of one input.
double numerical_gradient(const TensorFunction& function, const std::vector<Tensor>& inputs, std::size_t input,
                          std::int64_t element, double step = 1e-5);

}  // namespace spool
