// Quantized operators. They keep their integers in floating tensors, where sums are exact up to a known size, the
// fast kernels apply, and a gradient can pass.
#include <spool/detail/promote.hpp>

#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {
namespace {

/// NaN becomes the least, as in ONNX Runtime.
Tensor saturated(Tensor x, double least, double greatest) {
    x = clamp(std::move(x), least, greatest);
    return where(isnan(x), least, x);
}

using io::OnnxType;

/// `round(x) + zero_point`, held within the type's range. Inside that range the derivative is 1, and outside it 0.
Value quantized(Tensor x, const Tensor& zero_point, OnnxType type) {
    const auto range = range_of(type);
    if (!range) fail<FileError>("cannot quantize to ", type);
    const auto whole = [&](Tensor values) {
        return zero_point.defined() ? round(std::move(values)) + zero_point : round(std::move(values));
    };
    if (!grad_enabled()) return {saturated(whole(std::move(x)), range->least, range->greatest), type};
    const Tensor unbounded = whole(x.detach());
    const Tensor bounded = saturated(unbounded, range->least, range->greatest);
    return {bounded + where(bounded == unbounded, x - x.detach(), 0), type};
}

/// `x` less its zero point, in floats of at least this type.
Tensor less_zero(Tensor x, const Tensor& zero_point, DType least) {
    const DType dtype = wider(x.dtype(), least);
    x = as_type(std::move(x), dtype);
    if (!zero_point.defined()) return x;
    fitting("a zero point", zero_point, x.shape());
    return std::move(x) - zero_point;
}

/// A scale or a zero point: a single one, a vector for one axis of a tensor of that rank, or already of that rank.
Tensor spread_along(const Tensor& part, std::int64_t axis, std::int64_t rank) {
    if (!part.defined() || part.dim() == 0) return part;
    if (part.numel() == 1) return reshape(part, {});
    return part.dim() == 1 ? along_axis(part, wrap_axis(axis, rank), rank) : part;
}

/// The scale or the zero point of each element of the first input.
Tensor for_each_element(const Call& call, std::size_t input) {
    if (!call.has(input)) return {};
    const Tensor& x = call[0];
    const std::int64_t block = call.integer("block_size", 0);
    const std::int64_t axis = call.integer("axis", 1);
    if (block <= 0 || call[input].numel() == 1)
        return fitting(text("input ", input), spread_along(call[input], axis, x.dim()), x.shape());
    Shape blocks = x.shape();
    blocks[wrap_axis(axis, x.dim())] = (x.size(axis) - 1) / block + 1;
    require_shape(text("input ", input), call[input], blocks);
    return index_select(call[input], axis, quotient(arange(x.size(axis)), scalar(block)));
}

Values quantize(const Call& call) {
    const OnnxType type = call.has(2) ? call.type(2) : call.type("output_dtype", OnnxType::u8);
    const OnnxType precision = call.type("precision", call.type(1));
    const Tensor zero_point = for_each_element(call, 2);
    return {quantized(computed_as(call[0] / for_each_element(call, 1), precision).tensor, zero_point, type)};
}

Values dequantize(const Call& call) {
    const OnnxType type = call.type("output_dtype", call.type(1));
    const Tensor scale = for_each_element(call, 1);
    const Tensor zero_point = for_each_element(call, 2);
    return {computed_as(less_zero(call.take(0), zero_point, DType::f32) * scale, type)};
}

/// The range is the input's own, widened to include 0. It counts as a constant.
Values quantize_by_range(const Call& call) {
    const Tensor values = call[0].empty() ? zeros({1}, call[0].dtype()) : call[0].detach();
    const Tensor least = minimum(amin(values), 0);
    const Tensor width = maximum(amax(values), 0) - least;
    const Tensor scale = where(width == 0, 1, width / 255);
    const Tensor zero_point = round(saturated(-least / scale, 0, 255));
    return {quantized(call[0] / scale, zero_point, OnnxType::u8), scale, Value(zero_point, OnnxType::u8)};
}

/// The inputs at these places are the factors and their zero points.
Tensor integer_product(const Call& call, std::size_t a, std::size_t a_zero, std::size_t b, std::size_t b_zero) {
    require_least_rank(call[a], 1);
    const double largest_sum = 255 * call.real(column_bound, 255 * static_cast<double>(call[a].size(-1)));
    const DType exact = largest_sum <= 1 << 24 ? DType::f32 : DType::f64;
    const Tensor row_zeros = spread_along(call.optional(a_zero), -2, 2);
    return matmul(less_zero(call.take(a), row_zeros, exact),
                  less_zero(call[b], spread_along(call.optional(b_zero), -1, 1), exact));
}

/// In `f64`, as the convolution may scale its terms on the way.
Tensor integer_convolution(const Call& call, std::size_t x, std::size_t x_zero, std::size_t w, std::size_t w_zero,
                           const Tensor& bias = {}) {
    Tensors operands{less_zero(call[x], spread_along(call.optional(x_zero), 1, call[x].dim()), DType::f64),
                     less_zero(call[w], spread_along(call.optional(w_zero), 0, call[w].dim()), DType::f64),
                     bias.defined() ? bias.to(DType::f64) : bias};
    return convolution({call.node, call.opset, operands, call.rest, call.subgraphs});
}

/// The last inputs before any bias are the result's scale and zero point.
Values requantized(const Call& call, const Tensor& sums, const Tensor& scale) {
    const Tensor factor = fitting("the scale", scale / reshape(call[6], {}), sums.shape());
    const Value result = quantized(sums * factor, reshape(call[7], {}), call.type(7));
    return {Value(as_type(result.tensor, factor.dtype()), result.type)};
}

Values scaled_product(const Call& call) {
    const Tensor scale = spread_along(call[1], -2, 2) * spread_along(call[4], -1, 1);
    return requantized(call, integer_product(call, 0, 2, 3, 5), scale);
}

Values scaled_convolution(const Call& call) {
    const Tensor sums = integer_convolution(call, 0, 2, 3, 5, call.optional(8));
    return requantized(call, sums, reshape(call[1], {}) * spread_along(call[4], 1, sums.dim()));
}

}  // namespace

Family quantization_family() {
    return {
        {"QuantizeLinear", {with_grad, no_grad, no_grad}, quantize},
        {"DequantizeLinear", {with_grad, no_grad, no_grad}, dequantize},
        {"DynamicQuantizeLinear", {with_grad}, quantize_by_range},
        {"MatMulInteger",
         {with_grad, with_grad, no_grad, no_grad},
         [](const Call& c) { return Values{Value(integer_product(c, 0, 2, 1, 3), OnnxType::i32)}; }},
        {"ConvInteger",
         {with_grad, with_grad, no_grad, no_grad},
         [](const Call& c) { return Values{Value(integer_convolution(c, 0, 2, 1, 3), OnnxType::i32)}; }},
        {"QLinearMatMul", {with_grad, no_grad, no_grad, with_grad, no_grad, no_grad, no_grad, no_grad}, scaled_product},
        {"QLinearConv",
         {with_grad, no_grad, no_grad, with_grad, no_grad, no_grad, no_grad, no_grad, no_grad},
         scaled_convolution},
    };
}

}  // namespace spool::detail::onnx_operators
