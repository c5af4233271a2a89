// Batch, instance and group normalization: their checks and their running statistics.
#include <spool/ops/normalization.hpp>

#include "normalization/channel_norm.hpp"
#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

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
    const std::int64_t channels = x.shape()[1];
    require_shape(op, "running mean", mean, {channels}, x);
    require_shape(op, "running variance", variance, {channels}, x);
    if (!options.training) return record_with_fixed_statistics(op, in, mean, variance, options.eps);

    const std::int64_t sets = each_sample ? x.size(0) * channels : channels;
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

Tensor group_norm(const Tensor& x, std::int64_t num_groups, const Tensor& weight, const Tensor& bias, double eps) {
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
