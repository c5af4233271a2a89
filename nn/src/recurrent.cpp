#include <spool/nn/recurrent.hpp>

#include "common.hpp"

namespace spool {
namespace {

using detail::CellKind;

CellKind plain_kind(const std::string& nonlinearity) {
    detail::require_either("RNN", "nonlinearity", nonlinearity, "tanh", "relu");
    return nonlinearity == "tanh" ? CellKind::tanh : CellKind::relu;
}

Tensor with_axis(const Tensor& x, std::int64_t dim) { return x.defined() ? unsqueeze(x, dim) : x; }
Tensor without_axis(const Tensor& x, std::int64_t dim) { return x.defined() ? squeeze(x, dim) : x; }

}  // namespace

namespace detail {

CellWeights::CellWeights(CellKind kind, std::int64_t input_size, std::int64_t hidden_size, bool bias)
    : cell_kind(kind) {
    const char* const name = kind == CellKind::lstm ? "LSTM" : kind == CellKind::gru ? "GRU" : "RNN";
    require_positive(name, "input_size", input_size);
    require_positive(name, "hidden_size", hidden_size);
    const std::int64_t rows = Shape{hidden_size, gate_count(kind)}.numel();
    weight_ih = fan_in_uniform({rows, input_size}, hidden_size);
    weight_hh = fan_in_uniform({rows, hidden_size}, hidden_size);
    if (!bias) return;
    bias_ih = fan_in_uniform({rows}, hidden_size);
    bias_hh = fan_in_uniform({rows}, hidden_size);
}

void CellWeights::list(nn::Members& add, const std::string& suffix) {
    add("weight_ih" + suffix, weight_ih);
    add("weight_hh" + suffix, weight_hh);
    add("bias_ih" + suffix, bias_ih);
    add("bias_hh" + suffix, bias_hh);
}

LstmResult CellWeights::run(const Tensor& x, const Tensor& h, const Tensor& c, const RecurrentOptions& options) const {
    const RecurrentWeights weights{weight_ih, weight_hh, bias_ih, bias_hh};
    if (cell_kind == CellKind::lstm) return lstm(x, h, c, weights, options);
    const auto op = cell_kind == CellKind::gru ? gru : cell_kind == CellKind::tanh ? rnn_tanh : rnn_relu;
    auto [output, last] = op(x, h, weights, options);
    return {std::move(output), std::move(last), {}};
}

RecurrentStack::RecurrentStack(CellKind kind, std::int64_t input_size, std::int64_t hidden_size,
                               const nn::LSTMOptions& options)
    : options_(options) {
    require_positive("a recurrent layer", "num_layers", options.num_layers);
    require_fraction("a recurrent layer", "dropout", options.dropout);
    const std::int64_t directions = options.bidirectional ? 2 : 1;
    for (std::int64_t cell = 0; cell / directions < options.num_layers; ++cell) {
        cells_.emplace_back(kind, cell < directions ? input_size : directions * hidden_size, hidden_size, options.bias);
    }
}

void RecurrentStack::members(nn::Members& add) {
    const std::size_t directions = options_.bidirectional ? 2 : 1;
    for (std::size_t cell = 0; cell < cells_.size(); ++cell) {
        cells_[cell].list(add, "_l" + std::to_string(cell / directions) + (cell % directions == 1 ? "_reverse" : ""));
    }
}

LstmResult RecurrentStack::run_stack(const Tensor& x, const Tensor& h0, const Tensor& c0, const Tensor& lengths,
                                     bool wants_states) {
    if (x.dim() != 2 && x.dim() != 3) fail<ShapeError>(kind(), ": a sequence has 2 or 3 dimensions, not ", x.shape());
    for (const Tensor* state : {&h0, &c0}) {
        if (state->defined() && (state->dim() != x.dim() || state->size(0) != std::ssize(cells_))) {
            fail<ShapeError>(kind(), ": for the input ", x.shape(), " a state needs ", x.dim(),
                             " dimensions, the first of size ", cells_.size(), ", not ", state->shape());
        }
    }
    const bool batched = x.dim() == 3;
    const auto start = [&](const Tensor& states, std::int64_t cell) {
        return !states.defined() ? states : batched ? select(states, 0, cell) : narrow(states, 0, cell, 1);
    };

    Tensor sequence = !batched ? unsqueeze(x, 1) : options_.batch_first ? transpose(x, 0, 1) : x;
    std::vector<Tensor> hs;
    std::vector<Tensor> cs;
    const std::int64_t directions = options_.bidirectional ? 2 : 1;
    for (std::int64_t first = 0; first < std::ssize(cells_); first += directions) {
        if (first > 0 && options_.dropout > 0 && is_training())
            sequence = dropout(std::move(sequence), options_.dropout);
        std::vector<Tensor> outputs;
        for (std::int64_t cell = first; cell < first + directions; ++cell) {
            const auto [output, h, c] =
                cells_[cell].run(sequence, start(h0, cell), start(c0, cell), {cell > first, lengths});
            outputs.push_back(output);
            hs.push_back(h);
            if (c.defined()) cs.push_back(c);
        }
        sequence = directions == 1 ? outputs[0] : cat(outputs, 2);
    }
    const auto joined = [&](const std::vector<Tensor>& states) {
        return !wants_states || states.empty() ? Tensor() : batched ? stack(states) : cat(states);
    };
    return {!batched               ? squeeze(sequence, 1)
            : options_.batch_first ? transpose(sequence, 0, 1)
                                   : sequence,
            joined(hs), joined(cs)};
}

LstmResult RecurrentCell::step(const Tensor& x, const Tensor& h, const Tensor& c) const {
    if (x.dim() == 2) return run(unsqueeze(x, 0), h, c, {});
    if (x.dim() != 1) fail<ShapeError>(kind(), ": an input has 1 or 2 dimensions, not ", x.shape());
    const LstmResult next = step(unsqueeze(x, 0), with_axis(h, 0), with_axis(c, 0));
    return {{}, without_axis(next.h, 0), without_axis(next.c, 0)};
}

}  // namespace detail

namespace nn {

RNN::RNN(std::int64_t input_size, std::int64_t hidden_size, const RNNOptions& options)
    : RecurrentStack(plain_kind(options.nonlinearity), input_size, hidden_size,
                     {options.num_layers, options.bias, options.batch_first, options.dropout, options.bidirectional}) {
    built_from<RNN>(input_size, hidden_size, options);
}

RecurrentResult RNN::run(const Tensor& x, const Tensor& h0, const RecurrentRunOptions& options) {
    const LstmResult result = run_stack(x, h0, {}, options.lengths, true);
    return {run_hooks(x, result.output), result.h};
}

GRU::GRU(std::int64_t input_size, std::int64_t hidden_size, const GRUOptions& options)
    : RecurrentStack(CellKind::gru, input_size, hidden_size, options) {
    built_from<GRU>(input_size, hidden_size, options);
}

RecurrentResult GRU::run(const Tensor& x, const Tensor& h0, const RecurrentRunOptions& options) {
    const LstmResult result = run_stack(x, h0, {}, options.lengths, true);
    return {run_hooks(x, result.output), result.h};
}

LSTM::LSTM(std::int64_t input_size, std::int64_t hidden_size, const LSTMOptions& options)
    : RecurrentStack(CellKind::lstm, input_size, hidden_size, options) {
    built_from<LSTM>(input_size, hidden_size, options);
}

LstmResult LSTM::run(const Tensor& x, const Tensor& h0, const Tensor& c0, const RecurrentRunOptions& options) {
    const LstmResult result = run_stack(x, h0, c0, options.lengths, true);
    return {run_hooks(x, result.output), result.h, result.c};
}

RNNCell::RNNCell(std::int64_t input_size, std::int64_t hidden_size, const RNNCellOptions& options)
    : RecurrentCell(plain_kind(options.nonlinearity), input_size, hidden_size, options.bias) {
    built_from<RNNCell>(input_size, hidden_size, options);
}

GRUCell::GRUCell(std::int64_t input_size, std::int64_t hidden_size, const GRUCellOptions& options)
    : RecurrentCell(CellKind::gru, input_size, hidden_size, options.bias) {
    built_from<GRUCell>(input_size, hidden_size, options);
}

LSTMCell::LSTMCell(std::int64_t input_size, std::int64_t hidden_size, const LSTMCellOptions& options)
    : RecurrentCell(CellKind::lstm, input_size, hidden_size, options.bias) {
    built_from<LSTMCell>(input_size, hidden_size, options);
}

LSTMCell::State LSTMCell::operator()(const Tensor& x, const State& state) const {
    const LstmResult next = step(x, state.h, state.c);
    return {next.h, next.c};
}

}  // namespace nn
}  // namespace spool
