#include "import/program.hpp"

#include <algorithm>
#include <set>
#include <spool/detail/fail.hpp>
#include <spool/detail/utf8.hpp>
#include <unordered_map>

#include "format/structure.hpp"
#include "import/operators/operator.hpp"

namespace spool::detail {
namespace {

using Change = io::OnnxChange::Kind;

io::OnnxHandler own_operator(const io::OnnxNode& node, std::int64_t opset) {
    const auto* const known = node.domain.empty() ? onnx_operators::find(node.op_type) : nullptr;
    if (!known) return {};
    return [known, opset](const io::OnnxNode& running, const std::vector<Tensor>& inputs) {
        return known->run({running, opset, inputs});
    };
}

std::vector<Tensor> pass_through(const io::OnnxNode& node, const std::vector<Tensor>& inputs) {
    if (inputs.empty()) fail<FileError>("it has no input to pass on");
    return std::vector(node.outputs.size(), inputs[0]);
}

/// Pairs each node with what runs it, and drops from the graph those that are skipped.
std::vector<OnnxProgram::Step> plan_steps(const std::string& source, io::OnnxGraph& graph,
                                          const io::OnnxImportOptions& options, std::vector<io::OnnxChange>& changes) {
    std::vector<OnnxProgram::Step> steps;
    std::set<std::string> unsupported;
    std::set<std::string> lost;
    for (const std::size_t index : running_order(source, graph)) {
        const io::OnnxNode& node = graph.nodes[index];
        const auto note = [&](Change kind) { changes.push_back({kind, node.qualified_type(), label_of(node)}); };
        if (node.domain.empty() && (graph.opset < 1 || graph.opset > io::max_import_opset)) {
            fail<FileError>(source, ": the opset is ", graph.opset, ", and Spool reads 1 to ", io::max_import_opset);
        }
        const auto handler = options.handlers.find(node.qualified_type());
        io::OnnxHandler run = handler != options.handlers.end() ? handler->second : own_operator(node, graph.opset);
        if (!run) unsupported.insert(node.qualified_type());

        const auto is_lost = [&](const std::string& input) { return !input.empty() && lost.contains(input); };
        if (std::ranges::any_of(node.inputs, is_lost) || (!run && options.unsupported == io::OnUnsupported::skip)) {
            lost.insert(node.outputs.begin(), node.outputs.end());
            note(Change::skipped);
            continue;
        }
        if (!run || handler != options.handlers.end()) note(run ? Change::handled : Change::identity);
        steps.push_back({node, run ? run : pass_through});
        // The other inputs go unread, so an initializer among them is no weight.
        if (!run && node.inputs.size() > 1) steps.back().node.inputs.resize(1);
    }
    std::erase_if(graph.outputs, [&](const io::OnnxValue& output) { return lost.contains(output.name); });

    std::string list;
    for (const std::string& name : unsupported) list += (list.empty() ? "" : ", ") + printable(name);
    if (!list.empty() && options.unsupported == io::OnUnsupported::error) {
        fail<FileError>(source, ": unsupported operators: ", list,
                        "; give each a handler, or set the option `unsupported`");
    }
    if (!list.empty() && graph.outputs.empty()) fail<FileError>(source, ": no output is left without ", list);
    graph.nodes.clear();
    for (const auto& step : steps) graph.nodes.push_back(step.node);
    return steps;
}

}  // namespace

OnnxProgram::OnnxProgram(const std::string& source, io::OnnxGraph graph, const io::OnnxImportOptions& options) {
    steps = plan_steps(source, graph, options, changes);
    inputs = graph.inputs;
    outputs = graph.outputs;
    metadata = graph.metadata;

    std::unordered_map<std::string, std::size_t> numbers{{"", 0}};
    const auto number = [&](const std::string& name) {
        return numbers.try_emplace(name, numbers.size()).first->second;
    };
    for (const io::OnnxValue& input : inputs) number(input.name);
    for (Step& step : steps) {
        for (const std::string& name : step.node.inputs) step.inputs.push_back(number(name));
        for (const std::string& name : step.node.outputs) step.outputs.push_back(number(name));
    }
    for (const io::OnnxValue& output : outputs) results.push_back(number(output.name));

    const auto roles = initializer_roles(graph);
    for (std::size_t i = 0; i < roles.size(); ++i) {
        const auto& [name, tensor, is_buffer] = graph.initializers[i];
        if (!tensor.values.defined() && numbers.contains(name)) {
            fail<FileError>(source, ": no tensor holds the type ", tensor.type, " of the initializer ",
                            in_quotes(name));
        }
        const std::size_t value = number(name);
        constants.resize(numbers.size());
        if (roles[i] == InitializerRole::constant) {
            constants[value] = tensor.values;
        } else {
            slots.push_back({name, value, tensor.values, roles[i] == InitializerRole::buffer});
        }
    }
    constants.resize(numbers.size());

    std::vector<bool> needed_later(numbers.size());
    for (const std::size_t result : results) needed_later[result] = true;
    for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
        for (const std::size_t input : step->inputs) {
            if (!needed_later[input]) step->last_uses.push_back(input);
            needed_later[input] = true;
        }
    }
}

}  // namespace spool::detail
