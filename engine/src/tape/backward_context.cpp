#include "tape/walk.hpp"

namespace spool {

using detail::fail;

void BackwardContext::fail_past(const char* kind, std::size_t index, std::size_t count) const {
    fail<GraphError>(node_.name, ": has no ", kind, " ", index, ", only ", count);
}

void BackwardContext::fill_with_zeros(std::size_t output) {
    if (taken_) fail<GraphError>(node_.name, ": the gradient of output ", output, " was read after one was taken");
    output_grads_[output] = zeros(node_.outputs()[output].shape(), node_.outputs()[output].dtype);
}

Tensor BackwardContext::output(std::size_t output) const {
    const detail::Node::Output& kept = node_.outputs()[checked_output(output)];
    if (!kept.saved) fail<GraphError>(node_.name, ": reads its output, so record it with save_outputs");
    Tensor value = detail::TensorAccess::wrap(kept.saved);
    if (grad_enabled() && is_floating(kept.dtype)) {
        detail::TensorAccess::edge(value) = {detail::Ref<detail::Node>::share(&node_),
                                             static_cast<std::uint32_t>(output)};
    }
    return value;
}

Shape BackwardContext::input_shape(std::size_t input) const {
    if (!needs_grad(input))
        fail<GraphError>(node_.name, ": input ", input, " needs no gradient, so it has no shape here");
    const detail::Edge& edge = node_.inputs()[input];
    return (walk_ ? output_at(edge) : node_.outputs()[0]).shape();
}

Tensor BackwardContext::with_history(std::size_t input, Tensor value) const {
    if (grad_enabled()) detail::TensorAccess::edge(value) = node_.inputs()[checked_input(input)];
    return value;
}

Tensor BackwardContext::take_input_grad(std::size_t input) {
    return walk_ && needs_grad(input) ? walk_->take_back(node_, node_.inputs()[input]) : Tensor();
}

bool detail::is_last_pass(const BackwardContext& context) {
    const Walk* const walk = Walk::behind(context).first;
    return walk && !walk->retains_graph();
}

bool detail::offer_rows(BackwardContext& context, const Tensor& ids, const Tensor& rows) {
    const auto [walk, node] = Walk::behind(context);
    tell_watchers(&Watcher::on_tape_use, TapeUse::rows);
    if (!walk || !walk->rows() || !node.inputs()[0].node->is_cell) return false;
    Shape shape = context.input_shape(0);
    shape[0] = ids.numel();
    walk->send_rows(node.inputs()[0], {view(packed(ids), {shape[0]}, {1}), view(packed(rows), Layout::dense(shape))});
    context.set_no_input_grad(0);
    return true;
}

}  // namespace spool
