#include "tape/origins.hpp"

#include "tape/walk.hpp"

namespace spool::detail {

Origin Origins::at(const Edge& edge) {
    const Shape shape = edge.node->outputs()[edge.output].shape();
    return {&edge, shape, Layout::dense(shape)};
}

Origin Origins::find(const Edge& edge, const Pruning& pruning) {
    const auto can_skip = [&](const Edge& view) {
        Node& node = *view.node;
        return dynamic_cast<const ViewOp*>(node.op.get()) && !node.extras && !pruning.is_target(node, view.output);
    };
    constexpr std::size_t short_chain = 4;
    boost::container::small_vector<const Edge*, short_chain> chain;
    const Edge* end = &edge;
    for (; can_skip(*end) && !known_.contains(key_of(*end)); end = end->node->inputs().data()) chain.push_back(end);

    const auto known = known_.find(key_of(*end));
    Origin origin = known == known_.end() ? at(*end) : known->second;
    for (std::size_t i = chain.size(); i-- > 0;) {
        const Edge& view = *chain[i];
        if (!static_cast<const ViewOp&>(*view.node->op).arrange(view.output, origin.layout)) origin = at(view);
        if (chain.size() > short_chain) known_.emplace(key_of(view), origin);
    }
    return origin;
}

Origin Origin::of_input(BackwardContext& context) {
    const auto [walk, node] = Walk::behind(context);
    return walk ? walk->origin_of(node.inputs()[0]) : Origins::at(node.inputs()[0]);
}

Tensor Origin::take_gradient(BackwardContext& context) const {
    const auto [walk, node] = Walk::behind(context);
    return walk ? walk->take_back(node, *edge) : Tensor();
}

void Origin::set_gradient(BackwardContext& context, Tensor gradient) const {
    const auto [walk, node] = Walk::behind(context);
    if (!walk) return context.set_input_grad(0, std::move(gradient));
    context.set_no_input_grad(0);
    walk->send(*edge, std::move(gradient));
}

}  // namespace spool::detail
