// One recurrent layer's arguments, and the two ways to run it.
#pragma once

#include <spool/detail/op.hpp>
#include <vector>

#include "recurrent/kernels/recurrent.hpp"

namespace spool::detail {

struct RecurrentLayer {
    /// The places in `inputs`, which are also those on the tape.
    enum Input : std::uint8_t { x, h0, c0, weight_ih, weight_hh, bias_ih, bias_hh };

    CellKind kind;
    bool reverse;
    std::vector<Tensor> inputs;  ///< Of one type. The biases may be undefined, and `c0` is unless this is an LSTM.
    Tensor lengths{};            ///< Contiguous, or undefined if there is no padding.

    [[nodiscard]] std::int64_t steps() const { return inputs[x].size(0); }
    [[nodiscard]] std::int64_t batch() const { return inputs[x].size(1); }
    [[nodiscard]] std::int64_t hidden() const { return inputs[weight_hh].size(1); }
    /// With lengths: [steps, batch, 1], false at the padding.
    [[nodiscard]] Tensor is_real() const;
    [[nodiscard]] DType dtype() const { return inputs[x].dtype(); }
};

// Both give the output, `h`, and for an LSTM `c`. The output must not be empty.

/// In plain ops, step by step.
std::vector<Tensor> run_unrolled(const RecurrentLayer& layer);

/// As one node, whose derivative falls back on `run_unrolled` when it is differentiated itself.
std::vector<Tensor> run_fused(const RecurrentLayer& layer, OpName shown);

}  // namespace spool::detail
