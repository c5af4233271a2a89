// From traces to nodes.
#pragma once

#include "export/trace.hpp"

namespace spool::detail::onnx_export {

/// Adds the nodes that the outputs need. The graph has its inputs, its named outputs and an initializer for each
/// slot; it keeps those initializers that are used.
void translate(const Traces& traces, io::OnnxGraph& graph, const io::OnnxExportOptions& options);

}  // namespace spool::detail::onnx_export
