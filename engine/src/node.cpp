#include "node.hpp"

#include <algorithm>
#include <atomic>
#include <spool/detail/fail.hpp>
#include <spool/detail/subgraph.hpp>

namespace spool {
namespace detail {
namespace {

// Threads draw numbers in batches, so they share no counter on the hot path.
constexpr std::uint64_t batch_size = std::uint64_t{1} << 16;
constinit std::atomic<std::uint64_t> next_batch{batch_size};
constinit thread_local std::uint64_t next_number = 0;

constinit thread_local Node* to_destroy = nullptr;
constinit thread_local bool destroying = false;

}  // namespace

std::uint64_t next_node_number(std::uint64_t after) {
    if (next_number % batch_size == 0 || next_number <= after) {
        next_number = next_batch.fetch_add(batch_size, std::memory_order_relaxed);
    }
    return next_number++;
}

std::uint64_t mark_tape() { return next_node_number(next_batch.load(std::memory_order_relaxed) - 1); }

/// Nodes that die meanwhile, through an edge or a saved tensor, queue up here instead of deepening the stack.
template <>
void destroy<Node>(Counted* object) noexcept {
    auto* const dead = static_cast<Node*>(object);
    dead->next_to_destroy = std::exchange(to_destroy, dead);
    if (std::exchange(destroying, true)) return;
    while (to_destroy) {
        Node* const node = std::exchange(to_destroy, to_destroy->next_to_destroy);
        if (node->is_cell) {
            delete static_cast<Cell*>(node);
        } else {
            delete node;
        }
    }
    destroying = false;
}

void attach(const OpInfo& info, std::span<Tensor> outputs, std::span<const Tensor* const> inputs,
            std::unique_ptr<BackwardOp> op) {
    Ref<Node> node(new Node(info));
    node->op = std::move(op);
    std::uint64_t latest_input = 0;
    for (const Tensor* input : inputs) {
        const Edge& edge = node->inputs.emplace_back(TensorAccess::edge(*input));
        if (!edge) continue;
        latest_input = std::max(latest_input, edge.node->number);
        if (edge.node->is_cell && open_subgraph) open_subgraph->note_leaf(*input);
    }
    node->number = next_node_number(latest_input);
    for (const Tensor& output : outputs) {
        if (!output.defined()) fail<GraphError>(info.name, ": an output is undefined");
        Node::Output& described = node->outputs.emplace_back(TensorAccess::array(output));
        if (info.save_outputs) described.saved = TensorAccess::array_ref(output);
    }
    for (std::uint32_t k = 0; k < outputs.size(); ++k) {
        Edge& edge = TensorAccess::edge(outputs[k]);
        if (!is_floating(outputs[k].dtype())) continue;
        edge.output = k;
        if (k + 1 == outputs.size()) {
            edge.node = std::move(node);
            return;
        }
        edge.node = node;
    }
}

}  // namespace detail

std::vector<Tensor> record(const OpInfo& info, std::vector<Tensor> outputs, const std::vector<Tensor>& inputs,
                           std::unique_ptr<BackwardOp> op) {
    if (!op) detail::fail<GraphError>(info.name, ": record needs a BackwardOp, not null");
    if (grad_enabled() && std::ranges::any_of(inputs, &Tensor::requires_grad)) {
        detail::PoolVector<const Tensor*> pointers;
        pointers.reserve(inputs.size());
        for (const Tensor& input : inputs) pointers.push_back(&input);
        detail::attach(info, outputs, pointers, std::move(op));
    } else {
        for (Tensor& output : outputs) detail::TensorAccess::edge(output) = {};
    }
    if (detail::observed) detail::report_recorded(info.name, inputs, outputs);
    return outputs;
}

}  // namespace spool
