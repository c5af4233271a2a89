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

/// How the first node that reads a value uses it, also through nodes that only pass it on.
struct FirstUse {
    std::string scope;  ///< A node such as `/encoder/dense/MatMul` puts it under `encoder.dense`.
    /// If a `MatMul` or a `Gemm` takes it as a linear layer's weight: whether it is [inputs, outputs].
    std::optional<bool> is_transposed;
};

std::map<std::string, FirstUse> first_uses(const io::OnnxGraph& graph) {
    std::map<std::string, FirstUse> uses;
    for_each_graph(graph, [&](const io::OnnxGraph& each) {
        for (const io::OnnxNode& node : std::views::reverse(each.nodes)) {
            const bool passes = passing.contains(node.op_type) && !node.outputs.empty();
            const FirstUse later = passes ? uses[node.outputs[0]] : FirstUse();
            const std::string own = scope_of(node.name), scope = own.empty() ? later.scope : own;
            for (const std::string& input : node.inputs) {
                if (!scope.empty()) uses[input].scope = scope;
            }
            if (node.inputs.size() > 1 && !node.outputs.empty() && (node.op_type == "MatMul" || node.op_type == "Gemm"))
                uses[node.inputs[1]].is_transposed = !has_attribute(node, "transB", std::int64_t{1});
            if (node.inputs.empty() || !later.is_transposed) continue;
            const bool flips =
                node.op_type == "Transpose" && !has_attribute(node, "perm", std::vector<std::int64_t>{0, 1});
            uses[node.inputs[0]].is_transposed = *later.is_transposed != flips;
        }
    });
    return uses;
}

enum class InitializerRole : std::uint8_t { constant, weight, buffer };

/// One for each initializer.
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

}  // namespace

std::vector<OnnxSlot> slots_in(const io::OnnxGraph& graph) {
    const std::vector<InitializerRole> roles = initializer_roles(graph);
    auto uses = first_uses(graph);
    std::set<std::string> names, layers;
    for (const auto& initializer : graph.initializers) names.insert(initializer.name);
    std::vector<OnnxSlot> slots;
    for (std::size_t i = 0; i < roles.size(); ++i) {
        if (roles[i] == InitializerRole::constant) continue;
        const auto& [name, tensor, is_buffer] = graph.initializers[i];
        const FirstUse& use = uses[name];
        OnnxSlot& slot = slots.emplace_back(OnnxSlot{name, tensor, roles[i] == InitializerRole::buffer});
        // PyTorch's exporter leaves some weights without a path, such as `onnx::MatMul_787`.
        if (is_made_up(name) && !names.contains(use.scope + name)) slot.alias = use.scope + name;
        if (slot.is_buffer || tensor.values.dim() != 2 || !use.is_transposed) continue;
        // A layer has the path of its weight without the last name, unless another has that already.
        const std::string path = slot.alias.empty() ? name : slot.alias, owner = path.substr(0, path.rfind('.'));
        slot.layer = layers.insert(owner).second ? owner : path;
        slot.is_transposed = *use.is_transposed;
    }
    return slots;
}

}  // namespace spool::detail
