// Convolution and pooling. Padding that Spool's ops have no option for is added, or cut, in a step of its own.
#include <array>

#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {
namespace {

// Spool's ops, by the number of spatial axes less one.
constexpr std::array convolutions{conv1d, conv2d, conv3d};
constexpr std::array transposed_convolutions{conv_transpose1d, conv_transpose2d, conv_transpose3d};
constexpr std::array max_pools{max_pool1d, max_pool2d, max_pool3d};
constexpr std::array indexed_max_pools{max_pool1d_with_indices, max_pool2d_with_indices, max_pool3d_with_indices};
constexpr std::array average_pools{avg_pool1d, avg_pool2d, avg_pool3d};

/// Products of two settings, and sums of a few such products, stay within `int64_t`.
constexpr std::int64_t largest_setting = 1 << 30;

Dims checked(std::string_view name, Dims values, std::int64_t count, std::int64_t least) {
    const auto fits = [&](std::int64_t value) { return value >= least && value <= largest_setting; };
    if (values.rank() != count || !std::ranges::all_of(values, fits)) {
        fail<ShapeError>(name, " must be ", count, " numbers from ", least, " to ", largest_setting, ", not ", values);
    }
    return values;
}

/// A list that is all `least` by default.
Dims setting(const Call& call, std::string_view name, std::int64_t count, std::int64_t least) {
    return checked(name, call.integers(name, Shape::filled(count, least)), count, least);
}

Dims spatial_sizes(const Tensor& x) {
    if (x.dim() < 3 || x.dim() > 5) fail<ShapeError>("supports one to three spatial axes, not an input of ", x.shape());
    return sizes_of(x, 2, x.dim());
}

/// Amounts before and after each spatial axis. A negative one crops.
struct Margins {
    Dims before;
    Dims after;

    [[nodiscard]] bool is_even() const { return before == after; }
    [[nodiscard]] Tensor around(const Tensor& x, const PadOptions& options = {}) const {
        Dims pairs;
        for (std::int64_t a = before.rank() - 1; a >= 0; --a) {
            pairs.push_back(before[a]);
            pairs.push_back(after[a]);
        }
        return pad(x, pairs, options);
    }
};

enum class AutoPad : std::uint8_t { not_set, same_upper, same_lower, valid };

/// The attributes that all these operators share.
struct Window {
    Window(const Call& call, const Dims& kernel_shape) : Window(call, spatial_sizes(call[0]), kernel_shape) {}
    Window(const Call& call, const Dims& sizes, const Dims& kernel_shape)
        : rank(sizes.rank()),
          input(checked("the spatial sizes", sizes, rank, 1)),
          kernel(checked("the kernel's shape", kernel_shape, rank, 1)),
          stride(setting(call, "strides", rank, 1)),
          dilation(setting(call, "dilations", rank, 1)),
          auto_pad(call.choice<AutoPad>("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"})),
          ceil_mode(call.flag("ceil_mode") && auto_pad == AutoPad::not_set) {
        const Dims amounts =
            auto_pad == AutoPad::not_set ? setting(call, "pads", 2 * rank, 0) : Dims(Shape::filled(2 * rank, 0));
        pads = {{amounts.begin(), amounts.begin() + rank}, {amounts.begin() + rank, amounts.end()}};
        for (std::int64_t a = 0; a < rank && keeps_size(); ++a) {
            share_padding(a, std::max<std::int64_t>((input[a] - 1) / stride[a] * stride[a] + span(a) - input[a], 0));
        }
    }

    [[nodiscard]] bool keeps_size() const { return auto_pad == AutoPad::same_upper || auto_pad == AutoPad::same_lower; }
    [[nodiscard]] std::int64_t span(std::int64_t a) const { return (kernel[a] - 1) * dilation[a] + 1; }

    /// A negative total lengthens a transposed convolution's output, at its end.
    void share_padding(std::int64_t a, std::int64_t total) {
        pads.before[a] = std::max<std::int64_t>(auto_pad == AutoPad::same_upper ? total / 2 : total - total / 2, 0);
        pads.after[a] = total - pads.before[a];
    }

    /// Whether Spool's pooling takes these pads as an option.
    [[nodiscard]] bool pools_directly() const {
        for (std::int64_t a = 0; a < rank; ++a) {
            if (pads.before[a] > kernel[a] / 2) return false;
        }
        return pads.is_even();
    }

    /// What must follow the padded input, so that a last window which `ceil_mode` lets hang over its end is whole.
    [[nodiscard]] Margins overhang() const {
        Margins extra{Shape::filled(rank, 0), Shape::filled(rank, 0)};
        for (std::int64_t a = 0; a < rank && ceil_mode; ++a) {
            const std::int64_t room = pads.before[a] + input[a] + pads.after[a] - span(a);
            std::int64_t last_start = (room + stride[a] - 1) / stride[a] * stride[a];
            if (last_start >= pads.before[a] + input[a]) last_start -= stride[a];
            if (room > -stride[a]) extra.after[a] = last_start - room;
        }
        return extra;
    }

    /// `x` with the pads, and then with the overhang.
    [[nodiscard]] Tensor extend(const Tensor& x, const PadOptions& padding, const PadOptions& hanging) const {
        const Tensor padded = pads.around(x, padding);
        return ceil_mode ? overhang().around(padded, hanging) : padded;
    }

    std::int64_t rank;
    Dims input;
    Dims kernel;
    Dims stride;
    Dims dilation;
    AutoPad auto_pad;
    bool ceil_mode;
    Margins pads;
};

Dims kernel_of_weight(const Call& call) {
    const Dims kernel = sizes_of(call[1], 2, call[1].dim());
    if (call.integers("kernel_shape", kernel) != kernel) {
        fail<ShapeError>("the kernel_shape ", call.integers("kernel_shape"), " is not that of ", call[1].shape());
    }
    return kernel;
}

Tensor transposed_convolution(const Call& call) {
    Window window(call, kernel_of_weight(call));
    const std::int64_t rank = window.rank;
    const Dims extra = setting(call, "output_padding", rank, 0);
    Dims asked = call.integers("output_shape", {});
    if (asked.rank() == rank + 2) asked = {asked.begin() + 2, asked.end()};
    if (!asked.empty()) checked("output_shape", asked, rank, 1);

    Margins change = window.pads;
    bool is_direct = true;
    for (std::int64_t a = 0; a < rank; ++a) {
        const std::int64_t whole = (window.input[a] - 1) * window.stride[a] + window.span(a) + extra[a];
        if (!asked.empty() || window.keeps_size()) {
            window.share_padding(a, whole - (asked.empty() ? window.input[a] * window.stride[a] : asked[a]));
        }
        change.before[a] = -window.pads.before[a];
        change.after[a] = extra[a] - window.pads.after[a];
        is_direct &= extra[a] < window.stride[a];
    }
    const auto transposed = transposed_convolutions[rank - 1];
    ConvTransposeOptions options{
        .stride = window.stride, .groups = call.integer("group", 1), .dilation = window.dilation};
    if (is_direct && window.pads.is_even()) {
        options.padding = window.pads.before;
        options.output_padding = extra;
        return transposed(call[0], call[1], call.optional(2), options);
    }
    const Tensor y = change.around(transposed(call[0], call[1], {}, options));
    if (!call.has(2)) return y;
    require_shape("the bias", call[2], {y.size(1)});
    return y + with_trailing_axes(call[2], rank);
}

/// The number of each place in one channel, as [spatial...].
Tensor numbered_places(const Dims& sizes, bool column_major) {
    if (!column_major) return reshape(arange(sizes.numel()), sizes);
    return permute(numbered_places(reversed(sizes), false), reversed(axis_range(0, sizes.rank())));
}

Tensors max_pooling(const Call& call) {
    const Window window(call, call.integers("kernel_shape"));
    const DType dtype = call[0].dtype();
    const bool is_direct = window.pools_directly();
    Tensor x = as_real(call[0]);
    MaxPoolOptions options{window.stride, window.pads.before, window.dilation, window.ceil_mode};
    if (!is_direct) {
        const PadOptions never_wins{.value = -std::numeric_limits<double>::infinity()};
        x = window.extend(x, never_wins, never_wins);
        options = {.stride = window.stride, .dilation = window.dilation};
    }
    if (!call.wants(1)) return {max_pools[window.rank - 1](x, window.kernel, options).to(dtype)};

    // ONNX counts places in the whole unpadded tensor, and Spool within the channel that it was given.
    const auto [values, indices] = indexed_max_pools[window.rank - 1](x, window.kernel, options);
    Tensor places = numbered_places(window.input, call.flag("storage_order"));
    if (!is_direct) places = window.extend(places, {.mode = PadMode::replicate}, {.mode = PadMode::replicate});
    const Tensor channels = with_trailing_axes(numbered_places(sizes_of(x, 0, 2), false), window.rank);
    return {values.to(dtype), channels * window.input.numel() + take(flatten(places), 0, indices)};
}

Tensor window_sums(const Window& window, const Tensor& extended) {
    const Shape shape = followed_by({extended.size(1), 1}, window.kernel);
    return convolutions[window.rank - 1](extended, ones(shape, extended.dtype()), {},
                                         {.stride = window.stride, .dilation = window.dilation, .groups = shape[0]});
}

Tensor average_pooling(const Call& call) {
    const Window window(call, call.integers("kernel_shape"));
    const Tensor& x = call[0];
    const bool counts_pads = call.flag("count_include_pad");
    const bool is_dilated = window.dilation != Shape::filled(window.rank, 1);
    if (window.pools_directly() && !is_dilated) {
        return average_pools[window.rank - 1](x, window.kernel,
                                              {window.stride, window.pads.before, window.ceil_mode, counts_pads});
    }
    const Tensor counted = unsqueeze(unsqueeze(ones(window.input, x.dtype()), 0), 0);
    return window_sums(window, window.extend(x, {}, {})) /
           window_sums(window, window.extend(counted, {.value = counts_pads}, {}));
}

double norm_order(const Call& call) {
    const double order = call.opset < 2 ? call.real("p", 2) : static_cast<double>(call.integer("p", 2));
    if (!(order > 0)) fail<FileError>("p must be positive, not ", order);
    return order;
}

Tensor norm_pooling(const Call& call) {
    const Window window(call, call.integers("kernel_shape"));
    const double order = norm_order(call);
    const Tensor sums = window_sums(window, window.extend(pow(abs(call[0]), order), {}, {}));
    // At 0 the root has an infinite slope, and the norm a gradient of 0.
    const Tensor is_zero = sums <= 0;
    return where(is_zero, 0, pow(where(is_zero, 1, sums), 1 / order));
}

Tensor global_norm_pooling(const Call& call) {
    require_least_rank(call[0], 3);
    return vector_norm(call[0], norm_order(call), axis_range(2, call[0].dim()), keepdim);
}

/// The indices count places in the least tensor that pools to the input. An `output_shape` only adds zeros to that.
Tensor max_unpooling(const Call& call) {
    const Tensor& x = call[0];
    const Window window(call, call.integers("kernel_shape"));
    require_shape("the indices", call[1], x.shape());
    Shape shape = x.shape();
    for (std::int64_t a = 0; a < window.rank; ++a) {
        shape[a + 2] =
            (window.input[a] - 1) * window.stride[a] + window.span(a) - window.pads.before[a] - window.pads.after[a];
    }
    const Tensor y = reshape(scatter(zeros({shape.numel()}, x.dtype()), 0, flatten(call[1]), flatten(x)), shape);
    if (!call.has(2)) return y;
    const Dims asked = checked("output_shape", call.integers_in(2), x.dim(), 0);
    Margins growth{Shape::filled(x.dim(), 0), asked};
    for (std::int64_t axis = 0; axis < x.dim(); ++axis) growth.after[axis] -= shape[axis];
    return growth.around(y);
}

/// Adds each element of each block to its place in the padded image, and cuts the padding off.
Tensor blocks_to_image(const Call& call) {
    const Tensor& x = call[0];
    const std::int64_t rank = call[1].numel();
    const Dims image = checked("image_shape", call.integers_in(1), rank, 1);
    const Dims block = checked("block_shape", call.integers_in(2), rank, 1);
    const Window window(call, image, block);
    Margins crop;
    Shape padded, counts;
    for (std::int64_t a = 0; a < rank; ++a) {
        crop.before.push_back(-window.pads.before[a]);
        crop.after.push_back(-window.pads.after[a]);
        padded.push_back(image[a] - crop.before[a] - crop.after[a]);
        counts.push_back(padded[a] < window.span(a) ? 0 : (padded[a] - window.span(a)) / window.stride[a] + 1);
    }
    if (x.dim() != 3 || counts.numel() == 0 || x.size(1) % block.numel() != 0 || x.size(2) != counts.numel())
        fail<ShapeError>(x.shape(), " does not hold ", counts, " blocks of ", block, " for each channel");
    const Tensor columns = flatten(unflatten(x, 1, {x.size(1) / block.numel(), block.numel()}), 2);
    const Tensor blank = zeros({x.size(0), columns.size(1), padded.numel()}, x.dtype());
    Tensor places = scalar(0);
    for (std::int64_t a = 0; a < rank; ++a) {
        places = places * padded[a] + along_axis(arange(block[a]) * window.dilation[a], a, 2 * rank) +
                 along_axis(arange(counts[a]) * window.stride[a], rank + a, 2 * rank);
    }
    return crop.around(unflatten(index_add(blank, 2, flatten(places), columns), 2, padded));
}

template <Tensor (*Reduce)(const Tensor&, const Dims&, bool)>
Tensor global_pooling(const Call& call) {
    require_least_rank(call[0], 2);
    return call[0].dim() == 2 ? call[0] : Reduce(call[0], axis_range(2, call[0].dim()), keepdim);
}

}  // namespace

Tensor convolution(const Call& call) {
    const Window window(call, kernel_of_weight(call));
    const bool is_even = window.pads.is_even();
    return convolutions[window.rank - 1](is_even ? call[0] : window.pads.around(call[0]), call[1], call.optional(2),
                                         {.stride = window.stride,
                                          .padding = is_even ? window.pads.before : Dims(0),
                                          .dilation = window.dilation,
                                          .groups = call.integer("group", 1)});
}

Family window_family() {
    return {
        {"Conv", {with_grad, with_grad, with_grad}, convolution},
        {"ConvTranspose", {with_grad, with_grad, with_grad}, transposed_convolution},
        {"MaxPool", {with_grad}, max_pooling, {moved_from(0), own_type}},
        {"MaxUnpool", {with_grad, no_grad, no_grad}, max_unpooling, {moved_from(0)}},
        {"LpPool", {with_grad}, norm_pooling},
        {"GlobalLpPool", {with_grad}, global_norm_pooling},
        {"Col2Im", {with_grad, no_grad, no_grad}, blocks_to_image},
        {"AveragePool", {with_grad}, average_pooling},
        {"GlobalMaxPool", {with_grad}, global_pooling<amax>},
        {"GlobalAveragePool", {with_grad}, global_pooling<mean>},
    };
}

}  // namespace spool::detail::onnx_operators
