// Which part of a graph matters to a pass that wants only some gradients.
#pragma once

#include <boost/container/small_vector.hpp>
#include <unordered_map>

#include "tape/node.hpp"

namespace spool::detail {

class Pruning {
public:
    /// With no targets, everything that has a cell is one. With `stop_at_targets`, nothing behind a target matters.
    Pruning(std::span<const Tensor> outputs, std::span<const Tensor> targets, bool stop_at_targets);

    [[nodiscard]] bool may_be_target(const Node& node) const { return prunes_ || node.is_cell || node.extras; }
    /// Whether the pass returns the gradient of this output.
    [[nodiscard]] bool is_target(Node& node, std::uint32_t output) const {
        return prunes_ ? is_listed(node, output) : node.cell_for(output) != nullptr;
    }
    /// Whether the pass goes on through the node's op.
    [[nodiscard]] bool leads_to_target(const Node& node) const {
        return prunes_ ? role_of(node).leads_to_target : !node.is_cell;
    }
    [[nodiscard]] bool needs(const Edge& edge) const {
        return edge && (!prunes_ || leads_to_target(*edge.node) || is_listed(*edge.node, edge.output));
    }

private:
    struct Role {
        bool reached = false;
        bool leads_to_target = false;
        boost::container::small_vector<std::uint32_t, 1> target_outputs;
    };
    using Allocator = PoolAllocator<std::pair<const Node* const, Role>>;

    [[nodiscard, gnu::noinline]] const Role& role_of(const Node& node) const;
    [[nodiscard, gnu::noinline]] bool is_listed(const Node& node, std::uint32_t output) const;

    bool prunes_;
    Role no_role_;
    std::unordered_map<const Node*, Role, std::hash<const Node*>, std::equal_to<>, Allocator> roles_;
};

}  // namespace spool::detail
