#include "tape/node.hpp"

namespace spool {
namespace detail {
namespace {

/// A value that was not computed from detached tensors is harmless only if all its history passes through the inputs.
void check_history(OpName name, std::span<const Tensor> outputs, std::span<const Tensor> inputs) {
    const auto is_input = [&](const Edge& edge) {
        return std::ranges::any_of(inputs, [&](const Tensor& input) { return TensorAccess::edge(input) == edge; });
    };
    const auto ends = [&](const Edge& edge) { return edge.node->is_cell || is_input(edge); };
    for (const Edge& end : history_until(outputs, ends)) {
        if (is_input(end)) continue;
        fail<GraphError>(name, ": its value depends on a variable of shape ", end.node->outputs()[0].shape(),
                         " that is none of its inputs, so that gradient would be lost; give it a wrt, or detach() it");
    }
}

/// Returns the node, which the outputs keep alive, or null if none of them is floating.
template <class Input>
Node* add_node(const OpInfo& info, std::span<Tensor> outputs, std::span<Input> inputs, std::unique_ptr<BackwardOp> op) {
    Ref<Node> node = new_node(info, outputs, inputs);
    node->op = std::move(op);
    Node* used = nullptr;
    for (std::uint32_t k = 0; k < outputs.size(); ++k) {
        if (!is_floating(outputs[k].dtype())) continue;
        used = node.get();
        TensorAccess::edge(outputs[k]) = {k + 1 == outputs.size() ? std::move(node) : node, k};
    }
    return used;
}

bool needs_care(std::span<const Tensor> outputs) {
    return observed || std::ranges::any_of(outputs, &Tensor::requires_grad);
}

/// For an observed op, or one whose outputs come with a history.
[[gnu::noinline]] void attach_with_care(const OpInfo& info, std::span<Tensor> outputs, std::vector<Tensor> inputs,
                                        std::unique_ptr<BackwardOp> op) {
    if (grad_enabled() && std::ranges::any_of(outputs, &Tensor::requires_grad))
        check_history(info.name, outputs, inputs);
    for (Tensor& output : outputs) TensorAccess::edge(output) = {};
    OpScope* scope = observed ? ScopeAccess::open_scope_of(info) : nullptr;
    std::optional<OpScope> own;
    if (!scope) scope = &own.emplace(info.name, inputs);
    const bool records = grad_enabled() && std::ranges::any_of(inputs, &Tensor::requires_grad);
    ScopeAccess::prepare(*scope, outputs, records);
    Node* const node = records ? add_node(info, outputs, std::span(inputs), std::move(op)) : nullptr;
    ScopeAccess::report(*scope, outputs, node);
}

[[gnu::noinline]] std::vector<Tensor> copies_of(std::span<const Tensor* const> tensors) {
    std::vector<Tensor> copies;
    copies.reserve(tensors.size());
    for (const Tensor* x : tensors) copies.push_back(*x);
    return copies;
}

[[gnu::noinline]] std::vector<Tensor> copies_of(std::span<Tensor> tensors) { return {tensors.begin(), tensors.end()}; }

}  // namespace

[[gnu::flatten]] void attach(const OpInfo& info, std::span<Tensor> outputs, std::span<const Tensor* const> inputs,
                             BackwardOp* op) {
    std::unique_ptr<BackwardOp> owned(op);
    if (needs_care(outputs)) return attach_with_care(info, outputs, copies_of(inputs), std::move(owned));
    if (owned) add_node(info, outputs, inputs, std::move(owned));
}

[[gnu::flatten]] void attach(const OpInfo& info, std::span<Tensor> outputs, std::span<Tensor> inputs,
                             std::unique_ptr<BackwardOp> op) {
    if (!op) fail<GraphError>(info.name, ": record needs a BackwardOp, not null");
    if (needs_care(outputs)) return attach_with_care(info, outputs, copies_of(inputs), std::move(op));
    if (!grad_enabled() || std::ranges::none_of(inputs, &Tensor::requires_grad)) return;
    add_node(info, outputs, inputs, std::move(op));
}

const Definition alias_op = elementwise_op<alias>("alias");

[[gnu::noinline]] Tensor alias(Tensor x) {
    if (!needs_grad(x)) {
        TensorAccess::edge(x) = {};
        return x;
    }
    Op op(alias_op, x);
    return record_view(op, std::move(x), x.detach(), [](Layout& /*same*/) { return true; }, [](Tensor g) { return g; });
}

void add_tangent(std::vector<Tensor>& total, Tensor share) {
    if (total.empty()) return total.push_back(std::move(share));
    total[0] = std::move(total[0]) + std::move(share);
}

}  // namespace detail

std::vector<Tensor> BackwardOp::push_tangents(const std::vector<Tensor>& /*tangents*/,
                                              const std::vector<Tensor>& /*outputs*/) {
    return {};
}

std::vector<Tensor> record(const OpInfo& info, std::vector<Tensor> outputs, const std::vector<Tensor>& inputs,
                           std::unique_ptr<BackwardOp> op) {
    detail::PoolVector<Tensor> spent(inputs.begin(), inputs.end());
    detail::attach(info, outputs, spent, std::move(op));
    return outputs;
}

}  // namespace spool
