// The last step of every loss.
#pragma once

#include <limits>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/losses.hpp>
#include <spool/ops/sums.hpp>

namespace spool::detail {

/// What the sum of losses of this shape is divided by. `counted` of them enter a mean.
inline double loss_divisor(Reduction reduction, const Shape& shape, std::int64_t counted) {
    if (reduction == Reduction::mean) return static_cast<double>(counted);
    return reduction == Reduction::batchmean && !shape.empty() ? static_cast<double>(shape[0]) : 1;
}

inline Tensor reduce_losses(Tensor losses, Reduction reduction) {
    if (reduction == Reduction::none) return losses;
    if (reduction == Reduction::sum) return sum(losses);
    const double divisor = loss_divisor(reduction, losses.shape(), losses.numel());
    // The mean of nothing is NaN. A division by 0 would make its higher derivatives NaN too.
    if (divisor == 0) return sum(losses) + std::numeric_limits<double>::quiet_NaN();
    return divisor == static_cast<double>(losses.numel()) ? mean(losses) : sum(std::move(losses) / divisor);
}

}  // namespace spool::detail
