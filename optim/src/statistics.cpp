#include <map>
#include <spool/detail/norms.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/slices.hpp>
#include <spool/ops/sums.hpp>
#include <spool/ops/views.hpp>
#include <spool/optim/statistics.hpp>

namespace spool::optim {

using namespace detail;

namespace {

template <class T>
ByLayer<T> by_layer(const ParameterRegistry& parameters, T (*measure)(const ParameterRegistry&)) {
    std::vector<std::string> order;
    std::map<std::string, ParameterRegistry> layers;
    for (const auto& [name, parameter] : parameters) {
        const std::size_t dot = name.rfind('.');
        const std::string layer = dot == std::string::npos ? "" : name.substr(0, dot);
        if (!layers.contains(layer)) order.push_back(layer);
        layers[layer].add(name, parameter);
    }
    ByLayer<T> result;
    for (const std::string& layer : order) result.emplace_back(layer, measure(layers.at(layer)));
    return result;
}

}  // namespace

double gradient_norm(const ParameterRegistry& parameters) {
    double norm = 0;
    for (const auto& [name, parameter] : parameters) {
        if (parameter.has_grad()) norm = joined_norm(norm, norm_of(parameter.grad()));
    }
    return norm;
}

GradientStatistics gradient_statistics(const ParameterRegistry& parameters) {
    std::vector<Tensor> parts;
    for (const auto& [name, parameter] : parameters) {
        if (parameter.has_grad() && parameter.numel() > 0) parts.push_back(flatten(parameter.grad()).to(DType::f64));
    }
    if (parts.empty()) return {};
    const Tensor all = contiguous(cat(parts));
    const double norm = gradient_norm(parameters);
    const auto [least, greatest] = std::ranges::minmax(all.data<double>());
    // In this unit, neither the sum nor the norm of the deviations overflows.
    const double unit = std::max(-least, greatest) > 1e200 ? 0x1p100 : 1;
    const double centre = mean(all / unit).item();
    return {.count = all.numel(),
            .mean = centre * unit,
            .stddev = norm_of(all / unit - centre) / std::sqrt(static_cast<double>(all.numel())) * unit,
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
