#include <spool/detail/fail.hpp>
#include <spool/dot.hpp>
#include <spool/graph.hpp>

namespace spool {
namespace {

/// Graphviz reads backslashes and HTML entities in a label.
std::string escaped(std::string_view text) {
    std::string safe;
    for (const char c : text) {
        if (c == '"' || c == '\\') safe += '\\';
        safe += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
        if (c == '&') safe += "amp;";
    }
    return safe;
}

}  // namespace

std::string to_dot(const Tensor& output, const ParameterRegistry& names) {
    if (!output.requires_grad()) detail::fail<GraphError>("to_dot: the tensor has neither a history nor a cell");
    std::map<std::uint64_t, std::string> labels;
    for (const auto& [name, parameter] : names) {
        if (parameter.trainable()) labels[parameter.value().graph_node().number()] = name;
    }

    // Nodes are numbered as they are found, so that one graph always gives one text.
    std::vector<GraphNode> found{output.graph_node()};
    std::map<std::uint64_t, std::size_t> places{{found[0].number(), 0}};
    std::string dot = "digraph tape {\n  node [shape=box, fontname=\"sans-serif\"];\n";
    for (std::size_t place = 0; place < found.size(); ++place) {
        const GraphNode node = found[place];
        std::string label = escaped(labels.try_emplace(node.number(), node.name()).first->second);
        for (const Shape& shape : node.output_shapes()) label += detail::text("\\n", shape);
        dot += detail::text("  n", std::to_string(place), " [label=\"", label, "\"",
                            node.is_leaf() ? ", style=\"rounded,filled\", fillcolor=lightblue" : "", "];\n");
        for (const GraphNode& input : node.inputs()) {
            if (!input) continue;
            const auto [entry, is_new] = places.emplace(input.number(), found.size());
            if (is_new) found.push_back(input);
            dot += "  n" + std::to_string(entry->second) + " -> n" + std::to_string(place) + ";\n";
        }
    }
    return dot + "}\n";
}

}  // namespace spool
