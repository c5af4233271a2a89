// A folder to write ONNX files in, and a small graph to write.
#pragma once

#include <unistd.h>

#include <spool/onnx/graph.hpp>

#include "support/checks.hpp"

namespace spool::testing::onnx {

/// Empty at first, and removed at the end of its scope.
class Folder {
public:
    Folder() { std::filesystem::create_directories(path_); }
    Folder(const Folder&) = delete;
    Folder& operator=(const Folder&) = delete;
    ~Folder() { std::filesystem::remove_all(path_); }

    std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

private:
    std::filesystem::path path_ = std::filesystem::temp_directory_path() / ("spool_onnx_" + std::to_string(getpid()));
};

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
