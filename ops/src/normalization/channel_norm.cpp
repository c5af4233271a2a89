#include "normalization/channel_norm.hpp"

#include "support/common.hpp"

namespace spool::detail {
namespace {

/// In a smaller plane, folding the lanes of each sum costs more than summing down the batch.
constexpr Index least_plane_as_row = 64;

PoolVector<double> zero_sums(Index count) { return PoolVector<double>(static_cast<std::size_t>(count)); }

PoolVector<double> values_of(const Tensor& x) {
    const Tensor wide = packed(x.detach().to(DType::f64));
    return {raw<double>(wide), raw<double>(wide) + wide.numel()};
}

/// A coefficient of each kind for each cell.
template <class T>
struct Coefficients {
    explicit Coefficients(Index cells) : center(cells), slope(cells), offset(cells), gain(cells) {}

    [[nodiscard]] CellMap<T> applied(const T* x, const T* g, T* out) const {
        return {x, g, center.data(), slope.data(), offset.data(), gain.data(), out};
    }

    Scratch<T> center, slope, offset, gain;
};

}  // namespace

ChannelNorm::ChannelNorm(Tensor x, Tensor weight, std::optional<Index> groups, double eps)
    : x_(std::move(x)),
      weight_(std::move(weight)),
      groups_(groups),
      eps_(eps),
      batch_(x_.shape()[0]),
      channels_(x_.shape()[1]),
      plane_(Shape(x_.shape().begin() + 2, x_.shape().end()).numel()) {
    const bool as_columns = !groups && plane_ < least_plane_as_row && batch_ > 1;
    cells_ = as_columns ? Cells{channels_ * plane_, batch_, true} : Cells{batch_ * channels_, plane_, false};
}

/// Calls `visit(cell, channel, set)` in the order of the cells.
template <class Visit>
void ChannelNorm::for_each_cell(const Visit& visit) const {
    const Index per_channel = cells_.are_columns ? plane_ : 1;
    const Index group_size = groups_ ? channels_ / *groups_ : 1;
    Index set = 0;
    for (Index cell = 0; cell < cells_.count;) {
        if (!groups_) set = 0;
        for (Index channel = 0; channel < channels_; ++set) {
            for (const Index end = channel + group_size; channel < end; ++channel) {
                for (Index i = 0; i < per_channel; ++i) visit(cell++, channel, set);
            }
        }
    }
}

template <class T>
void ChannelNorm::map_cells(const CellMap<T>& map) const {
    const Index rows = cells_.are_columns ? cells_.size : cells_.count;
    parallel_for(rows, grain_for(cells_.are_columns ? cells_.count : cells_.size),
                 [&](Index begin, Index end) { normalization_kernels(T{}).map_cells(cells_, map, begin, end); });
}

void ChannelNorm::measure() {
    const Scratch<double> means(cells_.count);
    const Scratch<double> squares(cells_.count);
    visit_float(x_.dtype(), [&]<class T>(T) {
        parallel_for(cells_.count, grain_for(cells_.size), [&](Index begin, Index end) {
            normalization_kernels(T{}).moments(cells_, raw<T>(x_), means.data(), squares.data(), begin, end);
        });
    });
    mean_ = zero_sums(set_count());
    variance_ = zero_sums(set_count());
    const auto cell_size = static_cast<double>(cells_.size);
    const auto size = static_cast<double>(set_size());
    for_each_cell([&](Index cell, Index /*channel*/, Index set) { mean_[set] += means[cell]; });
    for (double& mean : mean_) mean /= size / cell_size;
    for_each_cell([&](Index cell, Index /*channel*/, Index set) {
        const double between = means[cell] - mean_[set];
        variance_[set] += squares[cell] + cell_size * between * between;
    });
    for (double& variance : variance_) variance /= size;

    fused_ = suits();
    if (fused_) return;
    const Standardization::Moments m = plain().moments(x_.detach());
    const Tensor unit = m.unit.to(DType::f64);
    mean_ = values_of(m.pivot + m.offset * unit);
    variance_ = values_of(m.variance * unit * unit);
}

void ChannelNorm::assume(const Tensor& mean, const Tensor& variance, bool fixed) {
    if (fixed) assumed_mean_ = mean.detach(), assumed_variance_ = variance.detach();
    mean_ = values_of(mean);
    variance_ = values_of(variance);
    fused_ = fixed || suits();
}

bool ChannelNorm::suits() const {
    return std::ranges::equal(mean_, scales(), x_.dtype() == DType::f32 ? suits_kernels<float> : suits_kernels<double>);
}

Tensor ChannelNorm::as_rows(const PoolVector<double>& values) const {
    return tensor(values, {groups_ ? batch_ : 1, groups_.value_or(channels_)});
}

PoolVector<double> ChannelNorm::scales() const {
    PoolVector<double> result = variance_;
    for (double& value : result) value = 1 / std::sqrt(value + eps_);
    return result;
}

Tensor ChannelNorm::forward(const Tensor& bias) const {
    if (!fused_) return plain().forward(x_, weight_, bias);
    Tensor y = allocate(x_.shape(), x_.dtype());
    const PoolVector<double> scale = scales();
    visit_float(y.dtype(), [&]<class T>(T) {
        const T* const weights = raw_or_null<T>(weight_);
        const T* const biases = raw_or_null<T>(bias);
        const Coefficients<T> k(cells_.count);
        for_each_cell([&](Index cell, Index channel, Index set) {
            k.center[cell] = static_cast<T>(mean_[set]);
            k.slope[cell] = static_cast<T>(scale[set] * (weights ? weights[channel] : 1));
            // The offset makes up for the rounding of the center.
            k.offset[cell] =
                static_cast<T>((biases ? biases[channel] : 0) + (k.center[cell] - mean_[set]) * k.slope[cell]);
        });
        map_cells(k.applied(raw<T>(x_), nullptr, raw_mut<T>(y)));
    });
    return y;
}

Standardization ChannelNorm::plain(const Tensor& mean, const Tensor& variance) const {
    if (groups_) {
        const Index group_size = channels_ / *groups_;
        return {.layout = {batch_, *groups_, group_size, plane_},
                .dims = {2, 3},
                .affine = {*groups_, group_size, 1},
                .eps = eps_};
    }
    Standardization whole{.layout = {batch_, channels_, plane_}, .dims = {0, 2}, .affine = {channels_, 1}, .eps = eps_};
    if (mean.defined()) {
        whole.mean = reshape(mean, whole.affine).to(x_.dtype());
        whole.variance = reshape(variance, whole.affine).to(x_.dtype());
    }
    return whole;
}

/// With `h = g * weight` and the standardized `s`, `dx = scale * (h - mean(h) - s * mean(h * s))`.
template <class T>
AffineGradients ChannelNorm::fused_backward(Tensor& g, Wanted wanted) const {
    const Overwrite buffers(g);
    const PoolVector<double> scale = scales();
    const auto weight = [values = raw_or_null<T>(weight_)](Index channel) { return values ? values[channel] : T{1}; };
    const Coefficients<T> k(cells_.count);
    for_each_cell([&](Index cell, Index /*channel*/, Index set) { k.center[cell] = static_cast<T>(mean_[set]); });

    const Scratch<double> plain_sums(cells_.count);
    const Scratch<double> weighted_sums(cells_.count);
    parallel_for(cells_.count, grain_for(cells_.size), [&](Index begin, Index end) {
        normalization_kernels(T{}).gradient_sums(cells_, raw<T>(buffers.input), raw<T>(x_), k.center.data(),
                                                 plain_sums.data(), weighted_sums.data(), begin, end);
    });
    PoolVector<double> dweight = zero_sums(channels_);
    PoolVector<double> dbias = zero_sums(channels_);
    PoolVector<double> drift = zero_sums(set_count());
    PoolVector<double> stretch = zero_sums(set_count());
    for_each_cell([&](Index cell, Index channel, Index set) {
        const double along_standard =
            (weighted_sums[cell] + (k.center[cell] - mean_[set]) * plain_sums[cell]) * scale[set];
        dweight[channel] += along_standard;
        dbias[channel] += plain_sums[cell];
        if (assumed_mean_.defined()) return;
        drift[set] += plain_sums[cell] * weight(channel);
        stretch[set] += along_standard * weight(channel);
    });
    const auto if_wanted = [&](std::size_t input, const auto& sums) {
        return wants(wanted, input) ? as_type(tensor(sums), x_.dtype()) : Tensor();
    };
    AffineGradients gradients{Tensor(), if_wanted(1, dweight), if_wanted(2, dbias)};
    if (!wants(wanted, 0)) return gradients;

    const double share = 1 / static_cast<double>(set_size());
    for_each_cell([&](Index cell, Index channel, Index set) {
        k.gain[cell] = static_cast<T>(scale[set] * weight(channel));
        k.slope[cell] = static_cast<T>(-stretch[set] * share * scale[set] * scale[set]);
        k.offset[cell] =
            static_cast<T>((k.center[cell] - mean_[set]) * k.slope[cell] - drift[set] * share * scale[set]);
    });
    map_cells(k.applied(raw<T>(x_), raw<T>(buffers.input), raw_mut<T>(buffers.output)));
    gradients[0] = buffers.output;
    return gradients;
}

AffineGradients ChannelNorm::backward(Tensor g, Wanted wanted) const {
    if (!fused_) return plain().backward(g, x_, weight_, {channels_}, wanted);
    return visit_float(x_.dtype(), [&]<class T>(T) { return fused_backward<T>(g, wanted); });
}

}  // namespace spool::detail
