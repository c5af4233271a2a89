#include <spool/detail/column_sweep.hpp>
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

}  // namespace

std::optional<ColumnSweep> ColumnSweep::between(const Tensor& variable, const Tensor& output) {
    ColumnSweep sweep;
    sweep.variable_ = TensorAccess::edge(variable).node.get();
    if (sweep.variable_->extras) return std::nullopt;
    PoolVector<Node*> latest_first;
    history_until({&output, 1}, [&](const Edge& edge) {
        if (edge.node->number <= sweep.variable_->number) return true;
        if (latest_first.empty() || latest_first.back() != edge.node.get()) latest_first.push_back(edge.node.get());
        return false;
    });
    for (auto next = latest_first.rbegin(); next != latest_first.rend(); ++next) {
        Node& node = **next;
        Step step{&node,
                  dynamic_cast<const ViewOp*>(node.op.get()) != nullptr,
                  static_cast<int>(sweep.use_counts_.size()),
                  {}};
        bool reached = false;
        for (const Edge& input : node.inputs()) {
            if (step.inputs.emplace_back(sweep.tangent_at(input)) == no_tangent) continue;
            ++sweep.use_counts_[step.inputs.back()];
            reached = true;
        }
        if (!reached) continue;
        if (node.extras || !(step.is_view || is_diagonal(node))) return std::nullopt;
        sweep.use_counts_.resize(sweep.use_counts_.size() + node.output_count);
        sweep.steps_.push_back(std::move(step));
    }
    sweep.result_ = sweep.tangent_at(TensorAccess::edge(output));
    if (sweep.result_ == no_tangent) return std::nullopt;
    ++sweep.use_counts_[sweep.result_];
    return sweep;
}

int ColumnSweep::tangent_at(const Edge& edge) const {
    if (!edge) return no_tangent;
    if (edge.node.get() == variable_) return 0;
    const auto step =
        std::ranges::lower_bound(steps_, edge.node->number, {}, [](const Step& each) { return each.node->number; });
    const bool found = step != steps_.end() && step->node == edge.node.get();
    return found ? step->first_output + static_cast<int>(edge.output) : no_tangent;
}

Tensor ColumnSweep::push(Tensor direction) const {
    const NoGrad no_grad;
    PoolVector<int> uses = use_counts_;  // A tangent goes with its last use.
    PoolVector<Tensor> tangents(uses.size());
    tangents[0] = std::move(direction);
    for (const Step& step : steps_) {
        PoolVector<Tensor> given;
        given.reserve(step.inputs.size());
        for (const int input : step.inputs) {
            given.push_back(input == no_tangent ? Tensor()
                            : --uses[input] > 0 ? tangents[input]
                                                : std::move(tangents[input]));
        }
        if (std::ranges::none_of(given, &Tensor::defined)) continue;
        if (!step.is_view) {
            tangents[step.first_output] = TangentLevel::by_backward_rule(*step.node, given);
            continue;
        }
        for (std::uint32_t k = 0; k < step.node->output_count; ++k) {
            if (uses[step.first_output + k] > 0)
                tangents[step.first_output + k] =
                    tangent_of_part(given[0], static_cast<const ViewOp&>(*step.node->op), k);
        }
    }
    return std::move(tangents[result_]);
}

}  // namespace spool::detail
