#include "tape/node.hpp"

namespace spool::detail {

std::vector<Edge> history_until(std::span<const Tensor> outputs, const std::function<bool(const Edge&)>& ends) {
    // Latest first, so an edge that has left the queue cannot enter it again.
    std::map<std::pair<std::uint64_t, std::uint32_t>, const Edge*, std::greater<>> waiting;
    const auto reach = [&](const Edge& edge) {
        if (edge) waiting.try_emplace({edge.node->number, edge.output}, &edge);
    };
    for (const Tensor& output : outputs) reach(TensorAccess::edge(output));
    std::vector<Edge> found;
    for (const Node* expanded = nullptr; !waiting.empty();) {
        const Edge& edge = *waiting.extract(waiting.begin()).mapped();
        if (ends(edge)) {
            found.push_back(edge);
        } else if (std::exchange(expanded, edge.node.get()) != edge.node.get()) {
            for (const Edge& input : edge.node->inputs()) reach(input);
        }
    }
    std::ranges::reverse(found);
    return found;
}

std::vector<Tensor> boundary_of(std::span<const Tensor> outputs, std::uint64_t mark) {
    std::vector<Tensor> boundary;
    for (Edge& edge : history_until(outputs, [mark](const Edge& each) { return each.node->number < mark; })) {
        TensorAccess::edge(boundary.emplace_back()) = std::move(edge);
    }
    return boundary;
}

}  // namespace spool::detail
