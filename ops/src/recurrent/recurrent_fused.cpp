#include <spool/detail/subgraph.hpp>

#include "recurrent/recurrent_layer.hpp"
#include "support/common.hpp"
#include "support/matrix_batch.hpp"

namespace spool::detail {
namespace {

using enum RecurrentLayer::Input;

/// [steps, batch, gates * hidden]. Rows lie an odd number of cache lines apart, or else a product that walks down a
/// column would use only a few of the cache's sets.
Tensor allocate_gates(const RecurrentLayer& layer) {
    const auto line = static_cast<std::int64_t>(block_alignment / size_of(layer.dtype()));

    const std::int64_t columns = gate_count(layer.kind) * layer.hidden();
    const std::int64_t stride = columns < 4 * line ? columns : (ceil_div(columns, line) | 1) * line;
    return narrow(allocate({layer.steps(), layer.batch(), stride}, layer.dtype()), 2, 0, columns);
}

/// Room for the state before and after each step, with the initial one in place.
Tensor allocate_states(const RecurrentLayer& layer, const Tensor& initial) {
    Tensor states = allocate({layer.steps() + 1, layer.batch(), layer.hidden()}, layer.dtype());
    if (initial.defined()) copy_into(select(states, 0, layer.reverse ? -1 : 0), initial);
    return states;
}

/// A layer is the first inputs of both sweeps, and its lengths follow.
template <class... Arguments>
Op scope_of(const Definition& definition, const RecurrentLayer& layer, const Arguments&... further) {
    return Op(definition, layer.inputs, layer.lengths, further..., attribute("kind", layer.kind),
              attribute("reverse", layer.reverse));
}

constexpr int lengths_input = bias_hh + 1;

RecurrentLayer layer_in(Call c) {
    const Tensor& lengths = c[lengths_input];
    return {c["kind"],
            c["reverse"],
            {c.inputs().begin(), c.inputs().begin() + lengths_input},
            lengths.defined() ? contiguous(lengths) : lengths};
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
                .gate_stride = gates.strides()[1],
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
        gemm<T>(rows.size(0), result.gates.size(2), rows.size(1), matrix_of<T>(rows),
                matrix_of<T>(in[weight_ih]).transposed(), {sequence.gates, sequence.gate_stride},
                {.bias = raw_or_null<T>(input_bias)});
        recurrent_sweeps(T{}).forward(sequence, raw_or_null<T>(state_bias));
    });
    return result;
}

/// What flows back into the first states, and then into the gates from the input and, for a GRU, from the state.
using Flows = std::array<Tensor, 4>;

/// From the gradients of the output, which may be undefined, and of the last states.
Flows sweep_back(const RecurrentLayer& layer, const Activations& noted, const Tensor& output, const Tensor& h,
                 const Tensor& c) {
    static constexpr Definition definition = general_op<[](Call call) {
        return sweep_back(layer_in(call), {call[8], call[9], call[10]}, call[11], call[12], call[13]);
    }>("recurrent_backward", [](BatchedCall& b) {
        return folding(b, {1, 0, 0, unfolded, unfolded, unfolded, unfolded, 0, 1, 1, 1, 1, 0, 0}, {0, 0, 1, 1});
    });
    Op op = scope_of(definition, layer, noted.gates, noted.states, noted.cells, output, h, c);
    const bool gru = layer.kind == CellKind::gru;
    const Tensor from_input = allocate_gates(layer);
    Activations saved{noted.gates, packed(noted.states), packed_if_defined(noted.cells)};
    if (saved.gates.strides() != from_input.strides()) copy_into(saved.gates = allocate_gates(layer), noted.gates);
    const Tensor given = packed_if_defined(output);
    Flows flows{copy_of(h), c.defined() ? copy_of(c) : c, from_input, gru ? allocate_gates(layer) : Tensor()};
    visit_float(layer.dtype(), [&]<class T>(T) {
        recurrent_sweeps(T{}).backward(saved.sequence<T>(layer), {.output = raw_or_null<T>(given),
                                                                  .state = raw_mut<T>(flows[0]),
                                                                  .cell = raw_or_null<T>(flows[1]),
                                                                  .from_input = raw_mut<T>(flows[2]),
                                                                  .from_state = raw_mut<T>(flows[gru ? 3 : 2])});
    });
    op.end({&flows[0], &flows[1], &flows[2], &flows[3]});
    return flows;
}

/// One for each of a layer's inputs.
using LayerGradients = std::array<Tensor, lengths_input>;

LayerGradients unrolled_gradients(RecurrentLayer layer, BackwardContext& context) {
    // Clones give each argument a place of its own on the tape, also where one tensor was passed twice.
    std::vector<Tensor> wanted;
    for (std::size_t i = 0; i < layer.inputs.size(); ++i) {
        if (context.needs_grad(i)) wanted.push_back(layer.inputs[i] = clone(layer.inputs[i]));
    }
    const std::vector<Tensor> outputs = run_unrolled(layer);
    std::vector<Tensor> seeds;
    for (std::size_t i = 0; i < outputs.size(); ++i) seeds.push_back(context.output_grad(i));
    const std::vector<Tensor> found = grad_at_boundary(outputs, seeds, wanted);
    LayerGradients gradients;
    for (std::size_t i = 0, next = 0; i < layer.inputs.size(); ++i) {
        if (context.needs_grad(i)) gradients[i] = found[next++];
    }
    return gradients;
}

LayerGradients swept_gradients(const RecurrentLayer& layer, const Activations& saved, BackwardContext& context) {
    const bool gru = layer.kind == CellKind::gru;
    const Flows flows =
        sweep_back(layer, saved, context.has_output_grad(0) ? context.output_grad(0) : Tensor(), context.output_grad(1),
                   layer.kind == CellKind::lstm ? context.output_grad(2) : Tensor());
    const Tensor from_input = flatten(flows[2], 0, 1);
    const Tensor from_state = gru ? flatten(flows[3], 0, 1) : from_input;
    const std::vector<Tensor>& in = layer.inputs;
    const Tensor states_before = narrow(saved.states, 0, layer.reverse ? 1 : 0, layer.steps());
    LayerGradients of{Tensor(), flows[0], flows[1]};
    if (context.needs_grad(x)) of[x] = reshape(matmul(from_input, in[weight_ih]), in[x].shape());
    if (context.needs_grad(weight_ih)) of[weight_ih] = matmul(transpose(from_input), flatten(in[x], 0, 1));
    if (context.needs_grad(weight_hh)) of[weight_hh] = matmul(transpose(from_state), flatten(states_before, 0, 1));
    const auto column_sums = [](const Tensor& rows) { return matmul(ones({rows.size(0)}, rows.dtype()), rows); };
    if (context.needs_grad(bias_ih)) of[bias_ih] = column_sums(from_input);
    if (context.needs_grad(bias_hh))
        of[bias_hh] = gru || !of[bias_ih].defined() ? column_sums(from_state) : of[bias_ih];
    return of;
}

/// The outputs, and then the activations as notes. The kernel takes one set of weights for all its batch.
Tensors sweep_through(const RecurrentLayer& layer, OpName shown) {
    static constexpr Definition definition =
        general_op<[](Call c) { return sweep_through(layer_in(c), "recurrent"); }>("recurrent", [](BatchedCall& b) {
            return folding(b, {1, 0, 0, unfolded, unfolded, unfolded, unfolded, 0},
                           b[c0].defined() ? Dims{1, 0, 0, 1, 1, 1} : Dims{1, 0, 1, 1, 1});
        });
    Op op = scope_of(definition, layer);
    Activations activations = activate(layer);
    // The last states are copies, so that carrying them on does not keep the whole sequence alive.
    const auto last = [&](const Tensor& states) { return copy_of(select(states, 0, layer.reverse ? 0 : -1)); };
    std::vector<Tensor> outputs{narrow(activations.states, 0, layer.reverse ? 0 : 1, layer.steps()),
                                last(activations.states)};
    if (layer.lengths.defined()) outputs[0] = where(layer.is_real(), outputs[0], 0);
    if (layer.kind == CellKind::lstm) outputs.push_back(last(activations.cells));
    op.note(activations.gates), op.note(activations.states), op.note(activations.cells);
    auto derivative = joint_derivative([layer, activations](BackwardContext& context, Wanted /*wanted*/) {
        return grad_enabled() ? unrolled_gradients(layer, context) : swept_gradients(layer, activations, context);
    });
    outputs = record(op.as(shown), std::move(outputs), layer.inputs, std::move(derivative));
    outputs.insert(outputs.end(), {activations.gates, activations.states, activations.cells});
    return outputs;
}

}  // namespace

std::vector<Tensor> run_fused(const RecurrentLayer& layer, OpName shown) {
    Tensors outputs = sweep_through(layer, shown);
    outputs.resize(outputs.size() - 3);
    return outputs;
}

}  // namespace spool::detail
