// The tape's vertices: recorded ops, and the cells in which leaves' gradients collect.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <spool/record.hpp>
#include <vector>

namespace spool::detail {

struct GradientHook {
    std::uint32_t output;
    std::function<Tensor(const Tensor&)> call;
};

/// What few nodes have. It is shared so that a hook's handle can outlive the node.
struct NodeExtras {
    std::vector<std::shared_ptr<GradientHook>> hooks;
    /// For each output, a cell if its gradient is retained.
    std::vector<Ref<Node>> retained;
};

/// Its inputs, its outputs and their sizes follow it in the same block, so that most nodes fill two cache lines.
struct Node : Counted {
    struct Output {
        [[nodiscard]] Shape shape() const { return {sizes, sizes + rank}; }
        [[nodiscard]] bool has_shape(const Shape& other) const {
            return other.rank() == rank && std::mismatch(sizes, sizes + rank, other.begin()).second == other.end();
        }

        const std::int64_t* sizes;
        std::uint8_t rank;
        DType dtype;
        Ref<Array> saved;
    };

    explicit Node(const OpInfo& info) : order(info.order), name(info.name) {}

    bool is_cell = false;
    Order order;
    std::uint32_t input_count = 0;
    std::uint32_t output_count = 0;
    OpName name;
    union {
        std::uint64_t number = 0;  ///< Unique, and greater than that of each input.
        Node* next_to_destroy;
    };
    /// Empty for a cell, and after a pass that did not retain the graph.
    std::unique_ptr<BackwardOp> op;
    std::shared_ptr<NodeExtras> extras;

    [[nodiscard]] std::span<Edge> inputs() const;
    [[nodiscard]] std::span<Output> outputs() const {
        return {reinterpret_cast<Output*>(inputs().data() + input_count), output_count};
    }

    /// The cell that keeps an output's gradient, if there is one.
    [[nodiscard]] Node* cell_for(std::uint32_t output) {
        if (is_cell) return this;
        return extras && output < extras->retained.size() ? extras->retained[output].get() : nullptr;
    }
};

struct Cell : Node {
    explicit Cell(const OpInfo& info) : Node(info) { is_cell = true; }

    std::mutex mutex;
    Tensor gradient;
};

inline std::span<Edge> Node::inputs() const {
    auto* const block = reinterpret_cast<std::byte*>(const_cast<Node*>(this));
    return {reinterpret_cast<Edge*>(block + (is_cell ? sizeof(Cell) : sizeof(Node))), input_count};
}

/// A number that no node has had, greater than `after` and than each that this thread was given before.
std::uint64_t next_node_number(std::uint64_t after = 0);

/// A number greater than that of each node so far, and less than those that this thread records from now on.
std::uint64_t mark_tape();

class Subgraph;
inline constinit thread_local Subgraph* open_subgraph = nullptr;

/// A new cell for a tensor like `value`.
Ref<Node> new_cell(const Tensor& value);

/// Adds a detached gradient of the right shape and type to a cell. If it is exclusive, this allocates nothing.
void add_to_cell(Node& cell, Tensor gradient);

}  // namespace spool::detail
