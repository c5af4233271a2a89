#include "tape/pruning.hpp"

namespace spool::detail {

Pruning::Pruning(std::span<const Tensor> outputs, std::span<const Tensor> targets, bool stop_at_targets)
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

Pruning::Page& Pruning::find_page(std::uint64_t number) const {
    return *(recent_[number % recent_.size()] = {number, &pages_[number]}).second;
}

}  // namespace spool::detail
