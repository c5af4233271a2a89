// The standard operators that an imported model runs, in a table for each family.
#pragma once

#include <cstdint>
#include <spool/onnx/graph.hpp>
#include <string_view>
#include <vector>

namespace spool::detail::onnx_operators {

using Tensors = std::vector<Tensor>;

/// One node's turn in a run.
struct Call {
    const io::OnnxNode& node;
    std::int64_t opset;
    const Tensors& inputs;  ///< An absent one is undefined.
};

struct Operator {
    std::string_view name;
    /// Gives at least the outputs that the node names. It throws `spool::Error` for whatever a file gets wrong.
    Tensors (*run)(const Call& call);
    /// How many of the first inputs are differentiable.
    std::size_t differentiable_inputs = SIZE_MAX;

    [[nodiscard]] bool is_differentiable(std::size_t input) const { return input < differentiable_inputs; }
};

/// Sorted by name.
const std::vector<Operator>& all();
/// Null if there is none.
const Operator* find(std::string_view name);

}  // namespace spool::detail::onnx_operators
