// The standard operators that an imported model runs, in a table for each family. Each is composed of Spool's public
// ops, so a model is differentiable and can be traced for export again.
#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "import/operators/call.hpp"

namespace spool::detail::onnx_operators {

struct Operator {
    std::string_view name;
    /// A mark for each input: `d` if it is differentiable, and otherwise `-`. A last `*` is any number of `d`.
    std::string_view inputs;
    /// One that gives `Values` says their types itself, and gets its inputs as they are.
    std::variant<Tensor (*)(const Call&), Tensors (*)(const Call&), Values (*)(const Call&)> compute;
    /// A mark for each output, of which the last repeats: the number of the input whose type it has, or `-` for that
    /// of its tensor. After `=`, it only moves that input's values, so it need not round them and they stay quantized.
    std::string_view outputs = "0";

    /// Gives the outputs that the node names. It throws `spool::Error` for whatever a file gets wrong.
    [[nodiscard]] Values run(const io::OnnxNode& node, std::int64_t opset, Values given, Subgraphs& subgraphs) const;
    [[nodiscard]] bool is_differentiable(std::size_t input) const {
        return input < inputs.size() ? inputs[input] != '-' : inputs.ends_with('*');
    }
};

using Family = std::vector<Operator>;

Family elementwise_family();
Family value_family();
Family shape_family();
Family indexing_family();
Family reduction_family();
Family network_family();
Family window_family();
Family resize_family();
Family recurrent_family();
Family attention_family();
Family bit_family();
Family control_family();
Family quantization_family();
Family random_family();
Family sequence_family();
Family vision_family();

/// Sorted by name.
const std::vector<Operator>& all();
/// Null if there is none, as for a node in a domain of its own.
const Operator* find(const io::OnnxNode& node);

}  // namespace spool::detail::onnx_operators
