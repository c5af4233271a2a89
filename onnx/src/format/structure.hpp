// What follows from a graph's wiring alone.
#pragma once

#include <algorithm>
#include <functional>
#include <set>
#include <spool/detail/fail.hpp>
#include <spool/detail/utf8.hpp>
#include <spool/onnx/graph.hpp>
#include <string>
#include <unordered_map>
#include <vector>

namespace spool::detail {

/// Throws a `FileError` that starts with `source` for a cycle, a dangling input, a name that is given twice, or
/// subgraphs that nest too deep.
void check_wiring(const std::string& source, const io::OnnxGraph& graph);
void check_nesting(const std::string& source, int depth);

/// The nodes' indices in an order that runs, which is their own if that does. Of the above, it finds cycles and
/// repeated names in this graph alone.
std::vector<std::size_t> running_order(const std::string& source, const io::OnnxGraph& graph);

/// The node's inputs, and what its subgraphs take from outside.
std::vector<std::string> reads_of(const io::OnnxNode& node);

/// Calls `visit` for the graph, and then for each subgraph at any depth.
void for_each_graph(const io::OnnxGraph& graph, const std::function<void(const io::OnnxGraph&)>& visit);

/// The node's name or, without one, that of its first output.
std::string label_of(const io::OnnxNode& node);

/// False if the node has no such attribute, or has one of another kind.
template <class T>
bool has_attribute(const io::OnnxNode& node, std::string_view name, const T& value) {
    const auto found = node.attributes.find(name);
    return found != node.attributes.end() && std::holds_alternative<T>(found->second) &&
           std::get<T>(found->second) == value;
}

}  // namespace spool::detail
