// The nodes that a backward pass has yet to visit, each with the gradients that have reached it.
#pragma once

#include "tape/node.hpp"

namespace spool::detail {

/// A priority queue by node number. Most nodes are the latest of all when they enter, and are the next to leave, so
/// one such node waits outside the map.
class Agenda {
public:
    struct Entry {
        Node* node = nullptr;  // The pass's outputs keep the whole graph alive.
        Tensor first;
        PoolVector<Tensor> several;  // In place of `first`, for a node with more than one output.

        [[nodiscard]] std::span<Tensor> gradients() {
            return several.empty() ? std::span(&first, 1) : std::span(several);
        }
    };

    [[nodiscard]] bool empty() const { return !latest_.node && earlier_.empty(); }

    /// Null if the node is not waiting.
    Entry* find(const Node& node) {
        if (latest_.node == &node) return &latest_;
        const auto found = earlier_.find(node.number);
        return found == earlier_.end() ? nullptr : &found->second;
    }

    Entry& find_or_add(Node& node) {
        Entry& entry = place_for(node);
        if (!std::exchange(entry.node, &node) && node.output_count > 1) entry.several.resize(node.output_count);
        return entry;
    }

    Entry take_latest() {
        if (!latest_.node) return std::move(earlier_.extract(earlier_.begin()).mapped());
        return {std::exchange(latest_.node, nullptr), std::move(latest_.first), std::move(latest_.several)};
    }

private:
    Entry& place_for(const Node& node) {
        if (latest_.node == &node) return latest_;
        if (latest_.node && latest_.node->number < node.number) {
            const std::uint64_t number = latest_.node->number;
            earlier_.emplace_hint(earlier_.begin(), number, take_latest());
        }
        const bool is_latest = !latest_.node && (earlier_.empty() || earlier_.begin()->first < node.number);
        return is_latest ? latest_ : earlier_[node.number];
    }

    Entry latest_;
    PoolMap<std::uint64_t, Entry, std::greater<>> earlier_;
};

}  // namespace spool::detail
