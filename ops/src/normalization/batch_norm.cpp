// Batch, instance and group normalization: their checks and their running statistics.
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/normalization.hpp>
#include <spool/ops/views.hpp>

#include "normalization/channel_norm.hpp"
#include "support/float_range.hpp"
#include "support/fused.hpp"

namespace spool {

using namespace detail;

namespace {

struct ChannelNormBackward final : BackwardOp {
    explicit ChannelNormBackward(ChannelNorm&& saved) : norm(std::move(saved)) {}
    void backward(BackwardContext& context) override { norm.backward(context); }

    ChannelNorm norm;
};

AffineOperands channel_operands(const Op& op, const Tensor& x, const Tensor& weight, const Tensor& bias) {
    if (x.dim() < 2) op.fail("needs an input of [batch, channels, ...], not ", x.shape());
    return {op, x, weight, bias, {x.shape()[1]}};
}

Tensor record_channel_norm(Op& op, const AffineOperands& in, ChannelNorm&& norm) {
    Tensor y = norm.forward(in.bias);
    return record(op, std::move(y), {in.x, in.weight, in.bias}, std::make_unique<ChannelNormBackward>(std::move(norm)));
}

/// Moves a running statistic towards `factor` times the average of `measured`, which has one row or more of channels.
/// A variance that does not fit the type counts as the largest that does, since infinity would never wear off.
void move_towards(const Parameter& running, const PoolVector<double>& measured, double factor, double momentum) {
    if (!running.defined() || measured.empty()) return;
    const std::int64_t channels = running.numel();
    const std::int64_t rows = std::ssize(measured) / channels;
    const double largest = largest_finite(running.dtype());
    const Tensor moved = copy_of(running.value().detach().to(DType::f64));
    for (std::int64_t channel = 0; channel < channels; ++channel) {
        double average = 0;
        for (std::int64_t row = 0; row < rows; ++row)
            average += measured[row * channels + channel] / static_cast<double>(rows);
        double& value = raw_mut<double>(moved)[channel];
        value = (1 - momentum) * value + momentum * std::clamp(factor * average, -largest, largest);
    }
    running.set_value(moved);
}

Tensor record_with_fixed_statistics(Op& op, const AffineOperands& in, const Tensor& mean, const Tensor& variance,
                                    double eps) {
    if (!mean.defined() || !variance.defined()) op.fail<Error>("outside training it needs both running statistics");
    if (!needs_grad(mean, variance)) {
        ChannelNorm norm(in, std::nullopt, eps);
        norm.assume(mean, variance);
        return record_channel_norm(op, in, std::move(norm));
    }
    Shape channels = Shape::filled(in.x.dim() - 1, 1);
    channels[0] = in.x.shape()[1];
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
    const std::int64_t channels = x.shape()[1];
    require_shape(op, "running mean", mean, {channels}, x);
    require_shape(op, "running variance", variance, {channels}, x);
    if (!options.training) return record_with_fixed_statistics(op, in, mean, variance, options.eps);

    ChannelNorm norm(in, each_sample && channels > 0 ? std::optional(channels) : std::nullopt, options.eps);
    if (norm.set_size() == 1) op.fail("a variance needs more than one value for each channel, in ", x.shape());
    norm.measure();
    const auto size = static_cast<double>(norm.set_size());
    move_towards(mean, norm.means(), 1, options.momentum);
    move_towards(variance, norm.variances(), size / (size - 1), options.momentum);  // The unbiased estimate.
    return record_channel_norm(op, in, std::move(norm));
}

}  // namespace

Tensor group_norm(const Tensor& x, std::int64_t num_groups, const Tensor& weight, const Tensor& bias, double eps) {
    Op op("group_norm", x, weight, bias, attribute("num_groups", num_groups), attribute("eps", eps),
          general_op<group_norm>);
    const AffineOperands in = channel_operands(op, x, weight, bias);
    if (num_groups < 1 || x.shape()[1] % num_groups != 0) {
        op.fail("the channels of ", x.shape(), " do not divide into ", num_groups, " groups");
    }
    ChannelNorm norm(in, x.empty() ? 1 : num_groups, eps);
    norm.measure();
    return record_channel_norm(op, in, std::move(norm));
}

Tensor batch_norm(const Tensor& x, const Parameter& running_mean, const Parameter& running_var, const Tensor& weight,
                  const Tensor& bias, const BatchNormOptions& options) {
    Op op("batch_norm", x, running_mean.value(), running_var.value(), weight, bias,
          attribute("training", options.training), attribute("momentum", options.momentum),
          attribute("eps", options.eps));
    return record_with_running_statistics(op, x, running_mean, running_var, weight, bias, false, options);
}

Tensor instance_norm(const Tensor& x, const Parameter& running_mean, const Parameter& running_var, const Tensor& weight,
                     const Tensor& bias, const InstanceNormOptions& options) {
    Op op("instance_norm", x, running_mean.value(), running_var.value(), weight, bias,
          attribute("use_input_stats", options.use_input_stats), attribute("momentum", options.momentum),
          attribute("eps", options.eps));
    return record_with_running_statistics(op, x, running_mean, running_var, weight, bias, true,
                                          {options.use_input_stats, options.momentum, options.eps});
}

}  // namespace spool
