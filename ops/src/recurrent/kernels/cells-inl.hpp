// The elementwise part of one step of each recurrent cell, for one sample: the value, then the derivative.
#include "support/kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {

/// One sample's rows of a `Sequence` at one step.
template <class T>
struct CellRows {
    std::int64_t hidden;
    T* gates;
    const T* h_before;
    T* h;
    const T* c_before;
    T* c;
};

/// The same of `SequenceGrads`.
template <class T>
struct CellGrads {
    const T* output;
    /// Comes as the gradient of `h` from later steps. It is left as the share of `h_before` that bypasses the weights.
    T* h;
    T* c;
    T* from_input;
    T* from_state;
};

template <class V>
HWY_INLINE V sigmoid_slope(V y) {
    return hn::NegMulAdd(y, y, y);
}

template <class V>
HWY_INLINE V tanh_slope(V y) {
    return hn::NegMulAdd(y, y, constant(hn::DFromV<V>(), 1));
}

// A loop for each function keeps the chains of dependent operations short enough for the processor to overlap them.

/// `x = sigmoid(x + y)`.
template <class T>
HWY_NOINLINE HWY_FLATTEN void open_gates(T* x, const T* y, std::int64_t count) {
    for_vectors<T>(count,
                   [=](auto part) HWY_ATTR { part.store(sigmoid(Pack<T>(part.load(x) + part.load(y))).raw, x); });
}

template <class T>
HWY_NOINLINE HWY_FLATTEN void squash(const T* from, T* to, std::int64_t count) {
    for_vectors<T>(count, [=](auto part) HWY_ATTR { part.store(tanh(Pack<T>(part.load(from))).raw, to); });
}

template <class T>
HWY_NOINLINE void lstm_forward(CellRows<T> row, const T* from_state) {
    const std::int64_t n = row.hidden;
    T* const fresh = row.gates + 2 * n;
    T* const output = row.gates + 3 * n;
    for_vectors<T>(n, [&](auto part) HWY_ATTR { part.store(part.load(fresh) + part.load(from_state + 2 * n), fresh); });
    open_gates(row.gates, from_state, 2 * n);
    squash(fresh, fresh, n);
    open_gates(output, from_state + 3 * n, n);
    for_vectors<T>(n, [&](auto part) HWY_ATTR {
        const auto added = part.load(row.gates) * part.load(fresh);
        part.store(hn::MulAdd(part.load(row.gates + n), part.load(row.c_before), added), row.c);
    });
    squash(row.c, row.h, n);
    for_vectors<T>(n, [&](auto part) HWY_ATTR { part.store(part.load(output) * part.load(row.h), row.h); });
}

template <class T>
HWY_NOINLINE HWY_FLATTEN void lstm_backward(CellRows<T> row, CellGrads<T> grad) {
    const Tag<T> d;
    const std::int64_t n = row.hidden;
    squash(row.c, grad.from_input, n);  // Room that is written only after it is read.
    for_vectors<T>(n, [&](auto part) HWY_ATTR {
        const auto input = part.load(row.gates);
        const auto forget = part.load(row.gates + n);
        const auto fresh = part.load(row.gates + 2 * n);
        const auto output = part.load(row.gates + 3 * n);
        const auto squashed = part.load(grad.from_input);
        const auto dh = part.load(grad.h) + part.load(grad.output);
        const auto dc = hn::MulAdd(dh * output, tanh_slope(squashed), part.load(grad.c));
        part.store(dc * (fresh * sigmoid_slope(input)), grad.from_input);
        part.store(dc * (part.load(row.c_before) * sigmoid_slope(forget)), grad.from_input + n);
        part.store(dc * (input * tanh_slope(fresh)), grad.from_input + 2 * n);
        part.store(dh * (squashed * sigmoid_slope(output)), grad.from_input + 3 * n);
        part.store(dc * forget, grad.c);
        part.store(hn::Zero(d), grad.h);
    });
}

template <class T>
HWY_NOINLINE void gru_forward(CellRows<T> row, const T* from_state) {
    const std::int64_t n = row.hidden;
    T* const fresh = row.gates + 2 * n;
    open_gates(row.gates, from_state, 2 * n);
    for_vectors<T>(n, [&](auto part) HWY_ATTR {
        const auto recalled = part.load(from_state + 2 * n);
        part.store(recalled, row.c);
        part.store(hn::MulAdd(part.load(row.gates), recalled, part.load(fresh)), fresh);
    });
    squash(fresh, fresh, n);
    for_vectors<T>(n, [&](auto part) HWY_ATTR {
        const auto change = part.load(row.h_before) - part.load(fresh);
        part.store(hn::MulAdd(part.load(row.gates + n), change, part.load(fresh)), row.h);
    });
}

template <class T>
HWY_NOINLINE HWY_FLATTEN void gru_backward(CellRows<T> row, CellGrads<T> grad) {
    const std::int64_t n = row.hidden;
    for_vectors<T>(n, [&](auto part) HWY_ATTR {
        const auto set = [&](int gate, Vec<T> from_input, Vec<T> from_state) HWY_ATTR {
            part.store(from_input, grad.from_input + gate * n);
            part.store(from_state, grad.from_state + gate * n);
        };
        const auto reset = part.load(row.gates);
        const auto update = part.load(row.gates + n);
        const auto fresh = part.load(row.gates + 2 * n);
        const auto dh = part.load(grad.h) + part.load(grad.output);
        const auto d_fresh = hn::NegMulAdd(dh, update, dh) * tanh_slope(fresh);
        const auto d_reset = d_fresh * (part.load(row.c) * sigmoid_slope(reset));
        const auto d_update = dh * ((part.load(row.h_before) - fresh) * sigmoid_slope(update));
        set(0, d_reset, d_reset);
        set(1, d_update, d_update);
        set(2, d_fresh, d_fresh * reset);
        part.store(dh * update, grad.h);
    });
}

template <class T>
HWY_NOINLINE void rnn_forward(CellRows<T> row, const T* from_state, bool relu) {
    const Tag<T> d;
    for_vectors<T>(row.hidden, [&](auto part) HWY_ATTR {
        const auto total = part.load(row.gates) + part.load(from_state);
        part.store(relu ? hn::IfThenZeroElse(hn::Le(total, hn::Zero(d)), total) : total, row.h);
    });
    if (!relu) squash(row.h, row.h, row.hidden);
}

template <class T>
HWY_NOINLINE void rnn_backward(CellRows<T> row, CellGrads<T> grad, bool relu) {
    const Tag<T> d;
    for_vectors<T>(row.hidden, [&](auto part) HWY_ATTR {
        const auto h = part.load(row.h);
        const auto dh = part.load(grad.h) + part.load(grad.output);
        const auto total = relu ? hn::IfThenZeroElse(hn::Le(h, hn::Zero(d)), dh) : dh * tanh_slope(h);
        part.store(total, grad.from_input);
        part.store(hn::Zero(d), grad.h);
    });
}

}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
