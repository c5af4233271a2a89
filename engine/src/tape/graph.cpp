// Reading the tape: node by node, and the part that a piece of code recorded.
#include "tape/node.hpp"

namespace spool {

using detail::fail;

namespace {

const std::shared_ptr<detail::NodeExtras>& extras_of(std::string_view action, const detail::Edge& edge) {
    if (!edge) fail<GraphError>(action, ": the tensor does not require a gradient");
    detail::tell_watchers(&detail::Watcher::on_tape_use, detail::TapeUse::hook);
    if (!edge.node->extras) edge.node->extras = std::make_shared<detail::NodeExtras>();
    return edge.node->extras;
}

}  // namespace

GraphNode Tensor::grad_fn() const { return is_leaf() ? GraphNode() : GraphNode(edge_.node); }

GraphNode Tensor::graph_node() const { return GraphNode(edge_.node); }

void Tensor::retain_grad() const {
    if (edge_ && edge_.node->cell_for(edge_.output)) return;
    auto& retained = extras_of("retain_grad", edge_)->retained;
    retained.resize(edge_.node->outputs().size());
    retained[edge_.output] = detail::new_cell(*this);
}

HookHandle detail::add_gradient_hook(const Tensor& x, std::function<Tensor(const Tensor&)> hook) {
    const Edge& edge = TensorAccess::edge(x);
    const auto& extras = extras_of("register_hook", edge);
    const auto& added =
        extras->hooks.emplace_back(std::make_shared<GradientHook>(GradientHook{edge.output, std::move(hook)}));
    return HookHandle([owner = std::weak_ptr(extras), entry = std::weak_ptr(added)] {
        if (const auto alive = owner.lock()) std::erase(alive->hooks, entry.lock());
    });
}

[[gnu::noinline]] void detail::run_hooks(const Node& node, std::span<Tensor> gradients) {
    const auto hooks = node.extras->hooks;  // A hook may remove itself.
    for (const auto& hook : hooks) {
        Tensor& gradient = gradients[hook->output];
        if (!gradient.defined()) continue;
        const Tensor replacement = hook->call(gradient);
        if (!replacement.defined()) continue;
        if (replacement.shape() != gradient.shape()) {
            fail<ShapeError>("a hook on ", node.name, " turned a gradient of ", gradient.shape(), " into ",
                             replacement.shape());
        }
        gradient = as_type(replacement, gradient.dtype());
    }
}

const detail::Node& GraphNode::node() const {
    if (!node_) fail<GraphError>("this graph node is empty: no recorded op made the tensor");
    return *node_;
}

std::string_view GraphNode::name() const { return node().name; }
std::uint64_t GraphNode::number() const { return node().number; }
bool GraphNode::is_leaf() const { return node().is_cell; }

GradCell GraphNode::cell() const {
    if (!is_leaf()) fail<GraphError>("cell: ", name(), " is an op, not a leaf");
    return GradCell(node_);
}

std::vector<GraphNode> GraphNode::inputs() const {
    std::vector<GraphNode> nodes;
    for (const detail::Edge& edge : node().inputs()) nodes.push_back(GraphNode(edge.node));
    return nodes;
}

std::vector<Shape> GraphNode::output_shapes() const {
    std::vector<Shape> shapes;
    for (const auto& output : node().outputs()) shapes.push_back(output.shape());
    return shapes;
}

namespace detail {

std::vector<Edge> history_until(std::span<const Tensor> outputs, const std::function<bool(const Edge&)>& ends) {
    // Latest first, so an edge that has left the queue cannot enter it again.
    std::map<Place, const Edge*, std::greater<>> waiting;
    const auto reach = [&](const Edge& edge) {
        if (edge) waiting.try_emplace(place_of(edge), &edge);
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

}  // namespace detail
}  // namespace spool
