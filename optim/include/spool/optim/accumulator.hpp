// One step from several small batches.
//
//     loss.backward();
//     accumulator.add(batch_size);
//     if (accumulator.ready()) {
//         accumulator.flush();
//         optimizer.step();
//         optimizer.zero_grad();
//     }
#pragma once

#include <cstdint>
#include <spool/detail/gradient_sum.hpp>
#include <spool/named_tensors.hpp>
#include <spool/registry.hpp>
#include <vector>

namespace spool::optim {

/// The options of `GradientAccumulator`.
struct AccumulatorOptions {
    std::int64_t steps = 1;  ///< Batches in a window.
    bool average = true;     ///< Off, the result is the weighted sum.
};

/// Collects the gradients of several batches, each with a weight, into those of one step.
class GradientAccumulator {
public:
    explicit GradientAccumulator(ParameterRegistry parameters, const AccumulatorOptions& options = {});

    /// Takes the gradients out of their cells, as one batch of this weight.
    void add(double weight = 1);
    /// Whether the window is full. A short one may be flushed too, and is averaged by the weight that it saw.
    [[nodiscard]] bool ready() const { return count_ >= options_.steps; }
    /// Puts the result into the cells, and starts a new window.
    void flush();
    /// Drops the window.
    void reset();

    /// Those that it was made with.
    [[nodiscard]] const AccumulatorOptions& options() const { return options_; }
    /// The batches in the window so far.
    [[nodiscard]] std::int64_t count() const { return count_; }
    /// Their total weight.
    [[nodiscard]] double weight() const { return weight_; }
    /// What `flush` would give now, for each trainable parameter that has had a gradient. Each is dense.
    [[nodiscard]] NamedTensors gradients() const;

    /// The open window.
    [[nodiscard]] NamedTensors state() const;
    /// Goes on from a saved `state()`.
    void load_state(const NamedTensors& state);

private:
    [[nodiscard]] std::vector<std::pair<NamedParameter, GradCell::Rows>> results() const;

    ParameterRegistry parameters_;
    AccumulatorOptions options_;
    std::vector<detail::GradientSum> sums_;
    std::int64_t count_ = 0;
    double weight_ = 0;
};

}  // namespace spool::optim
