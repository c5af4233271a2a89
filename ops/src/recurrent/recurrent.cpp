#include <spool/ops/recurrent.hpp>

#include <spool/detail/fail.hpp>

#include "recurrent/recurrent_layer.hpp"
#include "support/common.hpp"
#include "support/lengths.hpp"

namespace spool {

using namespace detail;

namespace {

using enum RecurrentLayer::Input;

/// Checks the shapes, brings all tensors to one type, and fills in absent states.
void prepare(const Op& op, RecurrentLayer& layer) {
    std::vector<Tensor>& in = layer.inputs;
    if (!in[x].defined() || !in[weight_ih].defined() || !in[weight_hh].defined()) {
        op.fail<Error>("needs an input, weight_ih and weight_hh");
    }
    if (in[x].dim() != 3) op.fail("needs an input of [steps, batch, inputs], not ", in[x].shape());
    const std::int64_t gates = gate_count(layer.kind);
    if (in[weight_hh].dim() != 2 || in[weight_hh].size(0) != gates * in[weight_hh].size(1)) {
        op.fail("weight_hh must be [", gates, " * hidden, hidden], not ", in[weight_hh].shape());
    }
    const std::int64_t hidden = in[weight_hh].size(1);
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
std::vector<Tensor> run_empty(const RecurrentLayer& layer) {
    const std::vector<Tensor>& in = layer.inputs;
    const Tensor gates = linear(in[x], in[weight_ih], in[bias_ih]) + linear(in[h0], in[weight_hh], in[bias_hh]);
    std::vector<Tensor> outputs{narrow(gates, 2, 0, layer.hidden()), in[h0]};
    if (in[c0].defined()) outputs.push_back(in[c0]);
    return outputs;
}

std::vector<Tensor> run(Op& op, RecurrentLayer layer) {
    prepare(op, layer);
    if (layer.lengths.defined()) {  // A NaN in the padding of the input would reach the weights' gradient.
        layer.lengths = checked_lengths(op, "lengths", layer.lengths, layer.batch(), layer.steps());
        layer.inputs[x] = where(layer.is_real(), layer.inputs[x], 0);
    }
    return op.results(layer.steps() == 0 || layer.inputs[h0].empty() ? run_empty(layer) : run_fused(layer, op.name()));
}

/// The lengths are a further input of the op's scope only if there are any.
std::vector<Tensor> listed_lengths(const RecurrentOptions& options) {
    return options.lengths.defined() ? std::vector{options.lengths} : std::vector<Tensor>();
}

RecurrentResult run_without_cell_state(const Definition& definition, CellKind kind, const Tensor& input,
                                       const Tensor& state, const RecurrentWeights& w,
                                       const RecurrentOptions& options) {
    const auto& [reverse, lengths] = options;
    Op op(definition, input, state, w.weight_ih, w.weight_hh, w.bias_ih, w.bias_hh, listed_lengths(options),
          attribute("reverse", reverse));
    const auto outputs =
        run(op, {kind, reverse, {input, state, {}, w.weight_ih, w.weight_hh, w.bias_ih, w.bias_hh}, lengths});
    return {outputs[0], outputs[1]};
}

}  // namespace

Tensor RecurrentLayer::is_real() const { return reshape(arange(steps()), {steps(), 1, 1}) < unsqueeze(lengths, 1); }

std::vector<Tensor> detail::run_unrolled(const RecurrentLayer& layer) {
    const Tensor are_real = layer.lengths.defined() ? layer.is_real() : Tensor();
    const std::vector<Tensor>& in = layer.inputs;
    std::vector<Tensor> steps = unbind(linear(in[x], in[weight_ih], in[bias_ih]));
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
        const Tensor is_real = select(are_real, 0, static_cast<std::int64_t>(t));
        step = where(is_real, h, 0);
        h = where(is_real, h, h_before);
        if (c.defined()) c = where(is_real, c, c_before);
    }
    std::vector<Tensor> outputs{stack(steps), h};
    if (c.defined()) outputs.push_back(c);
    return outputs;
}

const Definition detail::lstm_op{"lstm"};
const Definition detail::gru_op{"gru"};
const Definition detail::rnn_tanh_op{"rnn_tanh"};
const Definition detail::rnn_relu_op{"rnn_relu"};

LstmResult lstm(const Tensor& x, const Tensor& h0, const Tensor& c0, const RecurrentWeights& weights,
                const RecurrentOptions& options) {
    const std::vector<Tensor> inputs{x, h0, c0, weights.weight_ih, weights.weight_hh, weights.bias_ih, weights.bias_hh};
    Op op(lstm_op, inputs, listed_lengths(options), attribute("reverse", options.reverse));
    const auto outputs = run(op, {CellKind::lstm, options.reverse, inputs, options.lengths});
    return {outputs[0], outputs[1], outputs[2]};
}

RecurrentResult gru(const Tensor& x, const Tensor& h0, const RecurrentWeights& weights,
                    const RecurrentOptions& options) {
    return run_without_cell_state(gru_op, CellKind::gru, x, h0, weights, options);
}

RecurrentResult rnn_tanh(const Tensor& x, const Tensor& h0, const RecurrentWeights& weights,
                         const RecurrentOptions& options) {
    return run_without_cell_state(rnn_tanh_op, CellKind::tanh, x, h0, weights, options);
}

RecurrentResult rnn_relu(const Tensor& x, const Tensor& h0, const RecurrentWeights& weights,
                         const RecurrentOptions& options) {
    return run_without_cell_state(rnn_relu_op, CellKind::relu, x, h0, weights, options);
}

Tensor pad_sequence(const std::vector<Tensor>& sequences, bool batch_first, Scalar padding_value) {
    if (sequences.empty()) fail<ShapeError>("pad_sequence: needs at least one sequence");
    std::int64_t longest = 0;
    for (const Tensor& sequence : sequences) {
        const Shape& shape = sequence.shape();
        const Shape& first = sequences[0].shape();
        if (shape.empty()) fail<ShapeError>("pad_sequence: a scalar is no sequence");
        if (!std::equal(shape.begin() + 1, shape.end(), first.begin() + 1, first.end()))
            fail<ShapeError>("pad_sequence: the sequences may differ only in their first size: ", first, " and ",
                             shape);
        longest = std::max(longest, shape[0]);
    }
    std::vector<Tensor> padded;
    for (const Tensor& x : sequences)
        padded.push_back(pad(x, margins_along(0, x.dim(), 0, longest - x.size(0)), {.value = padding_value}));
    return stack(padded, batch_first ? 0 : 1);
}

}  // namespace spool
