#include <numeric>
#include <ostream>
#include <spool/gradcheck.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/math.hpp>

#include "evaluation.hpp"

namespace spool {

using namespace detail;

namespace {

/// Moves one element by about `step`, and returns the value that it really took.
double nudge(Tensor& x, std::int64_t element, double step) {
    return visit_float(x.dtype(), [&]<class T>(T) {
        T& value = x.mutable_data<T>()[static_cast<std::size_t>(element)];
        return static_cast<double>(value = static_cast<T>(value + step));
    });
}

Tensor call(const TensorFunction& function, const Tensors& inputs) {
    const Replay replay;
    const GradMode recording(true);  // The function may take gradients itself.
    const Replace<bool> nested(nesting.differentiated, true);
    return function(inputs);
}

/// The central difference of each output element.
std::vector<double> differences(const TensorFunction& function, const Tensors& inputs, std::size_t input,
                                std::int64_t element, double step) {
    Tensors above = inputs;
    Tensors below = inputs;
    const double width = nudge(above[input], element, step) - nudge(below[input], element, -step);
    const Tensor high = call(function, above).detach().to(DType::f64);
    return ((high - call(function, below).detach()) / width).to_vector<double>();
}

Tensors as_variables(Tensors inputs) {
    for (Tensor& input : inputs) input = is_floating(input.dtype()) ? variable(input) : input;
    return inputs;
}

/// The gradients of all variables among `inputs`, end to end.
Tensor flat_gradient(const Tensor& output, Tensors inputs, GradOptions options) {
    std::erase_if(inputs, [](const Tensor& input) { return !input.requires_grad(); });
    options.materialize_grads = true;
    Tensors parts = grad(output, inputs, options);
    for (Tensor& part : parts) part = flatten(part);
    return cat(parts);
}

struct Checker {
    using Rows = std::vector<std::vector<double>>;

    void check(const TensorFunction& function, const Tensors& inputs, int order) {
        const Tensor output = flatten(call(function, inputs));
        const std::vector<double> values = output.to_vector<double>();
        Rows rows;
        for (std::int64_t k = 0; k < output.numel(); ++k)
            rows.push_back(flat_gradient(select(output, 0, k), inputs, {.retain_graph = true}).to_vector<double>());
        for (std::size_t i = 0, first = 0; i < inputs.size(); ++i) {
            if (!inputs[i].requires_grad() || inputs[i].empty()) continue;
            const bool coarse = inputs[i].dtype() == DType::f32 || output.dtype() == DType::f32;
            for (std::int64_t j = 0; j < inputs[i].numel(); ++j) {
                const std::vector<double> column = differences(function, inputs, i, j, options.step);
                for (std::int64_t k = 0; k < output.numel(); ++k) {
                    const double noise = coarse ? 8 * 0x1p-23 * std::max(1.0, std::abs(values[k])) / options.step : 0;
                    note({compare_gradients(rows[k][first + j], column[k], options), order, i, names[i], j, k}, noise);
                }
            }
            if (order == 1 && report.passed && output.requires_grad()) check_forward(function, inputs, i, rows, first);
            first += inputs[i].numel();
        }
    }

    /// Compares the tangent along input `i` with the rows, which have just passed, and have its entries from `first`
    /// on. A function without forward rules has none to check.
    void check_forward(const TensorFunction& function, const Tensors& inputs, std::size_t i, const Rows& rows,
                       std::size_t first) {
        Tensors directions(inputs.size());
        directions[i] = generic_seed(inputs[i]);
        const Replay replay;
        const auto result = try_forward(function, inputs, directions, true);
        if (!result) return;
        const std::vector<double> direction = directions[i].to_vector<double>();
        const std::vector<double> tangent = result->tangent.to_vector<double>();
        const bool coarse = inputs[i].dtype() == DType::f32 || result->tangent.dtype() == DType::f32;
        for (std::int64_t k = 0; k < std::ssize(rows); ++k) {
            const double expected = std::inner_product(direction.begin(), direction.end(), &rows[k][first], 0.0);
            const GradientComparison found = compare_gradients(tangent[k], expected, options);
            if (!found.passed) note({found, 1, i, names[i], 0, k, true}, coarse ? 1e-4 : 0);
        }
    }

    void note(GradcheckElement entry, double rounding_noise) {
        const double allowed = std::max(options.atol, options.rtol * std::abs(entry.numerical));
        const double ratio = entry.absolute_error == 0 ? 0 : entry.absolute_error / allowed;
        const double badness = std::isnan(ratio) ? INFINITY : ratio;
        if (!entry.passed) {
            // A step that f32 cannot even take gives 0 / 0.
            const bool explained =
                rounding_noise > 0 && std::isfinite(entry.analytical) && !(entry.absolute_error > rounding_noise);
            report.too_coarse = explained && (report.passed || report.too_coarse);
            report.passed = false;
            ++report.failed;
        }
        if (report.checked++ == 0 || badness > worst_badness) {
            report.worst = std::move(entry);
            worst_badness = badness;
        }
    }

    std::vector<std::string> names;
    GradcheckOptions options;
    GradcheckReport report{};
    double worst_badness = 0;
};

GradcheckReport check_named(const TensorFunction& function, const Tensors& values, std::vector<std::string> names,
                            const GradcheckOptions& options) {
    if (options.order != 1 && options.order != 2) fail("gradcheck: the order must be 1 or 2, not ", options.order);
    if (!(options.step > 0 && options.atol >= 0 && options.rtol >= 0)) {
        fail("gradcheck: needs a positive step and no negative tolerance: step ", options.step, ", atol ", options.atol,
             ", rtol ", options.rtol);
    }
    const GradMode recording(true);
    Tensors inputs = as_variables(values);
    if (std::ranges::none_of(inputs, &Tensor::requires_grad))
        fail<GraphError>("gradcheck: there is no floating input or trainable parameter");
    names.emplace_back("the output's gradient");
    Checker checker{std::move(names), options};
    checker.check(function, inputs, 1);
    if (options.order == 1 || !checker.report.passed) return checker.report;

    // The first derivative is a function of the inputs and of the output's gradient. Check that like any other.
    const Tensor output = call(function, inputs);
    if (!is_floating(output.dtype())) return checker.report;
    inputs.push_back(variable(reshape(cos(arange(output.numel(), output.dtype())), output.shape())));
    const auto first_derivative = [&function](const Tensors& extended) {
        const Tensors own(extended.begin(), extended.end() - 1);
        return flat_gradient(function(own), own, {.seeds = {extended.back()}, .create_graph = true});
    };
    checker.check(first_derivative, inputs, 2);
    return checker.report;
}

}  // namespace

GradientComparison compare_gradients(double analytical, double numerical, const GradcheckOptions& options) {
    const double error = std::abs(analytical - numerical);
    return {.analytical = analytical,
            .numerical = numerical,
            .absolute_error = error,
            .relative_error = error == 0 ? 0 : error / std::abs(numerical),
            .passed = std::isfinite(error) && error <= std::max(options.atol, options.rtol * std::abs(numerical))};
}

GradcheckReport gradcheck(const TensorFunction& function, const Tensors& inputs, const GradcheckOptions& options) {
    std::vector<std::string> names;
    for (std::size_t i = 0; i < inputs.size(); ++i) names.push_back(text("input ", i));
    return check_named(function, inputs, std::move(names), options);
}

GradcheckReport gradcheck(const std::function<Tensor()>& loss, const ParameterRegistry& parameters,
                          const GradcheckOptions& options) {
    const ParameterRegistry trainable = parameters.trainable();
    const auto function = [&](const Tensors& values) {
        const Substitution substitution(trainable, values);
        return loss();
    };
    return check_named(function, trainable.values(), trainable.names(), options);
}

double numerical_gradient(const TensorFunction& function, const Tensors& inputs, std::size_t input,
                          std::int64_t element, double step) {
    if (input >= inputs.size()) fail("numerical_gradient: there is no input ", input, ", only ", inputs.size());
    require_floating("numerical_gradient", inputs[input]);
    if (element < 0 || element >= inputs[input].numel()) {
        fail<ShapeError>("numerical_gradient: there is no element ", element, " in ", inputs[input].shape());
    }
    if (!(step > 0)) fail("numerical_gradient: the step must be positive, not ", step);
    const std::vector<double> column = differences(function, as_variables(inputs), input, element, step);
    if (column.size() != 1) fail<ShapeError>("numerical_gradient: needs one output element, not ", column.size());
    return column[0];
}

std::ostream& operator<<(std::ostream& out, const GradcheckReport& report) {
    if (report.passed) {
        out << "gradcheck passed: all " << report.checked << " entries agree";
    } else {
        out << "gradcheck failed: " << report.failed << " of " << report.checked << " entries differ";
    }
    if (report.checked == 0) return out << '\n';
    const GradcheckElement& worst = report.worst;
    const std::string way = worst.forward ? " in forward mode" : ", element " + std::to_string(worst.element);
    out << "\n  worst:      " << worst.name << way << ", for element " << worst.output_element
        << (worst.order == 1 ? " of the output" : " of the first derivative") << "\n  analytical: " << worst.analytical
        << "\n  numerical:  " << worst.numerical << "\n  error:      " << worst.absolute_error << " absolute, "
        << worst.relative_error << " relative\n";
    if (report.too_coarse)
        out << "  f32 is too coarse to judge this: its rounding alone could cause the error. Use f64.\n";
    return out;
}

}  // namespace spool
