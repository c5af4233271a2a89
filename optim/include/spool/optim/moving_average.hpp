// An exponential moving average of the weights, which often predicts better than the latest ones.
//
//     optimizer.step();
//     average.update();
//     ...
//     average.swap();  // Evaluate, then swap back.
#pragma once

#include <spool/named_tensors.hpp>
#include <spool/registry.hpp>

namespace spool::optim {

/// Keeps an average for each parameter of a registry.
class MovingAverage {
public:
    /// Starts at the current values.
    explicit MovingAverage(ParameterRegistry parameters, double decay = 0.999);

    /// `average = decay * average + (1 - decay) * value`.
    void update();
    /// Exchanges the averages with the parameters' values.
    void swap();
    /// The share of the old average that an update keeps.
    [[nodiscard]] double decay() const { return decay_; }

    /// The averages under their parameters' names, so a module can load them.
    [[nodiscard]] NamedTensors state() const { return averages_; }
    /// Goes on from a saved `state()`.
    void load_state(const NamedTensors& state);

private:
    ParameterRegistry parameters_;
    double decay_;
    NamedTensors averages_;
};

}  // namespace spool::optim
