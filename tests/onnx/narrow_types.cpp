// Half precision, narrow integers and quantized values between nodes.
#include <spool/onnx.hpp>

#include "graph_files.hpp"

namespace spool::testing::onnx {
namespace {

using io::OnnxType;

/// Runs nodes from `a` and `b`, which have this type in the file, to `y`.
Tensor in_type(OnnxType type, const std::vector<io::OnnxNode>& nodes, const Tensor& a, const Tensor& b) {
    io::OnnxGraph graph = graph_of({"a", "b"}, nodes, {"y"});
    for (io::OnnxValue& input : graph.inputs) input.type = type;
    return imported(graph).run({a, b})[0];
}

TEST_CASE("each result in f16 or bf16 is rounded to that type") {
    const std::vector<io::OnnxNode> there_and_back{{"Add", {"a", "b"}, {"s"}}, {"Sub", {"s", "a"}, {"y"}}};
    const Tensor large = tensor({2048.F, 2048.F, 256.F, 65504.F});
    const Tensor small = tensor({1.F, 3.F, 1.F, 16.F});
    CHECK(equal(in_type(OnnxType::f16, there_and_back, large, small), tensor({0.F, 4.F, 1.F, INFINITY})));
    CHECK(equal(in_type(OnnxType::bf16, there_and_back, large, small), zeros({4})));
    CHECK(equal(in_type(OnnxType::f16, {{"Mul", {"a", "b"}, {"y"}}}, tensor({0x1p-24F, 0x3p-24F}), scalar(0.5F)),
                tensor({0.F, 0x1p-23F})));
    CHECK(in_type(OnnxType::bf16, {constant_node("pi", scalar(3.14F)), {"CastLike", {"pi", "b"}, {"y"}}}, small, small)
              .item() == 3.140625);

    const Tensor x = variable(small);
    sum(in_type(OnnxType::f16, {{"Mul", {"a", "b"}, {"y"}}}, x, x)).backward();
    CHECK(close(x.grad(), 2 * small));
}

TEST_CASE("narrow integers wrap, and sizes and indices do not") {
    const auto result = [](OnnxType type, const std::string& op, std::int64_t a, std::int64_t b) {
        return in_type(type, {{"Transpose", {"a"}, {"t"}}, {op, {"t", "b"}, {"y"}}}, tensor({a}), tensor({b}))
            .item<std::int64_t>();
    };
    CHECK(result(OnnxType::i8, "Add", 100, 100) == -56);
    CHECK(result(OnnxType::u16, "Sub", 1, 2) == 65'535);
    CHECK(result(OnnxType::i32, "Mul", 65'536, 32'768) == -2'147'483'648);
    CHECK(result(OnnxType::u32, "Mul", 4'294'967'295, 4'294'967'295) == 1);
    CHECK(result(OnnxType::i64, "Mul", 65'536, 32'768) == 2'147'483'648);
    const Tensor line = one_hot(tensor({200}), 300);
    CHECK(in_type(OnnxType::i8, {{"Size", {"a"}, {"y"}}}, line, line).item() == 300);
    CHECK(in_type(OnnxType::i8, {{"ArgMax", {"a"}, {"y"}, {{"axis", 1}}}}, line, line).item() == 200);
}

TEST_CASE("a gradient passes straight through quantizing and dequantizing, within the range") {
    io::OnnxGraph graph = graph_of({"x"},
                                   {{"QuantizeLinear", {"x", "scale", "zero"}, {"q"}},
                                    {"Transpose", {"q"}, {"moved"}},
                                    {"DequantizeLinear", {"moved", "scale", "zero"}, {"y"}},
                                    {"Add", {"q", "q"}, {"twice"}}},
                                   {"y", "q", "twice"});
    graph.initializers = {{"scale", tensor({0.5F})}, {"zero", {tensor({100}), OnnxType::i8}}};
    io::OnnxModel model = imported(graph);
    CHECK(model.parameters().empty());
    const Tensor x = variable(tensor({-200.F, -114.F, 0.3F, 13.6F, 14.F, INFINITY}));
    const Tensors results = model.run({x});
    CHECK(equal(results[0], tensor({-114.F, -114.F, 0.5F, 13.5F, 13.5F, 13.5F})));
    CHECK(results[1].dtype() == DType::i64);
    CHECK(equal(results[1], tensor({-128, -128, 101, 127, 127, 127})));
    CHECK(equal(results[2], tensor({0, 0, -54, -2, -2, -2})));
    CHECK(equal(grad(sum(results[0]), x), tensor({0.F, 1.F, 1.F, 1.F, 0.F, 0.F})));

    io::OnnxModel again(io::trace_onnx(model, {randn({3})}));
    CHECK(equal(again.run({x})[0], results[0]));
}

TEST_CASE("a dynamically quantized product has the gradient of the plain one") {
    io::OnnxGraph graph = graph_of({"x"},
                                   {{"DynamicQuantizeLinear", {"x"}, {"q", "scale", "zero"}},
                                    {"MatMulInteger", {"q", "w", "zero", "w_zero"}, {"sums"}},
                                    {"Cast", {"sums"}, {"real"}, {{"to", 1}}},
                                    {"Mul", {"real", "scale"}, {"y"}}},
                                   {"y"});
    graph.initializers = {{"w", {tensor({3, -4, 5, 6}, {2, 2}), OnnxType::i8}},
                          {"w_zero", {tensor({1, 0}), OnnxType::i8}}};
    const Tensor x = variable(tensor({-1.F, 0.7F}, {1, 2}));
    const Tensor y = imported(graph)(x);
    CHECK(close(y, tensor({0.8F, 8.2F}, {1, 2}), 0.01));
    CHECK(close(grad(sum(y), x), tensor({-2.F, 10.F}, {1, 2}), 1e-6));
}

TEST_CASE("integer products stay exact past the digits of f32") {
    const Tensor row = full({1, 1001}, 255, DType::u8);
    io::OnnxGraph graph = graph_of({"a", "b"}, {{"MatMulInteger", {"a", "b"}, {"y"}}}, {"y"});
    CHECK(imported(graph).run({row, transpose(row)})[0].item<std::int64_t>() == 1001 * 255 * 255);
    graph.inputs.pop_back();
    graph.add_initializer("b", transpose(row));
    CHECK(imported(graph)(row).item<std::int64_t>() == 1001 * 255 * 255);
}

}  // namespace
}  // namespace spool::testing::onnx
