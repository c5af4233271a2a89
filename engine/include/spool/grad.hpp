// Gradients as values. Unlike `backward`, `grad` writes no cell, and its result can be differentiated again.
//
//     const Tensor slope = grad(y, x, {.create_graph = true});
//     const Tensor curvature = grad(slope, x);
#pragma once

#include <initializer_list>
#include <optional>
#include <spool/tensor.hpp>
#include <vector>

namespace spool {

/// The options of `grad`.
struct GradOptions {
    /// The outputs' own gradients, one for each. An output with one element needs none.
    std::vector<Tensor> seeds{};
    /// Keeps what the ops saved, for another pass. By default as `create_graph`.
    std::optional<bool> retain_graph{};
    /// Records the pass itself, for higher derivatives. Inside a transform such as `jacobian` it always is.
    bool create_graph = false;
    /// An input that the outputs do not depend on gets an undefined tensor instead of an error.
    bool allow_unused = false;
    /// Such an input gets zeros. It implies `allow_unused`.
    bool materialize_grads = false;
};

/// The gradient of `output` with respect to each input, in that input's shape.
Tensor grad(const Tensor& output, const Tensor& input, const GradOptions& options = {});
std::vector<Tensor> grad(const Tensor& output, std::initializer_list<Tensor> inputs, const GradOptions& options = {});
std::vector<Tensor> grad(const Tensor& output, const std::vector<Tensor>& inputs, const GradOptions& options = {});

/// The gradient of the sum over all outputs, for each input.
std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options = {});

}  // namespace spool
