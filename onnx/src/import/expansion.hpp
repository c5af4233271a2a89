// A model with nothing left to look up: its local functions are inlined, and no two values share a name.
#pragma once

#include <spool/onnx/import.hpp>

namespace spool::detail {

/// The nodes of each graph come in an order that runs, and the initializers of subgraphs move to the outermost one. A
/// value keeps its name if that is free. A call that has a handler stays a node.
io::OnnxGraph expanded(const std::string& source, const io::OnnxGraph& graph, const io::OnnxImportOptions& options);

}  // namespace spool::detail
