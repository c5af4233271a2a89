#include <spool/optim/accumulator.hpp>

#include "common.hpp"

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
    // Whatever can run out of memory comes before the first change.
    std::vector<Tensor> dense_sums(sums_.size());
    std::vector<RowShares> shares(sums_.size());
    for (std::size_t i = 0; i < sums_.size(); ++i) {
        const Parameter& parameter = parameters_.begin()[static_cast<std::ptrdiff_t>(i)].parameter;
        if (!parameter.has_grad()) continue;
        const auto [ids, values] = parameter.value().cell().rows();
        if (ids.defined()) {
            sums_[i].settle_if_due();
            shares[i].push_back({ids, values * weight});
        } else {
            dense_sums[i] = sums_[i].empty() ? values * weight : values * weight + sums_[i].make_dense(values.shape());
        }
    }
    for (std::size_t i = 0; i < sums_.size(); ++i) {
        if (dense_sums[i].defined()) sums_[i].settled.values = std::move(dense_sums[i]);
        sums_[i].append(std::move(shares[i]));
    }
    parameters_.zero_grad();
    ++count_;
    weight_ += weight;
}

std::vector<std::pair<NamedParameter, GradCell::Rows>> GradientAccumulator::results() const {
    std::vector<std::pair<NamedParameter, GradCell::Rows>> found;
    for (auto next = sums_.begin(); const NamedParameter& named : parameters_) {
        const GradientSum& sum = *next++;
        if (sum.empty() || !named.parameter.trainable()) continue;
        const auto [ids, values] = GradientSum(sum).settle();
        found.push_back({named, {ids, options_.average ? values / weight_ : values}});
    }
    return found;
}

NamedTensors GradientAccumulator::gradients() const {
    NamedTensors dense;
    for (const auto& [named, rows] : results()) dense.add(named.name, dense_gradient(rows, named.parameter.shape()));
    return dense;
}

void GradientAccumulator::flush() {
    for (const auto& [named, rows] : results()) named.parameter.value().cell().set_rows(rows);
    reset();
}

void GradientAccumulator::reset() {
    for (GradientSum& sum : sums_) sum.clear();
    count_ = 0;
    weight_ = 0;
}

NamedTensors GradientAccumulator::state() const {
    NamedTensors saved{{"count", scalar(count_)}, {"weight", scalar(weight_)}};
    auto sum = sums_.begin();
    for (const auto& [name, parameter] : parameters_) {
        const auto [ids, values] = GradientSum(*sum++).settle();
        if (values.defined()) saved.add("sum." + name, values);
        if (ids.defined()) saved.add("ids." + name, ids);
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
    std::vector<GradientSum> sums;
    for (const auto& [name, parameter] : parameters_) {
        GradientSum& sum = sums.emplace_back();
        if (state.contains("ids." + name)) {
            sum.append(
                {checked_rows(text(owner, ": \"", name, "\""), {state.at("ids." + name), read.tensor("sum." + name)},
                              parameter.shape(), parameter.dtype())});
        } else if (state.contains("sum." + name)) {
            sum.settled.values = read.tensor_like("sum." + name, parameter);
        }
    }
    sums_ = std::move(sums);
    count_ = count;
    weight_ = weight;
}

}  // namespace spool::optim
