#include "export/verify.hpp"

#include <algorithm>
#include <spool/detail/utf8.hpp>
#include <spool/ops.hpp>

#include "format/structure.hpp"

namespace spool::detail::onnx_export {
namespace {

/// Loose, because it looks for another function and not for rounding. That may also tip a few ties or steps over.
bool agree(const Tensor& actual, const Tensor& expected) {
    if (expected.empty()) return true;
    const Tensor wide = expected.to(DType::f64);
    const double largest = amax(where(isfinite(wide), abs(wide), 0)).item();
    const Tensor close = isclose(actual, wide, {.rtol = 1e-3, .atol = 1e-3 * largest + 1e-5, .equal_nan = true});
    return mean(close.to(DType::f64)).item() >= 0.98;
}

}  // namespace

void verify(const io::OnnxGraph& graph, const Runs& runs, bool compare_values) {
    const std::vector<std::string> known = io::onnx_operators();
    bool can_run = true;
    for_each_graph(graph, [&](const io::OnnxGraph& each) {
        for (const io::OnnxNode& node : each.nodes) can_run &= std::ranges::binary_search(known, node.qualified_type());
    });
    if (!can_run) return;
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
            const Tensor expected = i < run.results.size() ? squeeze(run.results[i]) : zeros({0});
            if (actual.shape() == expected.shape() && (!compare_values || agree(actual, expected))) continue;
            refuse("the graph does not give the model's ", in_quotes(graph.outputs[i].name), " for an input of ",
                   inputs.empty() ? Shape() : inputs[0].shape(),
                   "; the model may branch on a size or a value, or a custom op may have a wrong form");
        }
    }
}

}  // namespace spool::detail::onnx_export
