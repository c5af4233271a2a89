// Constants, generated tensors and casts.
#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {
namespace {

using io::OnnxType;

Value value_attribute(const Call& call) {
    const auto& value = call.node.attribute<io::OnnxTensor>("value");
    holder_of(value.type);
    return {value.values, value.type};
}

Values constant(const Call& call) {
    if (call.has("value_int")) return {scalar(call.integer("value_int"))};
    if (call.has("value_ints")) return {tensor(call.integers("value_ints"))};
    if (call.has("value_float")) return {scalar(call.real("value_float", 0), DType::f32)};
    if (call.has("value_floats"))
        return {tensor(call.node.attribute<std::vector<double>>("value_floats")).to(DType::f32)};
    for (const char* const name : {"sparse_value", "value_string", "value_strings"}) {
        if (call.has(name)) fail<FileError>("the attribute ", name, " is not supported");
    }
    return {value_attribute(call)};
}

Values constant_of_shape(const Call& call) {
    const Value value = call.has("value") ? value_attribute(call) : scalar(0.F);
    const Dims shape = call.integers_in(0);
    static_cast<void>(shape.numel());  // Refuses -1, which `broadcast_to` would accept.
    return {Value(contiguous(broadcast_to(reshape(value.tensor, {}), shape)), value.type)};
}

Values eye_like(const Call& call) {
    if (call[0].dim() != 2) fail<ShapeError>("needs a matrix, not ", call[0].shape());
    const OnnxType type = call.type("dtype", call.type(0));
    const DType dtype = call.has("dtype") ? holder_of(type) : call[0].dtype();
    const std::int64_t offset = call.integer("k", 0);
    return {Value(tril(triu(ones(call[0].shape(), dtype), offset), offset), type)};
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

OnnxType cast_target(const Call& call) {
    if (call.opset >= 6) return numbered_type(call.integer("to"));
    if (!call.has("to")) fail<FileError>("the attribute to is missing");
    return call.choice<OnnxType>("to", {"UNDEFINED", "FLOAT", "UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64",
                                        "STRING", "BOOL", "FLOAT16", "DOUBLE", "UINT32", "UINT64"});
}

Values cast_like(const Call& call) {
    // After `to(DType::f64)`, the tensor says more than the file.
    const bool is_widened = call[1].dtype() == DType::f64;
    return {converted(call.take(0), is_widened ? OnnxType::f64 : call.type(1))};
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
        {"Constant", {}, constant},
        {"ConstantOfShape", {no_grad}, constant_of_shape},
        {"EyeLike", {no_grad}, eye_like},
        {"Range", {no_grad, no_grad, no_grad}, range},
        {"Shape", {no_grad}, shape_of, {own_type}},
        {"Size", {no_grad}, [](const Call& c) { return scalar(c[0].numel()); }, {own_type}},
        {"Identity", {with_grad}, [](const Call& c) { return c.take_values(0, 1); }},
        {"Cast", {with_grad}, [](const Call& c) { return Values{converted(c.take(0), cast_target(c))}; }},
        {"CastLike", {with_grad, no_grad}, cast_like},
    };
}

}  // namespace spool::detail::onnx_operators
