// A last check of an export, by Spool's own importer.
#pragma once

#include "export/trace.hpp"

namespace spool::detail::onnx_export {

/// Throws unless the graph gives each run's results. One with a node that Spool cannot run is taken on trust.
void verify(const io::OnnxGraph& graph, const Runs& runs);

}  // namespace spool::detail::onnx_export
