#include "import/expansion.hpp"

#include "format/structure.hpp"

namespace spool::detail {
namespace {

/// A few functions that each call the next one twice could stand for more nodes than any memory holds.
constexpr std::size_t most_inlined_nodes = 250'000;

/// From the names in one graph to those in the result.
struct NameScope {
    const NameScope* outer = nullptr;
    const io::OnnxAttributes* arguments = nullptr;  ///< Of the call that is being inlined.
    int depth = 0;
    std::unordered_map<std::string, std::string> names{{"", ""}};

    [[nodiscard]] const std::string& at(const std::string& name) const {
        const auto found = names.find(name);
        return found != names.end() ? found->second : outer->at(name);
    }
};

struct Expander {
    std::string define(const std::string& name, NameScope& scope) {
        if (scope.names.contains(name)) return scope.names[name];
        std::string free = name;
        while (!uses.try_emplace(free, 1).second) free = name + "_" + std::to_string(++uses[name]);
        return scope.names[name] = free;
    }

    void write_graph(const io::OnnxGraph& graph, NameScope& scope, io::OnnxGraph& target) {
        target.inputs = graph.inputs;
        for (io::OnnxValue& input : target.inputs) input.name = define(input.name, scope);
        write_nodes(graph, scope, target.nodes);
        target.outputs = graph.outputs;
        for (io::OnnxValue& output : target.outputs) output.name = scope.at(output.name);
    }

    void write_nodes(const io::OnnxGraph& graph, NameScope& scope, std::vector<io::OnnxNode>& nodes) {
        check_nesting(source, scope.depth);
        for (const auto& [name, tensor, is_buffer] : graph.initializers)
            result.initializers.push_back({define(name, scope), tensor, is_buffer});
        // Before any inner graph can take these names.
        for (const io::OnnxNode& node : graph.nodes) {
            for (const std::string& output : node.outputs) define(output, scope);
        }
        for (const std::size_t index : running_order(source, graph)) {
            if (scope.arguments && ++inlined > most_inlined_nodes)
                fail<FileError>(source, ": its functions expand to more than ", most_inlined_nodes, " nodes");
            io::OnnxNode node = renamed(graph.nodes[index], scope);
            const auto function = functions.find({node.domain, node.op_type, node.overload});
            if (function == functions.end() || options.handlers.contains(node.qualified_type())) {
                nodes.push_back(std::move(node));
            } else {
                write_call(std::move(node), *function->second, scope.depth + 1, nodes);
            }
        }
    }

    io::OnnxNode renamed(io::OnnxNode node, const NameScope& scope) {
        for (std::string& input : node.inputs) input = scope.at(input);
        for (std::string& output : node.outputs) output = scope.at(output);
        for (auto& [key, attribute] : std::exchange(node.attributes, {})) {
            if (const auto* const reference = std::get_if<io::OnnxReference>(&attribute);
                reference && scope.arguments) {
                const auto given = scope.arguments->find(reference->attribute);
                if (given == scope.arguments->end() || std::holds_alternative<std::monostate>(given->second)) continue;
                if (std::holds_alternative<io::OnnxSubgraph>(given->second))
                    fail<FileError>(source, ": a function cannot take the graph ", in_quotes(given->first));
                node.attributes[key] = given->second;
            } else if (const auto* const subgraph = std::get_if<io::OnnxSubgraph>(&attribute)) {
                NameScope inner{&scope, scope.arguments, scope.depth + 1};
                io::OnnxGraph body;
                write_graph(**subgraph, inner, body);
                node.attributes[key] = body;
            } else {
                node.attributes[key] = std::move(attribute);
            }
        }
        return node;
    }

    void write_call(io::OnnxNode call, const io::OnnxLocalFunction& function, int depth,
                    std::vector<io::OnnxNode>& nodes) {
        const io::OnnxGraph& body = *function.body;
        if (call.inputs.size() > body.inputs.size() || call.outputs.size() > body.outputs.size()) {
            fail<FileError>(source, ": the node ", in_quotes(label_of(call)), " has more inputs or outputs than ",
                            in_quotes(function.name));
        }
        if (result.opset < 1) result.opset = body.opset;
        call.attributes.insert(function.attributes.begin(), function.attributes.end());
        call.inputs.resize(body.inputs.size());
        NameScope scope{nullptr, &call.attributes, depth};
        for (std::size_t i = 0; i < body.inputs.size(); ++i) scope.names[body.inputs[i].name] = call.inputs[i];
        for (std::size_t i = 0; i < call.outputs.size(); ++i) {
            if (!call.outputs[i].empty()) scope.names.try_emplace(body.outputs[i].name, call.outputs[i]);
        }
        write_nodes(body, scope, nodes);
        // An output may be an input, or another output.
        for (std::size_t i = 0; i < call.outputs.size(); ++i) {
            const std::string& made = scope.at(body.outputs[i].name);
            if (!call.outputs[i].empty() && made != call.outputs[i])
                nodes.push_back({"Identity", {made}, {call.outputs[i]}});
        }
    }

    const std::string& source;
    const io::OnnxImportOptions& options;
    io::OnnxGraph& result;
    std::map<std::array<std::string, 3>, const io::OnnxLocalFunction*> functions{};
    std::unordered_map<std::string, std::size_t> uses{};
    std::size_t inlined = 0;
};

}  // namespace

io::OnnxGraph expanded(const std::string& source, const io::OnnxGraph& graph, const io::OnnxImportOptions& options) {
    check_wiring(source, graph);
    io::OnnxGraph result{.opset = graph.opset, .metadata = graph.metadata};
    Expander expander{source, options, result};
    for (const io::OnnxLocalFunction& function : graph.functions)
        expander.functions[{function.domain, function.name, function.overload}] = &function;
    NameScope scope;
    expander.write_graph(graph, scope, result);
    return result;
}

}  // namespace spool::detail
