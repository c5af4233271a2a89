#include "recurrent/kernels/recurrent.hpp"

#include <spool/detail/parallel.hpp>
#include <spool/detail/pool.hpp>

#define HWY_TARGET_INCLUDE "recurrent/kernels/recurrent.cpp"
#include "recurrent/kernels/cells-inl.hpp"
#include "support/kernels/gemm_tiles-inl.hpp"
#include "support/kernels/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

/// A right-hand factor that is packed once and multiplied many times, by a few rows each time. It goes to `gemm` a
/// panel at a time. Then each element is summed in one order however many rows a call has, so threads may share out the
/// rows in any way.
template <class T>
class PackedMatrix {
public:
    PackedMatrix(MatrixView<T> matrix, std::int64_t depth, std::int64_t columns)
        : depth_(depth), width_(ceil_div(columns, widest_lanes<T>) * widest_lanes<T>), panels_(depth * width_) {
        for_each_panel(depth * panel_width<T>, [&](std::int64_t column, std::int64_t width, T* panel) HWY_ATTR {
            const std::int64_t filled = std::min(width, columns - column);
            if (filled < width) std::fill_n(panel, depth * width, T{0});
            if (filled > 0) copy_matrix(matrix.from(0, column), depth, filled, panel, width);
        });
    }

    /// The columns with their padding of zeros. `bias` and the rows of `out` must be this long.
    [[nodiscard]] std::int64_t width() const { return width_; }

    /// `out = a · this + bias`, or `out += a · this` without a bias. A large product runs on threads, if any are free.
    void multiply(std::int64_t rows, MatrixView<T> a, const T* bias, Rows<T> out) const {
        const std::int64_t work = std::max<std::int64_t>(rows, 4) * depth_ * panel_width<T> / 12;
        for_each_panel(work, [&](std::int64_t column, std::int64_t width, const T* panel) HWY_ATTR {
            for (std::int64_t term = 0; term < depth_; term += depth_block) {
                gemm<T>(rows, width, std::min(depth_block, depth_ - term), a.from(0, term),
                        {panel + term * width, width, 1}, out.from(0, column),
                        {.bias = bias ? bias + column : nullptr, .accumulate = !bias || term > 0});
            }
        });
    }

private:
    /// Calls `body(column, width, panel)`.
    template <class Body>
    void for_each_panel(std::int64_t work, const Body& body) const {
        parallel_each(ceil_div(width_, panel_width<T>), grain_for(work), [&](std::int64_t panel) HWY_ATTR {
            const std::int64_t column = panel * panel_width<T>;
            body(column, std::min(panel_width<T>, width_ - column), panels_.data() + column * depth_);
        });
    }

    std::int64_t depth_;
    std::int64_t width_;
    Scratch<T> panels_;
};

/// The samples that go through the sequence together: enough to pay for reading the weights, few enough for the cache.
constexpr std::int64_t largest_group = 48;

/// Samples do not depend on each other, so a thread takes some through all steps and never waits. But large weights
/// for few samples are better shared out by columns at each step, which the product does if the threads are left free.
template <class T, class Body>
void for_sample_groups(const Sequence<T>& s, const Body& body) {
    constexpr std::int64_t cached_weights = (std::int64_t{1} << 19) / sizeof(T);
    const std::int64_t weights = gate_count(s.kind) * s.hidden * s.hidden;
    const bool by_samples = weights <= cached_weights || s.batch >= 12 * std::int64_t{available_threads()};
    const std::int64_t grain = by_samples ? grain_for(s.steps * (weights / 12 + 8 * s.hidden)) : s.batch;
    parallel_for(s.batch, grain, [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
        const std::int64_t size = ceil_div(end - begin, ceil_div(end - begin, largest_group));
        for (std::int64_t first = begin; first < end; first += size) body(first, std::min(size, end - first));
    });
}

template <class T>
CellRows<T> cell_rows(const Sequence<T>& s, std::int64_t step, std::int64_t sample) {
    const std::int64_t before = ((s.reverse ? step + 1 : step) * s.batch + sample) * s.hidden;
    const std::int64_t after = ((s.reverse ? step : step + 1) * s.batch + sample) * s.hidden;
    return {.hidden = s.hidden,
            .gates = s.gates + (step * s.batch + sample) * s.gate_stride,
            .h_before = s.states + before,
            .h = s.states + after,
            .c_before = s.cells ? s.cells + before : nullptr,
            .c = s.cells ? s.cells + after : nullptr};
}

template <class T>
void forward(const Sequence<T>& s, const T* bias_hh) {
    const std::int64_t columns = gate_count(s.kind) * s.hidden;
    const PackedMatrix<T> weights(s.weight_hh.transposed(), s.hidden, columns);
    PoolVector<T> bias(static_cast<std::size_t>(weights.width()));
    if (bias_hh) std::copy_n(bias_hh, columns, bias.data());

    for_sample_groups(s, [&](std::int64_t first, std::int64_t count) HWY_ATTR {
        const Scratch<T> space(count * weights.width());
        const Rows<T> from_state{space.data(), weights.width()};
        for (std::int64_t done = 0; done < s.steps; ++done) {
            const std::int64_t step = s.reverse ? s.steps - 1 - done : done;
            weights.multiply(count, {cell_rows(s, step, first).h_before, s.hidden, 1}, bias.data(), from_state);
            for (std::int64_t i = 0; i < count; ++i) {
                const CellRows<T> row = cell_rows(s, step, first + i);
                if (s.is_padding(step, first + i)) {
                    std::copy_n(row.h_before, s.hidden, row.h);
                    if (s.kind == CellKind::lstm) std::copy_n(row.c_before, s.hidden, row.c);
                } else if (s.kind == CellKind::lstm) {
                    lstm_forward(row, from_state[i]);
                } else if (s.kind == CellKind::gru) {
                    gru_forward(row, from_state[i]);
                } else {
                    rnn_forward(row, from_state[i], s.kind == CellKind::relu);
                }
            }
        }
    });
}

template <class T>
void backward(const Sequence<T>& s, const SequenceGrads<T>& g) {
    const std::int64_t columns = gate_count(s.kind) * s.hidden;
    const PackedMatrix<T> weights(s.weight_hh, columns, s.hidden);
    const PoolVector<T> zeros(static_cast<std::size_t>(s.hidden));

    for_sample_groups(s, [&](std::int64_t first, std::int64_t count) HWY_ATTR {
        PoolVector<T> space(static_cast<std::size_t>(count * weights.width()));
        const Rows<T> state{space.data(), weights.width()};
        T* const carried = g.state + first * s.hidden;
        copy_matrix<T>({carried, s.hidden, 1}, count, s.hidden, state.data, state.stride);
        for (std::int64_t done = 0; done < s.steps; ++done) {
            const std::int64_t step = s.reverse ? done : s.steps - 1 - done;
            const std::int64_t first_row = step * s.batch + first;
            for (std::int64_t i = 0; i < count; ++i) {
                const CellRows<T> row = cell_rows(s, step, first + i);
                const CellGrads<T> grad{.output = g.output ? g.output + (first_row + i) * s.hidden : zeros.data(),
                                        .h = state[i],
                                        .c = g.cell ? g.cell + (first + i) * s.hidden : nullptr,
                                        .from_input = g.from_input + (first_row + i) * s.gate_stride,
                                        .from_state = g.from_state + (first_row + i) * s.gate_stride};
                if (s.is_padding(step, first + i)) {
                    std::fill_n(grad.from_input, columns, T{0});
                    std::fill_n(grad.from_state, columns, T{0});
                } else if (s.kind == CellKind::lstm) {
                    lstm_backward(row, grad);
                } else if (s.kind == CellKind::gru) {
                    gru_backward(row, grad);
                } else {
                    rnn_backward(row, grad, s.kind == CellKind::relu);
                }
            }
            weights.multiply(count, {g.from_state + first_row * s.gate_stride, s.gate_stride, 1}, nullptr, state);
        }
        copy_matrix<T>({state.data, state.stride, 1}, count, s.hidden, carried, s.hidden);
    });
}

template <class T>
constexpr Sweeps<T> sweeps{forward, backward};

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

SPOOL_DISPATCH_FLOATS(recurrent_sweeps, sweeps)
