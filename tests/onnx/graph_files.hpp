// Small graphs to write to files.
#pragma once

#include <spool/onnx/import.hpp>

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

/// A graph whose inputs and outputs have only names.
inline io::OnnxGraph graph_of(const std::vector<std::string>& inputs, std::vector<io::OnnxNode> nodes,
                              const std::vector<std::string>& outputs, std::int64_t opset = 23) {
    io::OnnxGraph graph{.opset = opset, .nodes = std::move(nodes)};
    for (const std::string& name : inputs) graph.inputs.push_back({name});
    for (const std::string& name : outputs) graph.outputs.push_back({name});
    return graph;
}

inline io::OnnxNode constant_node(const std::string& name, const io::OnnxTensor& value) {
    return {"Constant", {}, {name}, {{"value", value}}};
}

/// By way of a file's bytes.
inline io::OnnxModel imported(const io::OnnxGraph& graph, const io::OnnxImportOptions& options = {}) {
    return io::import_onnx(graph.to_bytes(), options);
}

}  // namespace spool::testing::onnx
