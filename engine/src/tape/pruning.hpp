// Which part of a graph matters to a pass that wants only some gradients.
#pragma once

#include <array>
#include <unordered_map>

#include "tape/node.hpp"

namespace spool::detail {

class Pruning {
public:
    /// With no targets, everything that has a cell is one. With `stop_at_targets`, nothing behind a target matters.
    Pruning(std::span<const Tensor> outputs, std::span<const Tensor> targets, bool stop_at_targets)
        : prunes_(!targets.empty()) {
        if (!prunes_) return;
        for (const Tensor& target : targets) {
            const Edge& edge = TensorAccess::edge(target);
            targets_.push_back(place_of(edge));
            page_of(*edge.node).has_target |= bit_of(*edge.node);
        }
        std::ranges::sort(targets_);

        // Depth first: a node is decided when its last input is.
        PoolVector<std::pair<const Node*, std::uint32_t>> path;
        const auto enters = [&](const Edge& edge) {
            // Nothing older than the earliest target can lead to one.
            if (!edge || edge.node->number <= targets_[0].first) return false;
            Page& page = page_of(*edge.node);
            if (((page.reached | (stop_at_targets ? page.has_target : 0)) & bit_of(*edge.node)) != 0) return false;
            page.reached |= bit_of(*edge.node);
            path.emplace_back(edge.node.get(), 0);
            return true;
        };
        for (const Tensor& output : outputs) {
            for (enters(TensorAccess::edge(output)); !path.empty();) {
                const auto [node, next] = path.back();
                if (next == node->input_count) {
                    path.pop_back();
                } else if (const Edge& input = node->inputs()[next]; !enters(input)) {
                    if (needs(input)) page_of(*node).leads_to_target |= bit_of(*node);
                    ++path.back().second;
                }
            }
        }
    }

    [[nodiscard]] bool may_be_target(const Node& node) const { return prunes_ || node.is_cell || node.extras; }
    /// Whether the pass returns the gradient of this output.
    [[nodiscard]] bool is_target(Node& node, std::uint32_t output) const {
        return prunes_ ? is_listed(node, output) : node.cell_for(output) != nullptr;
    }
    /// Whether the pass goes on through the node's op.
    [[nodiscard]] bool leads_to_target(const Node& node) const {
        return prunes_ ? (page_of(node).leads_to_target & bit_of(node)) != 0 : !node.is_cell;
    }
    [[nodiscard]] bool needs(const Edge& edge) const {
        return edge && (!prunes_ || leads_to_target(*edge.node) || is_listed(*edge.node, edge.output));
    }

private:
    /// A bit for each of 64 nodes with neighbouring numbers, so that a long graph needs few pages and finds them fast.
    struct Page {
        std::uint64_t reached = 0;
        std::uint64_t leads_to_target = 0;
        std::uint64_t has_target = 0;
    };
    using Allocator = PoolAllocator<std::pair<const std::uint64_t, Page>>;

    static std::uint64_t bit_of(const Node& node) { return std::uint64_t{1} << node.number % 64; }
    [[nodiscard]] Page& page_of(const Node& node) const {
        const auto& [number, page] = recent_[node.number / 64 % recent_.size()];
        return number == node.number / 64 ? *page : find_page(node.number / 64);
    }
    [[nodiscard, gnu::noinline]] Page& find_page(std::uint64_t number) const {
        return *(recent_[number % recent_.size()] = {number, &pages_[number]}).second;
    }
    [[nodiscard]] bool is_listed(const Node& node, std::uint32_t output) const {
        return (page_of(node).has_target & bit_of(node)) != 0 &&
               std::ranges::binary_search(targets_, Place(node.number, output));
    }

    bool prunes_;
    PoolVector<Place> targets_;  // Sorted.
    mutable std::unordered_map<std::uint64_t, Page, std::hash<std::uint64_t>, std::equal_to<>, Allocator> pages_;
    mutable std::array<std::pair<std::uint64_t, Page*>, 4> recent_{};  // No node is on page 0.
};

}  // namespace spool::detail
