#include "tape/node.hpp"

#include <algorithm>
#include <atomic>
#include <spool/detail/fail.hpp>
#include <spool/detail/hand_over.hpp>
#include <spool/detail/subgraph.hpp>

#include "memory/node_pool.hpp"

namespace spool {
namespace detail {
namespace {

// Threads draw numbers in batches, so they share no counter on the hot path.
constexpr std::uint64_t batch_size = std::uint64_t{1} << 16;
constinit std::atomic<std::uint64_t> next_batch{batch_size};
constinit thread_local std::uint64_t next_number = 0;

constinit thread_local Node* to_destroy = nullptr;
constinit thread_local bool destroying = false;

template <class Kind>
std::size_t block_bytes(std::size_t inputs, std::size_t outputs, std::size_t sizes) {
    return sizeof(Kind) + inputs * sizeof(Edge) + outputs * sizeof(Node::Output) + sizes * sizeof(std::int64_t);
}

/// Takes over the edges of inputs that are not const.
template <class Kind, class Input = const Tensor>
Ref<Node> new_node(const OpInfo& info, std::span<const Tensor> outputs, std::span<Input* const> inputs = {}) {
    std::size_t size_count = 0;
    for (const Tensor& output : outputs) {
        if (!output.defined()) fail<GraphError>(info.name, ": an output is undefined");
        size_count += output.shape().size();
    }
    auto* const node = new (allocate_node(block_bytes<Kind>(inputs.size(), outputs.size(), size_count))) Kind(info);
    node->input_count = static_cast<std::uint32_t>(inputs.size());
    node->output_count = static_cast<std::uint32_t>(outputs.size());

    Edge* edge = node->inputs().data();
    for (Input* input : inputs) new (edge++) Edge(std::move(TensorAccess::edge(*input)));
    Node::Output* described = node->outputs().data();
    auto* sizes = reinterpret_cast<std::int64_t*>(described + outputs.size());
    for (const Tensor& output : outputs) {
        new (described++) Node::Output{sizes, static_cast<std::uint8_t>(output.dim()), output.dtype(),
                                       info.save_outputs ? TensorAccess::array_ref(output) : Ref<Array>()};
        for (const std::int64_t size : output.shape()) *sizes++ = size;
    }
    return Ref<Node>(node);
}

template <class Kind>
void delete_node(Kind* node) {
    std::size_t size_count = 0;
    for (const Node::Output& output : node->outputs()) size_count += output.rank;
    const std::size_t bytes = block_bytes<Kind>(node->input_count, node->output_count, size_count);
    std::ranges::destroy(node->inputs());
    std::ranges::destroy(node->outputs());
    std::destroy_at(node);
    free_node(node, bytes);
}

template <class Input>
Ref<Node> new_op_node(const OpInfo& info, std::span<const Tensor> outputs, std::span<Input* const> inputs,
                      std::unique_ptr<BackwardOp> op) {
    std::uint64_t latest_input = 0;
    for (const Tensor* input : inputs) {
        const Edge& edge = TensorAccess::edge(*input);
        if (!edge) continue;
        latest_input = std::max(latest_input, edge.node->number);
        if (edge.node->is_cell && open_subgraph) open_subgraph->note_leaf(*input);
    }
    Ref<Node> node = new_node<Node>(info, outputs, inputs);
    node->op = std::move(op);
    node->number = next_node_number(latest_input);
    return node;
}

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
[[gnu::flatten, gnu::noinline]] void destroy<Node>(Counted* object) noexcept {
    auto* const dead = static_cast<Node*>(object);
    dead->next_to_destroy = std::exchange(to_destroy, dead);
    if (std::exchange(destroying, true)) return;
    while (to_destroy) {
        Node* const node = std::exchange(to_destroy, to_destroy->next_to_destroy);
        node->is_cell ? delete_node(static_cast<Cell*>(node)) : delete_node(node);
    }
    destroying = false;
}

Ref<Node> new_cell(const Tensor& value) {
    if (!is_floating(value.dtype())) {
        fail<GraphError>("only f32 and f64 tensors can have a gradient, not ", value.dtype());
    }
    Ref<Node> cell = new_node<Cell>({.name = "leaf"}, {&value, 1});
    cell->number = next_node_number();
    return cell;
}

[[gnu::flatten]] void attach(const OpInfo& info, std::span<Tensor> outputs, std::span<const Tensor* const> inputs,
                             std::unique_ptr<BackwardOp> op) {
    Ref<Node> node = new_op_node(info, outputs, inputs, std::move(op));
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

[[gnu::flatten]] const Edge* attach_moving(OpName name, Tensor& output, std::span<Tensor* const> inputs,
                                           std::unique_ptr<BackwardOp> op) {
    Ref<Node>& node = TensorAccess::edge(output).node;
    node = new_op_node({.name = name, .order = Order::any}, {&output, 1}, inputs, std::move(op));
    return node->inputs().data();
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
