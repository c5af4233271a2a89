// Measures of the gradients that are in their cells now. Parameters without one are left out.
#pragma once

#include <cstdint>
#include <spool/registry.hpp>
#include <string>
#include <utility>
#include <vector>

namespace spool::optim {

/// All zeros when there is no gradient.
struct GradientStatistics {
    std::int64_t count = 0;  ///< Elements.
    double mean = 0;
    double stddev = 0;  ///< Of the population.
    double min = 0;
    double max = 0;
    double norm = 0;
};

/// A value for each layer, in tree order. A layer is a parameter's path without its last name.
template <class T>
using ByLayer = std::vector<std::pair<std::string, T>>;

double gradient_norm(const ParameterRegistry& parameters);
ByLayer<double> gradient_norm_by_layer(const ParameterRegistry& parameters);

GradientStatistics gradient_statistics(const ParameterRegistry& parameters);
ByLayer<GradientStatistics> gradient_statistics_by_layer(const ParameterRegistry& parameters);

}  // namespace spool::optim
