#include "tape/node.hpp"

#include <atomic>

#include "memory/node_pool.hpp"

namespace spool::detail {
namespace {

constinit std::atomic<std::uint64_t> next_batch{numbers_in_batch};

constinit thread_local Node* to_destroy = nullptr;
constinit thread_local bool destroying = false;

template <class Kind>
std::size_t block_bytes(std::size_t inputs, std::size_t outputs, std::size_t sizes) {
    return sizeof(Kind) + inputs * sizeof(Edge) + outputs * sizeof(Node::Output) + sizes * sizeof(std::int64_t);
}

const Tensor& tensor_of(const Tensor* input) { return *input; }
Tensor& tensor_of(Tensor& input) { return input; }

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

/// Nodes that die meanwhile, through an edge or a saved tensor, queue up here instead of deepening the stack.
[[gnu::flatten, gnu::noinline]] void destroy_node(Node* dead) noexcept {
    dead->next_to_destroy = std::exchange(to_destroy, dead);
    if (std::exchange(destroying, true)) return;
    while (to_destroy) {
        Node* const node = std::exchange(to_destroy, to_destroy->next_to_destroy);
        node->is_cell ? delete_node(static_cast<Cell*>(node)) : delete_node(node);
    }
    destroying = false;
}

}  // namespace

std::uint64_t next_node_number(std::uint64_t after) {
    if (next_number % numbers_in_batch == 0 || next_number <= after) {
        next_number = next_batch.fetch_add(numbers_in_batch, std::memory_order_relaxed);
    }
    return next_number++;
}

std::uint64_t mark_tape() { return next_node_number(next_batch.load(std::memory_order_relaxed) - 1); }

bool recorded_here_since(std::uint64_t first, const Node& node) {
    return node.number >= first && node.number / numbers_in_batch == (next_number - 1) / numbers_in_batch;
}

template <>
void release<Node>(Counted* object) noexcept {
    if (object->refs.drop()) destroy_node(static_cast<Node*>(object));
}

template <class Kind, class Input>
Ref<Node> new_node(const OpInfo& info, std::span<const Tensor> outputs, std::span<Input> inputs) {
    std::size_t size_count = 0;
    for (const Tensor& output : outputs) {
        if (!output.defined()) fail<GraphError>(info.name, ": an output is undefined");
        size_count += output.shape().size();
    }
    auto* const node = new (allocate_node(block_bytes<Kind>(inputs.size(), outputs.size(), size_count))) Kind(info);
    node->input_count = static_cast<std::uint32_t>(inputs.size());
    node->output_count = static_cast<std::uint32_t>(outputs.size());

    Edge* edge = node->inputs().data();
    std::uint64_t latest_input = 0;
    for (Input& each : inputs) {
        auto& input = tensor_of(each);
        if (input.requires_grad()) {
            latest_input = std::max(latest_input, TensorAccess::edge(input).node->number);
        } else if (input.defined()) {
            node->constant_rank = std::max(node->constant_rank, static_cast<std::uint8_t>(input.dim()));
        }
        new (edge++) Edge(std::move(TensorAccess::edge(input)));
    }
    node->number = next_node_number(latest_input);
    Node::Output* described = node->outputs().data();
    auto* sizes = reinterpret_cast<std::int64_t*>(described + outputs.size());
    for (const Tensor& output : outputs) {
        new (described++) Node::Output{sizes, static_cast<std::uint8_t>(output.dim()), output.dtype(),
                                       info.save_outputs ? TensorAccess::array_ref(output) : Ref<Array>()};
        for (const std::int64_t size : output.shape()) *sizes++ = size;
    }
    return Ref<Node>(node);
}

template Ref<Node> new_node<Node>(const OpInfo&, std::span<const Tensor>, std::span<Tensor>);
template Ref<Node> new_node<Node>(const OpInfo&, std::span<const Tensor>, std::span<const Tensor* const>);

Ref<Node> new_cell(const Tensor& value) {
    if (!is_floating(value.dtype())) {
        fail<GraphError>("only f32 and f64 tensors can have a gradient, not ", value.dtype());
    }
    return new_node<Cell>({.name = "leaf"}, {&value, 1}, std::span<Tensor>());
}

}  // namespace spool::detail
