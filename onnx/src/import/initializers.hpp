// What an imported model makes of the initializers of an expanded graph: which it trains, and under which paths.
#pragma once

#include <map>
#include <spool/onnx/graph.hpp>

namespace spool::detail {

enum class InitializerRole : std::uint8_t { constant, weight, buffer };

/// One for each initializer.
std::vector<InitializerRole> initializer_roles(const io::OnnxGraph& graph);

/// Paths for the weights that PyTorch's exporter leaves without one, such as `onnx::MatMul_787`, by initializer. The
/// first node that reads one, say `/encoder/dense/MatMul`, puts it under `encoder.dense`.
std::map<std::string, std::string> initializer_aliases(const io::OnnxGraph& graph);

}  // namespace spool::detail
