// Operators on the bits of integers.
#include <spool/detail/layout.hpp>
#include <spool/detail/map.hpp>
#include <spool/detail/op.hpp>

#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {
namespace {

using BitFunction = std::uint64_t (*)(std::uint64_t, std::uint64_t);

Tensor map_bits(const Tensor& a, const Tensor& b, BitFunction function) {
    static constexpr Definition definition =
        elementwise_op<[](detail::Call c) { return map_bits(c[0], c[1], c.state<BitFunction>()); }>("bits");
    return Op(definition, a, b, with_state(function))
        .result(map_as<std::int64_t, std::int64_t, std::int64_t>(function, {a, b}));
}

template <class Function>
Tensor combine_bits(const Call& call, OpName name, Function /*stateless*/) {
    const BitFunction function = [](std::uint64_t a, std::uint64_t b) -> std::uint64_t { return Function()(a, b); };
    Op op(name, call[0], call[1]);
    if (is_floating(call[0].dtype()) || is_floating(call[1].dtype())) op.fail<Error>("needs integers");
    broadcast_shapes(op.name(), call[0].shape(), call[1].shape());
    return op.result(map_bits(call[0].to(DType::i64), call[1].to(DType::i64), function).to(call[0].dtype()));
}

Tensor shift_bits(const Call& call) {
    if (!call.has("direction")) fail<FileError>("the attribute direction is missing");
    if (call.choice<bool>("direction", {"LEFT", "RIGHT"}))
        return combine_bits(call, "shift_right", [](auto a, auto b) { return b < 64 ? a >> b : 0; });
    return combine_bits(call, "shift_left", [](auto a, auto b) { return b < 64 ? a << b : 0; });
}

Tensor invert_bits(const Call& call) {
    if (is_floating(call[0].dtype())) fail("needs integers");
    return (-1 - call[0].to(DType::i64)).to(call[0].dtype());
}

}  // namespace

Family bit_family() {
    return {
        {"BitwiseAnd", {no_grad, no_grad}, [](const Call& c) { return combine_bits(c, "and_bits", std::bit_and()); }},
        {"BitwiseOr", {no_grad, no_grad}, [](const Call& c) { return combine_bits(c, "or_bits", std::bit_or()); }},
        {"BitwiseXor", {no_grad, no_grad}, [](const Call& c) { return combine_bits(c, "xor_bits", std::bit_xor()); }},
        {"BitwiseNot", {no_grad}, invert_bits},
        {"BitShift", {no_grad, no_grad}, shift_bits},
    };
}

}  // namespace spool::detail::onnx_operators
