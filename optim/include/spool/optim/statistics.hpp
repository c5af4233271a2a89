// Measures of the gradients that are in their cells now. Parameters without one are left out.
#pragma once

#include <cstdint>
#include <spool/registry.hpp>
#include <string>
#include <utility>
#include <vector>

namespace spool::optim {

/// Measures of some gradients. They are all zeros when there is no gradient.
struct GradientStatistics {
    std::int64_t count = 0;  ///< Elements.
    double mean = 0;         ///< Over all elements.
    double stddev = 0;       ///< Of the population.
    double min = 0;          ///< The least element.
    double max = 0;          ///< The greatest element.
    double norm = 0;         ///< The Euclidean norm.
};

/// A value for each layer, in tree order. A layer is a parameter's path without its last name.
template <class T>
using ByLayer = std::vector<std::pair<std::string, T>>;

/// The Euclidean norm of all gradients together.
double gradient_norm(const ParameterRegistry& parameters);
/// The same for each layer.
ByLayer<double> gradient_norm_by_layer(const ParameterRegistry& parameters);

/// The statistics of all gradients' elements together.
GradientStatistics gradient_statistics(const ParameterRegistry& parameters);
/// The same for each layer.
ByLayer<GradientStatistics> gradient_statistics_by_layer(const ParameterRegistry& parameters);

}  // namespace spool::optim
