// How much a batch counts in a mean.
#pragma once

#include <spool/detail/require.hpp>
#include <spool/training/evaluate.hpp>

namespace spool::detail {

/// How much a batch counts in a mean, for the one that `loader` gave last.
inline double batch_weight(std::string_view caller, const training::BatchCount& count,
                           const training::DataLoader& loader, const training::Batch& batch) {
    const auto samples = static_cast<double>(loader.batch_samples());
    return count && samples > 0 ? require_not_negative(caller, "a batch's count", count(batch)) : samples;
}

}  // namespace spool::detail
