#include <algorithm>
#include <spool/basic_ops.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/subgraph.hpp>
#include <spool/detail/visit.hpp>
#include <spool/factories.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/products.hpp>
#include <spool/ops/slices.hpp>
#include <spool/ops/sums.hpp>
#include <spool/ops/views.hpp>

#include "recurrent/recurrent_layer.hpp"
#include "support/fused.hpp"
#include "support/matrix_batch.hpp"

namespace spool::detail {
namespace {

using enum RecurrentLayer::Input;

Tensor packed_if_defined(const Tensor& x) { return x.defined() ? packed(x) : x; }

/// A row for each step and sample. Rows lie an odd number of cache lines apart, or else a product that walks down a
/// column would use only a few of the cache's sets.
Tensor allocate_gates(const RecurrentLayer& layer) {
    const auto line = static_cast<std::int64_t>(block_alignment / size_of(layer.dtype()));
    const std::int64_t rows = layer.steps() * layer.batch();
    const std::int64_t columns = gate_count(layer.kind) * layer.hidden();
    const std::int64_t stride = columns < 4 * line ? columns : (ceil_div(columns, line) | 1) * line;
    return narrow(allocate({rows, stride}, layer.dtype()), 1, 0, columns);
}

/// Room for the state before and after each step, with the initial one in place.
Tensor allocate_states(const RecurrentLayer& layer, const Tensor& initial) {
    Tensor states = allocate({layer.steps() + 1, layer.batch(), layer.hidden()}, layer.dtype());
    if (initial.defined()) copy_into(select(states, 0, layer.reverse ? -1 : 0), initial);
    return states;
}

/// What a forward sweep leaves behind, as described at `Sequence`.
struct Activations {
    Tensor gates, states, cells;

    template <class T>
    [[nodiscard]] Sequence<T> sequence(const RecurrentLayer& layer) const {
        return {.kind = layer.kind,
                .reverse = layer.reverse,
                .steps = layer.steps(),
                .batch = layer.batch(),
                .hidden = layer.hidden(),
                .weight_hh = matrix_of<T>(layer.inputs[weight_hh]),
                .gates = raw_mut<T>(gates),
                .gate_stride = gates.strides()[0],
                .states = raw_mut<T>(states),
                .cells = raw_or_null<T>(cells),
                .lengths = raw_or_null<std::int64_t>(layer.lengths)};
    }
};

Activations activate(const RecurrentLayer& layer) {
    const std::vector<Tensor>& in = layer.inputs;
    Activations result{.gates = allocate_gates(layer),
                       .states = allocate_states(layer, in[h0]),
                       .cells = gate_count(layer.kind) > 1 ? allocate_states(layer, in[c0]) : Tensor()};
    const Tensor rows = flatten(in[x].detach(), 0, 1);
    const Tensor input_bias = packed_if_defined(in[bias_ih]);
    const Tensor state_bias = packed_if_defined(in[bias_hh]);
    visit_float(layer.dtype(), [&]<class T>(T) {
        const Sequence<T> sequence = result.sequence<T>(layer);
        gemm(Gemm<T>{.m = rows.size(0),
                     .n = result.gates.size(1),
                     .k = rows.size(1),
                     .a = matrix_of<T>(rows),
                     .b = matrix_of<T>(in[weight_ih]).transposed(),
                     .c = sequence.gates,
                     .c_stride = sequence.gate_stride,
                     .bias = raw_or_null<T>(input_bias)});
        sweep_forward(sequence, raw_or_null<T>(state_bias));
    });
    return result;
}

class RecurrentBackward final : public BackwardOp {
public:
    RecurrentBackward(RecurrentLayer layer, Activations saved) : layer_(std::move(layer)), saved_(std::move(saved)) {}

    void backward(BackwardContext& context) override { grad_enabled() ? unrolled(context) : fused(context); }

private:
    void unrolled(BackwardContext& context) const {
        // Clones give each argument a place of its own on the tape, also where one tensor was passed twice.
        RecurrentLayer layer = layer_;
        std::vector<Tensor> wanted;
        for (std::size_t i = 0; i < layer.inputs.size(); ++i) {
            if (context.needs_grad(i)) wanted.push_back(layer.inputs[i] = clone(layer.inputs[i]));
        }
        const std::vector<Tensor> outputs = run_unrolled(layer);
        std::vector<Tensor> seeds;
        for (std::size_t i = 0; i < outputs.size(); ++i) seeds.push_back(context.output_grad(i));
        const std::vector<Tensor> gradients = grad_at_boundary(outputs, seeds, wanted);
        for (std::size_t i = 0, next = 0; i < layer.inputs.size(); ++i) {
            if (context.needs_grad(i)) context.set_input_grad(i, gradients[next++]);
        }
    }

    void fused(BackwardContext& context) const {
        const bool gru = layer_.kind == CellKind::gru;
        const Tensor output = context.has_output_grad(0) ? packed(context.output_grad(0)) : Tensor();
        const Tensor state = copy_of(context.output_grad(1));
        const Tensor cell = layer_.kind == CellKind::lstm ? copy_of(context.output_grad(2)) : Tensor();
        const Tensor from_input = allocate_gates(layer_);
        const Tensor from_state = gru ? allocate_gates(layer_) : from_input;
        const Tensor from_input_sums = zeros({layer_.batch(), from_input.size(1)}, layer_.dtype());
        const Tensor from_state_sums = gru ? zeros_like(from_input_sums) : from_input_sums;
        visit_float(layer_.dtype(), [&]<class T>(T) {
            sweep_backward(saved_.sequence<T>(layer_), {.output = raw_or_null<T>(output),
                                                        .state = raw_mut<T>(state),
                                                        .cell = raw_or_null<T>(cell),
                                                        .from_input = raw_mut<T>(from_input),
                                                        .from_state = raw_mut<T>(from_state),
                                                        .from_input_sums = raw_mut<T>(from_input_sums),
                                                        .from_state_sums = raw_mut<T>(from_state_sums)});
        });

        const std::vector<Tensor>& in = layer_.inputs;
        const Tensor states_before = narrow(saved_.states, 0, layer_.reverse ? 1 : 0, layer_.steps());
        const auto give = [&](RecurrentLayer::Input input, const auto& gradient) {
            if (context.needs_grad(input)) context.set_input_grad(input, gradient());
        };
        give(x, [&] { return reshape(matmul(from_input, in[weight_ih]), in[x].shape()); });
        give(h0, [&] { return Tensor(state); });
        give(c0, [&] { return Tensor(cell); });
        give(weight_ih, [&] { return matmul(transpose(from_input), flatten(in[x], 0, 1)); });
        give(weight_hh, [&] { return matmul(transpose(from_state), flatten(states_before, 0, 1)); });
        give(bias_ih, [&] { return sum(from_input_sums, 0); });
        give(bias_hh, [&] { return sum(from_state_sums, 0); });
    }

    RecurrentLayer layer_;
    Activations saved_;
};

}  // namespace

std::vector<Tensor> run_fused(Op& op, const RecurrentLayer& layer) {
    Activations activations = activate(layer);
    // The last states are copies, so that carrying them on does not keep the whole sequence alive.
    const auto last = [&](const Tensor& states) { return copy_of(select(states, 0, layer.reverse ? 0 : -1)); };
    std::vector<Tensor> outputs{narrow(activations.states, 0, layer.reverse ? 0 : 1, layer.steps()),
                                last(activations.states)};
    if (layer.lengths.defined()) outputs[0] = where(layer.is_real, outputs[0], 0);
    if (layer.kind == CellKind::lstm) outputs.push_back(last(activations.cells));
    if (!grad_enabled() || std::ranges::none_of(layer.inputs, &Tensor::requires_grad)) {
        return op.results(std::move(outputs));
    }
    return record(op, std::move(outputs), layer.inputs,
                  std::make_unique<RecurrentBackward>(layer, std::move(activations)));
}

}  // namespace spool::detail
