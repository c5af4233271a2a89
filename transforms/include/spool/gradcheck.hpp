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

struct GradcheckOptions {
    int order = 1;  ///< 2 checks the second derivatives too.
    double step = 1e-5;
    /// An element passes within `atol`, or within `rtol` of the numerical value.
    double atol = 1e-5;
    double rtol = 1e-3;
};

struct GradientComparison {
    double analytical = 0;
    double numerical = 0;
    double absolute_error = 0;
    double relative_error = 0;
    bool passed = true;  ///< Never for a value that is not finite.
};

GradientComparison compare_gradients(double analytical, double numerical, const GradcheckOptions& options = {});

struct GradcheckElement : GradientComparison {
    int order = 1;
    std::size_t input = 0;
    std::string name;          ///< "input 0", or a parameter's path.
    std::int64_t element = 0;  ///< In row-major order.
    /// Which element of the output was differentiated: at order 2, of the first derivatives end to end.
    std::int64_t output_element = 0;
    /// Whether this is a forward rule's tangent, along all elements at once, against the backward rule's.
    bool forward = false;
};

struct GradcheckReport {
    bool passed = true;
    std::int64_t checked = 0;  ///< Entries of the Jacobian.
    std::int64_t failed = 0;
    /// The entry that is farthest from passing, or nearest to failing.
    GradcheckElement worst;
    /// Whether `f32` rounding alone could explain each failure. The check then says nothing: repeat it in `f64`.
    bool too_coarse = false;
};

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
