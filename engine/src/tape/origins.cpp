// Follows chains of views back to their origins, for one backward pass. See <spool/detail/view_op.hpp>.
#include "tape/walk.hpp"

namespace spool::detail {

static Origin own_origin(const Edge& edge) {
    const Shape shape = output_at(edge).shape();
    return {&edge, shape, Layout::dense(shape)};
}

Origin Walk::origin_of(const Edge& edge) {
    const auto can_skip = [&](const Edge& view) {
        Node& node = *view.node;
        return dynamic_cast<const ViewOp*>(node.op.get()) && !node.extras && !pruning_.is_target(node, view.output);
    };
    constexpr std::size_t short_chain = 4;
    boost::container::small_vector<const Edge*, short_chain> chain;
    const Edge* end = &edge;
    for (; can_skip(*end) && !origins_.contains(place_of(*end)); end = end->node->inputs().data()) chain.push_back(end);

    const auto known = origins_.find(place_of(*end));
    Origin origin = known == origins_.end() ? own_origin(*end) : known->second;
    for (std::size_t i = chain.size(); i-- > 0;) {
        const Edge& view = *chain[i];
        if (!static_cast<const ViewOp&>(*view.node->op).arrange(view.output, origin.layout)) origin = own_origin(view);
        if (chain.size() > short_chain) origins_.emplace(place_of(view), origin);
    }
    return origin;
}

Origin Origin::of_input(BackwardContext& context) {
    const auto [walk, node] = Walk::behind(context);
    return walk ? walk->origin_of(node.inputs()[0]) : own_origin(node.inputs()[0]);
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
