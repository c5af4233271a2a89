#include "import/roles.hpp"

#include <algorithm>
#include <unordered_map>

#include "format/structure.hpp"
#include "import/operators/operator.hpp"

namespace spool::detail {

std::vector<InitializerRole> initializer_roles(const io::OnnxGraph& graph) {
    std::vector<InitializerRole> roles;
    std::unordered_map<std::string_view, std::size_t> candidates;
    for (const auto& [name, tensor, is_buffer] : graph.initializers) {
        const Tensor& values = tensor.values;
        if (values.defined() && is_floating(values.dtype()) && values.dim() > 0) candidates[name] = roles.size();
        roles.push_back(is_buffer && values.defined() ? InitializerRole::buffer : InitializerRole::constant);
    }
    const auto raise = [&](const std::string& name, InitializerRole role) {
        if (const auto found = candidates.find(name); found != candidates.end())
            roles[found->second] = std::max(roles[found->second], role);
    };
    const auto note_inputs = [&](const io::OnnxNode& node) {
        const auto* const known = node.domain.empty() ? onnx_operators::find(node.op_type) : nullptr;
        for (std::size_t i = 0; i < node.inputs.size(); ++i) {
            const std::string& input = node.inputs[i];
            if (!candidates.contains(input)) continue;
            if (known && node.op_type == "Identity" && node.outputs.size() == 1 && !node.outputs[0].empty()) {
                candidates.emplace(node.outputs[0], candidates.at(input));  // Exporters share initializers this way.
            } else if (known && node.op_type == "BatchNormalization" && i >= 3) {
                raise(input, InitializerRole::buffer);
            } else if (!known || known->is_differentiable(i)) {
                raise(input, InitializerRole::weight);
            }
        }
    };
    for_each_graph(graph, [&](const io::OnnxGraph& each) {
        std::ranges::for_each(each.nodes, note_inputs);
        if (&each == &graph) return;
        for (const io::OnnxValue& output : each.outputs) raise(output.name, InitializerRole::weight);
    });
    return roles;
}

}  // namespace spool::detail
