// One run of a function, as the ops that it called and the tensors between them, and the stages of an export.
#pragma once

#include <spool/detail/fail.hpp>
#include <spool/detail/program.hpp>
#include <spool/onnx/export.hpp>

namespace spool::detail::onnx_export {

/// What a function was given, and what it gave.
struct Sample {
    std::vector<Tensor> given;
    std::vector<Tensor> expected;
};

/// An op that has a form is one step. The values have the types that the graph gives them.
struct Trace : Sample, Program {
    /// Where the function first took a value that follows its inputs out of a tensor. Empty if it never did.
    std::string branch{};
    /// Whether it read all of a custom op's input before that op, which is taken for the op's own work.
    bool has_excused_reads = false;
};

Trace trace(const io::OnnxFunction& function, const std::vector<Tensor>& inputs, const NamedTensors& slots);

/// Runs of one function at several sizes, the example first. They have the same steps, between the same values.
using Traces = std::vector<Trace>;

struct Runs {
    Traces traces;
    /// At further sizes and values. No formula is fitted to these, so they can test the graph.
    std::vector<Sample> trials;
};

/// Throws "export_onnx: pieces...".
template <class... Pieces>
[[noreturn]] void refuse(const Pieces&... pieces) {
    fail("export_onnx: ", pieces...);
}

// The stages, in their order.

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
