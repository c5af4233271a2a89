// Fused ops in place of the nodes that spell them out.
#include <algorithm>
#include <numbers>

#include "graph_files.hpp"

namespace spool::testing::onnx {
namespace {

struct OpNames : Observer {
    void on_end(const OpEvent& op) override { names.emplace_back(op.name); }
    std::vector<std::string> names;
};

/// Compares with the same graph with each value as an output, of which none can then be fused away.
bool uses_op(const std::string& op, io::OnnxGraph graph, const Tensors& inputs) {
    for (const auto& [name, value] : {std::pair{"half", 0.5}, {"one", 1}, {"root", std::numbers::sqrt2}, {"two", 2}})
        graph.add_initializer(name, scalar(value));
    const io::OnnxModel fused = imported(graph);
    for (const io::OnnxNode& node : graph.nodes) graph.outputs.push_back({node.outputs[0]});
    const Tensors variables = transformed(inputs, [](const Tensor& x) { return variable(x); });
    const auto results = [&](const io::OnnxModel& model) {
        const Tensor y = model.run(variables)[0];
        return cat({flatten(y), joined(grad(sum(sin(y)), variables))});
    };
    const Tensor expected = results(imported(graph));
    OpNames seen;
    CHECK(close(results(fused), expected));
    return std::ranges::count(seen.names, op) > 0;
}

TEST_CASE("a product and its bias run as one op, where their shapes allow") {
    const io::OnnxGraph graph =
        graph_of({"x", "w", "b"}, {{"MatMul", {"x", "w"}, {"p"}}, {"Add", {"b", "p"}, {"y"}}}, {"y"});
    CHECK(uses_op("linear", graph, {sample({2, 2, 3}), sample({3, 4}), sample({4})}));
    CHECK_FALSE(uses_op("linear", graph, {sample({2, 3}), sample({3, 4}), sample({2, 1})}));
    CHECK_FALSE(uses_op("linear",
                        graph_of({"x", "w"}, {{"MatMul", {"x", "w"}, {"p"}}, {"Add", {"p", "p"}, {"y"}}}, {"y"}),
                        {sample({3}), sample({3, 4})}));
    CHECK(fails_with([&] { imported(graph).run({ones({2}), ones({3, 4}), ones({4})}); }, {"OnnxModel: MatMul node"}));
}

TEST_CASE("a spelled-out GELU and layer norm run as one op each, unless a number or an axis differs") {
    io::OnnxGraph curve = graph_of({"x"},
                                   {{"Div", {"x", "root"}, {"a"}},
                                    {"Erf", {"a"}, {"b"}},
                                    {"Add", {"b", "one"}, {"c"}},
                                    {"Mul", {"x", "c"}, {"d"}},
                                    {"Mul", {"d", "half"}, {"y"}}},
                                   {"y"});
    CHECK(uses_op("gelu", curve, {sample({5})}));
    curve.nodes[0].inputs[1] = "two";
    CHECK_FALSE(uses_op("gelu", curve, {sample({5})}));

    const io::OnnxAttributes last_axis{{"axes", std::vector<std::int64_t>{-1}}};
    io::OnnxGraph norm = graph_of({"x", "w", "b"},
                                  {{"ReduceMean", {"x"}, {"m"}, last_axis},
                                   {"Sub", {"x", "m"}, {"c"}},
                                   {"Pow", {"c", "two"}, {"s"}},
                                   {"ReduceMean", {"s"}, {"v"}, last_axis},
                                   {"Add", {"v", "half"}, {"e"}},
                                   {"Sqrt", {"e"}, {"d"}},
                                   {"Div", {"c", "d"}, {"u"}},
                                   {"Mul", {"w", "u"}, {"p"}},
                                   {"Add", {"p", "b"}, {"y"}}},
                                  {"y"}, 11);
    const Tensors inputs{sample({3, 3}), sample({3}), sample({3})};
    CHECK(uses_op("layer_norm", norm, inputs));
    norm.nodes[3].attributes["axes"] = std::vector<std::int64_t>{0};
    CHECK_FALSE(uses_op("layer_norm", norm, inputs));
}

TEST_CASE("spelled-out attention runs as one op, also where a finite mask hides every key") {
    const io::OnnxGraph graph = graph_of({"q", "k", "v", "mask"},
                                         {{"MatMul", {"q", "k"}, {"s"}},
                                          {"Div", {"s", "two"}, {"t"}},
                                          {"Add", {"t", "mask"}, {"m"}},
                                          {"Softmax", {"m"}, {"w"}},
                                          {"MatMul", {"w", "v"}, {"y"}}},
                                         {"y"});
    Tensors inputs{sample({2, 2, 5, 3}), sample({2, 2, 3, 4}), sample({2, 2, 4, 2}), sample({2, 1, 1, 4})};
    CHECK(uses_op("scaled_dot_product_attention", graph, inputs));

    io::OnnxGraph narrow = graph;
    narrow.add_initializer("two", scalar(2.F));
    Tensors hidden = transformed(inputs, [](const Tensor& x) { return x.to(DType::f32); });
    hidden[3] = full({4}, std::numeric_limits<float>::lowest());
    CHECK(close(imported(narrow).run(hidden)[0], broadcast_to(mean(hidden[2], 2, keepdim), {2, 2, 5, 2}), 1e-6));

    inputs[1] = sample({1, 2, 3, 4});
    CHECK_FALSE(uses_op("scaled_dot_product_attention", graph, inputs));
}

}  // namespace
}  // namespace spool::testing::onnx
