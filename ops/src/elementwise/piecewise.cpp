#include <cmath>
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/piecewise.hpp>

#include "elementwise/kernels/elementwise.hpp"
#include "elementwise/unary.hpp"

namespace spool {

using namespace detail;

namespace {

/// A step function, whose derivative is zero wherever it has one.
template <class Function>
Tensor stepped(OpName name, Tensor x, Function function) {
    Op op(name, x);
    if (!is_floating(x.dtype())) return op.result(std::move(x));
    Tensor value = map_floats(function, reuse(x));
    return record(op, std::move(value), wrt(x, [](const Tensor& g) { return zeros_like(g); }));
}

/// The greater operand by `beats`. `tie_share` is the part of the gradient that `a` gets at a tie.
template <class Beats>
Tensor choose(OpName name, Operand&& a, Operand&& b, Beats beats, double tie_share) {
    auto [x, y] = promote(name, std::move(a), std::move(b));
    Op op(name, x, y);
    // NOLINTNEXTLINE(misc-redundant-expression): a test for NaN that suits integers too.
    Tensor value = map_any([beats]<class T>(T p, T q) -> T { return p != p || beats(p, q) ? p : q; }, x, y);
    const auto share = [beats](const Tensor& own, const Tensor& other, double at_tie) {
        return [beats, at_tie, own = own.detach(), other = other.detach()](const Tensor& g) {
            const auto weight = [=]<class T>(T p, T q) {
                return p == q ? static_cast<T>(at_tie) : T{beats(q, p) ? 0.F : 1.F};
            };
            const Tensor weights = map_floats(weight, own, other);
            return where(weights == 0, 0, g) * weights;
        };
    };
    return record(op, std::move(value), wrt(x, share(x, y, tie_share)), wrt(y, share(y, x, 1 - tie_share)));
}

/// `g` where `y` is positive. It is linear in `g` and flat in `y`, so it is its own derivative.
Tensor relu_backward(Tensor g, const Tensor& y) {
    Op op("relu_backward", g, y);
    Tensor value = map(elementwise_kernels().relu_backward, y.dtype(), {reuse(g), y});
    return record(op, std::move(value), wrt(g, [y = y.detach()](Tensor h) { return relu_backward(std::move(h), y); }),
                  wrt(y, [](const Tensor& h) { return zeros_like(h); }));
}

}  // namespace

Tensor abs(Tensor x) {
    if (!is_floating(x.dtype())) return Op("abs", x).result(x.dtype() == DType::i64 ? maximum(x, -x) : x);
    return unary_by_input(
        "abs", std::move(x), [](auto v) { return std::abs(v); },
        [](Tensor g, const Tensor& v) { return std::move(g) * sign(v); });
}

Tensor sign(Tensor x) {
    if (x.dtype() == DType::i64 || x.dtype() == DType::u8)
        return Op("sign", x).result(sign(x.to(DType::f32)).to(x.dtype()));
    return stepped("sign", std::move(x), [](auto v) { return int{v > 0} - int{v < 0}; });
}

Tensor floor(Tensor x) {
    return stepped("floor", std::move(x), [](auto v) { return std::floor(v); });
}
Tensor ceil(Tensor x) {
    return stepped("ceil", std::move(x), [](auto v) { return std::ceil(v); });
}
Tensor trunc(Tensor x) {
    return stepped("trunc", std::move(x), [](auto v) { return std::trunc(v); });
}
Tensor round(Tensor x) {
    return stepped("round", std::move(x), [](auto v) { return std::nearbyint(v); });
}

Tensor maximum(Operand a, Operand b) { return choose("maximum", std::move(a), std::move(b), std::greater(), 0.5); }
Tensor minimum(Operand a, Operand b) { return choose("minimum", std::move(a), std::move(b), std::less(), 0.5); }

Tensor clamp(Tensor x, std::optional<Operand> min, std::optional<Operand> max) {
    if (!min && !max) fail("clamp: needs at least one of min and max");
    const auto tie_share = [](const Operand& bound) { return OperandAccess::is_number(bound) ? 0 : 0.5; };
    if (min) x = choose("clamp_min", std::move(x), Operand(*min), std::greater(), tie_share(*min));
    if (max) x = choose("clamp_max", std::move(x), Operand(*max), std::less(), tie_share(*max));
    return x;
}

Tensor relu(Tensor x) {
    if (!is_floating(x.dtype())) return clamp(std::move(x), 0);
    return unary_by_output("relu", std::move(x), elementwise_kernels().relu, relu_backward);
}

}  // namespace spool
