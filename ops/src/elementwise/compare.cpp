#include <functional>
#include <spool/detail/map.hpp>

#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

template <class Predicate>
Tensor compare(const Definition& definition, Operand&& a, Operand&& b, Predicate predicate, const auto&... attributes) {
    const NoGrad no_grad;
    const auto [x, y] = promote(definition.name, std::move(a), std::move(b));
    return Op(definition, x, y, attributes...).result(map_any(predicate, x, y));
}

template <class Predicate>
Tensor combine(const Definition& definition, Operand&& a, Operand&& b, Predicate predicate) {
    const auto [x, y] =
        promote(definition.name, as_tensor(std::move(a), DType::boolean), as_tensor(std::move(b), DType::boolean));
    return Op(definition, x, y).result(map_same<bool>(predicate, x, y));
}

template <class Predicate>
Tensor classify(const Definition& definition, const Tensor& x, Predicate predicate) {
    return Op(definition, x).result(map_floats(predicate, as_floating(x.detach())));
}

bool all_true(const Tensor& flags) { return std::ranges::all_of(flags.data<bool>(), std::identity()); }

const Tensor& mask_for(const char* symbol, const Tensor& x) {
    if (x.dtype() != DType::boolean) detail::fail("operator", symbol, ": needs boolean masks, not ", x.dtype());
    return x;
}

}  // namespace

const Definition detail::eq_op = elementwise_op<eq>("eq");
const Definition detail::ne_op = elementwise_op<ne>("ne");
const Definition detail::lt_op = elementwise_op<lt>("lt");
const Definition detail::le_op = elementwise_op<le>("le");
const Definition detail::gt_op = elementwise_op<gt>("gt");
const Definition detail::ge_op = elementwise_op<ge>("ge");
const Definition detail::isnan_op = elementwise_op<isnan>("isnan");
const Definition detail::isinf_op = elementwise_op<isinf>("isinf");
const Definition detail::isfinite_op = elementwise_op<isfinite>("isfinite");
const Definition detail::logical_and_op = elementwise_op<logical_and>("logical_and");
const Definition detail::logical_or_op = elementwise_op<logical_or>("logical_or");
const Definition detail::logical_xor_op = elementwise_op<logical_xor>("logical_xor");
const Definition detail::logical_not_op = elementwise_op<logical_not>("logical_not");
const Definition detail::where_op = elementwise_op<where>("where");

Tensor eq(Operand a, Operand b) { return compare(eq_op, std::move(a), std::move(b), std::equal_to()); }
Tensor ne(Operand a, Operand b) { return compare(ne_op, std::move(a), std::move(b), std::not_equal_to()); }
Tensor lt(Operand a, Operand b) { return compare(lt_op, std::move(a), std::move(b), std::less()); }
Tensor le(Operand a, Operand b) { return compare(le_op, std::move(a), std::move(b), std::less_equal()); }
Tensor gt(Operand a, Operand b) { return compare(gt_op, std::move(a), std::move(b), std::greater()); }
Tensor ge(Operand a, Operand b) { return compare(ge_op, std::move(a), std::move(b), std::greater_equal()); }

Tensor isnan(const Tensor& x) {
    return classify(isnan_op, x, [](auto v) { return std::isnan(v); });
}
Tensor isinf(const Tensor& x) {
    return classify(isinf_op, x, [](auto v) { return std::isinf(v); });
}
Tensor isfinite(const Tensor& x) {
    return classify(isfinite_op, x, [](auto v) { return std::isfinite(v); });
}

Tensor logical_and(Operand a, Operand b) {
    return combine(logical_and_op, std::move(a), std::move(b), std::bit_and<bool>());
}
Tensor logical_or(Operand a, Operand b) {
    return combine(logical_or_op, std::move(a), std::move(b), std::bit_or<bool>());
}
Tensor logical_xor(Operand a, Operand b) {
    return combine(logical_xor_op, std::move(a), std::move(b), std::not_equal_to());
}
Tensor logical_not(const Tensor& x) { return Op(logical_not_op, x).result(map_any(std::logical_not(), widen(x))); }

Tensor where(const Tensor& condition, Operand a, Operand b) {
    auto [x, y] = promote("where", std::move(a), std::move(b));
    Op op(where_op, condition, x, y);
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

Tensor nan_to_num(const Tensor& x, double nan, std::optional<double> posinf, std::optional<double> neginf) {
    if (is_bf16(x)) return nan_to_num(widen(x), nan, posinf, neginf);
    Op op("nan_to_num", x);
    if (!is_floating(x.dtype())) return op.result(x);
    const double most = largest_finite(x.dtype());
    Tensor y = where(x == HUGE_VAL, posinf.value_or(most), where(x == -HUGE_VAL, neginf.value_or(-most), x));
    return op.result(where(isnan(x), nan, std::move(y)));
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
    static constexpr Definition definition =
        elementwise_op<[](Call c) { return isclose(c[0], c[1], {c["rtol"], c["atol"], c["equal_nan"]}); }>("isclose");
    return compare(definition, std::move(a), std::move(b), is_close, attribute("rtol", options.rtol),
                   attribute("atol", options.atol), attribute("equal_nan", options.equal_nan));
}

bool allclose(Operand a, Operand b, const AllcloseOptions& options) {
    return all_true(isclose(std::move(a), std::move(b), options));
}

Tensor operator&(const Tensor& a, const Tensor& b) { return logical_and(mask_for("&", a), mask_for("&", b)); }
Tensor operator|(const Tensor& a, const Tensor& b) { return logical_or(mask_for("|", a), mask_for("|", b)); }
Tensor operator^(const Tensor& a, const Tensor& b) { return logical_xor(mask_for("^", a), mask_for("^", b)); }
Tensor operator~(const Tensor& x) { return logical_not(mask_for("~", x)); }

}  // namespace spool
