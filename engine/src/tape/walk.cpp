#include "tape/walk.hpp"

#include <algorithm>
#include <spool/basic_ops.hpp>
#include <spool/detail/fail.hpp>
#include <spool/detail/layout.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/detail/storage.hpp>

#include "runtime/kernels.hpp"

namespace spool::detail {
namespace {

/// Stands in for the second derivative of a first-order op.
struct Refusal final : BackwardOp {
    explicit Refusal(OpName op) : name(op) {}
    void backward(BackwardContext& /*context*/) override {
        fail<GraphError>(name,
                         ": has a first derivative only; write it in differentiable ops and record it with Order::any");
    }
    OpName name;
};

/// Hangs `gradient` on a node that throws, and that leads to everything the gradient may depend on.
void refuse_second_order(const Node& node, std::span<const Tensor> output_grads, Tensor& gradient) {
    std::vector<Tensor> sources(output_grads.begin(), output_grads.end());
    for (const Edge& input : node.inputs()) TensorAccess::edge(sources.emplace_back()) = input;
    std::vector<const Tensor*> pointers;
    pointers.reserve(sources.size());
    for (const Tensor& source : sources) pointers.push_back(&source);
    attach({.name = node.name}, {&gradient, 1}, pointers, std::make_unique<Refusal>(node.name));
}

[[gnu::always_inline]] inline bool fits(const Tensor& gradient, const Edge& edge) {
    const Node::Output& wanted = edge.node->outputs()[edge.output];
    return gradient.defined() && gradient.dtype() == wanted.dtype && wanted.has_shape(gradient.shape());
}

/// Brings the gradient that an op gave to the shape and type of its input.
[[gnu::noinline]] void fit_to_input(const Node& node, std::size_t input, Tensor& gradient) {
    if (!gradient.defined()) fail<GraphError>(node.name, ": backward set no gradient for input ", input);
    const Edge& edge = node.inputs()[input];
    const Node::Output& wanted = edge.node->outputs()[edge.output];
    if (gradient.dtype() != wanted.dtype) gradient = cast(std::move(gradient), wanted.dtype);
    if (wanted.has_shape(gradient.shape())) return;
    if (!broadcasts_to(wanted.shape(), gradient.shape())) {
        fail<ShapeError>(node.name, ": the gradient for input ", input, " is ", gradient.shape(), " but the input is ",
                         wanted.shape());
    }
    gradient = sum_to(std::move(gradient), wanted.shape());
}

void clear(Tensor& x) {
    if (x.defined() || x.requires_grad()) x = Tensor();
}

[[gnu::noinline]] void add_share(Tensor& sum, Tensor& share) {
    if (grad_enabled() || observed) {
        sum = add(std::move(sum), std::move(share));
    } else if (is_exclusive(sum) && sum.numel() == 1) {
        visit_float(sum.dtype(), [&]<class T>(T) { *raw_mut<T>(sum) += *raw<T>(share); });
    } else if (is_exclusive(sum) && share.is_contiguous() && sum.numel() < parallel_grain) {
        engine_kernels().add(
            {sum.dtype(), sum.numel(), raw_mut<void>(sum), {raw<void>(sum), raw<void>(share)}, nullptr});
    } else {
        sum = map(engine_kernels().add, sum.dtype(), {reuse(sum), reuse(share)});
    }
}

[[gnu::noinline]] void run_hooks(const Node& node, std::span<Tensor> gradients) {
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
        gradient = cast(replacement, gradient.dtype());
    }
}

}  // namespace

Walk::Walk(std::span<const Tensor> outputs, std::span<const Tensor> targets, const WalkOptions& options)
    : options_(options), has_targets_(!targets.empty()) {
    if (has_targets_) find_roles(outputs, targets);
}

void Walk::find_roles(std::span<const Tensor> outputs, std::span<const Tensor> targets) {
    std::uint64_t earliest = std::numeric_limits<std::uint64_t>::max();
    for (const Tensor& target : targets) {
        const Edge& edge = TensorAccess::edge(target);
        roles_[edge.node.get()].target_outputs.push_back(edge.output);
        earliest = std::min(earliest, edge.node->number);
    }

    // Nothing older than the earliest target can lead to one.
    PoolVector<std::pair<const Node*, Role*>> reached;
    const auto reach = [&](const Edge& edge) {
        if (!edge || edge.node->number < earliest) return;
        Role& role = roles_[edge.node.get()];
        if (!std::exchange(role.reached, true)) reached.emplace_back(edge.node.get(), &role);
    };
    for (const Tensor& output : outputs) reach(TensorAccess::edge(output));
    for (std::size_t i = 0; i < reached.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows meanwhile.
        const auto [node, role] = reached[i];
        if (options_.stop_at_targets && !role->target_outputs.empty()) continue;
        for (const Edge& input : node->inputs()) reach(input);
    }

    std::ranges::sort(reached, {}, [](const auto& entry) { return entry.first->number; });
    for (const auto& [node, role] : reached) {
        if (options_.stop_at_targets && !role->target_outputs.empty()) continue;
        role->leads_to_target =
            std::ranges::any_of(node->inputs(), [this](const Edge& input) { return wanted(input); });
    }
}

const Walk::Role* Walk::role_of(const Node* node) const {
    const auto found = roles_.find(node);
    return found == roles_.end() ? nullptr : &found->second;
}

bool Walk::wanted(const Edge& edge) const {
    if (!edge || !has_targets_) return static_cast<bool>(edge);
    const Role* const role = role_of(edge.node.get());
    return role && (role->leads_to_target || std::ranges::count(role->target_outputs, edge.output) > 0);
}

void Walk::send(const Edge& edge, Tensor&& gradient) {
    Tensor& sum = agenda_.find_or_add(*edge.node).gradients()[edge.output];
    if (sum.defined()) return add_share(sum, gradient);
    sum = std::move(gradient);
}

Tensor Walk::take_back(const Node& op, const Edge& edge) {
    // A first-order op would cut the history of what it took. An observer should see each op's own share.
    if ((options_.create_graph && op.order == Order::first) || observed) return {};
    Agenda::Entry* const entry = agenda_.find(*edge.node);
    return entry ? std::move(entry->gradients()[edge.output]) : Tensor();
}

[[gnu::flatten]] PoolVector<Walk::Arrival> Walk::run() {
    while (!agenda_.empty()) {
        Agenda::Entry entry = agenda_.take_latest();
        Node& node = *entry.node;
        const std::span<Tensor> gradients = entry.gradients();
        const Role* const role = has_targets_ ? role_of(&node) : nullptr;
        if (has_targets_ && !role) continue;

        const bool goes_on = role ? role->leads_to_target : !node.is_cell;
        if (node.extras && (goes_on || !options_.stop_at_targets)) run_hooks(node, gradients);
        if (role || node.is_cell || node.extras) collect(node, role, gradients);
        if (goes_on) differentiate(node, gradients);
    }
    return std::move(arrivals_);
}

void Walk::collect(Node& node, const Role* role, std::span<Tensor> gradients) {
    for (std::uint32_t k = 0; k < gradients.size(); ++k) {
        const bool asked_for = role ? std::ranges::count(role->target_outputs, k) > 0 : node.cell_for(k) != nullptr;
        if (asked_for && gradients[k].defined()) arrivals_.push_back({{Ref<Node>::share(&node), k}, gradients[k]});
    }
}

[[gnu::always_inline]] inline void Walk::call_op(Node& node, std::span<Tensor> gradients, Inputs inputs) {
    BackwardContext context(*this, node, gradients, inputs);
    node.op->backward(context);
    const std::span<const Edge> edges = node.inputs();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (!inputs[i].needed) continue;
        Tensor& gradient = inputs[i].gradient;
        if (!fits(gradient, edges[i])) fit_to_input(node, i, gradient);
        if (gradient.requires_grad() && !grad_enabled()) TensorAccess::edge(gradient) = {};
    }
}

void Walk::call_op_with_care(Node& node, std::span<Tensor> gradients, Inputs inputs) {
    const std::vector<Tensor> incoming(gradients.begin(), gradients.end());
    const bool refuses = options_.create_graph && node.order == Order::first;
    OpScope scope(node.name, BackwardPhase{}, incoming);
    const GradMode mode(options_.create_graph && !refuses);
    call_op(node, gradients, inputs);
    std::vector<Tensor> results;
    for (auto& [needed, gradient] : inputs) {
        if (needed && refuses) refuse_second_order(node, incoming, gradient);
        results.push_back(needed ? gradient : Tensor());
    }
    scope.results(std::move(results));
}

void Walk::differentiate(Node& node, std::span<Tensor> gradients) {
    if (!node.op) {
        fail<GraphError>("backward: an earlier pass freed what ", node.name,
                         " had saved; compute it again for each pass, or give the earlier one retain_graph");
    }
    const std::span<const Edge> edges = node.inputs();
    if (inputs_.size() < edges.size()) inputs_.resize(edges.size());
    const Inputs inputs(inputs_.data(), edges.size());
    for (std::size_t i = 0; i < edges.size(); ++i) inputs[i].needed = wanted(edges[i]);

    if (observed || (options_.create_graph && node.order == Order::first)) [[unlikely]] {
        call_op_with_care(node, gradients, inputs);
    } else {
        call_op(node, gradients, inputs);
    }

    if (!options_.retain_graph) {
        node.op.reset();
        for (Node::Output& output : node.outputs()) output.saved = {};
    }
    for (Tensor& gradient : gradients) clear(gradient);  // An op may have passed it on: leave that one owner.
    for (std::size_t i = 0; i < edges.size(); ++i) {
        if (inputs[i].needed) send(edges[i], std::move(inputs[i].gradient));
        clear(inputs[i].gradient);
    }
}

}  // namespace spool::detail
