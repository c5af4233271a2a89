// One run of a function, as the ops that it called and the tensors between them.
#pragma once

#include <spool/detail/fail.hpp>
#include <spool/detail/program.hpp>
#include <spool/onnx/export.hpp>

namespace spool::detail::onnx_export {

/// What a function was given, and what it gave.
struct Sample {
    std::vector<Tensor> given;
    std::vector<Tensor> results;
};

/// An op that has a form is one step. The values have the types that the graph gives them.
struct Trace : Sample {
    PoolVector<TracedValue> values;
    PoolVector<TracedStep> steps;
    std::vector<ValueId> outputs;
    /// Where the function first took a value that follows its inputs out of a tensor. Empty if it never did.
    std::string branch;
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

}  // namespace spool::detail::onnx_export
