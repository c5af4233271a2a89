#include <map>
#include <spool/optim/statistics.hpp>

#include "common.hpp"

namespace spool::optim {

using namespace detail;

namespace {

/// Without the rows of zeros that a sparse gradient leaves out.
Tensor held_values(const Parameter& parameter) { return parameter.value().cell().rows().values; }

template <class T>
ByLayer<T> by_layer(const ParameterRegistry& parameters, T (*measure)(const ParameterRegistry&)) {
    ByLayer<T> result;
    std::map<std::string, ParameterRegistry> layers;
    for (const auto& [name, parameter] : parameters) {
        const std::size_t dot = name.rfind('.');
        const std::string layer = dot == std::string::npos ? "" : name.substr(0, dot);
        if (!layers.contains(layer)) result.emplace_back(layer, T());
        layers[layer].add(name, parameter);
    }
    for (auto& [layer, measured] : result) measured = measure(layers.at(layer));
    return result;
}

}  // namespace

double gradient_norm(const ParameterRegistry& parameters) {
    double norm = 0;
    for (const auto& [name, parameter] : parameters) {
        if (parameter.has_grad()) norm = joined_norm(norm, norm_of(held_values(parameter)));
    }
    return norm;
}

GradientStatistics gradient_statistics(const ParameterRegistry& parameters) {
    std::vector<Tensor> parts;
    std::int64_t count = 0;
    for (const auto& [name, parameter] : parameters) {
        if (!parameter.has_grad()) continue;
        parts.push_back(flatten(held_values(parameter)).to(DType::f64));
        count += parameter.numel();
    }
    if (count == 0) return {};
    const Tensor held = contiguous(cat(parts));
    if (held.empty()) return {.count = count};
    const auto absent_zeros = static_cast<double>(count - held.numel());
    const double norm = gradient_norm(parameters);
    auto [least, greatest] = std::ranges::minmax(held.data<double>());
    if (absent_zeros > 0) {
        least = std::min(least, 0.0);
        greatest = std::max(greatest, 0.0);
    }
    // In this unit, neither the sum nor the norm of the deviations overflows.
    const double unit = std::max(-least, greatest) > 1e200 ? 0x1p100 : 1;
    const double centre = mean(held / unit).item() * (static_cast<double>(held.numel()) / static_cast<double>(count));
    const double deviations = joined_norm(norm_of(held / unit - centre), std::sqrt(absent_zeros) * centre);
    return {.count = count,
            .mean = centre * unit,
            .stddev = deviations / std::sqrt(static_cast<double>(count)) * unit,
            .min = std::isnan(norm) ? norm : least,
            .max = std::isnan(norm) ? norm : greatest,
            .norm = norm};
}

ByLayer<double> gradient_norm_by_layer(const ParameterRegistry& parameters) {
    return by_layer(parameters, gradient_norm);
}

ByLayer<GradientStatistics> gradient_statistics_by_layer(const ParameterRegistry& parameters) {
    return by_layer(parameters, gradient_statistics);
}

}  // namespace spool::optim
