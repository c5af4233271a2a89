#include <spool/nn/normalization.hpp>

#include "common.hpp"

namespace spool::nn {

using namespace detail;

ChannelNorm::ChannelNorm(const char* name, int axes, std::int64_t num_features, const BatchNormOptions& options)
    : options_(options), name_(name), axes_(axes) {
    const std::string layer = ChannelNorm::kind();
    const Shape shape{require_positive(layer, "num_features", num_features)};
    require_not_negative(layer, "eps", options.eps);
    require_fraction(layer, "momentum", options.momentum.value_or(0));
    if (options.affine) {
        weight = Parameter(ones(shape));
        bias = Parameter(zeros(shape));
    }
    if (options.track_running_stats) {
        running_mean = Parameter::buffer(zeros(shape));
        running_var = Parameter::buffer(ones(shape));
        num_batches_tracked = Parameter::buffer(scalar(0));
    }
}

void ChannelNorm::members(Members& add) {
    Affine::members(add);
    add("running_mean", running_mean);
    add("running_var", running_var);
    add("num_batches_tracked", num_batches_tracked);
}

Tensor ChannelNorm::over_batch(const Tensor& x) {
    if (x.dim() != axes_ + 2 && !(axes_ == 1 && x.dim() == 2)) {
        fail<ShapeError>(kind(), ": needs ", axes_ == 1 ? "2 or " : "", axes_ + 2, " dimensions, not ", x.shape());
    }
    const bool moves = is_training() && options_.track_running_stats;
    // Only a plain average reads the count, which would keep a compiled function from being replayed.
    const double batches = moves && !options_.momentum ? num_batches_tracked.value().item() + 1 : 1;
    Tensor y = batch_norm(x, running_mean, running_var, weight, bias,
                          {.training = moves || !options_.track_running_stats,
                           .momentum = options_.momentum.value_or(1 / batches),
                           .eps = options_.eps});
    if (moves) num_batches_tracked.set_value(num_batches_tracked.value() + 1);
    return y;
}

Tensor ChannelNorm::by_instance(const Tensor& x) {
    if (x.dim() != axes_ + 2) fail<ShapeError>(kind(), ": needs ", axes_ + 2, " dimensions, not ", x.shape());
    const bool uses_input = !options_.track_running_stats || is_training();
    return instance_norm(x, running_mean, running_var, weight, bias,
                         {uses_input, options_.momentum.value_or(0), options_.eps});
}

LayerNorm::LayerNorm(const Dims& normalized_shape, const LayerNormOptions& options)
    : shape_(normalized_shape), eps_(require_not_negative("LayerNorm", "eps", options.eps)) {
    if (options.elementwise_affine) weight = Parameter(ones(shape_));
    if (options.elementwise_affine && options.bias) bias = Parameter(zeros(shape_));
    built_from<LayerNorm>(normalized_shape, options);
}

Tensor LayerNorm::forward(const Tensor& x) { return layer_norm(x, shape_, weight, bias, eps_); }

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels, const GroupNormOptions& options)
    : groups_(require_positive("GroupNorm", "num_groups", num_groups)),
      eps_(require_not_negative("GroupNorm", "eps", options.eps)) {
    if (require_positive("GroupNorm", "num_channels", num_channels) % num_groups != 0) {
        fail("GroupNorm: ", num_groups, " groups do not divide ", num_channels, " channels");
    }
    if (options.affine) {
        weight = Parameter(ones({num_channels}));
        bias = Parameter(zeros({num_channels}));
    }
    built_from<GroupNorm>(num_groups, num_channels, options);
}

Tensor GroupNorm::forward(const Tensor& x) { return group_norm(x, groups_, weight, bias, eps_); }

RMSNorm::RMSNorm(const Dims& normalized_shape, const RMSNormOptions& options)
    : shape_(normalized_shape), eps_(options.eps) {
    require_not_negative("RMSNorm", "eps", eps_.value_or(0));
    if (options.elementwise_affine) weight = Parameter(ones(shape_));
    built_from<RMSNorm>(normalized_shape, options);
}

Tensor RMSNorm::forward(const Tensor& x) { return rms_norm(x, shape_, weight, eps_); }

Standardize::Standardize(const Dims& features)
    : mean(Parameter::buffer(zeros(features, DType::f64))), scale(Parameter::buffer(ones(features))) {
    ParameterAccess::slot(mean).keeps_type = true;  // In f32, a timestamp's mean is off by a minute.
    built_from<Standardize>(features);
}

void Standardize::fit(const Tensor& samples) {
    const Tensor x = samples.detach().to(DType::f64);
    if (x.dim() == 0 || x.size(0) == 0 || select(x, 0, 0).shape() != mean.shape()) {
        fail<ShapeError>("Standardize: needs one or more samples of ", mean.shape(), ", not ", x.shape());
    }
    if (!all(isfinite(x)).item<bool>()) fail("Standardize: the samples are not all finite");
    const Tensor center = spool::mean(x, 0);
    const Tensor deviation = stddev(x, 0, {.correction = 0});
    // A spread of a few steps between neighbouring numbers is rounding. An f32 has fewer digits to give away.
    const double rounding = samples.dtype() == DType::f32 ? 2.0 * std::numeric_limits<float>::epsilon()
                                                          : 8 * std::numeric_limits<double>::epsilon();
    const Tensor constant = logical_or(deviation <= abs(center) * rounding, deviation.to(scale.dtype()) == 0);
    const Tensor scales = where(constant, clamp(deviation / std::sqrt(rounding / 8), 1), deviation).to(scale.dtype());
    if (!all(isfinite(scales)).item<bool>()) {
        fail("Standardize: a deviation of ", amax(deviation).item(), " does not fit ", scale.dtype(),
             "; convert the layer with to(DType::f64)");
    }
    scale.set_value(scales);

    mean.set_value(center);
}

void Standardize::members(Members& add) {
    add("mean", mean);
    add("scale", scale);
}

Tensor Standardize::forward(const Tensor& x) {
    const Shape& shape = x.shape();
    const std::int64_t rank = mean.shape().rank();
    if (x.dim() < rank || Shape(shape.end() - rank, shape.end()) != mean.shape()) {
        fail<ShapeError>("Standardize: the input ", shape, " does not end in ", mean.shape());
    }
    return as_type((x - mean) / scale, wider(x.dtype(), scale.dtype()));
}

Tensor Standardize::inverse(const Tensor& y) const {
    return as_type(y * scale + mean, wider(y.dtype(), scale.dtype()));
}

}  // namespace spool::nn
