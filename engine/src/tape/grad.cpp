#include <spool/grad.hpp>

#include "tape/walk.hpp"

namespace spool {

using namespace detail;

namespace {

using TensorSpan = std::span<const Tensor>;

Tensor seed_for(std::string_view action, const Tensor& output, const Tensor& given) {
    if (!given.defined()) {
        if (output.numel() != 1) fail<ShapeError>(action, ": an output of ", output.shape(), " needs a seed, or a sum");
        return ones_like(output);
    }
    if (given.shape() != output.shape()) {
        fail<ShapeError>(action, ": the seed is ", given.shape(), " but the output is ", output.shape());
    }
    return as_type(grad_enabled() ? given : given.detach(), output.dtype());
}

PoolVector<Walk::Arrival> walk_from(std::string_view action, TensorSpan outputs, TensorSpan seeds, TensorSpan targets,
                                    const WalkOptions& options) {
    for (std::size_t i = 0; i < targets.size(); ++i) {
        if (!targets[i].requires_grad()) {
            fail<GraphError>(action, ": input ", i, " does not require a gradient; make it with variable()");
        }
    }
    // A hook may reassign the caller's tensors, and these copies keep the graph alive.
    const PoolVector<Tensor> roots(outputs.begin(), outputs.end());
    const GradMode mode(options.create_graph);
    Walk walk(roots, targets, options);
    for (std::size_t k = 0; k < roots.size(); ++k) {
        Tensor seed = seed_for(action, roots[k], seeds.empty() ? Tensor() : seeds[k]);
        if (walk.needs(TensorAccess::edge(roots[k]))) walk.send(TensorAccess::edge(roots[k]), std::move(seed));
    }
    return walk.run();
}

void require_history(std::string_view action, const Tensor& output) {
    if (output.requires_grad()) return;
    fail<GraphError>(action, ": the output, of shape ", output.shape(),
                     ", has no history: it depends on no variable, or was computed under NoGrad");
}

/// For each target its gradient, or an undefined tensor.
Tensors in_order_of(TensorSpan targets, const PoolVector<Walk::Arrival>& arrivals) {
    // They arrived latest first, and by output within a node.
    const auto turn_of = [](const Edge& edge) { return Place(~edge.node->number, edge.output); };
    Tensors gradients;
    gradients.reserve(targets.size());
    for (const Tensor& target : targets) {
        const Edge& edge = TensorAccess::edge(target);
        const auto found =
            std::ranges::partition_point(arrivals, [&](const auto& each) { return turn_of(each.at) < turn_of(edge); });
        gradients.push_back(found != arrivals.end() && found->at == edge ? found->gradient : Tensor());
    }
    return gradients;
}

Tensors gradients_of(TensorSpan outputs, TensorSpan inputs, const GradOptions& options) {
    if (!options.seeds.empty() && options.seeds.size() != outputs.size()) {
        fail<GraphError>("grad: ", options.seeds.size(), " seeds for ", outputs.size(), " outputs");
    }
    const bool allow_unused = options.allow_unused || options.materialize_grads;
    if (!allow_unused) {
        for (const Tensor& output : outputs) require_history("grad", output);
    }
    if (inputs.empty()) return {};
    tell_watchers(&Watcher::on_tape_use, TapeUse::grad);
    const bool nested = nesting.differentiated && grad_enabled();
    const bool keeps_history = options.create_graph || nested;
    const WalkOptions how{.retain_graph = nested || options.retain_graph.value_or(options.create_graph),
                          .create_graph = keeps_history};
    Tensors gradients = in_order_of(inputs, walk_from("grad", outputs, options.seeds, inputs, how));
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (!keeps_history) TensorAccess::edge(gradients[i]) = {};
        if (gradients[i].defined()) continue;
        if (!allow_unused) fail<GraphError>("grad: no output depends on input ", i, "; allow_unused permits that");
        if (options.materialize_grads) gradients[i] = zeros_like(inputs[i]);
    }
    return gradients;
}

Tensors to_boundary(TensorSpan outputs, TensorSpan seeds, TensorSpan boundary, bool retains, RowArrivals* rows) {
    const bool records = grad_enabled();
    const WalkOptions how{
        .retain_graph = retains || records, .create_graph = records, .stop_at_targets = true, .rows = rows};
    return in_order_of(boundary, walk_from("backward", outputs, seeds, boundary, how));
}

}  // namespace

void Tensor::backward() const { backward({}); }

void Tensor::backward(const BackwardOptions& options) const {
    require_history("backward", *this);
    tell_watchers(&Watcher::on_tape_use, TapeUse::backward);
    for (const Tensor& input : options.inputs) {
        if (input.requires_grad()) input.retain_grad();
    }
    RowArrivals rows;
    auto arrivals = walk_from("backward", {this, 1}, {&options.seed, 1}, options.inputs,
                              {.retain_graph = options.retain_graph, .rows = &rows});
    add_to_cells(arrivals, rows);
}

Tensor grad(const Tensor& output, const Tensor& input, const GradOptions& options) {
    return std::move(gradients_of({&output, 1}, {&input, 1}, options)[0]);
}

Tensors grad(const Tensor& output, std::initializer_list<Tensor> inputs, const GradOptions& options) {
    return gradients_of({&output, 1}, inputs, options);
}

Tensors grad(const Tensor& output, const Tensors& inputs, const GradOptions& options) {
    return gradients_of({&output, 1}, inputs, options);
}

Tensors grad(const Tensors& outputs, const Tensors& inputs, const GradOptions& options) {
    return gradients_of(outputs, inputs, options);
}

Tensors detail::grad_at_boundary(const Tensors& outputs, const Tensors& seeds, const Tensors& boundary, bool retains) {
    return to_boundary(outputs, seeds, boundary, retains, nullptr);
}

void detail::pull_back_through(BackwardContext& context, const Tensors& outputs, const Tensors& inputs) {
    Tensors used, seeds, wanted;
    for (std::size_t k = 0; k < outputs.size(); ++k) {
        if (!context.has_output_grad(k)) continue;
        used.push_back(outputs[k]);
        seeds.push_back(context.output_grad(k));
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (context.needs_grad(i)) wanted.push_back(inputs[i]);
    }
    const Walk* const outer = Walk::behind(context).first;
    Tensors gradients = to_boundary(used, seeds, wanted, false, outer ? outer->rows() : nullptr);
    for (std::size_t i = 0, next = 0; i < inputs.size(); ++i) {
        if (!context.needs_grad(i)) continue;
        Tensor& gradient = gradients[next++];
        gradient.defined() ? context.set_input_grad(i, std::move(gradient)) : context.set_no_input_grad(i);
    }
}

}  // namespace spool
