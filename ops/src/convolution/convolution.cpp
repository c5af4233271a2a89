// A convolution ties three tensors together: input, weight and output. Each of the three products that computes one
// from the other two has its derivatives among the same three, so every order follows.
#include "convolution/kernels/convolution.hpp"

#include <spool/ops/convolution.hpp>

#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

struct Convolution {
    Shape input, weight, output;
    Index groups;
    Windows windows;

    [[nodiscard]] Index rank() const { return weight.rank() - 2; }
    [[nodiscard]] Index channel_dim() const { return input.rank() - rank() - 1; }
    [[nodiscard]] bool empty() const { return input.numel() == 0 || weight.numel() == 0 || output.numel() == 0; }
    [[nodiscard]] ConvSizes sizes() const {
        return {channel_dim() == 1 ? input[0] : 1, groups, weight[1], weight[0] / groups, windows};
    }
    /// A tensor that `run(kernels, elements)` fills, or zeros if there is nothing to sum.
    template <class Run>
    [[nodiscard]] Tensor compute(const Shape& shape, DType dtype, const Run& run) const {
        if (empty()) return zeros(shape, dtype);
        Tensor result = allocate(shape, dtype);
        visit_float(dtype,
                    [&]<class T>(T) { run(std::get<ConvKernels<T>>(fastest_method(sizes())), raw_mut<T>(result)); });
        return result;
    }
    /// The shape in which a bias broadcasts over the spatial axes.
    [[nodiscard]] Shape per_channel(Index channels) const { return followed_by({channels}, Shape::filled(rank(), 1)); }
};

/// Which of the three a tensor is. A bias goes with the weight.
enum class Role : std::uint8_t { input, weight, output };

/// Where the samples of a batch share the weight, they join the convolution's own batch. Otherwise they are further
/// groups of channels.
template <Role first, Role second, Role result>
Tensors convolving(BatchedCall& b) {
    Convolution c = b.state<Convolution>();
    const bool has_bias = b.inputs().size() == 3;
    const bool as_groups = result == Role::weight || b.is_mapped(1) || (has_bias && b.is_mapped(2));
    const Index dim = as_groups ? c.channel_dim() : 0;
    if (as_groups) {
        c.groups *= b.size;
        c.weight[0] *= b.size;
    }
    const bool gains_batch = !as_groups && c.channel_dim() == 0;
    for (Shape* shape : {&c.input, &c.output})
        gains_batch ? void(shape->insert(0, b.size)) : void((*shape)[dim] *= b.size);
    b.set_state(c);
    if (gains_batch) return b.run();
    const auto dim_of = [&](Role role) { return role != Role::weight ? dim : as_groups ? 0 : unfolded; };
    Dims dims{dim_of(first), dim_of(second)};
    if (has_bias) dims.push_back(dim_of(Role::weight));
    return folding(b, dims, {dim_of(result), 0});
}

Tensor add_bias(const Convolution& c, Tensor y, const Tensor& bias) {
    return bias.defined() ? std::move(y) + reshape(bias, c.per_channel(bias.numel())) : y;
}

Tensor output_of(const Convolution& c, const Tensor& x, const Tensor& w, const Tensor& bias = {},
                 OpName shown = "conv_output");
std::array<Tensor, 2> weight_of(const Convolution& c, const Tensor& x, const Tensor& y, bool with_bias = false);

Tensor input_of(const Convolution& c, const Tensor& y, const Tensor& w) {
    static constexpr Definition definition =
        bilinear_op<[](Call call) { return input_of(call.state<Convolution>(), call[0], call[1]); }>(
            "conv_input_backward", convolving<Role::output, Role::weight, Role::input>);
    Op op(definition, y, w, with_state(c));
    Tensor x = c.compute(c.input, y.dtype(), [&]<class T>(const ConvKernels<T>& kernels, T* to) {
        kernels.input(c.sizes(), raw<T>(packed(y)), raw<T>(packed(w)), to);
    });
    return record(op, std::move(x), wrt(y, [c, w](const Tensor& g) { return output_of(c, g, w); }),
                  wrt(w, [c, y](const Tensor& g) { return weight_of(c, g, y)[0]; }));
}

/// The weight, and if it is asked for the sum of `y` for each channel, which one pass gives too. That is not recorded.
std::array<Tensor, 2> weight_of(const Convolution& c, const Tensor& x, const Tensor& y, bool with_bias) {
    static constexpr Definition definition = bilinear_op<[](Call call) {
        return weight_of(call.state<Convolution>(), call[0], call[1], call["with_bias"]);
    }>("conv_weight_backward", convolving<Role::input, Role::output, Role::weight>);
    Op op(definition, x, y, with_state(c), attribute("with_bias", with_bias));
    Tensor bias = with_bias ? allocate({c.weight[0]}, x.dtype()) : Tensor();
    Tensor w = c.compute(c.weight, x.dtype(), [&]<class T>(const ConvKernels<T>& kernels, T* to) {
        kernels.weight(c.sizes(), raw<T>(packed(x)), raw<T>(packed(y)), to, raw_or_null<T>(bias));
    });
    op.note(bias);
    return {record(op, std::move(w), wrt(x, [c, y](const Tensor& g) { return input_of(c, y, g); }),
                   wrt(y, [c, x](const Tensor& g) { return output_of(c, x, g); })),
            bias};
}

Tensor output_of(const Convolution& c, const Tensor& x, const Tensor& w, const Tensor& bias, OpName shown) {
    static constexpr Definition definition =
        bilinear_op<[](Call call) { return output_of(call.state<Convolution>(), call[0], call[1], call[2]); }>(
            "conv_output", convolving<Role::input, Role::weight, Role::output>);
    Op op(definition, x, w, bias, with_state(c));
    Tensor y = c.compute(c.output, x.dtype(), [&]<class T>(const ConvKernels<T>& kernels, T* to) {
        kernels.output(c.sizes(), raw<T>(packed(x)), raw<T>(packed(w)), raw_or_null<T>(packed_if_defined(bias)), to);
    });
    if (c.empty() && bias.defined()) y = add_bias(c, std::move(y), bias.detach());
    if (!needs_grad(x, w, bias)) return op.result(std::move(y));
    // Each of `x` and `w` is saved only if the other's gradient will read it.
    const Tensor input = w.requires_grad() ? x : Tensor(), weight = x.requires_grad() ? w : Tensor();
    auto derivative = joint_derivative([c, input, weight](BackwardContext& context, Wanted wanted) {
        Tensor g = context.take_output_grad(0);
        if (!g.is_contiguous()) g = clone(g);
        const bool with_bias = wants(wanted, 1) && wants(wanted, 2) && !grad_enabled() && !c.empty();
        auto [dw, db] = wants(wanted, 1) ? weight_of(c, input, g, with_bias) : std::array<Tensor, 2>();
        if (wants(wanted, 2) && !with_bias) db = flatten(sum_to(g, c.per_channel(c.weight[0])));
        return std::array{wants(wanted, 0) ? input_of(c, g, weight) : Tensor(), std::move(dw), std::move(db)};
    });
    return record(op.as(shown), std::move(y), {x, w, bias}, std::move(derivative));
}

/// The operands in one floating type. Integers are convolved in f64.
struct Operands {
    Operands(const Tensor& input, const Tensor& weight, const Tensor& optional_bias)
        : result(wider(input.dtype(), weight.dtype(), (optional_bias.defined() ? optional_bias : weight).dtype())),
          x(as_type(input, is_floating(result) ? result : DType::f64)),
          w(as_type(weight, x.dtype())),
          bias(optional_bias.defined() ? as_type(optional_bias, x.dtype()) : Tensor()) {}

    DType result;
    Tensor x, w, bias;
};

void check_shapes(const Op& op, Index rank, const Tensor& x, const Tensor& w, Index groups, bool transposed) {
    check_spatial_input(op.name(), x, rank);
    if (w.dim() != rank + 2) op.fail("needs a weight of ", rank + 2, " dimensions, not ", w.shape());
    per_axis(op.name(), "the kernel's size", Shape(w.shape().begin() + 2, w.shape().end()), rank, 1);
    if (groups < 1 || groups > max_window_size || w.size(0) % groups != 0) {
        op.fail("cannot split a weight of ", w.shape(), " into ", groups, " groups");
    }
    const Index channels = x.size(1 - w.dim());
    if (channels % groups != 0 || channels / groups != (transposed ? w.size(0) / groups : w.size(1))) {
        op.fail("the channels of an input of ", x.shape(), " do not fit a weight of ", w.shape(), " in ", groups,
                groups == 1 ? " group" : " groups");
    }
}

void check_bias(const Op& op, const Tensor& bias, Index channels) {
    if (bias.defined() && bias.shape() != Shape{channels}) {
        op.fail("a bias of ", bias.shape(), " does not fit ", channels, " output channels");
    }
}

Tensor convolve(Index rank, const Tensor& x, const Tensor& w, const Tensor& bias, const ConvOptions& options) {
    const OpName name = conv_ops[rank - 1].name;
    const Dims stride = per_axis(name, "stride", options.stride, rank, 1);
    const Dims padding = per_axis(name, "padding", options.padding.sizes(), rank, 0);
    const Dims dilation = per_axis(name, "dilation", options.dilation, rank, 1);
    const bool same = options.padding.is_same();
    using Attribute = decltype(OpAttribute::value);
    Op op(conv_ops[rank - 1], x, w, bias, attribute("stride", stride),
          attribute("padding", same ? Attribute(std::string("same")) : Attribute(Shape(padding))),
          attribute("dilation", dilation), attribute("groups", options.groups));
    check_shapes(op, rank, x, w, options.groups, false);
    check_bias(op, bias, w.size(0));

    Windows windows{};
    for (Index a = 0; a < rank; ++a) {
        WindowAxis& axis = windows.spatial(a, rank);
        axis = {.input = x.size(a - rank), .kernel = w.size(a - rank), .stride = stride[a], .dilation = dilation[a]};
        if (same && axis.stride != 1) op.fail("padding \"same\" needs a stride of 1, not ", stride);
        const Index both_sides = same ? axis.span() - 1 : 2 * padding[a];
        if (axis.input + both_sides < axis.span()) {
            op.fail("a weight of ", w.shape(), " with dilation ", dilation, " does not fit an input of ", x.shape(),
                    " with padding ", padding);
        }
        axis.padding = both_sides / 2;
        axis.output = (axis.input + both_sides - axis.span()) / axis.stride + 1;
    }
    Convolution c{x.shape(), w.shape(), with_outputs(x.shape(), windows, rank), options.groups, windows};
    c.output[c.channel_dim()] = w.size(0);

    const Operands in(x, w, bias);
    return op.result(as_type(output_of(c, in.x, in.w, in.bias, name), in.result));
}

Tensor convolve_transposed(Index rank, const Tensor& x, const Tensor& w, const Tensor& bias,
                           const ConvTransposeOptions& options) {
    const OpName name = conv_transpose_ops[rank - 1].name;
    const Dims stride = per_axis(name, "stride", options.stride, rank, 1);
    const Dims padding = per_axis(name, "padding", options.padding, rank, 0);
    const Dims extra = per_axis(name, "output_padding", options.output_padding, rank, 0);
    const Dims dilation = per_axis(name, "dilation", options.dilation, rank, 1);
    Op op(conv_transpose_ops[rank - 1], x, w, bias, attribute("stride", stride), attribute("padding", padding),
          attribute("output_padding", extra), attribute("groups", options.groups), attribute("dilation", dilation));
    check_shapes(op, rank, x, w, options.groups, true);

    // The convolution that would lead from the result back to `x`.
    Convolution c{x.shape(), w.shape(), x.shape(), options.groups, {}};
    c.input[c.channel_dim()] = Shape{w.size(1), options.groups}.numel();
    check_bias(op, bias, c.input[c.channel_dim()]);
    for (Index a = 0; a < rank; ++a) {
        WindowAxis& axis = c.windows.spatial(a, rank);
        axis = {.output = x.size(a - rank),
                .kernel = w.size(a - rank),
                .stride = stride[a],
                .padding = padding[a],
                .dilation = dilation[a]};
        if (extra[a] >= std::max(axis.stride, axis.dilation)) {
            op.fail("an output_padding of ", extra, " is not less than the stride ", stride, " or the dilation ",
                    dilation);
        }
        if (axis.output - 1 > max_elements / axis.stride) {
            op.fail("a stride of ", stride, " is too large for an input of ", x.shape());
        }
        axis.input = (axis.output - 1) * axis.stride + axis.span() + extra[a] - 2 * axis.padding;
        if (axis.input < 1) op.fail("a padding of ", padding, " leaves no output for an input of ", x.shape());
        c.input.end()[a - rank] = axis.input;
    }
    const Operands in(x, w, bias);
    return op.result(as_type(add_bias(c, input_of(c, in.x, in.w), in.bias), in.result));
}

}  // namespace

ConvPadding::ConvPadding(std::string_view name) : same_(name == "same") {
    if (!same_ && name != "valid") fail("a convolution's padding is \"same\", \"valid\" or sizes, not \"", name, '"');
}

const Definition detail::conv_ops[] = {{"conv1d"}, {"conv2d"}, {"conv3d"}};
const Definition detail::conv_transpose_ops[] = {{"conv_transpose1d"}, {"conv_transpose2d"}, {"conv_transpose3d"}};

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
    return convolve(1, x, weight, bias, options);
}
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
    return convolve(2, x, weight, bias, options);
}
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
    return convolve(3, x, weight, bias, options);
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
    return convolve_transposed(1, x, weight, bias, options);
}
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
    return convolve_transposed(2, x, weight, bias, options);
}
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
    return convolve_transposed(3, x, weight, bias, options);
}

}  // namespace spool
