// Views, slices, sums and matrix products.
#include "cases.hpp"

namespace spool::conformance {
namespace {

const Family views_family({
    {"sum", [](A a) { return sum(a.tensor(), a.dims("dim"), a.flag("keepdim")); }},
    {"mean", [](A a) { return mean(a.tensor(), a.dims("dim"), a.flag("keepdim")); }},
    {"unsqueeze", [](A a) { return unsqueeze(a.tensor(), a.integer("dim")); }},
    {"squeeze", [](A a) { return a.has("dim") ? squeeze(a.tensor(), a.dims("dim")) : squeeze(a.tensor()); }},
    {"cat", [](A a) { return cat(a.tensors("input"), a.integer("dim", 0)); }},
    {"stack", [](A a) { return stack(a.tensors("input"), a.integer("dim", 0)); }},
    {"unbind", [](A a) { return unbind(a.tensor(), a.integer("dim", 0)); }},
    {"reshape", [](A a) { return reshape(a.tensor(), a.dims("shape")); }},
    {"broadcast_to", [](A a) { return broadcast_to(a.tensor(), a.dims("shape")); }},
    {"flatten", [](A a) { return flatten(a.tensor(), a.integer("start_dim", 0), a.integer("end_dim", -1)); }},
    {"permute", [](A a) { return permute(a.tensor(), a.dims("dims")); }},
    {"transpose", [](A a) { return transpose(a.tensor(), a.integer("dim0"), a.integer("dim1")); }},
    {"narrow", [](A a) { return narrow(a.tensor(), a.integer("dim"), a.integer("start"), a.integer("length")); }},
    {"select", [](A a) { return select(a.tensor(), a.integer("dim"), a.integer("index")); }},
    {"slice",
     [](A a) {
         return slice(a.tensor(), a.integer("dim", 0), a.optional<std::int64_t>("start"),
                      a.optional<std::int64_t>("end"), a.integer("step", 1));
     }},
    {"split",
     [](A a) {
         return a.value("sizes").list ? split(a.tensor(), a.dims("sizes"), a.integer("dim", 0))
                                      : split(a.tensor(), a.integer("sizes"), a.integer("dim", 0));
     }},
    {"chunk", [](A a) { return chunk(a.tensor(), a.integer("chunks"), a.integer("dim", 0)); }},
    {"linear", [](A a) { return linear(a.tensor(), a.tensor("weight"), a.tensor("bias")); }},
    {"matmul", [](A a) { return matmul(a.tensor(), a.tensor("other")); }},
    {"dot", [](A a) { return dot(a.tensor(), a.tensor("other")); }},
    {"outer", [](A a) { return outer(a.tensor(), a.tensor("other")); }},
});

}  // namespace
}  // namespace spool::conformance
