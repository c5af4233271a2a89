#include <spool/detail/require.hpp>
#include <spool/detail/state.hpp>
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/optim/accumulator.hpp>

namespace spool::optim {

using namespace detail;

namespace {
constexpr std::string_view owner = "GradientAccumulator";
}

GradientAccumulator::GradientAccumulator(ParameterRegistry parameters, const AccumulatorOptions& options)
    : parameters_(std::move(parameters)), options_(options), sums_(parameters_.size()) {
    require_positive(owner, "steps", options.steps);
}

void GradientAccumulator::add(double weight) {
    require_positive(owner, "the weight", weight);
    std::vector<Tensor> sums = sums_;
    auto sum = sums.begin();
    for (const auto& [name, parameter] : parameters_) {
        if (parameter.has_grad()) *sum = sum->defined() ? parameter.grad() * weight + *sum : parameter.grad() * weight;
        ++sum;
    }
    sums_ = std::move(sums);
    parameters_.zero_grad();
    ++count_;
    weight_ += weight;
}

NamedTensors GradientAccumulator::gradients() const {
    NamedTensors result;
    auto sum = sums_.begin();
    for (const auto& [name, parameter] : parameters_) {
        if (sum->defined() && parameter.trainable()) result.add(name, options_.average ? *sum / weight_ : *sum);
        ++sum;
    }
    return result;
}

void GradientAccumulator::flush() {
    for (const auto& [name, gradient] : gradients()) parameters_.at(name).set_grad(gradient);
    reset();
}

void GradientAccumulator::reset() {
    std::ranges::fill(sums_, Tensor());
    count_ = 0;
    weight_ = 0;
}

NamedTensors GradientAccumulator::state() const {
    NamedTensors saved{{"count", scalar(count_)}, {"weight", scalar(weight_)}};
    auto sum = sums_.begin();
    for (const auto& [name, parameter] : parameters_) {
        if (sum->defined()) saved.add("sum." + name, *sum);
        ++sum;
    }
    return saved;
}

void GradientAccumulator::load_state(const NamedTensors& state) {
    const StateReader read(owner, state);
    const std::int64_t count = read.count("count");
    const double weight = require_not_negative(owner, "the saved weight", read.real("weight"));
    for (const auto& [name, value] : state.under("sum")) {
        if (!parameters_.contains(name))
            fail(owner, ": the state to load has a gradient for the unknown \"", name, "\"");
    }
    std::vector<Tensor> sums;
    for (const auto& [name, parameter] : parameters_) {
        sums.push_back(state.contains("sum." + name) ? read.tensor_like("sum." + name, parameter) : Tensor());
    }
    sums_ = std::move(sums);
    count_ = count;
    weight_ = weight;
}

}  // namespace spool::optim
