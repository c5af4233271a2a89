#include <spool/detail/fail.hpp>
#include <spool/factories.hpp>

#include "walk.hpp"

namespace spool {

using detail::fail;

namespace {

[[gnu::noinline]] void set_to_zeros(Tensor& gradient, const detail::Node::Output& output) {
    gradient = zeros(output.shape(), output.dtype);
}

}  // namespace

void BackwardContext::check_input(std::size_t input) const {
    if (input >= inputs_.size()) fail<GraphError>(node_.name, ": has no input ", input, ", only ", inputs_.size());
}

void BackwardContext::check_output(std::size_t output) const {
    if (output >= output_grads_.size()) {
        fail<GraphError>(node_.name, ": has no output ", output, ", only ", output_grads_.size());
    }
}

bool BackwardContext::has_output_grad(std::size_t output) const {
    check_output(output);
    return output_grads_[output].defined();
}

const Tensor& BackwardContext::output_grad(std::size_t output) {
    if (!has_output_grad(output)) {
        if (taken_) fail<GraphError>(node_.name, ": the gradient of output ", output, " was read after one was taken");
        set_to_zeros(output_grads_[output], node_.outputs()[output]);
    }
    return output_grads_[output];
}

Tensor BackwardContext::take_output_grad(std::size_t output) {
    if (!has_output_grad(output)) output_grad(output);
    taken_ = true;
    return std::move(output_grads_[output]);
}

Tensor BackwardContext::output(std::size_t output) const {
    check_output(output);
    const detail::Node::Output& kept = node_.outputs()[output];
    if (!kept.saved) fail<GraphError>(node_.name, ": reads its output, so record it with save_outputs");
    Tensor value = detail::TensorAccess::wrap(kept.saved);
    if (grad_enabled() && is_floating(kept.dtype)) {
        detail::TensorAccess::edge(value) = {detail::Ref<detail::Node>::share(&node_),
                                             static_cast<std::uint32_t>(output)};
    }
    return value;
}

bool BackwardContext::needs_grad(std::size_t input) const {
    check_input(input);
    return inputs_[input].needed;
}

void BackwardContext::set_input_grad(std::size_t input, Tensor gradient) {
    check_input(input);
    inputs_[input].gradient = std::move(gradient);
}

Tensor BackwardContext::take_input_grad(std::size_t input) {
    return needs_grad(input) ? walk_.take_back(node_, node_.inputs()[input]) : Tensor();
}

}  // namespace spool
