// Normalization, softmax, dropout and losses.
#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {
namespace {

double epsilon(const Call& call) { return call.real("epsilon", 1e-5F); }

/// Before opset 13, all the axes from `axis` on count as one.
template <Tensor (*Function)(Tensor, std::int64_t)>
Tensor along_classes(const Call& call) {
    const Tensor& x = call[0];
    const std::int64_t axis = call.axis(call.opset < 13 ? 1 : -1);
    if (call.opset >= 13 || axis == x.dim() - 1) return Function(x, axis);
    return unflatten(Function(flatten(x, axis), axis), axis, sizes_of(x, axis, x.dim()));
}

/// 1 for the first of the greatest elements, and 0 for the others.
Tensor hardmax(Tensor x, std::int64_t axis) {
    if (x.empty()) return x;
    return (argmax(x, axis, keepdim) == along_axis(arange(x.size(axis)), axis, x.dim())).to(x.dtype());
}

bool uses_batch_statistics(const Call& call) {
    if (call.opset >= 14) return call.flag("training_mode");
    return call.opset < 7 ? !call.flag("is_test") : call.wants(1) || call.wants(2) || call.wants(3) || call.wants(4);
}

Tensors batch_normalization(const Call& call) {
    const Tensor& x = call[0];
    require_least_rank(x, 1);
    const bool is_spatial = call.flag("spatial", true);
    const Shape features = x.dim() == 1 ? Shape{1} : sizes_of(x, 1, is_spatial ? 2 : x.dim());
    for (std::size_t i = 1; i < 5; ++i) require_shape(text("input ", i), call[i], features);

    const std::int64_t pooled_axes = std::max<std::int64_t>(x.dim() - 1 - features.rank(), 0);
    const auto normalized = [&](const Tensor& centre, const Tensor& variance) {
        const auto spread = [&](const Tensor& part) { return with_trailing_axes(part, pooled_axes); };
        return (x - spread(centre)) * spread(call[1] * rsqrt(variance + epsilon(call))) + spread(call[2]);
    };
    if (!uses_batch_statistics(call)) {
        if (!is_spatial || x.dim() == 1 || call[3].requires_grad() || call[4].requires_grad()) {
            return {normalized(call[3], call[4])};
        }
        return {batch_norm(x, Parameter::buffer(call[3]), Parameter::buffer(call[4]), call[1], call[2],
                           {.eps = epsilon(call)})};
    }
    Dims axes = axis_range(x.dim() - pooled_axes, x.dim());
    axes.insert(0, 0);
    const Tensor centre = mean(x, axes);
    const Tensor variance = var(x, axes, {.correction = 0});
    const double kept = call.real("momentum", 0.9F);
    return {normalized(centre, variance), call[3] * kept + centre * (1 - kept), call[4] * kept + variance * (1 - kept),
            centre, variance};
}

Tensor instance_normalization(const Call& call) {
    const Tensor& x = call[0];
    require_least_rank(x, 2);
    if (sizes_of(x, 2, x.dim()).numel() > 1) return instance_norm(x, {}, {}, call[1], call[2], {.eps = epsilon(call)});
    return group_norm(x, x.size(1), call[1], call[2], epsilon(call));  // This one accepts sets of one element.
}

Tensor group_normalization(const Call& call) {
    const Tensor& x = call[0];
    const std::int64_t groups = call.integer("num_groups");
    require_least_rank(x, 2);
    if (groups < 1 || x.size(1) % groups != 0) fail<ShapeError>(x.size(1), " channels make no ", groups, " groups");
    // Before opset 21, a whole group shares one scale and one bias.
    const auto by_channel = [&](const Tensor& part) {
        if (call.opset >= 21) return part;
        require_shape("before opset 21, a scale or a bias", part, {groups});
        return flatten(broadcast_to(unsqueeze(part, 1), {groups, x.size(1) / groups}));
    };
    return group_norm(x, groups, by_channel(call[1]), by_channel(call[2]), epsilon(call));
}

Tensors layer_normalization(const Call& call) {
    const Tensor& x = call[0];
    const std::int64_t axis = call.axis(-1);
    const Shape sizes = sizes_of(x, axis, x.dim());
    Tensor y;
    if (call[1].shape() == sizes && (!call.has(2) || call[2].shape() == sizes)) {
        y = layer_norm(x, sizes, call[1], call.optional(2), epsilon(call));
    } else {
        y = layer_norm(x, sizes, {}, {}, epsilon(call)) * fitting("the scale", call[1], x.shape());
        if (call.has(2)) y = y + fitting("the bias", call[2], x.shape());
    }
    if (!call.wants(1) && !call.wants(2)) return {y};
    const Dims axes = axis_range(axis, x.dim());
    const Tensor variance = var(x, axes, {.correction = 0, .keepdim = true});
    return {y, mean(x, axes, keepdim), rsqrt(variance + epsilon(call))};
}

Tensor rms_normalization(const Call& call) {
    const Tensor& x = call[0];
    const Shape sizes = sizes_of(x, call.axis(-1), x.dim());
    if (call[1].shape() == sizes) return rms_norm(x, sizes, call[1], epsilon(call));
    return rms_norm(x, sizes, {}, epsilon(call)) * fitting("the scale", call[1], x.shape());
}

Tensor lp_normalization(const Call& call) {
    const std::int64_t order = call.integer("p", 2);
    if (order != 1 && order != 2) fail<FileError>("p must be 1 or 2, not ", order);
    const Tensor norms = vector_norm(call[0], static_cast<double>(order), call.axis(-1), keepdim);
    return call[0] / where(norms == 0, 1, norms);
}

Tensor response_normalization(const Call& call) {
    const std::int64_t size = call.integer("size");
    const LocalResponseNormOptions options{call.real("alpha", 1e-4F), call.real("beta", 0.75), call.real("bias", 1)};
    // An even window reaches further up the channels here, and further down in PyTorch.
    if (size % 2 != 0) return local_response_norm(call[0], size, options);
    return flip(local_response_norm(flip(call[0], 1), size, options), 1);
}

Tensor mean_variance_normalization(const Call& call) {
    const Tensor& x = call[0];
    const Dims axes = wrap_axes(call.integers("axes", {0, 2, 3}), x.dim());
    return (x - mean(x, axes, keepdim)) / (stddev(x, axes, {.correction = 0, .keepdim = true}) + 1e-9);
}

Tensors drop_out(const Call& call) {
    const Tensor& x = call[0];
    const DType mask_type = call.opset < 10 ? x.dtype() : DType::boolean;
    const bool is_training = call.opset < 7 ? !call.flag("is_test") : call.has(2) && call.integer_in(2) != 0;
    if (!is_training) return {x, call.wants(1) ? broadcast_to(scalar(1, mask_type), x.shape()) : Tensor()};
    const double ratio = call.has(1) ? call.number_in(1).as<double>() : call.real("ratio", 0.5);
    if (!(ratio >= 0 && ratio < 1)) fail("the ratio must be at least 0 and less than 1, not ", ratio);
    if (!call.wants(1)) return {dropout(x, ratio)};
    const Tensor factors = dropout(ones_like(x), ratio);
    return {x * factors, (factors != 0).to(mask_type)};
}

/// Checks the scores and the labels too, since Spool's losses accept more forms of them.
NllLossOptions loss_options(const Call& call) {
    require_least_rank(call[0], 2);
    if (is_floating(call[1].dtype())) fail("the labels must be integers, not ", call[1].dtype());
    constexpr Reduction reductions[]{Reduction::mean, Reduction::sum, Reduction::none};
    return {.weight = call.optional(2),
            .ignore_index = call.integer("ignore_index", std::numeric_limits<std::int64_t>::min()),
            .reduction = reductions[call.choice<std::size_t>("reduction", {"mean", "sum", "none"})]};
}

Tensors softmax_cross_entropy(const Call& call) {
    const NllLossOptions options = loss_options(call);
    if (!call.wants(1))
        return {cross_entropy(call[0], call[1], {options.weight, options.ignore_index, options.reduction})};
    const Tensor log_probabilities = log_softmax(call[0], 1);
    return {nll_loss(log_probabilities, call[1], options), log_probabilities};
}

}  // namespace

Family network_family() {
    return {
        {"Softmax", {with_grad}, along_classes<softmax>},
        {"LogSoftmax", {with_grad}, along_classes<log_softmax>},
        {"Hardmax", {no_grad}, along_classes<hardmax>},
        {"BatchNormalization",
         {with_grad, with_grad, with_grad, no_grad, no_grad},
         batch_normalization,
         {type_of(0), type_of(3)}},
        {"InstanceNormalization", {with_grad, with_grad, with_grad}, instance_normalization},
        {"GroupNormalization", {with_grad, with_grad, with_grad}, group_normalization},
        {"LayerNormalization", {with_grad, with_grad, with_grad}, layer_normalization, {type_of(0), own_type}},
        {"RMSNormalization", {with_grad, with_grad}, rms_normalization, {type_of(1)}},
        {"LpNormalization", {with_grad}, lp_normalization},
        {"LRN", {with_grad}, response_normalization},
        {"MeanVarianceNormalization", {with_grad}, mean_variance_normalization},
        {"Dropout", {with_grad, no_grad, no_grad}, drop_out},
        {"NegativeLogLikelihoodLoss",
         {with_grad, no_grad, no_grad},
         [](const Call& c) { return nll_loss(c[0], c[1], loss_options(c)); }},
        {"SoftmaxCrossEntropyLoss", {with_grad, no_grad, no_grad}, softmax_cross_entropy},
    };
}

}  // namespace spool::detail::onnx_operators
