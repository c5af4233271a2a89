#include <algorithm>
#include <set>
#include <spool/detail/fail.hpp>
#include <spool/detail/utf8.hpp>
#include <spool/onnx/import.hpp>
#include <spool/onnx/inspect.hpp>

#include "format/proto.hpp"
#include "format/structure.hpp"
#include "import/operators/operator.hpp"

namespace spool::io {
namespace {

using detail::printable;

void check_graph(const std::filesystem::path& path, OnnxValidation& validation) {
    const OnnxGraph graph = OnnxGraph::load(path);
    if (graph.outputs.empty()) validation.errors.emplace_back("the graph has no outputs");
    if (!std::ranges::is_sorted(detail::running_order(path.string(), graph))) {
        validation.errors.emplace_back("the nodes are not in an order that runs");
    }
    std::set<std::string> custom;
    std::set<std::string> unsupported;
    std::set<std::string> undeclared;
    for (const OnnxNode& node : graph.nodes) {
        if (!node.domain.empty()) custom.insert(node.qualified_type());
        if (node.domain.empty() && !detail::onnx_operators::find(node.op_type)) unsupported.insert(node.op_type);
        if (node.domain.empty() ? graph.opset < 1 : !graph.domains.contains(node.domain))
            undeclared.insert(node.domain);
    }
    validation.custom_operators.assign(custom.begin(), custom.end());
    for (const std::string& domain : undeclared)
        validation.errors.push_back("the domain " + detail::in_quotes(domain) + " has no opset");
    for (const std::string& name : unsupported)
        validation.warnings.push_back("an import needs a handler for " + printable(name));
    if (graph.opset > max_import_opset)
        validation.warnings.push_back(detail::text("Spool imports opsets up to ", max_import_opset));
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
    std::int64_t parameters = 0;
    const auto roles = detail::initializer_roles(graph);
    for (std::size_t i = 0; i < roles.size(); ++i) {
        if (roles[i] == detail::InitializerRole::weight) parameters += graph.initializers[i].tensor.values.numel();
    }
    return {graph.opset,
            *graph.ir_version,
            graph.producer,
            graph.producer_version,
            graph.name,
            graph.metadata,
            std::ssize(graph.nodes),
            std::ssize(graph.initializers),
            parameters,
            graph.inputs,
            graph.outputs};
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
