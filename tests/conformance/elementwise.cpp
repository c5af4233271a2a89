// Arithmetic, elementary functions and comparisons.
#include "cases.hpp"

namespace spool::conformance {
namespace {

std::optional<Operand> bound(A a, const std::string& name) {
    return a.has(name) ? std::optional(a.operand(name)) : std::nullopt;
}

const Family elementwise_family({
    {"abs", [](A a) { return abs(a.tensor()); }},
    {"acos", [](A a) { return acos(a.tensor()); }},
    {"asin", [](A a) { return asin(a.tensor()); }},
    {"atan", [](A a) { return atan(a.tensor()); }},
    {"asinh", [](A a) { return asinh(a.tensor()); }},
    {"acosh", [](A a) { return acosh(a.tensor()); }},
    {"atanh", [](A a) { return atanh(a.tensor()); }},
    {"ceil", [](A a) { return ceil(a.tensor()); }},
    {"floor", [](A a) { return floor(a.tensor()); }},
    {"round", [](A a) { return round(a.tensor()); }},
    {"cos", [](A a) { return cos(a.tensor()); }},
    {"cosh", [](A a) { return cosh(a.tensor()); }},
    {"sin", [](A a) { return sin(a.tensor()); }},
    {"sinh", [](A a) { return sinh(a.tensor()); }},
    {"tan", [](A a) { return tan(a.tensor()); }},
    {"tanh", [](A a) { return tanh(a.tensor()); }},
    {"exp", [](A a) { return exp(a.tensor()); }},
    {"expm1", [](A a) { return expm1(a.tensor()); }},
    {"log", [](A a) { return log(a.tensor()); }},
    {"log1p", [](A a) { return log1p(a.tensor()); }},
    {"log2", [](A a) { return log2(a.tensor()); }},
    {"neg", [](A a) { return neg(a.tensor()); }},
    {"reciprocal", [](A a) { return reciprocal(a.tensor()); }},
    {"rsqrt", [](A a) { return rsqrt(a.tensor()); }},
    {"sqrt", [](A a) { return sqrt(a.tensor()); }},
    {"square", [](A a) { return square(a.tensor()); }},
    {"sign", [](A a) { return sign(a.tensor()); }},
    {"sigmoid", [](A a) { return sigmoid(a.tensor()); }},
    {"relu", [](A a) { return relu(a.tensor()); }},
    {"isnan", [](A a) { return isnan(a.tensor()); }},
    {"isfinite", [](A a) { return isfinite(a.tensor()); }},
    {"logical_not", [](A a) { return logical_not(a.tensor()); }},
    {"add", [](A a) { return add(a.operand("input"), a.operand("other")); }},
    {"sub", [](A a) { return sub(a.operand("input"), a.operand("other")); }},
    {"mul", [](A a) { return mul(a.operand("input"), a.operand("other")); }},
    {"div", [](A a) { return div(a.operand("input"), a.operand("other")); }},
    {"pow", [](A a) { return pow(a.operand("input"), a.operand("other")); }},
    {"atan2", [](A a) { return atan2(a.operand("input"), a.operand("other")); }},
    {"maximum", [](A a) { return maximum(a.operand("input"), a.operand("other")); }},
    {"minimum", [](A a) { return minimum(a.operand("input"), a.operand("other")); }},
    {"logaddexp", [](A a) { return logaddexp(a.operand("input"), a.operand("other")); }},
    {"remainder", [](A a) { return remainder(a.operand("input"), a.operand("other")); }},
    {"eq", [](A a) { return eq(a.operand("input"), a.operand("other")); }},
    {"ne", [](A a) { return ne(a.operand("input"), a.operand("other")); }},
    {"lt", [](A a) { return lt(a.operand("input"), a.operand("other")); }},
    {"le", [](A a) { return le(a.operand("input"), a.operand("other")); }},
    {"gt", [](A a) { return gt(a.operand("input"), a.operand("other")); }},
    {"ge", [](A a) { return ge(a.operand("input"), a.operand("other")); }},
    {"logical_and", [](A a) { return logical_and(a.operand("input"), a.operand("other")); }},
    {"logical_or", [](A a) { return logical_or(a.operand("input"), a.operand("other")); }},
    {"where", [](A a) { return where(a.tensor("condition"), a.operand("input"), a.operand("other")); }},
    {"clamp", [](A a) { return clamp(a.tensor(), bound(a, "min"), bound(a, "max")); }},
    {"masked_fill", [](A a) { return masked_fill(a.tensor(), a.tensor("mask"), a.operand("value")); }},
});

}  // namespace
}  // namespace spool::conformance
