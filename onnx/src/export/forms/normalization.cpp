// Normalization.
#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

Expr over_root_mean_square(Call& c, const Expr& x, const Ints& axes) {
    return x / node("Sqrt", {reduce("ReduceMean", x * x, axes, keepdim) + c.real("eps")});
}

Expr standardized(Call& c, const Expr& x, const Ints& axes) {
    return over_root_mean_square(c, x - reduce("ReduceMean", x, axes, keepdim), axes);
}

/// Applies the weight, which is input `first`, and the bias after it. Each gets `spread` more axes at its end.
Expr affine(Call& c, Expr x, std::size_t first, std::int64_t spread = 0) {
    const auto term = [&](std::size_t i) { return spread > 0 ? along(c[i], 0, spread + 1) : c[i]; };
    if (c.has(first)) x = x * term(first);
    return c.has(first + 1) ? x + term(first + 1) : x;
}

Ints normalized_axes(const Call& c) {
    return axes_from(c.rank() - c.in_each_run<Shape>("normalized_shape")[0].rank(), c.rank());
}

Expr layer_norm(Call& c) {
    const Ints axes = normalized_axes(c);
    if (c.opset() < 17 || !c.has(1)) return affine(c, standardized(c, c[0], axes), 1);
    return node("LayerNormalization", {c[0], c[1], c[2]}, {{"axis", axes[0]}, {"epsilon", c.real("eps")}});
}

Expr rms_norm(Call& c) { return affine(c, over_root_mean_square(c, c[0], normalized_axes(c)), 1); }

Expr group_norm(Call& c) {
    const Expr groups = node("Reshape", {c[0], Ints{0, c.integer("num_groups"), -1}});
    return affine(c, node("Reshape", {standardized(c, groups, {2}), c[0].shape()}), 1, c.rank() - 2);
}

Expr cosine_similarity(Call& c) {
    const std::int64_t rank = std::max(c.rank(0), c.rank(1));
    const std::int64_t dim = c.integer("dim");
    const Ints axes = rank == 0 ? Ints() : Ints{dim < 0 ? dim + rank : dim};
    const Expr shape = (c[0] + c[1]).shape();
    const auto direction = [&](const Expr& x) {
        return x / node("Max", {reduce("ReduceL2", x, axes, keepdim), c.real("eps")});
    };
    return reduce("ReduceSum", direction(node("Expand", {c[0], shape})) * direction(node("Expand", {c[1], shape})),
                  axes);
}

Expr by_running_statistics(Call& c) {
    const auto or_filled = [&](std::size_t input, double value) {
        return c.has(input) ? c[input] : c.write.constant(full({c.size(0, 1)}, value, c.working_type()));
    };
    return node("BatchNormalization", {c[0], or_filled(3, 1), or_filled(4, 0), c[1], c[2]},
                {{"epsilon", c.real("eps")}});
}

Expr by_own_statistics(Call& c, const Ints& axes) {
    if (c.has(1)) c.refuse("it moves its running statistics, which a graph cannot; pass is_training() to it");
    return affine(c, standardized(c, c[0], axes), 3, c.rank() - 2);
}

Expr batch_norm(Call& c) {
    Ints axes = axes_from(1, c.rank());
    axes[0] = 0;
    return c.flag("training") ? by_own_statistics(c, axes) : by_running_statistics(c);
}

Expr instance_norm(Call& c) {
    return c.flag("use_input_stats") ? by_own_statistics(c, axes_from(2, c.rank())) : by_running_statistics(c);
}

}  // namespace

Family normalization_forms() {
    return {{layer_norm_op, layer_norm}, {rms_norm_op, rms_norm},
            {group_norm_op, group_norm}, {cosine_similarity_op, cosine_similarity},
            {batch_norm_op, batch_norm}, {instance_norm_op, instance_norm}};
}

}  // namespace spool::detail::onnx_export
