#include <spool/grad.hpp>

#include "tape/walk.hpp"

namespace spool {

using detail::Edge;
using detail::fail;
using detail::TensorAccess;
using detail::Walk;

namespace {

using Tensors = std::span<const Tensor>;
using Place = std::pair<std::uint64_t, std::uint32_t>;

Place place_of(const Edge& edge) { return {edge.node->number, edge.output}; }

Tensor seed_for(std::string_view action, const Tensor& output, const Tensor& given) {
    if (!given.defined()) {
        if (output.numel() != 1) fail<ShapeError>(action, ": an output of ", output.shape(), " needs a seed, or a sum");
        return ones_like(output);
    }
    if (given.shape() != output.shape()) {
        fail<ShapeError>(action, ": the seed is ", given.shape(), " but the output is ", output.shape());
    }
    return detail::as_type(grad_enabled() ? given : given.detach(), output.dtype());
}

detail::PoolVector<Walk::Arrival> walk_from(std::string_view action, Tensors outputs, Tensors seeds, Tensors targets,
                                            const detail::WalkOptions& options) {
    for (std::size_t i = 0; i < targets.size(); ++i) {
        if (!targets[i].requires_grad()) {
            fail<GraphError>(action, ": input ", i, " does not require a gradient; make it with variable()");
        }
    }
    // A hook may reassign the caller's tensors, and these copies keep the graph alive.
    const detail::PoolVector<Tensor> roots(outputs.begin(), outputs.end());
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
std::vector<Tensor> in_order_of(Tensors targets, const detail::PoolVector<Walk::Arrival>& arrivals) {
    // They arrived latest first, and by output within a node.
    const auto earlier = [](const Place& a, const Place& b) {
        return a.first != b.first ? a.first > b.first : a.second < b.second;
    };
    std::vector<Tensor> gradients;
    gradients.reserve(targets.size());
    for (const Tensor& target : targets) {
        const Edge& edge = TensorAccess::edge(target);
        const auto found = std::ranges::lower_bound(arrivals, place_of(edge), earlier,
                                                    [](const Walk::Arrival& arrival) { return place_of(arrival.at); });
        gradients.push_back(found != arrivals.end() && found->at == edge ? found->gradient : Tensor());
    }
    return gradients;
}

std::vector<Tensor> gradients_of(Tensors outputs, Tensors inputs, const GradOptions& options) {
    if (!options.seeds.empty() && options.seeds.size() != outputs.size()) {
        fail<GraphError>("grad: ", options.seeds.size(), " seeds for ", outputs.size(), " outputs");
    }
    const bool allow_unused = options.allow_unused || options.materialize_grads;
    if (!allow_unused) {
        for (const Tensor& output : outputs) require_history("grad", output);
    }
    if (inputs.empty()) return {};
    detail::tell_watchers(&detail::Watcher::on_tape_use, detail::TapeUse::grad);
    const bool nested = detail::nesting.differentiated && grad_enabled();
    const bool keeps_history = options.create_graph || nested;
    const detail::WalkOptions how{.retain_graph = nested || options.retain_graph.value_or(options.create_graph),
                                  .create_graph = keeps_history};
    std::vector<Tensor> gradients = in_order_of(inputs, walk_from("grad", outputs, options.seeds, inputs, how));
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (!keeps_history) TensorAccess::edge(gradients[i]) = {};
        if (gradients[i].defined()) continue;
        if (!allow_unused) fail<GraphError>("grad: no output depends on input ", i, "; allow_unused permits that");
        if (options.materialize_grads) gradients[i] = zeros_like(inputs[i]);
    }
    return gradients;
}

}  // namespace

void Tensor::backward() const { backward({}); }

void Tensor::backward(const BackwardOptions& options) const {
    require_history("backward", *this);
    detail::tell_watchers(&detail::Watcher::on_tape_use, detail::TapeUse::backward);
    for (const Tensor& input : options.inputs) {
        if (input.requires_grad()) input.retain_grad();
    }
    detail::RowArrivals rows;
    auto arrivals = walk_from("backward", {this, 1}, {&options.seed, 1}, options.inputs,
                              {.retain_graph = options.retain_graph, .rows = &rows});

    // Whatever can run out of memory comes before the first write.
    for (auto& [at, gradient] : arrivals) {
        TensorAccess::edge(gradient) = {};
        detail::prepare_to_add(*at.node->cell_for(at.output), gradient);
    }
    for (auto& [number, entry] : rows.by_number) detail::prepare_to_add_rows(*entry.cell);
    for (auto& [at, gradient] : arrivals) detail::add_to_cell(*at.node->cell_for(at.output), std::move(gradient));
    for (auto& [number, entry] : rows.by_number) detail::add_rows_to_cell(*entry.cell, std::move(entry.shares));
}

Tensor grad(const Tensor& output, const Tensor& input, const GradOptions& options) {
    return std::move(gradients_of({&output, 1}, {&input, 1}, options)[0]);
}

std::vector<Tensor> grad(const Tensor& output, std::initializer_list<Tensor> inputs, const GradOptions& options) {
    return gradients_of({&output, 1}, inputs, options);
}

std::vector<Tensor> grad(const Tensor& output, const std::vector<Tensor>& inputs, const GradOptions& options) {
    return gradients_of({&output, 1}, inputs, options);
}

std::vector<Tensor> grad(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs,
                         const GradOptions& options) {
    return gradients_of(outputs, inputs, options);
}

std::vector<Tensor> detail::grad_at_boundary(const std::vector<Tensor>& outputs, const std::vector<Tensor>& seeds,
                                             const std::vector<Tensor>& boundary, const BackwardContext* caller,
                                             bool retains) {
    const Walk* const outer = caller ? Walk::behind(*caller).first : nullptr;
    const WalkOptions how{.retain_graph = retains || grad_enabled(),
                          .create_graph = grad_enabled(),
                          .stop_at_targets = true,
                          .rows = outer ? outer->rows() : nullptr};
    return in_order_of(boundary, walk_from("backward", outputs, seeds, boundary, how));
}

}  // namespace spool
