// Convolution, pooling and resizing.
#include <cmath>
#include <numeric>
#include <spool/ops/interpolate.hpp>

#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

using WindowForm = Name (*)(Call& c, const Name& x, std::int64_t axes);

/// Adds the op for one to three spatial axes. ONNX always wants a batch.
void add_each_rank(Family& family, const std::array<std::string_view, 3>& ops, WindowForm form) {
    for (std::int64_t axes = 1; axes <= 3; ++axes) {
        family.emplace_back(ops[axes - 1], [=](Call& c) {
            if (!is_floating(c.result_type())) c.refuse("ONNX has it only for floats");
            if (c.rank() == axes + 2) return form(c, c[0], axes);
            return c.write.squeeze(form(c, c.write.unsqueeze(c[0], {0}), axes), {0});
        });
    }
}

Ints both_sides(Ints before, const Ints& after) {
    before.insert(before.end(), after.begin(), after.end());
    return before;
}

io::OnnxAttributes convolution_attributes(Call& c, std::int64_t axes) {
    const Ints kernel(c.example_shape(1).begin() + 2, c.example_shape(1).end());
    const bool is_same = std::holds_alternative<std::string>(c.attribute("padding"));
    Ints before = is_same ? Ints(axes) : c.ints("padding");
    Ints after = before;
    for (std::int64_t a = 0; is_same && a < axes; ++a) {
        const std::int64_t total = c.ints("dilation")[a] * (kernel[a] - 1);
        before[a] = total / 2;
        after[a] = total - before[a];
    }
    return {{"kernel_shape", kernel},
            {"strides", c.ints("stride")},
            {"dilations", c.ints("dilation")},
            {"group", c.integer("groups")},
            {"pads", both_sides(before, after)}};
}

Name convolution(Call& c, const Name& x, std::int64_t axes) {
    return c.write("Conv", {x, c[1], c[2]}, convolution_attributes(c, axes));
}

Name transposed_convolution(Call& c, const Name& x, std::int64_t axes) {
    io::OnnxAttributes attributes = convolution_attributes(c, axes);
    attributes["output_padding"] = c.ints("output_padding");
    return c.write("ConvTranspose", {x, c[1], c[2]}, attributes);
}

/// Runtimes disagree on the last window of `ceil_mode`. At fixed sizes, padding at the end says the same exactly.
Ints end_padding(Call& c, std::int64_t axes, const Ints& dilation, io::OnnxAttributes& attributes) {
    Ints after = c.ints("padding");
    if (!c.flag("ceil_mode")) return after;
    const Shape result = c.output_shapes()[0];
    for (std::int64_t a = 0; a < axes; ++a) {
        const std::optional<std::int64_t> size = c.fixed_size(0, a - axes);
        if (!size) {
            attributes["ceil_mode"] = 1;
            return c.ints("padding");
        }
        const std::int64_t last_start = (result[result.rank() - axes + a] - 1) * c.ints("stride")[a] - after[a];
        after[a] = std::max<std::int64_t>(last_start + (c.ints("kernel_size")[a] - 1) * dilation[a] + 1 - *size, 0);
    }
    return after;
}

Name max_pool(Call& c, const Name& x, std::int64_t axes) {
    io::OnnxAttributes attributes{
        {"kernel_shape", c.ints("kernel_size")}, {"strides", c.ints("stride")}, {"dilations", c.ints("dilation")}};
    const Ints after = end_padding(c, axes, c.ints("dilation"), attributes);
    attributes["pads"] = both_sides(c.ints("padding"), after);
    return c.write("MaxPool", {x}, attributes);
}

Name avg_pool(Call& c, const Name& x, std::int64_t axes) {
    const Ints kernel = c.ints("kernel_size");
    io::OnnxAttributes attributes{{"kernel_shape", kernel}, {"strides", c.ints("stride")}};
    Ints before = c.ints("padding");
    Ints after = end_padding(c, axes, Ints(axes, 1), attributes);
    const bool has_divisor = c.is_set("divisor_override");
    const bool counts_padding = c.flag("count_include_pad") && before != Ints(axes);
    if ((has_divisor || counts_padding) && attributes.contains("ceil_mode"))
        c.refuse("with a divisor or with padding that counts, ceil_mode needs fixed spatial sizes");

    Name padded = x;
    if (has_divisor || (counts_padding && !c.flag("ceil_mode"))) {
        attributes["count_include_pad"] = 1;
    } else if (counts_padding) {
        // The op's own padding counts, and what hangs over it does not.
        Ints zeros(2 * (axes + 2));
        for (std::int64_t a = 0; a < axes; ++a) {
            after[a] -= zeros[axes + 4 + a] = std::min(before[a], after[a]);
            zeros[2 + a] = std::exchange(before[a], 0);
        }
        padded = c.write("Pad", {x, c.write.ints(zeros)});
    }
    attributes["pads"] = both_sides(before, after);
    const Name means = c.write("AveragePool", {padded}, attributes);
    if (!has_divisor) return means;
    const double count = std::reduce(kernel.begin(), kernel.end(), 1.0, std::multiplies());
    return c.write("Mul", {means, c.number(count / c.real("divisor_override"))});
}

/// Pools one axis after another, each window by itself unless they are all alike.
Name adaptive_pool(Call& c, Name x, std::int64_t axes, bool takes_means) {
    const char* const reduction = takes_means ? "ReduceMean" : "ReduceMax";
    const auto inputs = by_entry(c.input_shapes(0)).value();
    const auto outputs = by_entry(c.output_shapes()).value();
    for (std::int64_t a = 0; a < axes; ++a) {
        const PerRun<std::int64_t>& wanted = outputs.end()[a - axes];
        if (wanted == inputs.end()[a - axes]) continue;
        if (!is_fixed(wanted)) c.refuse("its output size cannot follow a free axis");
        const std::int64_t count = wanted[0];
        if (count == 1) {
            x = c.write.reduce(reduction, x, {a + 2}, true);
        } else if (const auto size = c.fixed_size(0, a - axes); size && *size % count == 0) {
            Ints kernel(axes, 1);
            kernel[a] = *size / count;
            x = c.write(takes_means ? "AveragePool" : "MaxPool", {x}, {{"kernel_shape", kernel}, {"strides", kernel}});
        } else {
            const Name length = c.write.unsqueeze(c.write.size_of(x, a + 2), {0});
            const auto edge = [&](std::int64_t window, std::int64_t rounding) {
                const Name scaled =
                    c.write("Add", {c.write("Mul", {length, c.write.ints({window})}), c.write.ints({rounding})});
                return c.write("Div", {scaled, c.write.ints({count})});
            };
            Names windows;
            for (std::int64_t i = 0; i < count; ++i) {
                const Name window = c.write("Slice", {x, edge(i, 0), edge(i + 1, count - 1), c.write.ints({a + 2})});
                windows.push_back(c.write.reduce(reduction, window, {a + 2}, true));
            }
            x = c.write.concat(windows, a + 2);
        }
    }
    return x;
}

Name resized(Call& c) {
    const auto mode = static_cast<InterpolateMode>(c.integer("mode"));
    const std::int64_t axes = c.rank() - 2;
    if (c.flag("antialias")) c.refuse("ONNX has no antialiasing before opset 18");
    if (!is_floating(c.result_type())) c.refuse("it is exported only for floats");
    if (mode == InterpolateMode::area) return adaptive_pool(c, c[0], axes, true);

    const bool is_nearest = mode <= InterpolateMode::nearest_exact;
    const bool rounds_down = mode == InterpolateMode::nearest;
    const char* const positions = rounds_down ? "asymmetric" : c.flag("align_corners") ? "align_corners" : "half_pixel";
    const io::OnnxAttributes attributes{{"mode", std::string(is_nearest                         ? "nearest"
                                                             : mode == InterpolateMode::bicubic ? "cubic"
                                                                                                : "linear")},
                                        {"nearest_mode", std::string(rounds_down ? "floor" : "round_prefer_ceil")},
                                        {"coordinate_transformation_mode", std::string(positions)}};
    const Name nothing = c.opset() < 13 ? c.constant(zeros({0})) : "";
    const Name shape = c.write("Shape", {c[0]});
    if (!c.is_set("scales_w")) {
        PerRun<Shape> sizes;
        for (const Shape& result : c.output_shapes()) sizes.emplace_back(result.begin() + 2, result.end());
        const Name leading = c.write("Slice", {shape, c.write.ints({0}), c.write.ints({2})});
        return c.write("Resize", {c[0], nothing, nothing, c.write.concat({leading, c.list(sizes)}, 0)}, attributes);
    }
    std::vector<double> factors{1, 1};
    for (const char* name : std::array{"scales_d", "scales_h", "scales_w"} | std::views::drop(3 - axes))
        factors.push_back(c.real(name));
    // An f32 just below the factor would round a whole size down.
    const Name scales = c.constant(tensor(factors | std::views::transform([](double factor) {
                                              const auto near = static_cast<float>(factor);
                                              return near < factor ? std::nextafter(near, 2 * near) : near;
                                          })));
    if (!c.flag("recompute_scale_factor") && !c.flag("align_corners"))
        return c.write("Resize", {c[0], nothing, scales}, attributes);
    const Name sizes = c.write("Mul", {c.write.cast(shape, DType::i64, DType::f32), scales});
    return c.write("Resize", {c[0], nothing, nothing, c.write.cast(sizes, DType::f32, DType::i64)}, attributes);
}

}  // namespace

Family window_forms() {
    Family family{{"interpolate", resized}};
    add_each_rank(family, {"conv1d", "conv2d", "conv3d"}, convolution);
    add_each_rank(family, {"conv_transpose1d", "conv_transpose2d", "conv_transpose3d"}, transposed_convolution);
    add_each_rank(family, {"max_pool1d", "max_pool2d", "max_pool3d"}, max_pool);
    add_each_rank(family, {"avg_pool1d", "avg_pool2d", "avg_pool3d"}, avg_pool);
    add_each_rank(family, {"adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d"},
                  [](Call& c, const Name& x, std::int64_t axes) { return adaptive_pool(c, x, axes, true); });
    add_each_rank(family, {"adaptive_max_pool1d", "adaptive_max_pool2d", "adaptive_max_pool3d"},
                  [](Call& c, const Name& x, std::int64_t axes) { return adaptive_pool(c, x, axes, false); });
    return family;
}

}  // namespace spool::detail::onnx_export
