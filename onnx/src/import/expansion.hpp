// A model with nothing left to look up: its local functions are inlined, and no two values share a name. And what an
// imported model makes of such a graph's initializers: which it trains, and under which paths.
#pragma once

#include <spool/onnx/graph.hpp>
#include <spool/onnx/import.hpp>

namespace spool::detail {

/// The nodes of each graph come in an order that runs, and the initializers of subgraphs move to the outermost one. A
/// value keeps its name if that is free. A call that has a handler stays a node.
io::OnnxGraph expanded(const std::string& source, const io::OnnxGraph& graph, const io::OnnxImportOptions& options);

/// An initializer that becomes a parameter or a buffer.
struct OnnxSlot {
    std::string name;
    io::OnnxTensor first;
    bool is_buffer;
    std::string alias{};
    std::string layer{};  ///< For the weight of a linear layer: the path of its adapter.
    bool is_transposed = false;
    std::size_t value = 0;  ///< Its number in a program.
};

/// Those of an expanded graph, in its order. The other initializers are constants.
std::vector<OnnxSlot> slots_in(const io::OnnxGraph& graph);

}  // namespace spool::detail
