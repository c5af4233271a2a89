#include <spool/optim/moving_average.hpp>

#include "common.hpp"

namespace spool::optim {

using namespace detail;

MovingAverage::MovingAverage(ParameterRegistry parameters, double decay)
    : parameters_(std::move(parameters)), decay_(require_fraction("MovingAverage", "decay", decay)) {
    for (const auto& [name, parameter] : parameters_) averages_.add(name, parameter.value().detach());
}

void MovingAverage::update() {
    NamedTensors moved;
    for (const auto& [name, parameter] : parameters_) {
        const Tensor value = parameter.value().detach();
        const Tensor& average = averages_.at(name);
        moved.add(name, is_floating(value.dtype()) ? (value - average) * (1 - decay_) + average : value);
    }
    averages_ = std::move(moved);
}

void MovingAverage::swap() {
    for (const auto& [name, parameter] : parameters_) {
        Tensor value = parameter.value().detach();
        parameter.set_value(averages_.at(name));
        averages_.set(name, std::move(value));
    }
}

void MovingAverage::load_state(const NamedTensors& state) {
    const StateReader read("MovingAverage", state);
    NamedTensors loaded;
    for (const auto& [name, parameter] : parameters_) loaded.add(name, read.tensor_like(name, parameter));
    averages_ = std::move(loaded);
}

}  // namespace spool::optim
