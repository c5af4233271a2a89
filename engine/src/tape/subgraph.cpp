#include <set>
#include <spool/detail/subgraph.hpp>

#include "tape/node.hpp"

namespace spool::detail {

Subgraph::Subgraph() : mark_(mark_tape()), outer_(std::exchange(open_subgraph, this)) {}

Subgraph::~Subgraph() { open_subgraph = outer_; }

void Subgraph::note_leaf(const Tensor& leaf) {
    if (!leaf.defined()) return;  // The op took over its buffer, so nothing else holds that value.
    const std::uint64_t number = TensorAccess::edge(leaf).node->number;
    for (Subgraph* each = this; each && number < each->mark_; each = each->outer_) {
        if (each->noted_.insert(&TensorAccess::array(leaf)).second) each->leaves_.push_back(leaf.detach());
    }
}

std::vector<Tensor> Subgraph::boundary_of(const std::vector<Tensor>& outputs) const {
    std::vector<Tensor> boundary;
    std::set<std::pair<std::uint64_t, std::uint32_t>> seen;
    std::vector<const Edge*> stack;
    stack.reserve(outputs.size());
    for (const Tensor& output : outputs) stack.push_back(&TensorAccess::edge(output));
    while (!stack.empty()) {
        const Edge& edge = *stack.back();
        stack.pop_back();
        if (!edge) continue;
        const bool outside = edge.node->number < mark_;
        if (!seen.emplace(edge.node->number, outside ? edge.output : 0).second) continue;
        if (outside) {
            TensorAccess::edge(boundary.emplace_back()) = edge;
        } else {
            for (const Edge& input : edge.node->inputs()) stack.push_back(&input);
        }
    }
    return boundary;
}

}  // namespace spool::detail
