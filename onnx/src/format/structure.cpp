#include "format/structure.hpp"

#include <algorithm>
#include <functional>
#include <queue>
#include <spool/detail/fail.hpp>
#include <spool/detail/utf8.hpp>
#include <unordered_map>

#include "import/operators/operator.hpp"

namespace spool::detail {

std::string label_of(const io::OnnxNode& node) {
    return !node.name.empty() || node.outputs.empty() ? node.name : node.outputs[0];
}

std::vector<std::size_t> running_order(const std::string& source, const io::OnnxGraph& graph) {
    const auto& nodes = graph.nodes;
    std::unordered_map<std::string_view, std::optional<std::size_t>> makers;
    const auto define = [&](const std::string& name, std::optional<std::size_t> node) {
        if (name.empty() && !node) fail<FileError>(source, ": an input or an initializer has no name");
        if (!name.empty() && !makers.emplace(name, node).second)
            fail<FileError>(source, ": two values are named ", in_quotes(name));
    };
    for (const auto& input : graph.inputs) define(input.name, std::nullopt);
    for (const auto& initializer : graph.initializers) define(initializer.name, std::nullopt);
    for (std::size_t n = 0; n < nodes.size(); ++n) {
        for (const std::string& output : nodes[n].outputs) define(output, n);
    }
    for (const auto& output : graph.outputs) {
        if (!makers.contains(output.name))
            fail<FileError>(source, ": nothing makes the output ", in_quotes(output.name));
    }

    std::vector<std::vector<std::size_t>> readers(nodes.size());
    std::vector<std::size_t> awaited(nodes.size());
    std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
    for (std::size_t n = 0; n < nodes.size(); ++n) {
        for (const std::string& input : nodes[n].inputs) {
            if (input.empty()) continue;
            const auto maker = makers.find(input);
            if (maker == makers.end()) {
                fail<FileError>(source, ": the node ", in_quotes(label_of(nodes[n])), " has the dangling input ",
                                in_quotes(input));
            }
            if (!maker->second) continue;
            readers[*maker->second].push_back(n);
            ++awaited[n];
        }
        if (awaited[n] == 0) ready.push(n);
    }
    std::vector<std::size_t> order;
    while (!ready.empty()) {
        order.push_back(ready.top());
        ready.pop();
        for (const std::size_t reader : readers[order.back()]) {
            if (--awaited[reader] == 0) ready.push(reader);
        }
    }
    if (order.size() < nodes.size()) {
        const auto stuck = std::ranges::find_if(awaited, [](std::size_t count) { return count > 0; }) - awaited.begin();
        fail<FileError>(source, ": the graph has a cycle, at or before the node ", in_quotes(label_of(nodes[stuck])));
    }
    return order;
}

std::vector<InitializerRole> initializer_roles(const io::OnnxGraph& graph) {
    std::vector<InitializerRole> roles;
    std::unordered_map<std::string_view, std::size_t> candidates;
    for (const auto& [name, tensor, is_buffer] : graph.initializers) {
        const Tensor& values = tensor.values;
        if (values.defined() && is_floating(values.dtype()) && values.dim() > 0) candidates[name] = roles.size();
        roles.push_back(is_buffer && values.defined() ? InitializerRole::buffer : InitializerRole::constant);
    }
    for (const io::OnnxNode& node : graph.nodes) {
        const onnx_operators::Operator* const known =
            node.domain.empty() ? onnx_operators::find(node.op_type) : nullptr;
        for (std::size_t i = 0; i < node.inputs.size(); ++i) {
            const auto found = candidates.find(node.inputs[i]);
            if (found == candidates.end()) continue;
            const std::size_t index = found->second;
            if (known && node.op_type == "Identity" && node.outputs.size() == 1 && !node.outputs[0].empty()) {
                candidates[node.outputs[0]] = index;  // Exporters share equal initializers this way.
            } else if (known && node.op_type == "BatchNormalization" && i >= 3) {
                roles[index] = InitializerRole::buffer;
            } else if (!known || known->is_differentiable(i)) {
                roles[index] = std::max(roles[index], InitializerRole::weight);
            }
        }
    }
    return roles;
}

}  // namespace spool::detail
