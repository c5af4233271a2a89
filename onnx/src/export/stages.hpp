// The stages of an export, in their order.
#pragma once

#include "export/trace.hpp"

namespace spool::detail::onnx_export {

/// `axes` has the free axes of each input, counted from the front.
Runs trace_at_several_sizes(const io::OnnxFunction& function, const std::vector<Tensor>& inputs,
                            const std::vector<io::FreeAxes>& axes, const NamedTensors& slots,
                            const io::OnnxExportOptions& options);

/// From traces to nodes: adds those that the outputs need. The graph has its inputs, its named outputs and an
/// initializer for each slot; it keeps those initializers that are used.
void translate(const Traces& traces, io::OnnxGraph& graph, const io::OnnxExportOptions& options);

/// A last check, by Spool's own importer.
/// Throws unless the graph gives each run's results. One with a node that Spool cannot run is taken on trust.
void verify(const io::OnnxGraph& graph, const Runs& runs);

}  // namespace spool::detail::onnx_export
