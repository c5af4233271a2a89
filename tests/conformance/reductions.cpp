// Reductions other than sums, scans and sorting.
#include "cases.hpp"

namespace spool::conformance {
namespace {

Outputs both(const ValuesAndIndices& chosen) { return std::vector{chosen.values, chosen.indices}; }

VarOptions var_options(A a) {
    return {.correction = a.real("correction", a.flag("unbiased", true) ? 1 : 0), .keepdim = a.flag("keepdim")};
}

/// For `any` and `all`, PyTorch takes an empty list to mean no dimension, and only `None` to mean every one.
Tensor quantified(A a, Tensor (*quantifier)(const Tensor&, const Dims&, bool)) {
    if (a.has("dim") && a.dims("dim").empty()) return a.tensor().to(DType::boolean);
    return quantifier(a.tensor(), a.dims("dim"), a.flag("keepdim"));
}

const Family reductions_family({
    {"amax", [](A a) { return amax(a.tensor(), a.dims("dim"), a.flag("keepdim")); }},
    {"amin", [](A a) { return amin(a.tensor(), a.dims("dim"), a.flag("keepdim")); }},
    {"argmax", [](A a) { return argmax(a.tensor(), a.optional<std::int64_t>("dim"), a.flag("keepdim")); }},
    {"argmin", [](A a) { return argmin(a.tensor(), a.optional<std::int64_t>("dim"), a.flag("keepdim")); }},
    {"max",
     [](A a) { return a.has("dim") ? both(max(a.tensor(), a.integer("dim"), a.flag("keepdim"))) : amax(a.tensor()); }},
    {"min",
     [](A a) { return a.has("dim") ? both(min(a.tensor(), a.integer("dim"), a.flag("keepdim"))) : amin(a.tensor()); }},
    {"any", [](A a) { return quantified(a, any); }},
    {"all", [](A a) { return quantified(a, all); }},
    {"var", [](A a) { return var(a.tensor(), a.dims("dim"), var_options(a)); }},
    {"std", [](A a) { return stddev(a.tensor(), a.dims("dim"), var_options(a)); }},
    {"logsumexp", [](A a) { return logsumexp(a.tensor(), a.dims("dim"), a.flag("keepdim")); }},
    {"vector_norm", [](A a) { return vector_norm(a.tensor(), a.real("ord", 2), a.dims("dim"), a.flag("keepdim")); }},
    {"prod", [](A a) { return prod(a.tensor(), a.dims("dim"), a.flag("keepdim")); }},
    {"cumsum", [](A a) { return cumsum(a.tensor(), a.integer("dim")); }},
    {"cumprod", [](A a) { return cumprod(a.tensor(), a.integer("dim")); }},
    {"sort", [](A a) { return both(sort(a.tensor(), a.integer("dim", -1), a.flag("descending"))); }},
    {"argsort", [](A a) { return argsort(a.tensor(), a.integer("dim", -1), a.flag("descending")); }},
    {"topk", [](A a) { return both(topk(a.tensor(), a.integer("k"), a.integer("dim", -1), a.flag("largest", true))); }},
});

}  // namespace
}  // namespace spool::conformance
