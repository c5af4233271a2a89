// A recurrent layer is one node, whose derivative falls back on plain ops when it is differentiated itself.
#include "recurrent/kernels/recurrent.hpp"

#include <spool/detail/fail.hpp>
#include <spool/detail/subgraph.hpp>
#include <spool/ops/recurrent.hpp>

#include "support/common.hpp"
#include "support/lengths.hpp"
#include "support/matrix_batch.hpp"

namespace spool {

using namespace detail;

namespace {

struct RecurrentLayer {
    /// The places in `inputs`, which are also those on the tape.
    enum Input : std::uint8_t { x, h0, c0, weight_ih, weight_hh, bias_ih, bias_hh };

    CellKind kind;
    bool reverse;
    Tensors inputs;    ///< Of one type. The biases may be undefined, and `c0` is unless this is an LSTM.
    Tensor lengths{};  ///< Contiguous, or undefined if there is no padding.

    [[nodiscard]] Index steps() const { return inputs[x].size(0); }
    [[nodiscard]] Index batch() const { return inputs[x].size(1); }
    [[nodiscard]] Index hidden() const { return inputs[weight_hh].size(1); }
    /// With lengths: [steps, batch, 1], false at the padding.
    [[nodiscard]] Tensor is_real() const { return reshape(arange(steps()), {steps(), 1, 1}) < unsqueeze(lengths, 1); }
    [[nodiscard]] DType dtype() const { return inputs[x].dtype(); }
};

using enum RecurrentLayer::Input;

/// In plain ops, step by step. It gives the output, which must not be empty, `h`, and for an LSTM `c`.
Tensors run_unrolled(const RecurrentLayer& layer) {
    const Tensor are_real = layer.lengths.defined() ? layer.is_real() : Tensor();
    const Tensors& in = layer.inputs;
    Tensors steps = unbind(linear(in[x], in[weight_ih], in[bias_ih]));
    Tensor h = in[h0];
    Tensor c = in[c0];
    for (std::size_t done = 0; done < steps.size(); ++done) {
        const std::size_t t = layer.reverse ? steps.size() - 1 - done : done;
        Tensor& step = steps[t];
        const Tensor h_before = h;
        const Tensor c_before = c;
        const Tensor from_state = linear(h, in[weight_hh], in[bias_hh]);
        if (layer.kind == CellKind::lstm) {
            const auto gates = chunk(step + from_state, 4, 1);
            c = sigmoid(gates[1]) * c + sigmoid(gates[0]) * tanh(gates[2]);
            h = sigmoid(gates[3]) * tanh(c);
        } else if (layer.kind == CellKind::gru) {
            const auto input = chunk(step, 3, 1);
            const auto state = chunk(from_state, 3, 1);
            const Tensor fresh = tanh(input[2] + sigmoid(input[0] + state[0]) * state[2]);
            h = fresh + sigmoid(input[1] + state[1]) * (h - fresh);
        } else {
            h = layer.kind == CellKind::tanh ? tanh(step + from_state) : relu(step + from_state);
        }
        step = h;
        if (!layer.lengths.defined()) continue;
        const Tensor is_real = select(are_real, 0, static_cast<Index>(t));
        step = where(is_real, h, 0);
        h = where(is_real, h, h_before);
        if (c.defined()) c = where(is_real, c, c_before);
    }
    Tensors outputs{stack(steps), h};
    if (c.defined()) outputs.push_back(c);
    return outputs;
}

/// [steps, batch, gates * hidden]. Rows lie an odd number of cache lines apart, or else a product that walks down a
/// column would use only a few of the cache's sets.
Tensor allocate_gates(const RecurrentLayer& layer) {
    const auto line = static_cast<Index>(block_alignment / size_of(layer.dtype()));
    const Index columns = gate_count(layer.kind) * layer.hidden();
    const Index stride = columns < 4 * line ? columns : (ceil_div(columns, line) | 1) * line;
    return narrow(allocate({layer.steps(), layer.batch(), stride}, layer.dtype()), 2, 0, columns);
}

/// Room for the state before and after each step, with the initial one in place.
Tensor allocate_states(const RecurrentLayer& layer, const Tensor& initial) {
    Tensor states = allocate({layer.steps() + 1, layer.batch(), layer.hidden()}, layer.dtype());
    if (initial.defined()) copy_into(select(states, 0, layer.reverse ? -1 : 0), initial);
    return states;
}

/// A layer is the first inputs of both sweeps, and its lengths follow.
constexpr int lengths_input = bias_hh + 1;

RecurrentLayer layer_in(Call c) {
    const Tensor& lengths = c[lengths_input];
    const Tensors inputs(c.inputs().begin(), c.inputs().begin() + lengths_input);
    return {c["kind"], c["reverse"], inputs, lengths.defined() ? contiguous(lengths) : lengths};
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
                .lengths = raw_or_null<Index>(layer.lengths)};
    }
};

Activations activate(const RecurrentLayer& layer) {
    const Tensors& in = layer.inputs;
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
    Op op(definition, layer.inputs, layer.lengths, noted.gates, noted.states, noted.cells, output, h, c,
          attribute("kind", layer.kind), attribute("reverse", layer.reverse));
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

void pull_back_unrolled(RecurrentLayer layer, BackwardContext& context) {
    // Clones give each argument a place of its own on the tape, also where one tensor was passed twice.
    for (std::size_t i = 0; i < layer.inputs.size(); ++i) {
        if (context.needs_grad(i)) layer.inputs[i] = clone(layer.inputs[i]);
    }
    pull_back_through(context, run_unrolled(layer), layer.inputs);
}

void pull_back_swept(const RecurrentLayer& layer, const Activations& saved, BackwardContext& context) {
    const bool gru = layer.kind == CellKind::gru;
    const Flows flows =
        sweep_back(layer, saved, context.has_output_grad(0) ? context.output_grad(0) : Tensor(), context.output_grad(1),
                   layer.kind == CellKind::lstm ? context.output_grad(2) : Tensor());
    const Tensor from_input = flatten(flows[2], 0, 1);
    const Tensor from_state = gru ? flatten(flows[3], 0, 1) : from_input;
    const Tensors& in = layer.inputs;
    const Tensor states_before = narrow(saved.states, 0, layer.reverse ? 1 : 0, layer.steps());
    std::array<Tensor, lengths_input> of{Tensor(), flows[0], flows[1]};
    if (context.needs_grad(x)) of[x] = reshape(matmul(from_input, in[weight_ih]), in[x].shape());
    if (context.needs_grad(weight_ih)) of[weight_ih] = matmul(transpose(from_input), flatten(in[x], 0, 1));
    if (context.needs_grad(weight_hh)) of[weight_hh] = matmul(transpose(from_state), flatten(states_before, 0, 1));
    const auto column_sums = [](const Tensor& rows) { return matmul(ones({rows.size(0)}, rows.dtype()), rows); };
    if (context.needs_grad(bias_ih)) of[bias_ih] = column_sums(from_input);
    if (context.needs_grad(bias_hh))
        of[bias_hh] = gru || !of[bias_ih].defined() ? column_sums(from_state) : of[bias_ih];
    for (std::size_t i = 0; i < of.size(); ++i) {
        if (context.needs_grad(i)) context.set_input_grad(i, std::move(of[i]));
    }
}

/// The outputs, and then the activations as notes. The kernel takes one set of weights for all its batch.
Tensors sweep_through(const RecurrentLayer& layer, OpName shown) {
    static constexpr Definition definition =
        general_op<[](Call c) { return sweep_through(layer_in(c), "recurrent"); }>("recurrent", [](BatchedCall& b) {
            return folding(b, {1, 0, 0, unfolded, unfolded, unfolded, unfolded, 0},
                           b[c0].defined() ? Dims{1, 0, 0, 1, 1, 1} : Dims{1, 0, 1, 1, 1});
        });
    Op op(definition, layer.inputs, layer.lengths, attribute("kind", layer.kind), attribute("reverse", layer.reverse));
    Activations activations = activate(layer);
    // The last states are copies, so that carrying them on does not keep the whole sequence alive.
    const auto last = [&](const Tensor& states) { return copy_of(select(states, 0, layer.reverse ? 0 : -1)); };
    Tensors outputs{narrow(activations.states, 0, layer.reverse ? 0 : 1, layer.steps()), last(activations.states)};
    if (layer.lengths.defined()) outputs[0] = where(layer.is_real(), outputs[0], 0);
    if (layer.kind == CellKind::lstm) outputs.push_back(last(activations.cells));
    op.note(activations.gates, activations.states, activations.cells);
    auto derivative = backward_of([layer, activations](BackwardContext& context) {
        grad_enabled() ? pull_back_unrolled(layer, context) : pull_back_swept(layer, activations, context);
    });
    outputs = record(op.as(shown), std::move(outputs), layer.inputs, std::move(derivative));
    outputs.insert(outputs.end(), {activations.gates, activations.states, activations.cells});
    return outputs;
}

/// Checks the shapes, brings all tensors to one type, and fills in absent states.
void prepare(const Op& op, RecurrentLayer& layer) {
    Tensors& in = layer.inputs;
    if (!in[x].defined() || !in[weight_ih].defined() || !in[weight_hh].defined()) {
        op.fail<Error>("needs an input, weight_ih and weight_hh");
    }
    if (in[x].dim() != 3) op.fail("needs an input of [steps, batch, inputs], not ", in[x].shape());
    const Index gates = gate_count(layer.kind);
    if (in[weight_hh].dim() != 2 || in[weight_hh].size(0) != gates * in[weight_hh].size(1)) {
        op.fail("weight_hh must be [", gates, " * hidden, hidden], not ", in[weight_hh].shape());
    }
    const Index hidden = in[weight_hh].size(1);
    const Shape state{in[x].size(1), hidden};
    const auto require = [&](RecurrentLayer::Input input, const char* name, const Shape& shape) {
        if (!in[input].defined() || in[input].shape() == shape) return;
        op.fail("for an input of ", in[x].shape(), " and a hidden size of ", hidden, ", ", name, " must be ", shape,
                ", not ", in[input].shape());
    };
    require(weight_ih, "weight_ih", {gates * hidden, in[x].size(2)});
    require(bias_ih, "bias_ih", {gates * hidden});
    require(bias_hh, "bias_hh", {gates * hidden});
    require(h0, "h0", state);
    require(c0, "c0", state);

    if (!is_bf16(in[weight_hh])) require_floating(op.name(), in[weight_hh]);
    DType dtype = DType::f32;
    for (const Tensor& input : in) dtype = input.defined() ? wider(dtype, input.dtype()) : dtype;
    for (Tensor& input : in) input = input.defined() ? as_type(input, dtype) : input;
    if (!in[h0].defined()) in[h0] = zeros(state, dtype);
    if (!in[c0].defined() && layer.kind == CellKind::lstm) in[c0] = zeros(state, dtype);
}

/// Without steps the states pass through. The output is empty, but still linked to the input and the weights.
Tensors run_empty(const RecurrentLayer& layer) {
    const Tensors& in = layer.inputs;
    const Tensor gates = linear(in[x], in[weight_ih], in[bias_ih]) + linear(in[h0], in[weight_hh], in[bias_hh]);
    return {narrow(gates, 2, 0, layer.hidden()), in[h0], in[c0]};
}

/// The result's `c` is defined only for an LSTM.
LstmResult run(const Definition& definition, CellKind kind, const Tensor& input, const Tensor& state,
               const Tensor& cell, const RecurrentWeights& w, const RecurrentOptions& options) {
    const bool has_cell = kind == CellKind::lstm;
    const auto& [reverse, lengths] = options;
    // The cell state and the lengths are inputs of the op's scope only if there are any.
    Op op(definition, input, state, std::span(&cell, has_cell ? 1 : 0), w.weight_ih, w.weight_hh, w.bias_ih, w.bias_hh,
          std::span(&lengths, lengths.defined() ? 1 : 0), attribute("reverse", reverse));
    RecurrentLayer layer{kind, reverse, {input, state, cell, w.weight_ih, w.weight_hh, w.bias_ih, w.bias_hh}};
    prepare(op, layer);
    if (lengths.defined()) {  // A NaN in the padding of the input would reach the weights' gradient.
        layer.lengths = checked_lengths(op, "lengths", lengths, layer.batch(), layer.steps());
        layer.inputs[x] = where(layer.is_real(), layer.inputs[x], 0);
    }
    Tensors outputs =
        layer.steps() == 0 || layer.inputs[h0].empty() ? run_empty(layer) : sweep_through(layer, op.name());
    outputs.resize(has_cell ? 3 : 2);
    outputs = op.results(std::move(outputs));
    return {outputs[0], outputs[1], has_cell ? outputs[2] : Tensor()};
}

RecurrentResult without_cell(const LstmResult& result) { return {result.output, result.h}; }

}  // namespace

const Definition detail::lstm_op{"lstm"};
const Definition detail::gru_op{"gru"};
const Definition detail::rnn_tanh_op{"rnn_tanh"};
const Definition detail::rnn_relu_op{"rnn_relu"};

LstmResult lstm(const Tensor& x, const Tensor& h0, const Tensor& c0, const RecurrentWeights& weights,
                const RecurrentOptions& options) {
    return run(lstm_op, CellKind::lstm, x, h0, c0, weights, options);
}

RecurrentResult gru(const Tensor& x, const Tensor& h0, const RecurrentWeights& weights,
                    const RecurrentOptions& options) {
    return without_cell(run(gru_op, CellKind::gru, x, h0, {}, weights, options));
}

RecurrentResult rnn_tanh(const Tensor& x, const Tensor& h0, const RecurrentWeights& weights,
                         const RecurrentOptions& options) {
    return without_cell(run(rnn_tanh_op, CellKind::tanh, x, h0, {}, weights, options));
}

RecurrentResult rnn_relu(const Tensor& x, const Tensor& h0, const RecurrentWeights& weights,
                         const RecurrentOptions& options) {
    return without_cell(run(rnn_relu_op, CellKind::relu, x, h0, {}, weights, options));
}

Tensor pad_sequence(const std::vector<Tensor>& sequences, bool batch_first, Scalar padding_value) {
    if (sequences.empty()) fail<ShapeError>("pad_sequence: needs at least one sequence");
    Index longest = 0;
    for (const Tensor& sequence : sequences) {
        const Shape& shape = sequence.shape();
        const Shape& first = sequences[0].shape();
        if (shape.empty()) fail<ShapeError>("pad_sequence: a scalar is no sequence");
        if (!std::equal(shape.begin() + 1, shape.end(), first.begin() + 1, first.end()))
            fail<ShapeError>("pad_sequence: the sequences may differ only in their first size: ", first, " and ",
                             shape);
        longest = std::max(longest, shape[0]);
    }
    Tensors padded;
    for (const Tensor& x : sequences)
        padded.push_back(pad(x, margins_along(0, x.dim(), 0, longest - x.size(0)), {.value = padding_value}));
    return stack(padded, batch_first ? 0 : 1);
}

}  // namespace spool
