// Convolution and pooling.
#include <numeric>

#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

using WindowForm = Expr (*)(Call& c, const Expr& x, std::int64_t axes);

/// Adds the op for one to three spatial axes. ONNX always wants a batch.
void add_each_rank(Family& family, std::span<const Definition, 3> ops, WindowForm form) {
    for (std::int64_t axes = 1; axes <= 3; ++axes) {
        family.emplace_back(ops[axes - 1], [=](Call& c) {
            if (!is_floating(c.result_type())) c.refuse("ONNX has it only for floats");
            if (c.rank() == axes + 2) return form(c, c[0], axes);
            return squeeze(form(c, unsqueeze(c[0], {0}), axes), {0});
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

Expr convolution(Call& c, const Expr& x, std::int64_t axes) {
    return node("Conv", {x, c[1], c[2]}, convolution_attributes(c, axes));
}

/// `Pad` over the spatial axes of a batch. It adds no node if all amounts are 0.
Expr with_margins(const Expr& x, const Ints& before, const Ints& after, double value = 0) {
    const Ints amounts = both_sides(both_sides({0, 0}, before), both_sides({0, 0}, after));
    return amounts == Ints(amounts.size()) ? x : node("Pad", {x, amounts, value});
}

Expr transposed_convolution(Call& c, const Expr& x, std::int64_t axes) {
    io::OnnxAttributes attributes = convolution_attributes(c, axes);
    Ints extra = c.ints("output_padding");
    if (std::ranges::equal(extra, c.ints("stride"), std::less())) {
        attributes["output_padding"] = extra;
        return node("ConvTranspose", {x, c[1], c[2]}, attributes);
    }
    // ONNX Runtime takes no `output_padding` as long as the stride. So the whole result is cut and padded afterwards.
    attributes.erase("pads");
    Ints cuts = c.ints("padding");
    for (std::int64_t a = 0; a < axes; ++a) extra[a] += cuts[a] = -cuts[a];
    const Expr y = with_margins(node("ConvTranspose", {x, c[1]}, attributes), cuts, extra);
    return c.has(2) ? y + along(c[2], 1, axes + 2) : y;
}

/// Runtimes disagree on the last window of `ceil_mode`. This much padding at the end says the same at every size: it
/// is less than a stride more, and no window starts in it.
Ints end_padding(Call& c, const Ints& dilation) {
    Ints after = c.ints("padding");
    for (std::size_t a = 0; a < after.size() && c.flag("ceil_mode"); ++a)
        after[a] = std::min(after[a] + c.ints("stride")[a] - 1, (c.ints("kernel_size")[a] - 1) * dilation[a]);
    return after;
}

Expr max_pool(Call& c, const Expr& x, std::int64_t /*axes*/) {
    const Ints kernel = c.ints("kernel_size");
    io::OnnxAttributes attributes{
        {"kernel_shape", kernel}, {"strides", c.ints("stride")}, {"dilations", c.ints("dilation")}};
    const Ints before = c.ints("padding");
    const Ints after = end_padding(c, c.ints("dilation"));
    // ONNX Runtime takes no padding as long as the kernel, however dilated that is.
    if (!std::ranges::equal(both_sides(before, after), both_sides(kernel, kernel), std::less()))
        return node("MaxPool", {with_margins(x, before, after, -std::numeric_limits<double>::infinity())}, attributes);
    attributes["pads"] = both_sides(before, after);
    return node("MaxPool", {x}, attributes);
}

Expr avg_pool(Call& c, const Expr& x, std::int64_t axes) {
    const Ints kernel = c.ints("kernel_size");
    io::OnnxAttributes attributes{{"kernel_shape", kernel}, {"strides", c.ints("stride")}};
    Ints before = c.ints("padding");
    Ints after = end_padding(c, Ints(axes, 1));
    const bool has_divisor = c.is_set("divisor_override");
    const bool counts_padding = c.flag("count_include_pad") && before != Ints(axes);

    Expr padded = x;
    if ((has_divisor || counts_padding) && before == after) {
        attributes["count_include_pad"] = 1;
    } else if (has_divisor || counts_padding) {
        // ONNX Runtime miscounts uneven padding. What hangs over the op's own padding counts only with a divisor.
        const Ints counted = has_divisor ? after : before;
        padded = with_margins(x, std::exchange(before, Ints(axes)), counted);
        for (std::int64_t a = 0; a < axes; ++a) after[a] -= counted[a];
    }
    attributes["pads"] = both_sides(before, after);
    const Expr means = node("AveragePool", {padded}, attributes);
    if (!has_divisor) return means;
    const double count = std::accumulate(kernel.begin(), kernel.end(), 1.0, std::multiplies());
    return means * (count / c.real("divisor_override"));
}

}  // namespace

/// Pools one axis after another, each window by itself unless they are all alike.
Expr adaptive_pool(Call& c, Expr x, std::int64_t axes, bool takes_means) {
    const char* const reduction = takes_means ? "ReduceMean" : "ReduceMax";
    const auto inputs = by_entry(c.input_shapes(0));
    const auto outputs = by_entry(c.output_shapes());
    for (std::int64_t a = 0; a < axes; ++a) {
        const PerRun<std::int64_t>& wanted = outputs.end()[a - axes];
        if (wanted == inputs.end()[a - axes]) continue;
        if (!is_fixed(wanted)) c.refuse("its output size cannot follow a free axis");
        const std::int64_t count = wanted[0];
        if (count == 1) {
            x = reduce(reduction, x, {a + 2}, true);
        } else if (const auto size = c.fixed_size(0, a - axes); size && *size % count == 0) {
            Ints kernel(axes, 1);
            kernel[a] = *size / count;
            x = node(takes_means ? "AveragePool" : "MaxPool", {x}, {{"kernel_shape", kernel}, {"strides", kernel}});
        } else {
            const Expr length = unsqueeze(x.size(a + 2), {0});
            Exprs windows;
            for (std::int64_t i = 0; i < count; ++i) {
                const Expr start = length * i / count, end = (length * (i + 1) + (count - 1)) / count;
                windows.push_back(reduce(reduction, node("Slice", {x, start, end, Ints{a + 2}}), {a + 2}, keepdim));
            }
            x = concat(windows, a + 2);
        }
    }
    return x;
}

Family window_forms() {
    Family family;
    add_each_rank(family, conv_ops, convolution);
    add_each_rank(family, conv_transpose_ops, transposed_convolution);
    add_each_rank(family, max_pool_ops, max_pool);
    add_each_rank(family, avg_pool_ops, avg_pool);
    add_each_rank(family, adaptive_avg_pool_ops,
                  [](Call& c, const Expr& x, std::int64_t axes) { return adaptive_pool(c, x, axes, true); });
    add_each_rank(family, adaptive_max_pool_ops,
                  [](Call& c, const Expr& x, std::int64_t axes) { return adaptive_pool(c, x, axes, false); });
    return family;
}

}  // namespace spool::detail::onnx_export
