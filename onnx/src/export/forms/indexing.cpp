// Ops that read or write at indices.
#include <spool/ops/indexing.hpp>

#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

Name indices(Call& c) { return c.input_as(1, DType::i64); }

Name entries(Call& c) {
    const Name list = c.rank(1) == 0 ? c.write.unsqueeze(indices(c), {0}) : indices(c);
    return c.write("Gather", {c.input(0), list}, {{"axis", c.axis()}});
}

Name one_hot(Call& c) {
    if (c.in_each_run<std::int64_t>("num_classes")[0] < 0) c.refuse("it needs the number of classes");
    const Name classes = c.write.range(c.number_from("num_classes"));
    const Name hits = c.write("Equal", {c.write.unsqueeze(c.input_as(0, DType::i64), {c.rank()}), classes});
    return c.write.cast(hits, DType::boolean, DType::i64);
}

/// ONNX wants as many updates as indices. Spool takes a number, or more of them.
Name scattered(Call& c, const std::string& reduction) {
    const Name shape = c.write("Shape", {indices(c)});
    const Name updates = c.rank(2) == 0 ? c.write("Expand", {c[2], shape})
                                        : c.write("Slice", {c[2], c.write.ints(Ints(c.rank(2), 0)), shape});
    io::OnnxAttributes attributes{{"axis", c.axis()}};
    if (!reduction.empty()) {
        c.need_opset(16);
        attributes["reduction"] = reduction;
    }
    return c.write("ScatterElements", {c[0], indices(c), updates}, attributes);
}

Name scattered_and_reduced(Call& c) {
    const auto reduction = static_cast<ScatterReduction>(c.integer("reduce"));
    if (!c.flag("include_self") || reduction > ScatterReduction::prod)
        c.refuse("ONNX has only sums and products that include the input");
    return scattered(c, reduction == ScatterReduction::sum ? "add" : "mul");
}

}  // namespace

Family indexing_forms() {
    return {
        {"index_select", entries},
        {"embedding", [](Call& c) { return c.write("Gather", {c.input(0), indices(c)}); }},
        {"one_hot", one_hot},
        {"gather", [](Call& c) { return c.write("GatherElements", {c.input(0), indices(c)}, {{"axis", c.axis()}}); }},
        {"scatter", [](Call& c) { return scattered(c, ""); }},
        {"scatter_add", [](Call& c) { return scattered(c, "add"); }},
        {"scatter_reduce", scattered_and_reduced},
    };
}

}  // namespace spool::detail::onnx_export
