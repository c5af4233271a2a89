// What the folder's sources share.
#pragma once

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <limits>
#include <spool/detail/fail.hpp>
#include <spool/detail/nesting.hpp>
#include <spool/detail/require.hpp>
#include <spool/detail/state.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/utf8.hpp>
#include <spool/ops.hpp>
#include <spool/training/evaluate.hpp>
#include <sstream>

namespace spool::detail {

/// These two take a model's buffers back to an earlier moment. Nothing is copied.
inline NamedTensors values_of(const ParameterRegistry& buffers) {
    NamedTensors values;
    for (const auto& [name, buffer] : buffers) values.add(name, buffer);
    return values;
}

inline void put_back(const NamedTensors& values, const ParameterRegistry& buffers) {
    for (const auto& [name, value] : values) buffers.at(name).set_value(value);
}

/// How much a batch counts in a mean, for the one that `loader` gave last.
inline double batch_weight(std::string_view caller, const training::BatchCount& count,
                           const training::DataLoader& loader, const training::Batch& batch) {
    const auto samples = static_cast<double>(loader.batch_samples());
    return count && samples > 0 ? require_not_negative(caller, "a batch's count", count(batch)) : samples;
}

}  // namespace spool::detail
