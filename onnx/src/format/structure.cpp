#include "format/structure.hpp"

#include <queue>

namespace spool::detail {
namespace {

/// For each value of a graph, the node that makes it, if one does.
using Makers = std::unordered_map<std::string_view, std::optional<std::size_t>>;

Makers makers_in(const std::string& source, const io::OnnxGraph& graph) {
    Makers makers;
    const auto define = [&](const std::string& name, std::optional<std::size_t> node) {
        if (name.empty() && !node) fail<FileError>(source, ": an input or an initializer has no name");
        if (!name.empty() && !makers.emplace(name, node).second)
            fail<FileError>(source, ": two values are named ", in_quotes(name));
    };
    for (const auto& input : graph.inputs) define(input.name, std::nullopt);
    for (const auto& initializer : graph.initializers) define(initializer.name, std::nullopt);
    for (std::size_t n = 0; n < graph.nodes.size(); ++n) {
        for (const std::string& output : graph.nodes[n].outputs) define(output, n);
    }
    return makers;
}

/// `scopes` has the values of the graphs around this one.
void check_scope(const std::string& source, const io::OnnxGraph& graph, std::vector<Makers>& scopes) {
    check_nesting(source, static_cast<int>(scopes.size()));
    scopes.push_back(makers_in(source, graph));
    const auto is_known = [&](const std::string& name) {
        return std::ranges::any_of(scopes, [&](const Makers& scope) { return scope.contains(name); });
    };
    for (const auto& output : graph.outputs) {
        if (!is_known(output.name)) fail<FileError>(source, ": nothing makes the output ", in_quotes(output.name));
    }
    for (const io::OnnxNode& node : graph.nodes) {
        for (const std::string& input : node.inputs) {
            if (input.empty() || is_known(input)) continue;
            fail<FileError>(source, ": the node ", in_quotes(label_of(node)), " has the dangling input ",
                            in_quotes(input));
        }
        for (const auto& [name, attribute] : node.attributes) {
            if (const auto* inner = std::get_if<io::OnnxSubgraph>(&attribute)) check_scope(source, **inner, scopes);
        }
    }
    scopes.pop_back();
    running_order(source, graph);
}

}  // namespace

void check_nesting(const std::string& source, int depth) {
    if (depth > io::max_onnx_nesting)
        fail<FileError>(source, ": subgraphs and calls of functions nest more than ", io::max_onnx_nesting, " deep");
}

void check_wiring(const std::string& source, const io::OnnxGraph& graph) {
    std::vector<Makers> scopes;
    check_scope(source, graph, scopes);
    for (const io::OnnxLocalFunction& function : graph.functions)
        check_scope(source + ": the function " + in_quotes(function.name), *function.body, scopes);
}

std::vector<std::string> reads_of(const io::OnnxNode& node) {
    std::vector<std::string> names = node.inputs;
    for (const auto& [key, attribute] : node.attributes) {
        const auto* const inner = std::get_if<io::OnnxSubgraph>(&attribute);
        if (!inner) continue;
        const Makers own = makers_in(label_of(node), **inner);
        const auto add = [&](const std::string& name) {
            if (!own.contains(name)) names.push_back(name);
        };
        for (const io::OnnxNode& each : (*inner)->nodes) std::ranges::for_each(reads_of(each), add);
        for (const io::OnnxValue& output : (*inner)->outputs) add(output.name);
    }
    return names;
}

void for_each_graph(const io::OnnxGraph& graph, const std::function<void(const io::OnnxGraph&)>& visit) {
    visit(graph);
    for (const io::OnnxNode& node : graph.nodes) {
        for (const auto& [name, attribute] : node.attributes) {
            if (const auto* inner = std::get_if<io::OnnxSubgraph>(&attribute)) for_each_graph(**inner, visit);
        }
    }
}

std::string label_of(const io::OnnxNode& node) {
    return !node.name.empty() || node.outputs.empty() ? node.name : node.outputs[0];
}

std::vector<std::size_t> running_order(const std::string& source, const io::OnnxGraph& graph) {
    const auto& nodes = graph.nodes;
    const Makers makers = makers_in(source, graph);
    std::vector<std::vector<std::size_t>> readers(nodes.size());
    std::vector<std::size_t> awaited(nodes.size());
    std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
    for (std::size_t n = 0; n < nodes.size(); ++n) {
        for (const std::string& input : reads_of(nodes[n])) {
            const auto maker = makers.find(input);
            if (maker == makers.end() || !maker->second) continue;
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

}  // namespace spool::detail
