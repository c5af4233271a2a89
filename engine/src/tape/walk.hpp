// One backward pass over the tape.
#pragma once

#include <boost/container/small_vector.hpp>
#include <span>
#include <unordered_map>

#include "tape/agenda.hpp"
#include "tape/node.hpp"

namespace spool::detail {

struct WalkOptions {
    bool retain_graph = false;
    bool create_graph = false;
    /// Stops at the targets, as if they were leaves, and runs none of their hooks.
    bool stop_at_targets = false;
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
    Walk(std::span<const Tensor> outputs, std::span<const Tensor> targets, const WalkOptions& options);

    /// Adds to the gradient that waits at an edge.
    void send(const Edge& edge, Tensor&& gradient);
    /// Takes that gradient out again, where an op may add to it by itself.
    Tensor take_back(const Node& op, const Edge& edge);
    /// The thread must record if and only if the pass does.
    PoolVector<Arrival> run();

private:
    struct Role {
        bool reached = false;
        bool leads_to_target = false;
        boost::container::small_vector<std::uint32_t, 1> target_outputs;
    };
    using RoleAllocator = PoolAllocator<std::pair<const Node* const, Role>>;
    using Inputs = std::span<BackwardContext::Input>;

    void find_roles(std::span<const Tensor> outputs, std::span<const Tensor> targets);
    [[nodiscard, gnu::noinline]] const Role* role_of(const Node* node) const;
    [[nodiscard]] bool wanted(const Edge& edge) const;
    [[gnu::noinline]] void collect(Node& node, const Role* role, std::span<Tensor> gradients);
    void differentiate(Node& node, std::span<Tensor> gradients);
    void call_op(Node& node, std::span<Tensor> gradients, Inputs inputs);
    /// The same for an observer, or for a first-order op in a pass that records.
    [[gnu::noinline]] void call_op_with_care(Node& node, std::span<Tensor> gradients, Inputs inputs);

    WalkOptions options_;
    bool has_targets_;
    Agenda agenda_;
    std::unordered_map<const Node*, Role, std::hash<const Node*>, std::equal_to<>, RoleAllocator> roles_;
    PoolVector<BackwardContext::Input> inputs_;  // Those of the current node come first. Between nodes, all are empty.
    PoolVector<Arrival> arrivals_;
};

}  // namespace spool::detail
