// The standard operators that an imported model runs, in a table for each family. Each is composed of Spool's public
// ops, so a model is differentiable and can be traced for export again.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <spool/detail/fail.hpp>
#include <spool/ops.hpp>
#include <variant>

#include "import/operators/call.hpp"

namespace spool::detail::onnx_operators {

/// Whether an input is differentiable. `many_with_grad` comes last, and stands for any number of those that are.
enum InputUse : std::uint8_t { no_grad, with_grad, many_with_grad };

/// Where an output gets the type that it has in the file.
struct OutputType {
    std::optional<std::size_t> input;
    bool is_moved = false;
};

/// That of its tensor.
inline constexpr OutputType own_type{};
/// That of an input, to which it is rounded.
constexpr OutputType type_of(std::size_t input) { return {input}; }
/// It only holds values of that input, so it need not round them and they stay quantized.
constexpr OutputType moved_from(std::size_t input) { return {input, true}; }

struct Operator {
    std::string_view name;
    std::vector<InputUse> inputs;
    /// One that gives `Values` says their types itself, and gets its inputs as they are.
    std::variant<Tensor (*)(const Call&), Tensors (*)(const Call&), Values (*)(const Call&)> compute;
    std::vector<OutputType> outputs{type_of(0)};  ///< The last repeats.

    /// Gives the outputs that the node names. It throws `spool::Error` for whatever a file gets wrong.
    [[nodiscard]] Values run(const io::OnnxNode& node, std::int64_t opset, Values given, Subgraphs& subgraphs) const;
    [[nodiscard]] bool is_variadic() const { return !inputs.empty() && inputs.back() == many_with_grad; }
    [[nodiscard]] bool is_differentiable(std::size_t input) const {
        return input < inputs.size() ? inputs[input] != no_grad : is_variadic();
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
Family signal_family();

/// Sorted by name.
const std::vector<Operator>& all();
/// Null if there is none, as for a node in a domain of its own.
const Operator* find(const io::OnnxNode& node);

}  // namespace spool::detail::onnx_operators
