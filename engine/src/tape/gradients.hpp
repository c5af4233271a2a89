// What happens to a gradient between the op that gives it and the node that gets it.
#pragma once

#include "tape/node.hpp"

namespace spool::detail {

/// Casts the gradient that an op gave to its input's type, and sums it over a broadcast. Throws if it is missing, or
/// if no broadcast explains its shape.
[[gnu::noinline]] void fit_to_input(const Node& node, std::size_t input, Tensor& gradient);

/// The same, with a short way for a gradient that fits. It drops any history, unless the pass records.
inline void check_gradient(const Node& node, std::size_t input, Tensor& gradient) {
    const Edge& edge = node.inputs()[input];
    const Node::Output& wanted = output_at(edge);
    const bool fits = gradient.defined() && gradient.dtype() == wanted.dtype && wanted.has_shape(gradient.shape());
    if (!fits) fit_to_input(node, input, gradient);
    if (gradient.requires_grad() && !grad_enabled()) TensorAccess::edge(gradient) = {};
}

/// Hangs what a first-order op derived from `given` on a node that throws, and that leads to all it may depend on.
void refuse_second_order(const Node& node, std::span<const Tensor> given, Tensor& derived);

/// Adds `share` to `sum`, in place where it can.
[[gnu::noinline]] void add_share(Tensor& sum, Tensor& share);

}  // namespace spool::detail
