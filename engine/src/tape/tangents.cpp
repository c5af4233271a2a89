#include <spool/detail/tangents.hpp>
#include <spool/grad.hpp>

#include "tape/walk.hpp"

namespace spool::detail {
namespace {

/// The innermost level that sees the running ops. While a level's own rule runs, that is the one around it.
constinit thread_local TangentLevel* top_level = nullptr;

Tensor stretched(Tensor tangent, const Node::Output& output) {
    tangent = as_type(std::move(tangent), output.dtype);
    return output.has_shape(tangent.shape()) ? tangent : broadcast_to(tangent, output.shape());
}

}  // namespace

TangentLevel::TangentLevel() : id_(mark_tape()), outer_(std::exchange(top_level, this)) {}

TangentLevel::~TangentLevel() {
    top_level = outer_;
    for (const Ref<Node>& node : on_tape_) {
        std::erase_if(node->extras->tangents, [this](const Tangents& tangents) { return tangents.level == id_; });
    }
}

bool TangentLevel::is_active() { return top_level != nullptr; }

Tensor TangentLevel::seed(const Tensor& x, Tensor tangent) {
    Tensor seeded = x.requires_grad() ? alias(x) : variable(x);
    set_tangent(*TensorAccess::edge(seeded).node, 0, std::move(tangent));
    return seeded;
}

Tensor* TangentLevel::find_tangent(const Edge& edge) const {
    if (!edge || !edge.node->extras) return nullptr;
    const auto own = std::ranges::find(edge.node->extras->tangents, id_, &Tangents::level);
    return own == edge.node->extras->tangents.end() ? nullptr : &own->values[edge.output];
}

Tensor TangentLevel::tangent_at(const Edge& edge) const {
    if (const Tensor* const place = find_tangent(edge)) return *place;
    if (edge && !edge.node->is_cell && edge.node->number > id_ &&
        !std::ranges::binary_search(own_batches_, edge.node->number / numbers_in_batch)) {
        throw Refused(this, "jvp: an op ran on another thread");
    }
    return {};
}

void TangentLevel::set_tangent(Node& node, std::uint32_t output, Tensor tangent) {
    tangent = stretched(std::move(tangent), node.outputs()[output]);
    if (!node.extras) node.extras = std::make_shared<NodeExtras>();
    std::vector<Tangents>& levels = node.extras->tangents;
    if (levels.empty() || levels.back().level != id_)
        levels.push_back({id_, decltype(Tangents::values)(node.output_count)});
    // A transposed rule leaves a history even where no tape is kept.
    const Edge& source = TensorAccess::edge(levels.back().values[output] = std::move(tangent));
    const auto is_linked = [](const Edge& edge) { return static_cast<bool>(edge); };
    if (nesting.keeps_tape || (source && std::ranges::any_of(source.node->inputs(), is_linked)))
        on_tape_.push_back(Ref<Node>::share(&node));
}

void TangentLevel::on_tape_use(TapeUse use) {
    if ((use == TapeUse::grad || use == TapeUse::backward) && !nesting.keeps_tape)
        throw Refused(this, "jvp: the function goes backward by itself");
}

void TangentLevel::on_recorded(const OpEvent& op, Node& node) {
    const std::uint64_t batch = node.number / numbers_in_batch;
    if (own_batches_.empty() || own_batches_.back() < batch) own_batches_.push_back(batch);
    // Levels are told outermost first, so a rule finds the outer tangents of the op's outputs in place.
    const TangentLevel* visible = top_level;
    while (visible && visible != this) visible = visible->outer_;
    if (visible) push_through(op, node);
    const bool is_last = top_level ? top_level == this : !outer_;
    if (!is_last || nesting.keeps_tape) return;
    node.free_saved();
    std::ranges::fill(node.inputs(), Edge());
}

void TangentLevel::push_through(const OpEvent& op, Node& node) {
    Tensors tangents;
    for (const Edge& input : node.inputs()) tangents.push_back(tangent_at(input));
    if (std::ranges::none_of(tangents, &Tensor::defined)) return;

    const Replace<TangentLevel*> hidden(top_level, outer_);
    const GradMode mode(outer_ || nesting.keeps_tape);
    // The tangent of a write in place is written in place too, so nothing else may hold it.
    OpScope scope(node.name, DerivativeOf{node, true},
                  std::span(tangents).first(op.details.overwrites ? 0 : tangents.size()));
    Tensors results;
    try {
        results = by_rule(op, node, tangents);
    } catch (const Refused&) {
        throw;
    } catch (const GraphError& error) {
        throw Refused(this, error.what());
    }
    if (results.size() != node.output_count) {
        fail<GraphError>(node.name, ": its forward rule gave ", results.size(), " tangents for ", node.output_count,
                         " outputs");
    }
    for (std::uint32_t k = 0; k < results.size(); ++k) {
        const Node::Output& output = node.outputs()[k];
        if (!results[k].defined() || !is_floating(output.dtype)) continue;
        if (!broadcasts_to(results[k].shape(), output.shape())) {
            fail<ShapeError>(node.name, ": the tangent of output ", k, " is ", results[k].shape(),
                             " but the output is ", output.shape());
        }
        if (node.order == Order::first && grad_enabled()) refuse_second_order(node, tangents, results[k]);
        set_tangent(node, k, results[k]);
    }
    ScopeAccess::report(scope, results);
}

Tensors TangentLevel::by_rule(const OpEvent& op, Node& node, Tensors& tangents) const {
    Tensors own = [&] {
        const GradMode mode(grad_enabled() && node.order == Order::any);
        return node.op->push_tangents(tangents, op.outputs);
    }();
    if (!own.empty()) return own;
    const OpForm form = op.details.definition ? op.details.definition->form : OpForm::general;
    if (form == OpForm::elementwise) {
        PoolVector<Tensor> spent(tangents.begin(), tangents.end());
        return {by_backward_rule(node, spent)};
    }
    if (form != OpForm::general) {
        tangents.clear();
        return by_linearity(op);
    }
    if (node.order == Order::any) return by_transposing(node, tangents, op.outputs);
    fail<GraphError>(node.name,
                     ": has a first derivative only, and no forward rule; give it one, or write its "
                     "derivative in differentiable ops and record it with Order::any");
}

Tensor TangentLevel::by_backward_rule(Node& node, std::span<Tensor> tangents) {
    Tensor total;
    PoolVector<BackwardContext::Input> inputs(tangents.size());
    for (std::size_t i = 0; i < tangents.size(); ++i) {
        if (!tangents[i].defined()) continue;
        Tensor seed = stretched(std::move(tangents[i]), node.outputs()[0]);
        inputs[i].needed = true;
        BackwardContext context(nullptr, node, {&seed, 1}, inputs);
        node.op->backward(context);
        Tensor share = std::exchange(inputs[i].needed, false) ? std::move(inputs[i].gradient) : Tensor();
        if (share.defined()) total = total.defined() ? std::move(total) + std::move(share) : std::move(share);
    }
    return total;
}

/// The op itself, on tangents. A bilinear op takes each factor's in turn, and the bias's with the first of those.
Tensors TangentLevel::by_linearity(const OpEvent& op) const {
    const Rerun again = op.details.definition->run;
    const auto tangent_or_zeros = [this](const Tensor& x) {
        if (!x.defined() || !is_floating(x.dtype())) return x;
        const Tensor tangent = tangent_of(x);
        return tangent.defined() ? tangent : zeros_like(x);
    };
    OpEvent call = op;
    if (op.details.definition->form == OpForm::linear) {
        std::ranges::transform(op.inputs, call.inputs.begin(), tangent_or_zeros);
        const Edge& first = TensorAccess::edge(op.inputs[0]);
        Tensor* const spent = op.details.overwrites ? find_tangent(first) : nullptr;
        if (spent && !first.node->is_cell) *spent = Tensor();  // Its value is gone too.
        Tensors results = again(call);
        results.resize(op.outputs.size());
        return results;
    }
    Tensors total;
    Tensor bias = op.inputs.size() > 2 ? tangent_of(op.inputs[2]) : Tensor();
    for (std::size_t i = 0; i < 2; ++i) {
        if (!tangent_of(op.inputs[i]).defined() && (i == 0 || !bias.defined())) continue;
        call.inputs = op.inputs;
        call.inputs[i] = tangent_or_zeros(op.inputs[i]);
        if (op.inputs.size() > 2) call.inputs[2] = std::exchange(bias, Tensor());
        add_tangent(total, std::move(again(call)[0]));
    }
    return total;
}

/// A backward rule is linear in its gradients, so its own backward pass is the forward rule.
Tensors TangentLevel::by_transposing(Node& node, const Tensors& tangents, const Tensors& outputs) {
    const bool create_graph = grad_enabled();
    const Replace<bool> taping(nesting.keeps_tape, true);
    const Replace<bool> as_asked(nesting.differentiated, false);
    const GradMode recording(true);
    Tensors seeds(outputs.size());
    Tensors variables;
    for (std::size_t k = 0; k < outputs.size(); ++k) {
        if (is_floating(outputs[k].dtype())) variables.push_back(seeds[k] = variable(generic_seed(outputs[k])));
    }
    PoolVector<BackwardContext::Input> inputs(tangents.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i].needed = tangents[i].defined();
    Tensors spent = seeds, gradients, directions;
    BackwardContext context(nullptr, node, spent, inputs);
    node.op->backward(context);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (!inputs[i].needed || !inputs[i].gradient.defined()) continue;
        check_gradient(node, i, inputs[i].gradient);
        gradients.push_back(inputs[i].gradient);
        directions.push_back(tangents[i]);
    }
    const Tensors found =
        grad(gradients, variables, {.seeds = directions, .create_graph = create_graph, .allow_unused = true});
    auto next = found.begin();
    for (Tensor& seed : seeds) seed = seed.defined() ? *next++ : Tensor();
    return seeds;
}

Tensor generic_seed(const Tensor& output) {
    Tensor seed = allocate(output.shape(), output.dtype());
    visit_float(seed.dtype(), [&]<class T>(T) {
        T* const values = raw_mut<T>(seed);
        for (std::int64_t i = 0, count = seed.numel(); i < count; ++i) {
            values[i] = 1 + static_cast<T>(static_cast<std::uint32_t>(i) * 2654435761U >> 12) * T(0x1p-20);
        }
    });
    return seed;
}

}  // namespace spool::detail
