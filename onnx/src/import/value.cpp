#include "import/value.hpp"

#include <bit>
#include <cmath>
#include <limits>
#include <spool/detail/map.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/promote.hpp>
#include <spool/ops/arithmetic.hpp>

namespace spool::detail::onnx_operators {
namespace {

using io::OnnxType;

bool is_half(OnnxType type) { return type == OnnxType::f16 || type == OnnxType::bf16; }

/// The nearest values of f16 or bf16, in `f32`.
Tensor round_to_half(const Tensor& x, OnnxType type) {
    Op op(round_to_half_op, x, attribute("type", type));
    const std::uint64_t fraction_bits = type == OnnxType::f16 ? 10 : 7;
    const std::uint64_t max_exponent = type == OnnxType::f16 ? 15 : 127;
    const double overflow = std::ldexp(2.0, static_cast<int>(max_exponent));
    const auto nearest = [=](double value) {
        const double size = std::abs(value);
        const std::uint64_t exponent =
            std::clamp(std::bit_cast<std::uint64_t>(size) >> 52, 1024 - max_exponent, 1024 + max_exponent);
        // The last digit of this number is that of the result, so adding it rounds.
        const auto large = std::bit_cast<double>((exponent + 52 - fraction_bits) << 52);
        const double rounded = size + large - large;
        return std::copysign(rounded >= overflow ? std::numeric_limits<double>::infinity() : rounded, value);
    };
    Tensor result = x.dtype() == DType::f32 ? map_as<float, float>(nearest, {x}) : map_as<float, double>(nearest, {x});
    return record(op, std::move(result), wrt(x, [](Tensor g) { return g; }));
}

}  // namespace

const Definition round_to_half_op = elementwise_op<round_to_half>("round_to_half");

Sequence Sequence::inserted(std::size_t place, Tensor item) const {
    Sequence longer = place == store_->size() ? *this : Sequence({items().begin(), items().end()});
    longer.store_->insert(longer.store_->begin() + static_cast<std::ptrdiff_t>(place), std::move(item));
    ++longer.size_;
    return longer;
}

Sequence Sequence::erased(std::size_t place) const {
    const bool is_last = place + 1 == size_;
    Sequence shorter = is_last ? *this : Sequence({items().begin(), items().end()});
    if (!is_last) shorter.store_->erase(shorter.store_->begin() + static_cast<std::ptrdiff_t>(place));
    --shorter.size_;
    return shorter;
}

Tensor Value::plain() && {
    if (sequence) fail<FileError>("there is a sequence in the place of a tensor");
    const bool is_quantized = tensor.defined() && is_floating(tensor.dtype()) && range_of(type);
    return is_quantized ? tensor.to(holder_of(type)) : std::move(tensor);
}

OnnxType numbered_type(std::int64_t number) {
    if (number < 0 || number > std::numeric_limits<std::int32_t>::max()) fail<FileError>("there is no type ", number);
    holder_of(static_cast<OnnxType>(number));
    return static_cast<OnnxType>(number);
}

DType holder_of(OnnxType type) {
    const auto dtype = io::tensor_type(type);
    if (!dtype) fail<FileError>("no tensor holds the type ", type);
    return *dtype;
}

std::optional<IntegerRange> range_of(OnnxType type) {
    static constexpr std::pair<OnnxType, IntegerRange> ranges[]{
        {OnnxType::u8, {0, UINT8_MAX}},   {OnnxType::i8, {INT8_MIN, INT8_MAX}},
        {OnnxType::u16, {0, UINT16_MAX}}, {OnnxType::i16, {INT16_MIN, INT16_MAX}},
        {OnnxType::u32, {0, UINT32_MAX}}, {OnnxType::i32, {INT32_MIN, INT32_MAX}}};
    for (const auto& [integer, range] : ranges) {
        if (integer == type) return range;
    }
    return std::nullopt;
}

Value converted(Tensor x, OnnxType type) {
    if (is_half(type)) return {round_to_half(is_floating(x.dtype()) ? x : x.to(DType::f64), type), type};
    const auto range = range_of(type);
    if (!range || type == OnnxType::u8 || x.dtype() == DType::boolean)
        return {as_type(std::move(x), holder_of(type)), type};
    const auto [least, greatest] = *range;
    return {remainder(as_type(std::move(x), DType::i64) - least, greatest - least + 1) + least, type};
}

Value computed_as(Tensor x, OnnxType type) {
    const bool is_narrow = is_half(type) || range_of(type);
    return is_narrow && x.defined() && x.dtype() == holder_of(type) ? converted(std::move(x), type)
                                                                    : Value(std::move(x));
}

Value moved_as(Tensor x, OnnxType type) {
    const bool keeps_type = x.defined() && (range_of(type) || (is_half(type) && x.dtype() == DType::f32));
    return keeps_type ? Value(std::move(x), type) : Value(std::move(x));
}

}  // namespace spool::detail::onnx_operators
