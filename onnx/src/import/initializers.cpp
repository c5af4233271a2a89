#include <ranges>

#include "format/structure.hpp"
#include "import/expansion.hpp"
#include "import/operators/operator.hpp"

namespace spool::detail {
namespace {

const std::set<std::string_view> passing{"Identity", "Cast", "Transpose", "DequantizeLinear"};

bool is_made_up(std::string_view name) {
    return name.starts_with("onnx::") || name.find_first_not_of("0123456789") == std::string_view::npos;
}

/// The module's path in a node's name, with a dot after it. An item of a sequence repeats the sequence's name there:
/// `/layer1/layer1.0/conv/Conv`.
std::string scope_of(std::string_view name) {
    std::string path;
    if (!name.starts_with('/')) return path;
    std::string previous;
    for (std::size_t start = 1, end = 0; (end = name.find('/', start)) != std::string_view::npos; start = end + 1) {
        const std::string part = std::string(name.substr(start, end - start)) + '.';
        if (end == start) continue;
        path += part.substr(part.size() > previous.size() && part.starts_with(previous) ? previous.size() : 0);
        previous = part;
    }
    return path;
}

}  // namespace

std::map<std::string, std::string> initializer_aliases(const io::OnnxGraph& graph) {
    std::map<std::string, std::string> scopes;
    for_each_graph(graph, [&](const io::OnnxGraph& each) {
        for (const io::OnnxNode& node : std::views::reverse(each.nodes)) {
            std::string scope = scope_of(node.name);
            if (scope.empty() && passing.contains(node.op_type) && !node.outputs.empty())
                scope = scopes[node.outputs[0]];
            if (scope.empty()) continue;
            for (const std::string& input : node.inputs) scopes[input] = scope;
        }
    });
    std::set<std::string> taken;
    for (const auto& initializer : graph.initializers) taken.insert(initializer.name);
    std::map<std::string, std::string> aliases;
    for (const std::string& name : taken) {
        if (is_made_up(name) && !taken.contains(scopes[name] + name)) aliases[name] = scopes[name] + name;
    }
    return aliases;
}

std::map<std::string, bool> dense_weights(const io::OnnxGraph& graph) {
    std::map<std::string, bool> is_transposed;
    for_each_graph(graph, [&](const io::OnnxGraph& each) {
        for (const io::OnnxNode& node : std::views::reverse(each.nodes)) {
            if (node.inputs.empty() || node.outputs.empty()) continue;
            if (node.inputs.size() > 1 && (node.op_type == "MatMul" || node.op_type == "Gemm"))
                is_transposed[node.inputs[1]] = !has_attribute(node, "transB", std::int64_t{1});
            if (!passing.contains(node.op_type) || !is_transposed.contains(node.outputs[0])) continue;
            const bool flips =
                node.op_type == "Transpose" && !has_attribute(node, "perm", std::vector<std::int64_t>{0, 1});
            is_transposed[node.inputs[0]] = is_transposed[node.outputs[0]] != flips;
        }
    });
    return is_transposed;
}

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
        const auto* const known = onnx_operators::find(node);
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
