#include <cmath>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/piecewise.hpp>

#include "elementwise/kernels/formulas.hpp"

namespace spool {

using namespace detail;

namespace {

/// A step function, which leaves integers as they are.
Tensor stepped(const Definition& definition, FormulaName name, Tensor x) {
    if (is_bf16(x)) x = widen(x);
    if (is_floating(x.dtype())) return unary(definition, name, std::move(x));
    return Op(definition, x).result(x);
}

Tensor choose(const Definition& definition, Operand&& a, Operand&& b, bool greatest) {
    auto [x, y] = promote(definition.name, std::move(a), std::move(b));
    Op op(definition, x, y);
    if (is_floating(x.dtype())) return pointwise(op, greatest ? Formulas::maximum() : Formulas::minimum(), {&x, &y});
    const auto pick = [greatest](std::int64_t p, std::int64_t q) { return (p > q) == greatest ? p : q; };
    return op.result(map_same<std::int64_t>(pick, x.to(DType::i64), y.to(DType::i64)).to(x.dtype()));
}

/// A bound that a formula can hold as a constant.
std::optional<double> constant_bound(const std::optional<Operand>& bound) {
    if (!bound || !OperandAccess::is_number(*bound)) return std::nullopt;
    const auto number = OperandAccess::number(*bound).as<double>();
    return std::isnan(number) ? std::nullopt : std::optional(number);
}

Tensor clamp_again(Tensor x, std::optional<double> min, std::optional<double> max) {
    return clamp(std::move(x), min, max);
}

}  // namespace

const Definition detail::abs_op = elementwise_op<abs>("abs");
const Definition detail::clamp_op = elementwise_op<clamp_again>("clamp");
const Definition detail::relu_op = elementwise_op<relu>("relu");
const Definition detail::sign_op = elementwise_op<sign>("sign");
const Definition detail::floor_op = elementwise_op<floor>("floor");
const Definition detail::ceil_op = elementwise_op<ceil>("ceil");
const Definition detail::trunc_op = elementwise_op<trunc>("trunc");
const Definition detail::round_op = elementwise_op<round>("round");
const Definition detail::maximum_op = elementwise_op<maximum>("maximum");
const Definition detail::minimum_op = elementwise_op<minimum>("minimum");
const Definition detail::clamp_min_op = elementwise_op<maximum>("clamp_min");
const Definition detail::clamp_max_op = elementwise_op<minimum>("clamp_max");

Tensor abs(Tensor x) {
    if (is_bf16(x)) x = widen(x);
    if (!is_floating(x.dtype())) return Op(abs_op, x).result(x.dtype() == DType::i64 ? maximum(x, -x) : x);
    return unary(abs_op, &Formulas::abs, std::move(x));
}

Tensor sign(Tensor x) {
    if (x.dtype() == DType::i64 || x.dtype() == DType::u8)
        return Op(sign_op, x).result(sign(x.to(DType::f32)).to(x.dtype()));
    return stepped(sign_op, &Formulas::sign, std::move(x));
}

Tensor floor(Tensor x) { return stepped(floor_op, &Formulas::floor, std::move(x)); }
Tensor ceil(Tensor x) { return stepped(ceil_op, &Formulas::ceil, std::move(x)); }
Tensor trunc(Tensor x) { return stepped(trunc_op, &Formulas::trunc, std::move(x)); }
Tensor round(Tensor x) { return stepped(round_op, &Formulas::round, std::move(x)); }

Tensor maximum(Operand a, Operand b) { return choose(maximum_op, std::move(a), std::move(b), true); }
Tensor minimum(Operand a, Operand b) { return choose(minimum_op, std::move(a), std::move(b), false); }

Tensor clamp(Tensor x, std::optional<Operand> min, std::optional<Operand> max) {
    if (!min && !max) fail("clamp: needs at least one of min and max");
    const std::optional<double> low = constant_bound(min);
    const std::optional<double> high = constant_bound(max);
    if (is_floating(x.dtype()) && (low || !min) && (high || !max)) {
        const Constants bounds{.a = low.value_or(no_bound), .b = high.value_or(no_bound)};
        return unary(clamp_op, &Formulas::clamp, std::move(x), bounds, attribute("min", low), attribute("max", high));
    }
    if (min && max) return clamp(clamp(std::move(x), std::move(min)), std::nullopt, std::move(max));
    return min ? choose(clamp_min_op, std::move(x), std::move(*min), true)
               : choose(clamp_max_op, std::move(x), std::move(*max), false);
}

Tensor relu(Tensor x) {
    if (!is_floating(x.dtype())) return clamp(std::move(x), 0);
    return unary(relu_op, &Formulas::relu, std::move(x));
}

Tensor detail::relu_backward(Tensor g, Tensor y) {
    static constexpr Definition definition = elementwise_op<relu_backward>("relu_backward");
    return binary(definition, &Formulas::relu_backward, std::move(g), std::move(y));
}

}  // namespace spool
