// What follows from a graph's wiring alone.
#pragma once

#include <spool/onnx/graph.hpp>
#include <string>
#include <vector>

namespace spool::detail {

/// The nodes' indices in an order that runs, which is their own if that does. Throws a `FileError` that starts with
/// `source` for a cycle, a dangling input or a name that is given twice.
std::vector<std::size_t> running_order(const std::string& source, const io::OnnxGraph& graph);

enum class InitializerRole : std::uint8_t { constant, weight, buffer };

/// One for each initializer. The nodes are in an order that runs.
std::vector<InitializerRole> initializer_roles(const io::OnnxGraph& graph);

/// The node's name or, without one, that of its first output.
std::string label_of(const io::OnnxNode& node);

}  // namespace spool::detail
