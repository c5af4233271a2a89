// A graph made ready to run: its values numbered, and each node paired with what computes it.
#pragma once

#include "format/structure.hpp"
#include "import/expansion.hpp"
#include "import/operators/operator.hpp"

namespace spool::detail {

struct OnnxProgram {
    /// Values are numbered from 1 across all subgraphs. Number 0 stands for an absent one.
    using Numbers = std::vector<std::size_t>;
    struct Block;

    /// It is run by the first that it has of `shortcut`, `known` and `handler`.
    struct Step {
        io::OnnxNode node;
        /// Does the work of several steps, which are the only block. Where it gives nothing, they run instead.
        std::function<onnx_operators::Value(const onnx_operators::Values& all)> shortcut{};
        const onnx_operators::Operator* known = nullptr;
        io::OnnxHandler handler{};
        Numbers inputs{};
        Numbers outputs{};
        std::vector<Block> blocks{};
        /// For each input, whether nothing else needs it. The operator may then reuse its buffer.
        std::vector<bool> takes{};
        /// What is not needed after this step.
        Numbers last_uses{};
    };
    /// The graph, or a subgraph.
    struct Block {
        std::string attribute{};
        Numbers inputs{};
        std::vector<Step> steps{};
        Numbers results{};
        Numbers own_results{};  ///< Those that it does not take from outside.
    };

    OnnxProgram(const std::string& source, const io::OnnxGraph& model, const io::OnnxImportOptions& options);

    /// `values` are the constants, with the slots filled in.
    [[nodiscard]] std::vector<Tensor> run(onnx_operators::Values values, const std::vector<Tensor>& given) const;

    io::OnnxGraph signature;  ///< The graph without its nodes and initializers.
    std::vector<io::OnnxChange> changes;
    std::int64_t max_loop_trips;

    onnx_operators::Values constants;  ///< One for each value, undefined unless it is a constant.
    std::vector<OnnxSlot> slots;
    Block main;
};

/// For a program whose values are numbered, and whose releases are not planned yet.
void add_shortcuts(OnnxProgram& program);

}  // namespace spool::detail
