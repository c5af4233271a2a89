// One backward pass over the tape.
#pragma once

#include "tape/agenda.hpp"
#include "tape/pruning.hpp"

namespace spool::detail {

/// The rows that a pass, and the passes nested in it, have for cells.
struct RowArrivals {
    struct Entry {
        Ref<Node> cell;
        RowShares shares;
    };

    Walk* outermost = nullptr;
    PoolMap<std::uint64_t, Entry> by_number;
};

struct WalkOptions {
    bool retain_graph = false;
    bool create_graph = false;
    /// Stops at the targets, as if they were leaves, and runs none of their hooks.
    bool stop_at_targets = false;
    /// Where a cell's rows go. Without it, all gradients are dense.
    RowArrivals* rows = nullptr;
};

/// Visits each node that matters once, latest first. All its state is its own, so passes can nest, and threads can
/// share leaves. It writes no cell.
class Walk {
public:
    struct Arrival {
        Edge at;
        Tensor gradient;
    };

    /// Finds the gradients of `targets`, or with no targets, of everything that has a cell.
    Walk(std::span<const Tensor> outputs, std::span<const Tensor> targets, const WalkOptions& options)
        : options_(options), pruning_(outputs, targets, options.stop_at_targets) {
        if (options.rows && !options.rows->outermost) options.rows->outermost = this;
    }

    [[nodiscard]] bool needs(const Edge& edge) const { return pruning_.needs(edge); }
    /// Adds to the gradient that waits at an edge.
    void send(const Edge& edge, Tensor&& gradient);
    /// Takes that gradient out again, where an op may add to it by itself.
    Tensor take_back(const Node& op, const Edge& edge);
    [[nodiscard]] bool retains_graph() const { return options_.retain_graph; }
    [[nodiscard]] RowArrivals* rows() const { return options_.rows; }
    /// Adds rows to the gradient of a cell. The pass must have a place for `rows`.
    void send_rows(const Edge& cell, GradCell::Rows share);
    Origin origin_of(const Edge& edge);
    /// The pass that called an op, which is null in forward mode, and the op's node.
    static std::pair<Walk*, const Node&> behind(const BackwardContext& call) { return {call.walk_, call.node_}; }
    /// The thread must record if and only if the pass does.
    PoolVector<Arrival> run();

private:
    using Gradients = std::span<Tensor>;
    using Inputs = std::span<BackwardContext::Input>;

    [[gnu::noinline]] void call_hooks(Node& node, Gradients gradients);
    void collect(Node& node, Gradients gradients);
    Inputs ask_for_inputs(const Node& node);
    void call_op(Node& node, Gradients gradients, Inputs inputs);
    [[gnu::noinline]] void call_op_in_scope(Node& node, Gradients gradients, Inputs inputs);
    void pass_on(Node& node, Gradients gradients, Inputs inputs);

    WalkOptions options_;
    Pruning pruning_;
    Agenda agenda_;
    // Long chains are remembered, or a loop that takes a view of its last view would follow all of them each time.
    PoolMap<Place, Origin> origins_;
    PoolVector<BackwardContext::Input> inputs_;  // Those of the current node come first. Between nodes, all are empty.
    PoolVector<Arrival> arrivals_;
};

// What happens to a gradient between the op that gives it and the node that gets it.

/// Casts the gradient that an op gave to its input's type, and sums it over a broadcast. Throws if it is missing, or
/// if no broadcast explains its shape.
[[gnu::noinline]] void fit_to_input(const Node& node, std::size_t input, Tensor& gradient);

/// The same, with a short way for a gradient that fits. It drops any history, unless the pass records.
inline void check_gradient(const Node& node, std::size_t input, Tensor& gradient) {
    const Node::Output& wanted = output_at(node.inputs()[input]);
    const bool fits = gradient.defined() && gradient.dtype() == wanted.dtype && wanted.has_shape(gradient.shape());
    if (!fits) fit_to_input(node, input, gradient);
    if (gradient.requires_grad() && !grad_enabled()) TensorAccess::edge(gradient) = {};
}

/// Hangs what a first-order op derived from `given` on a node that throws, and that leads to all it may depend on.
void refuse_second_order(const Node& node, std::span<const Tensor> given, Tensor& derived);

/// Adds `share` to `sum`, in place where it can.
[[gnu::noinline]] void add_share(Tensor& sum, Tensor& share);

/// Adds what a pass has found to the cells: to all of them, or to none if it throws.
void add_to_cells(std::span<Walk::Arrival> arrivals, RowArrivals& rows);

}  // namespace spool::detail
