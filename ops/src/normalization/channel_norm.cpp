// Batch, instance and group normalization, of [batch, channels, ...] with a weight for each channel.
//
// A set is the elements that share a mean and a variance. A cell is a part of a set within one channel. The kernels
// reduce each cell to a few numbers, which are combined here, and then map each cell with its own coefficients.
#include <spool/ops/normalization.hpp>

#include "normalization/kernels/normalization.hpp"
#include "normalization/standardize.hpp"
#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

/// With groups, a set of elements that share their statistics is a group of channels in one sample. Without, it is a
/// channel of the whole batch.
using Groups = std::optional<Index>;

/// In a smaller plane, folding the lanes of each sum costs more than summing down the batch.
constexpr Index least_plane_as_row = 64;

using Numbers = PoolVector<double>;

Numbers values_of(const Tensor& x) {
    const Tensor wide = packed(x.detach().to(DType::f64));
    return {raw<double>(wide), raw<double>(wide) + wide.numel()};
}

/// How an input that is not empty divides into sets and cells.
struct ChannelSets {
    ChannelSets(const Tensor& x, Groups group_count)
        : groups(group_count), batch(x.shape()[0]), channels(x.shape()[1]), plane(x.numel() / (batch * channels)) {}

    [[nodiscard]] Index count() const { return groups ? batch * *groups : channels; }
    [[nodiscard]] Index group_size() const { return groups ? channels / *groups : 1; }
    [[nodiscard]] double size() const { return static_cast<double>(plane * (groups ? group_size() : batch)); }

    /// Calls `visit(cell, channel, set)` in the order of the cells.
    template <class Visit>
    void for_each_cell(const Visit& visit) const {
        const Index per_channel = cells.are_columns ? plane : 1;
        const Index per_set = group_size();
        for (Index cell = 0, set = 0; cell < cells.count;) {
            if (!groups) set = 0;
            for (Index channel = 0; channel < channels; ++set) {
                for (const Index end = channel + per_set; channel < end; ++channel) {
                    for (Index i = 0; i < per_channel; ++i) visit(cell++, channel, set);
                }
            }
        }
    }

    /// The same formula in ops.
    [[nodiscard]] Standardization plain(double eps) const {
        if (!groups) return {.layout = {batch, channels, plane}, .dims = {0, 2}, .affine = {channels, 1}, .eps = eps};
        const Shape affine{*groups, group_size(), 1};
        return {.layout = {batch, *groups, group_size(), plane}, .dims = {2, 3}, .affine = affine, .eps = eps};
    }

    Groups groups;
    Index batch, channels;
    Index plane;  ///< The elements of one channel in one sample.
    bool as_columns = !groups && plane < least_plane_as_row && batch > 1;
    Cells cells = as_columns ? Cells{channels * plane, batch, true} : Cells{batch * channels, plane, false};
};

/// Those of each set.
struct SetStatistics {
    SetStatistics(Numbers means, Numbers variances, double eps)
        : mean(std::move(means)), variance(std::move(variances)), scale(variance) {
        for (double& value : scale) value = 1 / std::sqrt(value + eps);
    }

    /// Whether the kernels suit every set.
    [[nodiscard]] bool suit(DType dtype) const {
        return std::ranges::equal(mean, scale, dtype == DType::f32 ? suits_kernels<float> : suits_kernels<double>);
    }

    Numbers mean, variance, scale;
};

// The kernels need `x`, the weight and the bias contiguous.

SetStatistics measure_sets(const ChannelSets& sets, const Tensor& x, double eps) {
    const Scratch<double> means(sets.cells.count);
    const Scratch<double> squares(sets.cells.count);
    visit_float(x.dtype(), [&]<class T>(T) {
        parallel_for(sets.cells.count, grain_for(sets.cells.size), [&](Index begin, Index end) {
            normalization_kernels(T{}).moments(sets.cells, raw<T>(x), means.data(), squares.data(), begin, end);
        });
    });
    Numbers mean(sets.count()), variance(sets.count());
    const auto cell_size = static_cast<double>(sets.cells.size);
    sets.for_each_cell([&](Index cell, Index /*channel*/, Index set) { mean[set] += means[cell]; });
    for (double& total : mean) total /= sets.size() / cell_size;
    sets.for_each_cell([&](Index cell, Index /*channel*/, Index set) {
        const double between = means[cell] - mean[set];
        variance[set] += squares[cell] + cell_size * between * between;
    });
    for (double& total : variance) total /= sets.size();
    return {std::move(mean), std::move(variance), eps};
}

template <class T>
void map_cells(Cells cells, const CellMap<T>& map) {
    parallel_for(cells.are_columns ? cells.size : cells.count, grain_for(cells.are_columns ? cells.count : cells.size),
                 [&](Index begin, Index end) { normalization_kernels(T{}).map_cells(cells, map, begin, end); });
}

template <class T>
Tensor normalized_cells(const ChannelSets& sets, const SetStatistics& of, const Tensor& x, const T* weight,
                        const T* bias) {
    Tensor y = allocate(x.shape(), x.dtype());
    const Scratch<T> center(sets.cells.count), slope(sets.cells.count), offset(sets.cells.count);
    sets.for_each_cell([&](Index cell, Index channel, Index set) {
        center[cell] = static_cast<T>(of.mean[set]);
        slope[cell] = static_cast<T>(of.scale[set] * (weight ? weight[channel] : 1));
        // The offset makes up for the rounding of the center.
        offset[cell] = static_cast<T>((bias ? bias[channel] : 0) + (center[cell] - of.mean[set]) * slope[cell]);
    });
    map_cells<T>(sets.cells, {raw<T>(x), nullptr, center.data(), slope.data(), offset.data(), nullptr, raw_mut<T>(y)});
    return y;
}

/// With `h = g * weight` and the standardized `s`, `dx = scale * (h - mean(h) - s * mean(h * s))`.
template <class T>
AffineGradients cell_gradients(const ChannelSets& sets, const SetStatistics& of, const Overwrite& g, const T* x,
                               const T* weights, bool fixed, Wanted wanted) {
    const Index cells = sets.cells.count;
    const auto weight = [weights](Index channel) { return weights ? weights[channel] : T{1}; };
    const Scratch<T> center(cells), slope(cells), offset(cells), gain(cells);
    sets.for_each_cell([&](Index cell, Index /*channel*/, Index set) { center[cell] = static_cast<T>(of.mean[set]); });

    const Scratch<double> plain_sums(cells), weighted_sums(cells);
    parallel_for(cells, grain_for(sets.cells.size), [&](Index begin, Index end) {
        normalization_kernels(T{}).gradient_sums(sets.cells, raw<T>(g.input), x, center.data(), plain_sums.data(),
                                                 weighted_sums.data(), begin, end);
    });
    Numbers dweight(sets.channels), dbias(sets.channels), drift(sets.count()), stretch(sets.count());
    sets.for_each_cell([&](Index cell, Index channel, Index set) {
        const double along_standard =
            (weighted_sums[cell] + (center[cell] - of.mean[set]) * plain_sums[cell]) * of.scale[set];
        dweight[channel] += along_standard;
        dbias[channel] += plain_sums[cell];
        if (fixed) return;
        drift[set] += plain_sums[cell] * weight(channel);
        stretch[set] += along_standard * weight(channel);
    });
    const auto if_wanted = [&](std::size_t input, const Numbers& sums) {
        return wants(wanted, input) ? as_type(tensor(sums), dtype_of<T>) : Tensor();
    };
    if (!wants(wanted, 0)) return {Tensor(), if_wanted(1, dweight), if_wanted(2, dbias)};

    const double share = 1 / sets.size();
    sets.for_each_cell([&](Index cell, Index channel, Index set) {
        const double scale = of.scale[set];
        gain[cell] = static_cast<T>(scale * weight(channel));
        slope[cell] = static_cast<T>(-stretch[set] * share * scale * scale);
        offset[cell] = static_cast<T>((center[cell] - of.mean[set]) * slope[cell] - drift[set] * share * scale);
    });
    map_cells<T>(sets.cells,
                 {x, raw<T>(g.input), center.data(), slope.data(), offset.data(), gain.data(), raw_mut<T>(g.output)});
    return {g.output, if_wanted(1, dweight), if_wanted(2, dbias)};
}

/// The samples of a batch become further channels, in groups of their own.
Tensors as_channels(BatchedCall& b, const Dims& input_dims, const Dims& output_dims) {
    if (auto* const groups = std::get_if<Index>(&b.attribute("groups"))) *groups *= b.size;
    return folding(b, input_dims, output_dims);
}

/// The statistics count as constants if they are `fixed`, and otherwise as measured from `x`.
AffineGradients channel_gradients(Tensor g, const Tensor& x, const Tensor& weight, const Tensor& means,
                                  const Tensor& variances, Groups groups, double eps, bool fixed, Wanted wanted) {
    const ChannelSets sets(x, groups);
    const auto plainly = [&] {
        Standardization form = sets.plain(eps);
        if (fixed) form.mean = reshape(means, form.affine).to(x.dtype());
        if (fixed) form.variance = reshape(variances, form.affine).to(x.dtype());
        return form.backward(g, x, weight, {sets.channels}, wanted);
    };
    if (grad_enabled()) return plainly();
    static constexpr Definition definition = general_op<channel_gradients>(
        "normalize_channels_backward", [](BatchedCall& b) { return as_channels(b, {1, 1, 0, 1, 1}, {1, 0, 0}); });
    Op op(definition, g, x, weight, means, variances, attribute("groups", groups), attribute("eps", eps),
          attribute("fixed", fixed), attribute("wanted", wanted));
    const SetStatistics statistics(values_of(means), values_of(variances), eps);
    AffineGradients gradients = visit_float(x.dtype(), [&]<class T>(T) {
        if (!fixed && !statistics.suit(x.dtype())) return plainly();
        return cell_gradients<T>(sets, statistics, Overwrite(g), raw<T>(packed(x)),
                                 raw_or_null<T>(packed_if_defined(weight)), fixed, wanted);
    });
    op.end({&gradients[0], &gradients[1], &gradients[2]});
    return gradients;
}

/// The result, and as notes the means and the variances: those that are given, as constants, or else those of `x`,
/// which is not empty. They are in `f64`, with a row for each sample that has sets of its own.
std::array<Tensor, 3> normalize_channels(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& mean,
                                         const Tensor& variance, Groups groups, double eps, OpName shown) {
    static constexpr Definition definition = general_op<[](Call c) {
        return normalize_channels(c[0], c[1], c[2], c[3], c[4], c["groups"].as<Groups>(), c["eps"],
                                  "normalize_channels");
    }>("normalize_channels", [](BatchedCall& b) { return as_channels(b, {1, 0, 0, 0, 0}, {1, 1, 1}); });
    Op op(definition, x, weight, bias, mean, variance, attribute("groups", groups), attribute("eps", eps));
    const ChannelSets sets(x, groups);
    const Tensor dense = packed(x);
    const bool fixed = mean.defined();
    SetStatistics statistics =
        fixed ? SetStatistics(values_of(mean), values_of(variance), eps) : measure_sets(sets, dense, eps);
    Tensor y = visit_float(x.dtype(), [&]<class T>(T) {
        if (fixed || statistics.suit(x.dtype())) {
            return normalized_cells<T>(sets, statistics, dense, raw_or_null<T>(packed_if_defined(weight)),
                                       raw_or_null<T>(packed_if_defined(bias)));
        }
        const Standardization::Moments m = sets.plain(eps).moments(dense.detach());
        const Tensor unit = m.unit.to(DType::f64);
        statistics = {values_of(m.pivot + m.offset * unit), values_of(m.variance * unit * unit), eps};
        return sets.plain(eps).forward(dense, weight, bias);
    });
    const Shape rows{groups ? sets.batch : 1, groups.value_or(sets.channels)};
    Tensor means = tensor(statistics.mean, rows), variances = tensor(statistics.variance, rows);
    op.note(means, variances);
    auto derivative = joint_derivative([=](BackwardContext& context, Wanted wanted) {
        return channel_gradients(context.take_output_grad(0), x, weight, means, variances, groups, eps, fixed, wanted);
    });
    return {record(op.as(shown), std::move(y), {x, weight, bias}, std::move(derivative)), means, variances};
}

AffineOperands channel_operands(const Op& op, const Tensor& x, const Tensor& weight, const Tensor& bias) {
    if (x.dim() < 2) op.fail("needs an input of [batch, channels, ...], not ", x.shape());
    return {op, x, weight, bias, {x.shape()[1]}};
}

/// Moves a running statistic towards `factor` times the average of `measured`, which has one row or more of channels.
/// A variance that does not fit the type counts as the largest that does, since infinity would never wear off.
void move_towards(const Parameter& running, const Tensor& measured, double factor, double momentum) {
    if (!running.defined()) return;
    const double largest = largest_finite(running.dtype());
    const Tensor goal = clamp(mean(measured, 0) * factor, -largest, largest);
    running.set_value(running.value().detach().to(DType::f64) * (1 - momentum) + goal * momentum);
}

Tensor record_with_fixed_statistics(Op& op, const AffineOperands& in, const Tensor& mean, const Tensor& variance,
                                    double eps) {
    if (!mean.defined() || !variance.defined()) op.fail<Error>("outside training it needs both running statistics");
    if (in.x.empty()) return op.result(in.for_no_elements());
    if (!needs_grad(mean, variance))
        return op.result(normalize_channels(in.x, in.weight, in.bias, mean, variance, {}, eps, op.name())[0]);
    const Shape channels = followed_by({in.x.size(1)}, Shape::filled(in.x.dim() - 2, 1));
    const auto spread = [&](const Tensor& part) { return reshape(part.to(in.x.dtype()), channels); };
    Tensor y = (in.x - spread(mean)) * rsqrt(spread(variance) + eps);
    if (in.weight.defined()) y *= spread(in.weight);
    if (in.bias.defined()) y += spread(in.bias);
    return op.result(std::move(y));
}

Tensor record_with_running_statistics(Op& op, const Tensor& x, const Parameter& mean, const Parameter& variance,
                                      const Tensor& weight, const Tensor& bias, bool each_sample,
                                      const BatchNormOptions& options) {
    if (x.shape() == Shape{0}) return op.result(x);  // As in PyTorch, an empty batch needs no channels.
    const AffineOperands in = channel_operands(op, x, weight, bias);
    const Index channels = x.shape()[1];
    require_shape(op, "running mean", mean, {channels}, x);
    require_shape(op, "running variance", variance, {channels}, x);
    if (!options.training) return record_with_fixed_statistics(op, in, mean, variance, options.eps);

    const Index sets = each_sample ? x.size(0) * channels : channels;
    if (sets > 0 && x.numel() == sets) op.fail("a variance needs more than one value for each channel, in ", x.shape());
    if (x.empty()) return op.result(in.for_no_elements());
    auto [y, means, variances] = normalize_channels(in.x, in.weight, in.bias, {}, {},
                                                    each_sample ? Groups(channels) : Groups(), options.eps, op.name());
    const double size = static_cast<double>(x.numel()) / static_cast<double>(sets);
    move_towards(mean, means, 1, options.momentum);
    move_towards(variance, variances, size / (size - 1), options.momentum);  // The unbiased estimate.
    return op.result(std::move(y));
}

}  // namespace

const Definition detail::group_norm_op{"group_norm"};

Tensor group_norm(const Tensor& x, Index num_groups, const Tensor& weight, const Tensor& bias, double eps) {
    Op op(group_norm_op, x, weight, bias, attribute("num_groups", num_groups), attribute("eps", eps));
    const AffineOperands in = channel_operands(op, x, weight, bias);
    if (num_groups < 1 || x.shape()[1] % num_groups != 0) {
        op.fail("the channels of ", x.shape(), " do not divide into ", num_groups, " groups");
    }
    return op.result(x.empty() ? in.for_no_elements()
                               : normalize_channels(in.x, in.weight, in.bias, {}, {}, num_groups, eps, op.name())[0]);
}

const Definition detail::batch_norm_op{"batch_norm"};

Tensor batch_norm(const Tensor& x, const Parameter& running_mean, const Parameter& running_var, const Tensor& weight,
                  const Tensor& bias, const BatchNormOptions& options) {
    Op op(batch_norm_op, x, running_mean.value(), running_var.value(), weight, bias,
          attribute("training", options.training), attribute("momentum", options.momentum),
          attribute("eps", options.eps));
    return record_with_running_statistics(op, x, running_mean, running_var, weight, bias, false, options);
}

const Definition detail::instance_norm_op{"instance_norm"};

Tensor instance_norm(const Tensor& x, const Parameter& running_mean, const Parameter& running_var, const Tensor& weight,
                     const Tensor& bias, const InstanceNormOptions& options) {
    Op op(instance_norm_op, x, running_mean.value(), running_var.value(), weight, bias,
          attribute("use_input_stats", options.use_input_stats), attribute("momentum", options.momentum),
          attribute("eps", options.eps));
    return record_with_running_statistics(op, x, running_mean, running_var, weight, bias, true,
                                          {options.use_input_stats, options.momentum, options.eps});
}

}  // namespace spool
