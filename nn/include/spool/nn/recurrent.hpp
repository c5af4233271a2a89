// Recurrent layers over whole sequences, and their cells for one step.
//
//     nn::LSTM lstm(64, 128, {.num_layers = 2, .batch_first = true});
//     const Tensor outputs = lstm(x);
//     const auto [output, h, c] = lstm.run(x, h0, c0);
//
// A sequence is [steps, batch, inputs], [batch, steps, inputs] with `batch_first`, or [steps, inputs]. A layer's states
// are [num_layers * directions, batch, hidden], and a cell's are [batch, hidden]. An undefined state counts as zeros.
#pragma once

#include <spool/nn/module.hpp>
#include <spool/ops/recurrent.hpp>
#include <string>
#include <vector>

namespace spool::nn {

/// The options of `LSTM`.
struct LSTMOptions {
    std::int64_t num_layers = 1;  ///< Each takes the output of the one below it.
    bool bias = true;             ///< Whether the gates have biases.
    bool batch_first = false;     ///< Whether a sequence is [batch, steps, inputs].
    double dropout = 0;           ///< Between layers.
    bool bidirectional = false;   ///< Also runs backward, which doubles the output's width.
};

/// A `GRU` takes the same options.
using GRUOptions = LSTMOptions;

/// The options of `RNN`.
struct RNNOptions {
    std::int64_t num_layers = 1;        ///< Each takes the output of the one below it.
    std::string nonlinearity = "tanh";  ///< Or "relu".
    bool bias = true;                   ///< Whether the gates have biases.
    bool batch_first = false;           ///< Whether a sequence is [batch, steps, inputs].
    double dropout = 0;                 ///< Between layers.
    bool bidirectional = false;         ///< Also runs backward, which doubles the output's width.
};

/// The options of a recurrent layer's `run`.
struct RecurrentRunOptions {
    /// The steps that each sample of a padded batch has, as `i64`. The padding's outputs are 0, and it changes no other
    /// result: the states are those after a sample's own last step, and the reverse direction starts there.
    Tensor lengths{};
};

/// The options of `LSTMCell`.
struct LSTMCellOptions {
    bool bias = true;  ///< Whether the gates have biases.
};

/// A `GRUCell` takes the same options.
using GRUCellOptions = LSTMCellOptions;

/// The options of `RNNCell`.
struct RNNCellOptions {
    bool bias = true;                   ///< Whether the gates have biases.
    std::string nonlinearity = "tanh";  ///< Or "relu".
};

}  // namespace spool::nn

namespace spool::detail {

/// The weights of one layer in one direction.
struct CellWeights {
    CellWeights(CellKind kind, std::int64_t input_size, std::int64_t hidden_size, bool bias);
    void list(nn::Members& add, const std::string& suffix);
    [[nodiscard]] LstmResult run(const Tensor& x, const Tensor& h, const Tensor& c,
                                 const RecurrentOptions& options) const;

    CellKind cell_kind;
    Parameter weight_ih;
    Parameter weight_hh;
    Parameter bias_ih;
    Parameter bias_hh;
};

class RecurrentStack : public nn::Layer {
public:
    void members(nn::Members& add) override;
    /// The last layer's output at each step, from states of zeros.
    Tensor forward(const Tensor& x) override { return run_stack(x, {}, {}, {}, false).output; }

protected:
    RecurrentStack(CellKind kind, std::int64_t input_size, std::int64_t hidden_size, const nn::LSTMOptions& options);
    LstmResult run_stack(const Tensor& x, const Tensor& h0, const Tensor& c0, const Tensor& lengths, bool wants_states);

private:
    nn::LSTMOptions options_;
    std::vector<CellWeights> cells_;
};

class RecurrentCell : public nn::Module, CellWeights {
public:
    using CellWeights::bias_hh;
    using CellWeights::bias_ih;
    using CellWeights::weight_hh;
    using CellWeights::weight_ih;

    void members(nn::Members& add) override { list(add, ""); }

protected:
    using CellWeights::CellWeights;
    [[nodiscard]] LstmResult step(const Tensor& x, const Tensor& h, const Tensor& c) const;
};

}  // namespace spool::detail

namespace spool::nn {

/// A stack of plain recurrent layers. A call gives the last layer's output at each step, from states of zeros.
struct RNN : detail::RecurrentStack {
    RNN(std::int64_t input_size, std::int64_t hidden_size, const RNNOptions& options = {});
    /// The outputs and the last states, from given first states and lengths.
    RecurrentResult run(const Tensor& x, const Tensor& h0 = {}, const RecurrentRunOptions& options = {});
};

/// A stack of gated recurrent units. A call gives the last layer's output at each step, from states of zeros.
struct GRU : detail::RecurrentStack {
    GRU(std::int64_t input_size, std::int64_t hidden_size, const GRUOptions& options = {});
    /// The outputs and the last states, from given first states and lengths.
    RecurrentResult run(const Tensor& x, const Tensor& h0 = {}, const RecurrentRunOptions& options = {});
};

/// A stack of LSTM layers. A call gives the last layer's output at each step, from states of zeros.
struct LSTM : detail::RecurrentStack {
    LSTM(std::int64_t input_size, std::int64_t hidden_size, const LSTMOptions& options = {});
    /// The outputs and the last states, from given first states and lengths.
    LstmResult run(const Tensor& x, const Tensor& h0 = {}, const Tensor& c0 = {},
                   const RecurrentRunOptions& options = {});
};

/// One step of an `RNN`, with the parameters `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh`.
struct RNNCell : detail::RecurrentCell {
    RNNCell(std::int64_t input_size, std::int64_t hidden_size, const RNNCellOptions& options = {});
    /// The next state, for an `x` of [batch, inputs].
    Tensor operator()(const Tensor& x, const Tensor& h = {}) const { return step(x, h, {}).h; }
};

/// One step of a `GRU`, with the same four parameters.
struct GRUCell : detail::RecurrentCell {
    GRUCell(std::int64_t input_size, std::int64_t hidden_size, const GRUCellOptions& options = {});
    /// The next state, for an `x` of [batch, inputs].
    Tensor operator()(const Tensor& x, const Tensor& h = {}) const { return step(x, h, {}).h; }
};

/// One step of an `LSTM`, with the same four parameters.
struct LSTMCell : detail::RecurrentCell {
    /// What passes from one step to the next.
    struct State {
        Tensor h;  ///< The hidden state, which is also the output.
        Tensor c;  ///< The cell state.
    };
    LSTMCell(std::int64_t input_size, std::int64_t hidden_size, const LSTMCellOptions& options = {});
    /// The next state, for an `x` of [batch, inputs].
    State operator()(const Tensor& x, const State& state = {}) const;
};

}  // namespace spool::nn
