// Models and functions to export: every layer, and every op that has a form. The tests import them again, and
// tests/interop runs them in ONNX Runtime.
#pragma once

#include <spool/onnx.hpp>
#include <spool/spool.hpp>

namespace spool::testing::onnx {

struct ExportCase {
    std::string name;
    std::shared_ptr<nn::Module> model;
    io::OnnxFunction call;
    /// Inputs with these sizes of the free axes "batch" and "steps".
    std::function<std::vector<Tensor>(std::int64_t batch, std::int64_t steps)> inputs;
    std::int64_t least_opset = 11;

    /// Traces at a batch of 2 and 5 steps.
    [[nodiscard]] io::OnnxGraph trace(std::int64_t opset) const;
    /// In eval mode.
    [[nodiscard]] std::vector<Tensor> expected(const std::vector<Tensor>& given) const;
};

std::vector<ExportCase> layer_cases();
std::vector<ExportCase> op_cases();

// Among the sizes of a case's inputs, these stand for the free axes.
inline constexpr std::int64_t batch = -1;
inline constexpr std::int64_t steps = -2;

/// Makes normal `f32` inputs of these shapes.
decltype(ExportCase::inputs) normal_inputs(const std::vector<Shape>& shapes);

}  // namespace spool::testing::onnx
