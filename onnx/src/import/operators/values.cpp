// Constants, generated tensors and casts.
#include <algorithm>
#include <cmath>
#include <limits>
#include <spool/detail/fail.hpp>
#include <spool/ops.hpp>

#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {
namespace {

using io::OnnxType;

OnnxType numbered_type(std::int64_t number) {
    if (number < 0 || number > std::numeric_limits<std::int32_t>::max()) fail<FileError>("there is no type ", number);
    return static_cast<OnnxType>(number);
}

DType holder_of(OnnxType type) {
    const auto dtype = io::tensor_type(type);
    if (!dtype) fail<FileError>("no tensor holds the type ", type);
    return *dtype;
}

const Tensor& value_attribute(const Call& call) {
    const auto& value = call.node.attribute<io::OnnxTensor>("value");
    holder_of(value.type);
    return value.values;
}

Tensor constant(const Call& call) {
    if (call.has("value_int")) return scalar(call.integer("value_int"));
    if (call.has("value_ints")) return tensor(call.integers("value_ints"));
    if (call.has("value_float")) return scalar(call.real("value_float", 0), DType::f32);
    if (call.has("value_floats"))
        return tensor(call.node.attribute<std::vector<double>>("value_floats")).to(DType::f32);
    for (const char* const name : {"sparse_value", "value_string", "value_strings"}) {
        if (call.has(name)) fail<FileError>("the attribute ", name, " is not supported");
    }
    return value_attribute(call);
}

Tensor constant_of_shape(const Call& call) {
    const Tensor value = call.has("value") ? reshape(value_attribute(call), {}) : scalar(0.F);
    const Dims shape = call.integers_in(0);
    static_cast<void>(shape.numel());  // Refuses -1, which `broadcast_to` would accept.
    return contiguous(broadcast_to(value, shape));
}

Tensor eye_like(const Call& call) {
    if (call[0].dim() != 2) fail<ShapeError>("needs a matrix, not ", call[0].shape());
    const DType dtype = call.has("dtype") ? holder_of(numbered_type(call.integer("dtype"))) : call[0].dtype();
    const std::int64_t offset = call.integer("k", 0);
    return tril(triu(ones(call[0].shape(), dtype), offset), offset);
}

Tensor range(const Call& call) {
    const Scalar start = call.number_in(0);
    const Scalar limit = call.number_in(1);
    const Scalar delta = call.number_in(2);
    if (delta.as<double>() == 0) fail("the step is 0");
    const DType dtype = wider(call[0].dtype(), call[1].dtype(), call[2].dtype());
    const bool leads_away = (limit.as<long double>() - start.as<long double>()) * delta.as<long double>() < 0;
    return leads_away ? zeros({0}, dtype) : arange(start, limit, delta, dtype);
}

/// Keeps the low `bits` of each integer.
Tensor wrapped_integers(const Tensor& x, int bits, bool is_signed) {
    if (x.dtype() == DType::boolean) return x.to(DType::i64);
    const std::int64_t period = std::int64_t{1} << bits;
    const std::int64_t least = is_signed ? -period / 2 : 0;
    return remainder(x.to(DType::i64) - least, period) + least;
}

/// The nearest values of a binary format with so many bits after the point. As in any cast, the derivative is 1.
Tensor rounded_floats(const Tensor& x, int fraction_bits, int max_exponent) {
    const Tensor wide = x.to(DType::f64);
    const Tensor values = wide.detach();
    const Tensor spacing = pow(2, clamp(floor(log2(abs(values))), 1 - max_exponent, max_exponent) - fraction_bits);
    const Tensor nearest = round(values / spacing) * spacing;
    const Tensor overflows = abs(nearest) >= std::ldexp(2.0, max_exponent);
    return where(overflows, values * std::numeric_limits<double>::infinity(), wide + (nearest - values)).to(DType::f32);
}

OnnxType cast_target(const Call& call) {
    if (call.opset >= 6) return numbered_type(call.integer("to"));
    if (!call.has("to")) fail<FileError>("the attribute to is missing");
    return call.choice<OnnxType>("to", {"UNDEFINED", "FLOAT", "UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64",
                                        "STRING", "BOOL", "FLOAT16", "DOUBLE", "UINT32", "UINT64"});
}

/// A narrow type lives in a wider tensor, whose values are then only those that the type has.
Tensor cast_to(const Tensor& x, OnnxType type) {
    switch (type) {
        case OnnxType::i8:
        case OnnxType::i16:
        case OnnxType::i32:
            return wrapped_integers(x, type == OnnxType::i8 ? 8 : type == OnnxType::i16 ? 16 : 32, true);
        case OnnxType::u16:
        case OnnxType::u32:
            return wrapped_integers(x, type == OnnxType::u16 ? 16 : 32, false);
        case OnnxType::f16:
            return rounded_floats(x, 10, 15);
        case OnnxType::bf16:
            return rounded_floats(x, 7, 127);
        default:
            return x.to(holder_of(type));
    }
}

Tensor shape_of(const Call& call) {
    const std::int64_t rank = call[0].dim();
    const auto clipped = [&](std::int64_t axis) {
        return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
    };
    return tensor(sizes_of(call[0], clipped(call.integer("start", 0)), clipped(call.integer("end", rank))));
}

}  // namespace

Family value_family() {
    return {
        {"Constant", "", constant},
        {"ConstantOfShape", "-", constant_of_shape},
        {"EyeLike", "-", eye_like},
        {"Range", "---", range},
        {"Shape", "-", shape_of},
        {"Size", "-", [](const Call& c) { return scalar(c[0].numel()); }},
        {"Identity", "d", [](const Call& c) { return c[0]; }},
        {"Cast", "d", [](const Call& c) { return cast_to(c[0], cast_target(c)); }},
        {"CastLike", "d-", [](const Call& c) { return c[0].to(c[1].dtype()); }},
    };
}

}  // namespace spool::detail::onnx_operators
