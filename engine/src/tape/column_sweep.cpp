#include <ranges>
#include <spool/detail/tangents.hpp>

#include "tape/node.hpp"

namespace spool::detail {
namespace {

/// A loss is an elementwise op that sums its terms. Its Jacobian is diagonal only if each input is a single number.
bool is_diagonal(const Node& node) {
    const auto fits = [&](const Edge& input) {
        return !input || broadcasts_to(output_at(input).shape(), node.outputs()[0].shape());
    };
    return dynamic_cast<const ElementwiseOp*>(node.op.get()) && std::ranges::all_of(node.inputs(), fits);
}

/// Undefined for a small part that is zero, as most parts of a basis vector are.
Tensor tangent_of_part(const Tensor& tangent, const ViewOp& op, std::size_t output) {
    Layout layout = Layout::of(tangent);
    if (!op.arrange(output, layout)) return tangent_of_part(copy_of(tangent), op, output);
    Tensor part = view(tangent, layout);
    if (part.numel() > 256 || !part.is_contiguous()) return part;
    const bool is_zero = visit_float(part.dtype(), [&]<class T>(T) {
        return std::all_of(raw<T>(part), raw<T>(part) + part.numel(), [](T value) { return value == 0; });
    });
    return is_zero ? Tensor() : part;
}

/// Tangents are numbered: 0 is none, 1 is the variable's, and those of a step's outputs follow each other.
struct ColumnSweep {
    struct Step {
        Node* node;
        const ViewOp* view;
        std::size_t first_output;
        PoolVector<std::size_t> inputs{};
    };

    Tensor operator()(Tensor direction) const {
        const NoGrad no_grad;
        PoolVector<int> uses = use_counts;  // A tangent goes with its last use.
        PoolVector<Tensor> tangents(uses.size()), given;
        tangents[1] = std::move(direction);
        for (const auto& [node, view, first_output, inputs] : steps) {
            for (const std::size_t id : inputs)
                given.push_back(--uses[id] > 0 ? tangents[id] : std::move(tangents[id]));
            if (!view) tangents[first_output] = TangentLevel::by_backward_rule(*node, given);
            for (std::size_t k = 0; view && given[0].defined() && k < node->output_count; ++k) {
                if (uses[first_output + k] > 0) tangents[first_output + k] = tangent_of_part(given[0], *view, k);
            }
            given.clear();
        }
        return std::move(tangents[result]);
    }

    PoolVector<Step> steps;
    PoolVector<int> use_counts{0, 0};
    std::size_t result = 0;
};

}  // namespace

std::function<Tensor(Tensor)> column_sweep(const Tensor& variable, const Tensor& output) {
    const Edge& start = TensorAccess::edge(variable);
    if (start.node->extras) return {};
    PoolVector<Node*> latest_first;
    history_until({&output, 1}, [&](const Edge& edge) {
        if (edge.node->number <= start.node->number) return true;
        if (latest_first.empty() || latest_first.back() != edge.node.get()) latest_first.push_back(edge.node.get());
        return false;
    });
    ColumnSweep sweep;
    PoolMap<Place, std::size_t> ids{{place_of(start), 1}};
    const auto use = [&](const Edge& edge) {
        const std::size_t id = edge ? ids[place_of(edge)] : 0;
        ++sweep.use_counts[id];
        return id;
    };
    for (Node* const node : latest_first | std::views::reverse) {
        ColumnSweep::Step step{node, dynamic_cast<const ViewOp*>(node->op.get()), sweep.use_counts.size()};
        for (const Edge& input : node->inputs()) step.inputs.push_back(use(input));
        if (std::ranges::none_of(step.inputs, std::identity())) continue;
        if (node->extras || !(step.view || is_diagonal(*node))) return {};
        for (std::uint32_t k = 0; k < node->output_count; ++k) ids[{node->number, k}] = step.first_output + k;
        sweep.use_counts.resize(step.first_output + node->output_count);
        sweep.steps.push_back(std::move(step));
    }
    sweep.result = use(TensorAccess::edge(output));
    if (sweep.result == 0) return {};
    return sweep;
}

}  // namespace spool::detail
