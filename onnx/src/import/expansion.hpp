// A model with nothing left to look up: its local functions are inlined, and no two values share a name. And what an
// imported model makes of such a graph's initializers: which it trains, and under which paths.
#pragma once

#include <map>
#include <spool/onnx/graph.hpp>
#include <spool/onnx/import.hpp>

namespace spool::detail {

/// The nodes of each graph come in an order that runs, and the initializers of subgraphs move to the outermost one. A
/// value keeps its name if that is free. A call that has a handler stays a node.
io::OnnxGraph expanded(const std::string& source, const io::OnnxGraph& graph, const io::OnnxImportOptions& options);

enum class InitializerRole : std::uint8_t { constant, weight, buffer };

/// One for each initializer.
std::vector<InitializerRole> initializer_roles(const io::OnnxGraph& graph);

/// Paths for the weights that PyTorch's exporter leaves without one, such as `onnx::MatMul_787`, by initializer. The
/// first node that reads one, say `/encoder/dense/MatMul`, puts it under `encoder.dense`.
std::map<std::string, std::string> initializer_aliases(const io::OnnxGraph& graph);

/// The values that a `MatMul` or a `Gemm` takes as a linear layer's weight, and whether each is [inputs, outputs].
std::map<std::string, bool> dense_weights(const io::OnnxGraph& graph);

}  // namespace spool::detail
