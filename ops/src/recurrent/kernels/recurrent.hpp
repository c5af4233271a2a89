// The part of a recurrent layer that must go step by step. The products that span all steps are the caller's.
#pragma once

#include <cstdint>

#include <spool/detail/gemm.hpp>
#include <spool/ops/recurrent.hpp>

namespace spool::detail {

/// What the forward sweep writes and the backward sweep reads. No size is 0.
template <class T>
struct Sequence {
    CellKind kind;
    bool reverse;
    std::int64_t steps, batch, hidden;
    MatrixView<T> weight_hh;
    /// A row for each step and sample. It comes with the input's product, and is left with the gates' values.
    T* gates;
    std::int64_t gate_stride;
    /// [steps + 1, batch, hidden], in the order of time. The initial state is at the end where the sweep starts.
    T* states;
    /// In the same layout: an LSTM's cell states, or the product that a GRU's reset gate scales.
    T* cells;
    /// The steps of each sample, or null. Past them its states are carried over, and its output has no gradient.
    const std::int64_t* lengths;

    [[nodiscard]] bool is_padding(std::int64_t step, std::int64_t sample) const {
        return lengths && step >= lengths[sample];
    }
};

template <class T>
struct SequenceGrads {
    const T* output;  ///< [steps, batch, hidden], or null for zeros.
    T* state;         ///< [batch, hidden]. It comes as the last state's gradient, and is left as the first's.
    T* cell;          ///< The same for an LSTM's cell state.
    /// The gradients of the input's product and of the state's, laid out as `gates`. Only a GRU's are two arrays.
    T* from_input;
    T* from_state;
};

template <class T>
struct Sweeps {
    void (*forward)(const Sequence<T>& sequence, const T* bias_hh);  ///< `bias_hh` may be null.
    void (*backward)(const Sequence<T>& sequence, const SequenceGrads<T>& grads);
};

const Sweeps<float>& recurrent_sweeps(float);
const Sweeps<double>& recurrent_sweeps(double);

}  // namespace spool::detail
