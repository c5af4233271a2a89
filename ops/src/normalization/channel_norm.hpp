// Normalization of [batch, channels, ...] with a weight for each channel: the passes of batch and group normalization.
//
// A set is the elements that share a mean and a variance. A cell is a part of a set within one channel. The kernels
// reduce each cell to a few numbers, which are combined here, and then map each cell with its own coefficients.
#pragma once

#include <spool/detail/pool.hpp>

#include "normalization/kernels/normalization.hpp"
#include "normalization/standardize.hpp"

namespace spool::detail {

class ChannelNorm {
public:
    /// With `groups`, a set is a group of channels in one sample. Without, it is a channel of the whole batch.
    ChannelNorm(const AffineOperands& operands, std::optional<std::int64_t> groups, double eps);

    /// Takes each set's statistics from the input.
    void measure();
    /// Takes them from tensors with one value for each set, as constants.
    void assume(const Tensor& mean, const Tensor& variance);

    [[nodiscard]] std::int64_t set_size() const { return set_count() == 0 ? 0 : x_.numel() / set_count(); }
    [[nodiscard]] const PoolVector<double>& means() const { return mean_; }
    [[nodiscard]] const PoolVector<double>& variances() const { return variance_; }

    [[nodiscard]] Tensor forward(const Tensor& bias) const;
    /// The inputs are `x`, the weight and the bias.
    void backward(BackwardContext& context) const;

private:
    [[nodiscard]] std::int64_t set_count() const { return x_.empty() ? 0 : groups_ ? batch_ * *groups_ : channels_; }
    [[nodiscard]] PoolVector<double> scales() const;
    [[nodiscard]] Standardization plain() const;

    template <class Visit>
    void for_each_cell(const Visit& visit) const;
    template <class T>
    void map_cells(const CellMap<T>& map) const;
    template <class T>
    void fused_backward(BackwardContext& context) const;

    Tensor x_;
    Tensor weight_;
    std::optional<std::int64_t> groups_;
    double eps_;
    std::int64_t batch_;
    std::int64_t channels_;
    std::int64_t plane_;  // The elements of one channel in one sample.
    Cells cells_{};
    Tensor assumed_mean_;  // Defined if the statistics are constants.
    Tensor assumed_variance_;
    bool fused_ = true;  // Whether the kernels suit every set.
    PoolVector<double> mean_;
    PoolVector<double> variance_;
};

}  // namespace spool::detail
