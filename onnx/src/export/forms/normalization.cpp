// Normalization.

#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

Name over_root_mean_square(Call& c, const Name& x, const Ints& axes, double eps) {
    const Name mean_square = c.write.reduce("ReduceMean", c.write("Mul", {x, x}), axes, true);
    return c.write("Div", {x, c.write("Sqrt", {c.write("Add", {mean_square, c.number(eps)})})});
}

Name standardized(Call& c, const Name& x, const Ints& axes) {
    const Name centred = c.write("Sub", {x, c.write.reduce("ReduceMean", x, axes, true)});
    return over_root_mean_square(c, centred, axes, c.real("eps"));
}

/// Applies the weight, which is input `first`, and the bias after it. Each gets `spread` more axes at its end.
Name affine(Call& c, Name x, std::size_t first, std::int64_t spread = 0) {
    for (const std::size_t input : {first, first + 1}) {
        if (!c.has(input)) continue;
        const Name term = spread > 0 ? c.write.unsqueeze(c[input], axes_from(1, spread + 1)) : c[input];
        x = c.write(input == first ? "Mul" : "Add", {x, term});
    }
    return x;
}

Ints normalized_axes(const Call& c) {
    return axes_from(c.rank() - c.in_each_run<Shape>("normalized_shape")[0].rank(), c.rank());
}

Name layer_norm(Call& c) {
    const Ints axes = normalized_axes(c);
    if (c.opset() < 17 || !c.has(1)) return affine(c, standardized(c, c[0], axes), 1);
    return c.write("LayerNormalization", {c[0], c[1], c[2]}, {{"axis", axes[0]}, {"epsilon", c.real("eps")}});
}

Name rms_norm(Call& c) { return affine(c, over_root_mean_square(c, c[0], normalized_axes(c), c.real("eps")), 1); }

Name group_norm(Call& c) {
    const Name groups = c.write("Reshape", {c[0], c.write.ints({0, c.integer("num_groups"), -1})});
    return affine(c, c.write("Reshape", {standardized(c, groups, {2}), c.write("Shape", {c[0]})}), 1, c.rank() - 2);
}

Name cosine_similarity(Call& c) {
    const std::int64_t rank = std::max(c.rank(0), c.rank(1));
    const std::int64_t dim = c.integer("dim");
    const Ints axes = rank == 0 ? Ints() : Ints{dim < 0 ? dim + rank : dim};
    const Name shape = c.write("Shape", {c.write("Add", {c[0], c[1]})});
    const auto direction = [&](std::size_t input) {
        const Name x = c.write("Expand", {c[input], shape});
        return c.write("Div",
                       {x, c.write("Max", {c.write.reduce("ReduceL2", x, axes, true), c.number(c.real("eps"))})});
    };
    const Name first = direction(0);
    return c.write.reduce("ReduceSum", c.write("Mul", {first, direction(1)}), axes, false);
}

Name by_running_statistics(Call& c) {
    const auto or_filled = [&](std::size_t input, double value) {
        return c.has(input) ? c[input] : c.constant(full({c.size(0, 1)}, value, c.working_type()));
    };
    return c.write("BatchNormalization", {c[0], or_filled(3, 1), or_filled(4, 0), c[1], c[2]},
                   {{"epsilon", c.real("eps")}});
}

Name by_own_statistics(Call& c, const Ints& axes) {
    if (c.has(1)) c.refuse("it moves its running statistics, which a graph cannot; pass is_training() to it");
    return affine(c, standardized(c, c[0], axes), 3, c.rank() - 2);
}

Name batch_norm(Call& c) {
    Ints axes = axes_from(1, c.rank());
    axes[0] = 0;
    return c.flag("training") ? by_own_statistics(c, axes) : by_running_statistics(c);
}

Name instance_norm(Call& c) {
    return c.flag("use_input_stats") ? by_own_statistics(c, axes_from(2, c.rank())) : by_running_statistics(c);
}

}  // namespace

Family normalization_forms() {
    return {{layer_norm_op, layer_norm}, {rms_norm_op, rms_norm},
            {group_norm_op, group_norm}, {cosine_similarity_op, cosine_similarity},
            {batch_norm_op, batch_norm}, {instance_norm_op, instance_norm}};
}

}  // namespace spool::detail::onnx_export
