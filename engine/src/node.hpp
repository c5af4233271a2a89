// The tape's vertices: recorded ops, and the cells in which leaves' gradients collect.
#pragma once

#include <boost/container/small_vector.hpp>
#include <functional>
#include <memory>
#include <mutex>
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

struct Node : Counted, Pooled {
    struct Output {
        explicit Output(const Array& value) : shape(value.shape), dtype(value.dtype) {}

        Shape shape;
        DType dtype;
        Ref<Array> saved;
    };

    explicit Node(const OpInfo& info) : order(info.order), name(info.name) {}

    bool is_cell = false;
    Order order;
    OpName name;
    union {
        std::uint64_t number = 0;  ///< Unique, and greater than that of each input.
        Node* next_to_destroy;
    };
    boost::container::small_vector<Edge, 3> inputs;
    boost::container::small_vector<Output, 1> outputs;
    /// Empty for a cell, and after a pass that did not retain the graph.
    std::unique_ptr<BackwardOp> op;
    std::shared_ptr<NodeExtras> extras;

    /// The cell that keeps an output's gradient, if there is one.
    [[nodiscard]] Node* cell_for(std::uint32_t output) {
        if (is_cell) return this;
        return extras && output < extras->retained.size() ? extras->retained[output].get() : nullptr;
    }
};

struct Cell : Node {
    Cell() : Node({.name = "leaf"}) { is_cell = true; }

    std::mutex mutex;
    Tensor gradient;
};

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
