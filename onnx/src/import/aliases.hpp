// Paths for the weights that PyTorch's exporter leaves without one, such as `onnx::MatMul_787`.
#pragma once

#include <map>
#include <spool/onnx/graph.hpp>

namespace spool::detail {

/// By initializer. The first node that reads one, say `/encoder/dense/MatMul`, puts it under `encoder.dense`.
std::map<std::string, std::string> initializer_aliases(const io::OnnxGraph& graph);

}  // namespace spool::detail
