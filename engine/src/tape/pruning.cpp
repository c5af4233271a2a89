#include "tape/pruning.hpp"

#include <algorithm>

namespace spool::detail {

Pruning::Pruning(std::span<const Tensor> outputs, std::span<const Tensor> targets, bool stop_at_targets)
    : prunes_(!targets.empty()) {
    if (!prunes_) return;
    std::uint64_t earliest = std::numeric_limits<std::uint64_t>::max();
    for (const Tensor& target : targets) {
        const Edge& edge = TensorAccess::edge(target);
        roles_[edge.node.get()].target_outputs.push_back(edge.output);
        earliest = std::min(earliest, edge.node->number);
    }

    // Nothing older than the earliest target can lead to one.
    PoolVector<std::pair<const Node*, Role*>> passed;
    const auto reach = [&](const Edge& edge) {
        if (!edge || edge.node->number < earliest) return;
        Role& role = roles_[edge.node.get()];
        const bool stops = stop_at_targets && !role.target_outputs.empty();
        if (!std::exchange(role.reached, true) && !stops) passed.emplace_back(edge.node.get(), &role);
    };
    for (const Tensor& output : outputs) reach(TensorAccess::edge(output));
    for (std::size_t i = 0; i < passed.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows meanwhile.
        for (const Edge& input : passed[i].first->inputs()) reach(input);
    }

    std::ranges::sort(passed, {}, [](const auto& entry) { return entry.first->number; });
    for (const auto& [node, role] : passed) {
        role->leads_to_target = std::ranges::any_of(node->inputs(), [this](const Edge& input) { return needs(input); });
    }
}

const Pruning::Role& Pruning::role_of(const Node& node) const {
    const auto found = roles_.find(&node);
    return found == roles_.end() ? no_role_ : found->second;
}

bool Pruning::is_listed(const Node& node, std::uint32_t output) const {
    return std::ranges::count(role_of(node).target_outputs, output) > 0;
}

}  // namespace spool::detail
