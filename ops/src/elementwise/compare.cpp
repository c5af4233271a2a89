#include <algorithm>
#include <cmath>
#include <functional>
#include <spool/basic_ops.hpp>
#include <spool/detail/layout.hpp>
#include <spool/detail/map.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/promote.hpp>
#include <spool/ops/compare.hpp>

namespace spool {

using namespace detail;

namespace {

template <class Predicate>
Tensor compare(const Rules& rules, OpName name, Operand&& a, Operand&& b, Predicate predicate,
               const auto&... attributes) {
    const NoGrad no_grad;
    const auto [x, y] = promote(name, std::move(a), std::move(b));
    return Op(name, x, y, attributes..., rules).result(map_any(predicate, x, y));
}

template <class Predicate>
Tensor combine(const Rules& rules, OpName name, Operand&& a, Operand&& b, Predicate predicate) {
    const auto [x, y] = promote(name, as_tensor(std::move(a), DType::boolean), as_tensor(std::move(b), DType::boolean));
    return Op(name, x, y, rules).result(map_same<bool>(predicate, x, y));
}

template <class Predicate>
Tensor classify(const Rules& rules, OpName name, const Tensor& x, Predicate predicate) {
    return Op(name, x, rules).result(map_floats(predicate, as_floating(x.detach())));
}

bool all_true(const Tensor& flags) { return std::ranges::all_of(flags.data<bool>(), std::identity()); }

}  // namespace

Tensor eq(Operand a, Operand b) {
    return compare(elementwise_op<eq>, "eq", std::move(a), std::move(b), std::equal_to());
}
Tensor ne(Operand a, Operand b) {
    return compare(elementwise_op<ne>, "ne", std::move(a), std::move(b), std::not_equal_to());
}
Tensor lt(Operand a, Operand b) { return compare(elementwise_op<lt>, "lt", std::move(a), std::move(b), std::less()); }
Tensor le(Operand a, Operand b) {
    return compare(elementwise_op<le>, "le", std::move(a), std::move(b), std::less_equal());
}
Tensor gt(Operand a, Operand b) {
    return compare(elementwise_op<gt>, "gt", std::move(a), std::move(b), std::greater());
}
Tensor ge(Operand a, Operand b) {
    return compare(elementwise_op<ge>, "ge", std::move(a), std::move(b), std::greater_equal());
}

Tensor isnan(const Tensor& x) {
    return classify(elementwise_op<isnan>, "isnan", x, [](auto v) { return std::isnan(v); });
}
Tensor isinf(const Tensor& x) {
    return classify(elementwise_op<isinf>, "isinf", x, [](auto v) { return std::isinf(v); });
}
Tensor isfinite(const Tensor& x) {
    return classify(elementwise_op<isfinite>, "isfinite", x, [](auto v) { return std::isfinite(v); });
}

Tensor logical_and(Operand a, Operand b) {
    return combine(elementwise_op<logical_and>, "logical_and", std::move(a), std::move(b), std::logical_and());
}
Tensor logical_or(Operand a, Operand b) {
    return combine(elementwise_op<logical_or>, "logical_or", std::move(a), std::move(b), std::logical_or());
}
Tensor logical_xor(Operand a, Operand b) {
    return combine(elementwise_op<logical_xor>, "logical_xor", std::move(a), std::move(b), std::not_equal_to());
}
Tensor logical_not(const Tensor& x) {
    return Op("logical_not", x, elementwise_op<logical_not>).result(map_any(std::logical_not(), widen(x)));
}

Tensor where(const Tensor& condition, Operand a, Operand b) {
    auto [x, y] = promote("where", std::move(a), std::move(b));
    Op op("where", condition, x, y, elementwise_op<where>);
    if (condition.dtype() != DType::boolean) op.fail<Error>("the condition must be boolean, not ", condition.dtype());
    broadcast_shapes("where", condition.shape(), broadcast_shapes("where", x.shape(), y.shape()));
    Tensor value = visit(x.dtype(), [&, &x = x, &y = y]<class T>(T) {
        // Read as a byte, the condition lets the loop vectorize.
        const auto pick = [](std::uint8_t chosen, T p, T q) { return chosen != 0 ? p : q; };
        return map_as<T, std::uint8_t, T, T>(pick, {condition, reuse(x), reuse(y)});
    });
    return record(op, std::move(value), wrt(x, [condition](Tensor g) { return where(condition, std::move(g), 0); }),
                  wrt(y, [condition](Tensor g) { return where(condition, 0, std::move(g)); }));
}

Tensor masked_fill(Tensor x, const Tensor& mask, Operand value) {
    if (is_bf16(x)) x = widen(x);
    Tensor filling = as_tensor(std::move(value), x.dtype());
    Op op("masked_fill", x, mask, filling);
    if (mask.dtype() != DType::boolean) op.fail<Error>("the mask must be boolean, not ", mask.dtype());
    if (filling.dim() != 0) op.fail("the value must be a number or have rank 0, not ", filling.shape());
    broadcast_shapes("masked_fill", x.shape(), mask.shape());
    return op.result(where(mask, std::move(filling), std::move(x)));
}

bool equal(const Tensor& a, const Tensor& b) { return a.shape() == b.shape() && all_true(eq(a, b)); }

Tensor isclose(Operand a, Operand b, const AllcloseOptions& options) {
    if (!(options.rtol >= 0 && options.atol >= 0)) {
        fail("isclose: tolerances cannot be negative: rtol ", options.rtol, " and atol ", options.atol);
    }
    const auto is_close = [options](auto first, auto second) {
        const auto p = static_cast<double>(first);
        const auto q = static_cast<double>(second);
        if (std::isfinite(p) && std::isfinite(q)) return std::abs(p - q) <= options.atol + options.rtol * std::abs(q);
        return p == q || (options.equal_nan && std::isnan(p) && std::isnan(q));
    };
    constexpr auto again = [](Call c) { return isclose(c[0], c[1], {c["rtol"], c["atol"], c["equal_nan"]}); };
    return compare(elementwise_op<again>, "isclose", std::move(a), std::move(b), is_close,
                   attribute("rtol", options.rtol), attribute("atol", options.atol),
                   attribute("equal_nan", options.equal_nan));
}

bool allclose(Operand a, Operand b, const AllcloseOptions& options) {
    return all_true(isclose(std::move(a), std::move(b), options));
}

}  // namespace spool
