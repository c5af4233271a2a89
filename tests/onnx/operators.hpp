// The table of ONNX operators. A row is one node with its inputs and the outputs that ONNX Runtime gives. Where
// that lacks the form, they are those of ONNX's reference evaluator, or follow from the specification.
#pragma once

#include <spool/onnx/graph.hpp>

#include "support/checks.hpp"

namespace spool::testing::onnx {

struct Row {
    std::string op;
    Tensors inputs;  ///< Those in f64 are data, and are differentiated.
    Tensors outputs;
    io::OnnxAttributes attributes{};
    std::int64_t opset = 24;
};
using Rows = std::vector<Row>;

Rows elementwise_rows();
Rows shape_rows();
Rows reduction_rows();
Rows network_rows();
Rows attention_rows();
Rows vision_rows();
Rows integer_rows();
Rows picking_rows();
Rows signal_rows();

using Ints = std::vector<std::int64_t>;
using Floats = std::vector<double>;
using Words = std::vector<std::string>;

inline const Tensor absent;

/// Data in f64 with no ties and no zeros: element `i` is `((17 * i + 7 * phase) % 41 - 20.5) / 10`.
Tensor mixed(const Shape& shape, int phase = 0);

// Each is a vector unless it is given a shape.
Tensor reals(std::initializer_list<double> values, const Shape& shape = {});
/// In f32, and so not differentiated.
Tensor settings(std::initializer_list<double> values, const Shape& shape = {});
Tensor integers(std::initializer_list<std::int64_t> values, const Shape& shape = {});
Tensor flags(std::initializer_list<std::int64_t> values, const Shape& shape = {});
Tensor bytes(std::initializer_list<std::int64_t> values, const Shape& shape = {});

}  // namespace spool::testing::onnx
