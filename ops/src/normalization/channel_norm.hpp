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
    /// With `groups`, a set is a group of channels in one sample. Without, it is a channel of the whole batch. `x` is
    /// not empty. Kernels need it and the weight contiguous.
    ChannelNorm(Tensor x, Tensor weight, std::optional<std::int64_t> groups, double eps);

    /// Takes each set's statistics from the input.
    void measure();
    /// Takes them from tensors with one value for each set: as constants if they are `fixed`, or else as measured
    /// before.
    void assume(const Tensor& mean, const Tensor& variance, bool fixed);

    /// In `f64`, with a row for each sample that has sets of its own.
    [[nodiscard]] Tensor means() const { return as_rows(mean_); }
    [[nodiscard]] Tensor variances() const { return as_rows(variance_); }

    [[nodiscard]] Tensor forward(const Tensor& bias) const;
    [[nodiscard]] AffineGradients backward(Tensor g, Wanted wanted) const;
    /// The same formula in ops, with fixed statistics if those are defined.
    [[nodiscard]] Standardization plain(const Tensor& mean, const Tensor& variance) const;

private:
    [[nodiscard]] std::int64_t set_count() const { return groups_ ? batch_ * *groups_ : channels_; }
    [[nodiscard]] std::int64_t set_size() const { return x_.numel() / set_count(); }
    [[nodiscard]] Tensor as_rows(const PoolVector<double>& values) const;
    [[nodiscard]] bool suits() const;
    [[nodiscard]] PoolVector<double> scales() const;
    [[nodiscard]] Standardization plain() const { return plain(assumed_mean_, assumed_variance_); }

    template <class Visit>
    void for_each_cell(const Visit& visit) const;
    template <class T>
    void map_cells(const CellMap<T>& map) const;
    template <class T>
    AffineGradients fused_backward(Tensor& g, Wanted wanted) const;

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
