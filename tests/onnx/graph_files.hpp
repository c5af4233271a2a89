// A small graph to write to files.
#pragma once

#include <spool/onnx/graph.hpp>

#include "support/checks.hpp"
#include "support/folder.hpp"

namespace spool::testing::onnx {

/// `y = relu(x * w)`, with `w = [1, 2, 3]`.
inline io::OnnxGraph small_graph() {
    io::OnnxGraph graph;
    graph.add_input("x", DType::f32, {"batch", 3});
    graph.add_initializer("w", tensor({1.F, 2.F, 3.F}));
    graph.add_node({"Mul", {"x", "w"}, {"scaled"}});
    graph.add_node({"Relu", {"scaled"}, {"y"}});
    graph.add_output("y", DType::f32, {"batch", 3});
    return graph;
}

}  // namespace spool::testing::onnx
