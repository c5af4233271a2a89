// A convolution ties three tensors together: input, weight and output. Each of the three products that computes one
// from the other two has its derivatives among the same three, so every order follows.
#include "convolution/kernels/convolution.hpp"

#include <spool/basic_ops.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/promote.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/visit.hpp>
#include <spool/factories.hpp>
#include <spool/ops/convolution.hpp>
#include <spool/ops/sums.hpp>
#include <spool/ops/views.hpp>

namespace spool {

using namespace detail;

namespace {

struct Convolution {
    Shape input, weight, output;
    std::int64_t groups;
    Windows windows;

    [[nodiscard]] std::int64_t rank() const { return weight.rank() - 2; }
    [[nodiscard]] std::int64_t channel_dim() const { return input.rank() - rank() - 1; }
    [[nodiscard]] bool empty() const { return input.numel() == 0 || weight.numel() == 0 || output.numel() == 0; }
    [[nodiscard]] ConvSizes sizes() const {
        return {channel_dim() == 1 ? input[0] : 1, groups, weight[1], weight[0] / groups, windows};
    }
    /// The shape in which a bias broadcasts over the spatial axes.
    [[nodiscard]] Shape per_channel(std::int64_t channels) const {
        Shape shape = Shape::filled(rank() + 1, 1);
        shape[0] = channels;
        return shape;
    }
};

/// As an argument of an op's scope.
void describe(OpEvent& event, const Convolution& c) {
    Shape steps;
    for (const WindowAxis& axis : c.windows) {
        for (const std::int64_t step : {axis.stride, axis.padding, axis.dilation}) steps.push_back(step);
    }
    add_attribute(event, "input", c.input);
    add_attribute(event, "weight", c.weight);
    add_attribute(event, "output", c.output);
    add_attribute(event, "groups", c.groups);
    add_attribute(event, "steps", steps);
}

/// Runs one of the three products on what was described.
template <Tensor (*product)(const Convolution&, const Tensor&, const Tensor&)>
std::vector<Tensor> product_again(const OpEvent& op) {
    const Call call(op);
    Convolution c{
        call["input"].as<Shape>(), call["weight"].as<Shape>(), call["output"].as<Shape>(), call["groups"], {}};
    const auto steps = call["steps"].as<Shape>();
    for (std::int64_t a = -c.rank(); a < 0; ++a) {
        const std::int64_t* const step = steps.end() + 3 * a;
        c.windows.end()[a] = {c.input.end()[a], c.output.end()[a], c.weight.end()[a], step[0], step[1], step[2]};
    }
    return {product(c, call[0], call[1])};
}

Tensor add_bias(const Convolution& c, Tensor y, const Tensor& bias) {
    return bias.defined() ? std::move(y) + reshape(bias, c.per_channel(bias.numel())) : y;
}

Tensor output_of(const Convolution& c, const Tensor& x, const Tensor& w);
Tensor weight_of(const Convolution& c, const Tensor& x, const Tensor& y);

Tensor input_of(const Convolution& c, const Tensor& y, const Tensor& w) {
    Op op("conv_input_backward", y, w, c, Rules{Form::bilinear, product_again<input_of>});
    Tensor x = c.empty() ? zeros(c.input, y.dtype()) : allocate(c.input, y.dtype());
    if (!c.empty()) {
        visit_float(x.dtype(), [&]<class T>(T) {
            conv_kernels<T>(c.sizes()).input(c.sizes(), raw<T>(packed(y)), raw<T>(packed(w)), raw_mut<T>(x));
        });
    }
    return record(op, std::move(x), wrt(y, [c, w](const Tensor& g) { return output_of(c, g, w); }),
                  wrt(w, [c, y](const Tensor& g) { return weight_of(c, g, y); }));
}

/// The weight's values, and those of the `bias` if it is defined. Neither is recorded.
Tensor weight_values(const Convolution& c, const Tensor& x, const Tensor& y, const Tensor& bias = {}) {
    if (c.empty()) return zeros(c.weight, x.dtype());
    Tensor w = allocate(c.weight, x.dtype());
    visit_float(w.dtype(), [&]<class T>(T) {
        conv_kernels<T>(c.sizes()).weight(c.sizes(), raw<T>(packed(x)), raw<T>(packed(y)), raw_mut<T>(w),
                                          bias.defined() ? raw_mut<T>(bias) : nullptr);
    });
    return w;
}

Tensor weight_of(const Convolution& c, const Tensor& x, const Tensor& y) {
    Op op("conv_weight_backward", x, y, c, Rules{Form::bilinear, product_again<weight_of>});
    return record(op, weight_values(c, x, y), wrt(x, [c, y](const Tensor& g) { return input_of(c, y, g); }),
                  wrt(y, [c, x](const Tensor& g) { return output_of(c, x, g); }));
}

class ConvolutionBackward final : public BackwardOp {
public:
    ConvolutionBackward(Convolution c, const Tensor& x, const Tensor& w)
        : c_(std::move(c)), x_(w.requires_grad() ? x : Tensor()), w_(x.requires_grad() ? w : Tensor()) {}

    void backward(BackwardContext& context) override {
        Tensor g = context.take_output_grad(0);
        if (!g.is_contiguous()) g = clone(g);
        const std::int64_t channels = c_.weight[0];
        if (context.needs_grad(1) && context.needs_grad(2) && !grad_enabled() && !c_.empty()) {
            // One pass over the gradient serves both.
            Tensor bias = allocate({channels}, g.dtype());
            context.set_input_grad(1, weight_values(c_, x_, g, bias));
            context.set_input_grad(2, std::move(bias));
        } else {
            if (context.needs_grad(1)) context.set_input_grad(1, weight_of(c_, x_, g));
            if (context.needs_grad(2)) context.set_input_grad(2, flatten(sum_to(g, c_.per_channel(channels))));
        }
        if (context.needs_grad(0)) context.set_input_grad(0, input_of(c_, g, w_));
    }

private:
    Convolution c_;
    Tensor x_, w_;
};

Tensor output_values(const Convolution& c, const Tensor& x, const Tensor& w, const Tensor& bias) {
    if (c.empty()) return add_bias(c, zeros(c.output, x.dtype()), bias.defined() ? bias.detach() : bias);
    Tensor y = allocate(c.output, x.dtype());
    visit_float(y.dtype(), [&]<class T>(T) {
        conv_kernels<T>(c.sizes()).output(c.sizes(), raw<T>(packed(x)), raw<T>(packed(w)),
                                          bias.defined() ? raw<T>(packed(bias)) : nullptr, raw_mut<T>(y));
    });
    return y;
}

Tensor record_output(Op& op, const Convolution& c, const Tensor& x, const Tensor& w, const Tensor& bias) {
    Tensor y = output_values(c, x, w, bias);
    if (!needs_grad(x, w, bias)) return op.result(std::move(y));
    return record(op, std::move(y), {x, w, bias}, std::make_unique<ConvolutionBackward>(c, x, w));
}

Tensor output_of(const Convolution& c, const Tensor& x, const Tensor& w) {
    Op op("conv_output_backward", x, w, c, Rules{Form::bilinear, product_again<output_of>});
    return record_output(op, c, x, w, {});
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

void check_ranks(const Op& op, std::int64_t rank, const Tensor& x, const Tensor& w, std::int64_t groups) {
    check_spatial_input(op.name(), x, rank);
    if (w.dim() != rank + 2) op.fail("needs a weight of ", rank + 2, " dimensions, not ", w.shape());
    per_axis(op.name(), "the kernel's size", Shape(w.shape().begin() + 2, w.shape().end()), rank, 1);
    if (groups < 1 || groups > max_window_size || w.size(0) % groups != 0) {
        op.fail("cannot split a weight of ", w.shape(), " into ", groups, " groups");
    }
}

/// Checks that `x` has `per_group` channels in each group.
void check_channels(const Op& op, const Tensor& x, const Tensor& w, std::int64_t groups, std::int64_t per_group) {
    const std::int64_t channels = x.size(1 - w.dim());
    if (channels % groups != 0 || channels / groups != per_group) {
        op.fail("the channels of an input of ", x.shape(), " do not fit a weight of ", w.shape(), " in ", groups,
                groups == 1 ? " group" : " groups");
    }
}

void check_bias(const Op& op, const Tensor& bias, std::int64_t channels) {
    if (bias.defined() && bias.shape() != Shape{channels}) {
        op.fail("a bias of ", bias.shape(), " does not fit ", channels, " output channels");
    }
}

std::vector<Tensor> convolve_again(const OpEvent& op) {
    const Call c(op);
    const auto* const sizes = std::get_if<Shape>(&op.attributes[1].value);
    const ConvOptions options{c["stride"].as<Dims>(), sizes ? ConvPadding(*sizes) : "same", c["dilation"].as<Dims>(),
                              c["groups"]};
    return {std::array{conv1d, conv2d, conv3d}[c[1].shape().size() - 3](c[0], c[1], c[2], options)};
}

std::vector<Tensor> convolve_transposed_again(const OpEvent& op) {
    const Call c(op);
    const ConvTransposeOptions options{c["stride"].as<Dims>(), c["padding"].as<Dims>(), c["output_padding"].as<Dims>(),
                                       c["groups"], c["dilation"].as<Dims>()};
    constexpr std::array by_rank{conv_transpose1d, conv_transpose2d, conv_transpose3d};
    return {by_rank[c[1].shape().size() - 3](c[0], c[1], c[2], options)};
}

Tensor convolve(OpName name, std::int64_t rank, const Tensor& x, const Tensor& w, const Tensor& bias,
                const ConvOptions& options) {
    const Dims stride = per_axis(name, "stride", options.stride, rank, 1);
    const Dims padding = per_axis(name, "padding", options.padding.sizes(), rank, 0);
    const Dims dilation = per_axis(name, "dilation", options.dilation, rank, 1);
    const bool same = options.padding.is_same();
    using Attribute = decltype(OpAttribute::value);
    Op op(name, x, w, bias, attribute("stride", stride),
          attribute("padding", same ? Attribute(std::string("same")) : Attribute(Shape(padding))),
          attribute("dilation", dilation), attribute("groups", options.groups), Rules{Form::bilinear, convolve_again});
    check_ranks(op, rank, x, w, options.groups);
    check_channels(op, x, w, options.groups, w.size(1));
    check_bias(op, bias, w.size(0));

    Windows windows{};
    for (std::int64_t a = 0; a < rank; ++a) {
        WindowAxis& axis = windows.spatial(a, rank);
        axis = {.input = x.size(a - rank), .kernel = w.size(a - rank), .stride = stride[a], .dilation = dilation[a]};
        if (same && axis.stride != 1) op.fail("padding \"same\" needs a stride of 1, not ", stride);
        const std::int64_t both_sides = same ? axis.span() - 1 : 2 * padding[a];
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
    if (is_floating(in.result)) return record_output(op, c, in.x, in.w, in.bias);
    return op.result(as_type(output_values(c, in.x, in.w, in.bias), in.result));
}

Tensor convolve_transposed(OpName name, std::int64_t rank, const Tensor& x, const Tensor& w, const Tensor& bias,
                           const ConvTransposeOptions& options) {
    const Dims stride = per_axis(name, "stride", options.stride, rank, 1);
    const Dims padding = per_axis(name, "padding", options.padding, rank, 0);
    const Dims extra = per_axis(name, "output_padding", options.output_padding, rank, 0);
    const Dims dilation = per_axis(name, "dilation", options.dilation, rank, 1);
    Op op(name, x, w, bias, attribute("stride", stride), attribute("padding", padding),
          attribute("output_padding", extra), attribute("groups", options.groups), attribute("dilation", dilation),
          Rules{Form::bilinear, convolve_transposed_again});
    check_ranks(op, rank, x, w, options.groups);
    check_channels(op, x, w, options.groups, w.size(0) / options.groups);

    // The convolution that would lead from the result back to `x`.
    Convolution c{x.shape(), w.shape(), x.shape(), options.groups, {}};
    c.input[c.channel_dim()] = Shape{w.size(1), options.groups}.numel();
    check_bias(op, bias, c.input[c.channel_dim()]);
    for (std::int64_t a = 0; a < rank; ++a) {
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

Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
    return convolve("conv1d", 1, x, weight, bias, options);
}
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
    return convolve("conv2d", 2, x, weight, bias, options);
}
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias, const ConvOptions& options) {
    return convolve("conv3d", 3, x, weight, bias, options);
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
    return convolve_transposed("conv_transpose1d", 1, x, weight, bias, options);
}
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
    return convolve_transposed("conv_transpose2d", 2, x, weight, bias, options);
}
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeOptions& options) {
    return convolve_transposed("conv_transpose3d", 3, x, weight, bias, options);
}

}  // namespace spool
