// The tape's vertices: recorded ops, and the cells in which leaves' gradients collect.
#pragma once

#include <spool/detail/gradient_sum.hpp>

#include "common.hpp"

namespace spool::detail {

struct GradientHook {
    std::uint32_t output;
    std::function<Tensor(const Tensor&)> call;
};

/// Those of one level, by output.
struct Tangents {
    std::uint64_t level;
    boost::container::small_vector<Tensor, 1> values;
};

/// What few nodes have. It is shared so that a hook's handle can outlive the node.
struct NodeExtras {
    std::vector<std::shared_ptr<GradientHook>> hooks;
    /// For each output, a cell if its gradient is retained.
    std::vector<Ref<Node>> retained;
    std::vector<Tangents> tangents;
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

    explicit Node(const OpInfo& info)
        : order(info.order),
          sums_any_axes(info.sums_any_axes),
          overwrites(info.definition && info.definition->effects.overwrites),
          name(info.name) {}

    bool is_cell = false;
    Order order;
    // The two fill their byte, so that it is written without being read.
    std::uint8_t sums_any_axes : 4;
    std::uint8_t overwrites : 4;  ///< The derivative of a write in place clears that part of its gradient in place.
    /// The highest rank among the inputs that need no gradient, whose shapes are not kept.
    std::uint8_t constant_rank = 0;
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

    [[nodiscard]] std::span<Edge> inputs() const {
        return {reinterpret_cast<Edge*>(const_cast<Node*>(this) + 1), input_count};
    }
    [[nodiscard]] std::span<Output> outputs() const;

    void free_saved() {
        op.reset();
        for (Output& output : outputs()) output.saved = {};
    }

    /// The cell that keeps an output's gradient, if there is one.
    [[nodiscard]] Node* cell_for(std::uint32_t output) {
        if (is_cell) return this;
        return extras && output < extras->retained.size() ? extras->retained[output].get() : nullptr;
    }
};

struct Cell : Node {
    explicit Cell(const OpInfo& info) : Node(info) { is_cell = true; }

    GradientSum gradient;  ///< Under `lock_for` the cell.
};

inline std::span<Node::Output> Node::outputs() const {
    const std::size_t offset = is_cell ? sizeof(Cell) : sizeof(Node) + input_count * sizeof(Edge);
    return {reinterpret_cast<Output*>(reinterpret_cast<std::byte*>(const_cast<Node*>(this)) + offset), output_count};
}

/// The output that an edge leads to.
inline const Node::Output& output_at(const Edge& edge) { return edge.node->outputs()[edge.output]; }

/// An edge as a key: the number of its node, and the output.
using Place = std::pair<std::uint64_t, std::uint32_t>;
inline Place place_of(const Edge& edge) { return {edge.node->number, edge.output}; }

template <class Key, class Value, class Order = std::less<>>
using PoolMap = std::map<Key, Value, Order, PoolAllocator<std::pair<const Key, Value>>>;

/// A number that no node has had, greater than `after` and than each that this thread was given before.
std::uint64_t next_node_number(std::uint64_t after = 0);

/// Threads draw numbers in batches, so they share no counter on the hot path.
inline constexpr std::uint64_t numbers_in_batch = std::uint64_t{1} << 16;

/// Whether this thread made `node` since its `next_number` was `first`. It may miss one that is very far back.
bool recorded_here_since(std::uint64_t first, const Node& node);

/// Takes over the edges of inputs that are not const. `Input` is a tensor or a pointer to one.
template <class Kind = Node, class Input>
Ref<Node> new_node(const OpInfo& info, std::span<const Tensor> outputs, std::span<Input> inputs);

/// A new cell for a tensor like `value`.
Ref<Node> new_cell(const Tensor& value);

/// Gives each gradient of `node` to its hooks, which may replace it.
void run_hooks(const Node& node, std::span<Tensor> gradients);

/// How the engine ends an observer scope.
struct ScopeAccess {
    /// Shows the watchers an op's outputs before they are recorded or reported, if its scope is open.
    static void prepare(OpScope& scope, std::span<Tensor> outputs, bool records);
    /// Tells the observers that the op has ended, if its scope is open. `node` is what it recorded, if anything.
    static void report(OpScope& scope, std::span<Tensor> outputs, Node* node = nullptr);
    /// The innermost scope if it is that of this op, and otherwise null.
    static OpScope* open_scope_of(const OpInfo& info);
};

}  // namespace spool::detail
