#include <algorithm>
#include <spool/detail/utf8.hpp>
#include <spool/grad_mode.hpp>
#include <spool/ops.hpp>
#include <spool/random.hpp>

#include "export/trace.hpp"
#include "format/structure.hpp"

namespace spool::detail::onnx_export {
namespace {

/// Where `values` lie from `least` to `greatest`, give or take a share of each and a share of the largest.
Tensor within(const Tensor& values, const Tensor& least, const Tensor& greatest, double of_each, double of_largest) {
    const double largest = amax(where(isfinite(values), abs(values), 0)).item();
    return isclose(minimum(maximum(values, least), greatest), values,
                   {.rtol = of_each, .atol = of_largest * largest + 1e-5, .equal_nan = true});
}

/// The graph's result in `f64`. After the first trial, each floating input and weight is also moved by about what
/// a long sum's rounding could.
Tensor nudged_result(const io::OnnxGraph& graph, std::vector<Tensor> inputs, std::size_t output, int trial) {
    // Each pair of trials goes in opposite directions.
    Generator generator(static_cast<std::uint64_t>((trial + 1) / 2));
    const double reach = trial == 0 ? 0 : trial % 2 == 0 ? 2e-5 : -2e-5;
    const auto nudged = [&](const Tensor& x) {
        return is_floating(x.dtype()) ? x * (1 + (rand(x.shape(), DType::f64, generator) - 0.5) * reach) : x;
    };
    io::OnnxModel model(graph);
    model.to(DType::f64);
    for (const auto& [name, weight] : model.parameters()) weight.set_value(nudged(weight));
    std::ranges::transform(inputs, inputs.begin(), nudged);
    return squeeze(model.run(inputs)[output]).to(DType::f64);
}

/// Rounding may tip a tie or a step over, or be magnified. An element may differ only as far as a nudge moves it.
bool agree(const Tensor& actual, const Tensor& expected, const std::function<Tensor(int)>& nudged) {
    if (expected.empty()) return true;
    const Tensor wanted = expected.to(DType::f64);
    Tensor least = actual.to(DType::f64);
    Tensor greatest = least;
    if (mean(within(wanted, least, greatest, 1e-3, 1e-3).to(DType::f64)).item() < 0.98) return false;
    constexpr int trials = 17;
    const auto are_near = [&] { return within(wanted, least, greatest, 1e-4, 1e-5); };
    Tensor is_explained = are_near();
    for (int trial = 0; !all(is_explained).item<bool>(); ++trial) {
        if (trial == trials) return false;
        const Tensor other = nudged(trial);
        if (other.shape() != wanted.shape()) continue;
        least = where(logical_or(other < least, isnan(least)), other, least);
        greatest = where(logical_or(other > greatest, isnan(greatest)), other, greatest);
        // A graph's f32 may also leave its range on the way, where a kernel's wider sums do not.
        const Tensor rounded = other.to(expected.dtype()).to(DType::f64);
        is_explained = is_explained | are_near() | (rounded == wanted);
    }
    return true;
}

}  // namespace

void verify(const io::OnnxGraph& graph, const Runs& runs) {
    const std::vector<std::string> known = io::onnx_operators();
    bool can_run = true;
    for_each_graph(graph, [&](const io::OnnxGraph& each) {
        for (const io::OnnxNode& node : each.nodes) can_run &= std::ranges::binary_search(known, node.qualified_type());
    });
    if (!can_run) return;
    const NoGrad no_grad;
    const io::OnnxModel model(graph);
    std::vector<Sample> samples(runs.traces.begin(), runs.traces.end());
    samples.insert(samples.end(), runs.trials.begin(), runs.trials.end());
    for (const Sample& run : samples) {
        std::vector<Tensor> inputs = run.given;
        for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i] = inputs[i].to(*tensor_type(graph.inputs[i].type));
        std::vector<Tensor> results;
        try {
            results = model.run(inputs);
        } catch (const ShapeError& error) {
            refuse("the graph does not run as the model does: ", error.what());
        }
        for (std::size_t i = 0; i < results.size(); ++i) {
            // A model may squeeze away an axis that has size 1 only in this run.
            const Tensor actual = squeeze(results[i]);
            const Tensor expected = i < run.expected.size() ? squeeze(run.expected[i]) : zeros({0});
            const auto nudged = [&](int trial) { return nudged_result(graph, inputs, i, trial); };
            if (actual.shape() == expected.shape() && agree(actual, expected, nudged)) continue;
            refuse("the graph does not give the model's ", in_quotes(graph.outputs[i].name), " for an input of ",
                   inputs.empty() ? Shape() : inputs[0].shape(),
                   "; the model may branch on a size or a value, or a custom op may have a wrong form");
        }
    }
}

}  // namespace spool::detail::onnx_export
