#include <spool/onnx/inspect.hpp>

#include "format/proto.hpp"
#include "format/structure.hpp"
#include "import/expansion.hpp"
#include "import/operators/operator.hpp"

namespace spool::io {
namespace {

using detail::printable;

void check_graph(const std::filesystem::path& path, OnnxValidation& validation) {
    const OnnxGraph graph = OnnxGraph::load(path);
    if (graph.outputs.empty()) validation.errors.emplace_back("the graph has no outputs");
    std::set<std::string> local;
    for (const OnnxLocalFunction& function : graph.functions)
        local.insert(OnnxNode{.op_type = function.name, .domain = function.domain}.qualified_type());
    std::set<std::string> custom;
    std::set<std::string> errors;
    std::set<std::string> warnings;
    const auto check_node = [&](const OnnxNode& node, const OnnxGraph& opsets) {
        const std::string name = printable(node.op_type);
        if (node.domain.empty() ? opsets.opset < 1 : !opsets.domains.contains(node.domain)) {
            errors.insert("the domain " + detail::in_quotes(node.domain) + " has no opset");
        }
        if (local.contains(node.qualified_type())) return;
        if (!node.domain.empty()) {
            custom.insert(node.qualified_type());
        } else if (opsets.opset >= 1 && opsets.opset <= max_import_opset &&
                   !detail::is_standard_operator(node.op_type, opsets.opset)) {
            errors.insert(detail::text("there is no operator ", name, " at opset ", opsets.opset));
        } else if (!detail::onnx_operators::find(node)) {
            warnings.insert("an import needs a handler for " + name);
        }
    };
    const auto check_nodes = [&](const OnnxGraph& outermost) {
        detail::for_each_graph(outermost, [&](const OnnxGraph& each) {
            if (!std::ranges::is_sorted(detail::running_order(path.string(), each)))
                errors.insert("the nodes are not in an order that runs");
            for (const OnnxNode& node : each.nodes) check_node(node, outermost);
        });
    };
    check_nodes(graph);
    for (const OnnxLocalFunction& function : graph.functions) check_nodes(*function.body);
    validation.custom_operators.assign(custom.begin(), custom.end());
    validation.errors.insert(validation.errors.end(), errors.begin(), errors.end());
    validation.warnings.assign(warnings.begin(), warnings.end());
    if (graph.opset > max_import_opset)
        validation.warnings.push_back(detail::text("Spool imports opsets up to ", max_import_opset));
    detail::expanded(path.string(), graph, {});  // Finds a function that calls itself.
    if (validation.errors.empty()) detail::run_onnx_checker(path, graph, validation);
}

}  // namespace

OnnxValidation validate_onnx(const std::filesystem::path& path) {
    OnnxValidation validation;
    try {
        check_graph(path, validation);
    } catch (const FileError& error) {
        validation.errors.emplace_back(error.what());
    }
    validation.valid = validation.errors.empty();
    return validation;
}

OnnxInfo inspect_onnx(const std::filesystem::path& path) {
    const OnnxGraph graph = OnnxGraph::load(path);
    OnnxInfo info{graph.opset, *graph.ir_version, graph.producer, graph.producer_version, graph.name, graph.metadata};
    info.nodes = std::ssize(graph.nodes);
    info.initializers = std::ssize(graph.initializers);
    info.inputs = graph.inputs;
    info.outputs = graph.outputs;
    for (const detail::OnnxSlot& slot : detail::slots_in(detail::expanded(path.string(), graph, {}))) {
        if (!slot.is_buffer) info.parameters += slot.first.values.numel();
    }
    return info;
}

std::ostream& operator<<(std::ostream& out, const OnnxValidation& validation) {
    out << (validation.valid ? "valid\n" : "not valid\n");
    for (const std::string& error : validation.errors) out << "error: " << error << '\n';
    for (const std::string& warning : validation.warnings) out << "warning: " << warning << '\n';
    for (const std::string& name : validation.custom_operators) out << "custom operator: " << printable(name) << '\n';
    return out;
}

std::ostream& operator<<(std::ostream& out, const OnnxInfo& info) {
    out << "graph: " << printable(info.graph_name)
        << "\nproducer: " << printable(info.producer + " " + info.producer_version) << "\nopset " << info.opset
        << ", IR version " << info.ir_version << '\n'
        << info.nodes << " nodes, " << info.initializers << " initializers, " << info.parameters << " parameters\n";
    for (const OnnxValue& input : info.inputs) out << "input " << input << '\n';
    for (const OnnxValue& output : info.outputs) out << "output " << output << '\n';
    for (const auto& [key, value] : info.metadata)
        out << "metadata " << printable(key) << ": " << printable(value) << '\n';
    return out;
}

}  // namespace spool::io
