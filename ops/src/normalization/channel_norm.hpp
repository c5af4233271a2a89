// Normalization of [batch, channels, ...] with a weight for each channel: the op under batch and group normalization.
#pragma once

#include "normalization/standardize.hpp"

namespace spool::detail {

/// With groups, a set of elements that share their statistics is a group of channels in one sample. Without, it is a
/// channel of the whole batch.
using Groups = std::optional<std::int64_t>;

/// The result, and as notes the means and the variances: those that are given, as constants, or else those of `x`,
/// which is not empty. They are in `f64`, with a row for each sample that has sets of its own.
std::array<Tensor, 3> normalize_channels(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& mean,
                                         const Tensor& variance, Groups groups, double eps, OpName shown);

}  // namespace spool::detail
