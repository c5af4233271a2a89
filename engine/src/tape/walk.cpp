// The backward pass. `loss = sum(tanh(x * w) + x)` leaves this tape, whose nodes are numbered as they were made:
//
//     1 cell of x <---+-------------------------+
//                     |                         |
//     2 cell of w <-- 3 mul <---- 4 tanh <---- 5 add <---- 6 sum <---- loss
//
// A node's users all have greater numbers. So the latest node that waits on the agenda has its whole gradient, and can
// pass it on. Here the order is 6, 5, 4, 3, 2, 1, and the two shares of x add up while its cell waits.
#include "tape/walk.hpp"

namespace spool::detail {

[[gnu::flatten]] PoolVector<Walk::Arrival> Walk::run() {
    while (!agenda_.empty()) {
        Agenda::Entry entry = agenda_.take_latest();
        Node& node = *entry.node;
        const Gradients gradients = entry.gradients();
        const bool goes_on = pruning_.leads_to_target(node);

        if (node.extras && (goes_on || !options_.stop_at_targets)) call_hooks(node, gradients);
        if (pruning_.may_be_target(node)) collect(node, gradients);
        if (!goes_on) continue;

        const Inputs inputs = ask_for_inputs(node);
        if (observed || (options_.create_graph && node.order == Order::first)) [[unlikely]] {
            call_op_in_scope(node, gradients, inputs);
        } else {
            call_op(node, gradients, inputs);
        }
        pass_on(node, gradients, inputs);
    }
    return std::move(arrivals_);
}

/// Hooks see a dense gradient. Rows stay rows if the hooks leave it as it is.
void Walk::call_hooks(Node& node, Gradients gradients) {
    if (!rows() || !rows()->by_number.contains(node.number) || node.extras->hooks.empty())
        return run_hooks(node, gradients);
    Tensor& gradient = gradients[0];
    const bool has_only_rows = !gradient.defined();
    add_rows(gradient, node.outputs()[0].shape(), rows()->by_number.at(node.number).shares);
    const Tensor shown = gradient;
    run_hooks(node, gradients);
    if (has_only_rows && TensorAccess::array_ref(gradient) == TensorAccess::array_ref(shown)) {
        gradient = Tensor();
    } else {
        rows()->by_number.erase(node.number);
    }
}

void Walk::collect(Node& node, Gradients gradients) {
    for (std::uint32_t k = 0; k < gradients.size(); ++k) {
        if (!pruning_.is_target(node, k) || !gradients[k].defined()) continue;
        arrivals_.push_back({{Ref<Node>::share(&node), k}, gradients[k]});
    }
}

Walk::Inputs Walk::ask_for_inputs(const Node& node) {
    if (!node.op) {
        fail<GraphError>("backward: an earlier pass freed what ", node.name,
                         " had saved; compute it again for each pass, or give the earlier one retain_graph");
    }
    if (inputs_.size() < node.input_count) inputs_.resize(node.input_count);
    const Inputs inputs(inputs_.data(), node.input_count);
    for (auto input = inputs.begin(); const Edge& edge : node.inputs()) input++->needed = pruning_.needs(edge);
    return inputs;
}

void Walk::call_op(Node& node, Gradients gradients, Inputs inputs) {
    BackwardContext context(this, node, gradients, inputs);
    node.op->backward(context);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i].needed) check_gradient(node, i, inputs[i].gradient);
    }
}

/// For an observer, or for a first-order op in a pass that records.
void Walk::call_op_in_scope(Node& node, Gradients gradients, Inputs inputs) {
    const bool refuses = options_.create_graph && node.order == Order::first;
    const std::vector<Tensor> incoming(gradients.begin(), refuses ? gradients.end() : gradients.begin());
    OpScope scope(node.name, DerivativeOf{node}, std::span<const Tensor>(gradients));
    {
        const GradMode mode(options_.create_graph && !refuses);
        call_op(node, gradients, inputs);
    }
    PoolVector<Tensor> results;
    for (auto& [needed, gradient] : inputs) {
        if (needed && refuses) refuse_second_order(node, incoming, gradient);
        results.push_back(needed ? gradient : Tensor());
    }
    ScopeAccess::report(scope, results);
}

/// Frees first and sends last: a gradient that is left with one owner can be added to in place.
void Walk::pass_on(Node& node, Gradients gradients, Inputs inputs) {
    if (!options_.retain_graph) node.free_saved();
    for (Tensor& gradient : gradients) gradient = Tensor();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        Tensor gradient = std::move(inputs[i].gradient);
        if (inputs[i].needed) send(node.inputs()[i], std::move(gradient));
    }
}

void Walk::send(const Edge& edge, Tensor&& gradient) {
    Tensor& sum = agenda_.find_or_add(*edge.node).gradients()[edge.output];
    if (sum.defined()) return add_share(sum, gradient);
    sum = std::move(gradient);
}

void Walk::send_rows(const Edge& cell, GradCell::Rows share) {
    RowArrivals::Entry& entry = rows()->by_number[cell.node->number];
    entry.cell = cell.node;
    entry.shares.push_back(std::move(share));
    if (cell.node->extras) rows()->outermost->agenda_.find_or_add(*cell.node);
}

Tensor Walk::take_back(const Node& op, const Edge& edge) {
    // A first-order op would cut the history of what it took.
    if (options_.create_graph && op.order == Order::first) return {};
    Agenda::Entry* const entry = agenda_.find(*edge.node);
    return entry ? std::move(entry->gradients()[edge.output]) : Tensor();
}

}  // namespace spool::detail
