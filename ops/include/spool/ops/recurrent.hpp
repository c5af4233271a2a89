// Recurrent layers as single ops: one layer, in one direction, over a whole sequence.
//
//     const auto [output, h, c] = lstm(x, h0, c0, {.weight_ih = w_ih, .weight_hh = w_hh});
//
// `x` is [steps, batch, inputs]. States are [batch, hidden], and an undefined one counts as zeros.
#pragma once

#include <spool/tensor.hpp>
#include <vector>

namespace spool {

/// PyTorch's layouts. The gates' rows are stacked: input, forget, cell and output for an LSTM; reset, update and new
/// for a GRU.
struct RecurrentWeights {
    Tensor weight_ih{};  ///< [gates * hidden, inputs]
    Tensor weight_hh{};  ///< [gates * hidden, hidden]
    Tensor bias_ih{};    ///< [gates * hidden], or undefined.
    Tensor bias_hh{};    ///< [gates * hidden], or undefined.
};

/// The options of `lstm`, `gru`, `rnn_tanh` and `rnn_relu`.
struct RecurrentOptions {
    /// Runs from the last step to the first. `output[t]` still belongs to `x[t]`.
    bool reverse = false;
    /// The steps that each sample has, as `i64`. Past them its input is not read, its output is 0 and its states stay.
    Tensor lengths{};
};

/// What a recurrent op with one state gives.
struct RecurrentResult {
    Tensor output;  ///< The hidden state after each step: [steps, batch, hidden].
    Tensor h;       ///< The one after the step that ran last.
};

/// What `lstm` gives.
struct LstmResult {
    Tensor output;  ///< The hidden state after each step: [steps, batch, hidden].
    Tensor h;       ///< The one after the step that ran last.
    Tensor c;       ///< The cell state after that step.
};

/// Long short-term memory, from the hidden state `h0` and the cell state `c0`.
LstmResult lstm(const Tensor& x, const Tensor& h0, const Tensor& c0, const RecurrentWeights& weights,
                const RecurrentOptions& options = {});

/// A gated recurrent unit. As in PyTorch, the reset gate scales the hidden state's product, bias included.
RecurrentResult gru(const Tensor& x, const Tensor& h0, const RecurrentWeights& weights,
                    const RecurrentOptions& options = {});

/// At each step, `h = tanh(linear(x, weight_ih, bias_ih) + linear(h, weight_hh, bias_hh))`.
RecurrentResult rnn_tanh(const Tensor& x, const Tensor& h0, const RecurrentWeights& weights,
                         const RecurrentOptions& options = {});
/// The same with `relu`.
RecurrentResult rnn_relu(const Tensor& x, const Tensor& h0, const RecurrentWeights& weights,
                         const RecurrentOptions& options = {});

/// Stacks sequences of [steps, ...] as [most steps, batch, ...], each filled up at its end.
Tensor pad_sequence(const std::vector<Tensor>& sequences, bool batch_first = false, Scalar padding_value = 0);

namespace detail {

enum class CellKind : std::uint8_t { lstm, gru, tanh, relu };

constexpr std::int64_t gate_count(CellKind kind) { return kind == CellKind::lstm ? 4 : kind == CellKind::gru ? 3 : 1; }

}  // namespace detail
}  // namespace spool
