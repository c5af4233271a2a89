// One backward pass over the tape.
#pragma once

#include <map>
#include <span>
#include <unordered_map>

#include "node.hpp"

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
    PoolVector<Arrival> run();

private:
    struct Waiting {
        Node* node = nullptr;  // The outputs keep the whole graph alive.
        boost::container::small_vector<Tensor, 1> gradients;
    };
    struct Role {
        bool reached = false;
        bool leads_to_target = false;
        boost::container::small_vector<std::uint32_t, 1> target_outputs;
    };
    template <class Key, class Value>
    using Allocator = PoolAllocator<std::pair<const Key, Value>>;
    using Inputs = boost::container::small_vector<BackwardContext::Input, 4>;

    void find_roles(std::span<const Tensor> outputs, std::span<const Tensor> targets);
    [[nodiscard]] const Role* role_of(const Node* node) const;
    [[nodiscard]] bool wanted(const Edge& edge) const;
    void collect(Node& node, const Role* role, std::span<Tensor> gradients);
    void differentiate(Node& node, std::span<Tensor> gradients);
    void call_op(Node& node, std::span<Tensor> gradients, Inputs& inputs);

    WalkOptions options_;
    bool has_targets_;
    std::map<std::uint64_t, Waiting, std::greater<>, Allocator<std::uint64_t, Waiting>> waiting_;
    std::unordered_map<const Node*, Role, std::hash<const Node*>, std::equal_to<>, Allocator<const Node*, Role>> roles_;
    PoolVector<Arrival> arrivals_;
};

}  // namespace spool::detail
