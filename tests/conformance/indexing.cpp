// Indexing, and the ops that move or pad entries.
#include "cases.hpp"

namespace spool::conformance {
namespace {

Tensor padded(A a) {
    const std::map<std::string, PadMode> modes{{"constant", PadMode::constant},
                                               {"reflect", PadMode::reflect},
                                               {"replicate", PadMode::replicate},
                                               {"circular", PadMode::circular}};
    return pad(a.tensor(), a.dims("pad"), {.mode = modes.at(a.text("mode", "constant")), .value = a.real("value", 0)});
}

Tensor scatter_reduced(A a) {
    using enum ScatterReduction;
    const std::map<std::string, ScatterReduction> reductions{
        {"sum", sum}, {"prod", prod}, {"mean", mean}, {"amax", amax}, {"amin", amin}};
    return scatter_reduce(a.tensor(), a.integer("dim"), a.tensor("index"), a.operand("src"),
                          {.reduce = reductions.at(a.text("reduce")), .include_self = a.flag("include_self", true)});
}

const Family indexing_family({
    {"index_select", [](A a) { return index_select(a.tensor(), a.integer("dim"), a.tensor("index")); }},
    {"index_add",
     [](A a) {
         return index_add(a.tensor(), a.integer("dim"), a.tensor("index"), a.tensor("source"), a.real("alpha", 1));
     }},
    {"index_copy", [](A a) { return index_copy(a.tensor(), a.integer("dim"), a.tensor("index"), a.tensor("source")); }},
    {"embedding",
     [](A a) { return embedding(a.tensor(), a.tensor("indices"), a.optional<std::int64_t>("padding_idx")); }},
    {"one_hot", [](A a) { return one_hot(a.tensor(), a.integer("num_classes", -1)); }},
    {"gather", [](A a) { return gather(a.tensor(), a.integer("dim"), a.tensor("index")); }},
    {"scatter", [](A a) { return scatter(a.tensor(), a.integer("dim"), a.tensor("index"), a.operand("src")); }},
    {"scatter_add", [](A a) { return scatter_add(a.tensor(), a.integer("dim"), a.tensor("index"), a.operand("src")); }},
    {"scatter_reduce", scatter_reduced},
    {"masked_select", [](A a) { return masked_select(a.tensor(), a.tensor("mask")); }},
    {"nonzero", [](A a) { return nonzero(a.tensor()); }},
    {"flip", [](A a) { return flip(a.tensor(), a.dims("dims")); }},
    {"roll", [](A a) { return roll(a.tensor(), a.dims("shifts"), a.dims("dims")); }},
    {"repeat", [](A a) { return repeat(a.tensor(), a.dims("repeats")); }},
    {"pad", padded},
    {"tril", [](A a) { return tril(a.tensor(), a.integer("diagonal", 0)); }},
    {"triu", [](A a) { return triu(a.tensor(), a.integer("diagonal", 0)); }},
    {"diagonal",
     [](A a) { return diagonal(a.tensor(), a.integer("offset", 0), a.integer("dim1", 0), a.integer("dim2", 1)); }},
    {"diag_embed",
     [](A a) { return diag_embed(a.tensor(), a.integer("offset", 0), a.integer("dim1", -2), a.integer("dim2", -1)); }},
    {"trace", [](A a) { return trace(a.tensor()); }},
});

}  // namespace
}  // namespace spool::conformance
