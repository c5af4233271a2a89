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
    /// A mark for each input: `d` if it is differentiable, and otherwise `-`. A lone `*` is any number of `d`.
    std::string_view inputs;
    std::variant<Tensor (*)(const Call&), Tensors (*)(const Call&)> compute;

    /// Gives the outputs that the node names. It throws `spool::Error` for whatever a file gets wrong.
    [[nodiscard]] Tensors run(const Call& call) const;
    [[nodiscard]] bool is_differentiable(std::size_t input) const {
        return inputs == "*" || (input < inputs.size() && inputs[input] == 'd');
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

/// Sorted by name.
const std::vector<Operator>& all();
/// Null if there is none.
const Operator* find(std::string_view name);

}  // namespace spool::detail::onnx_operators
