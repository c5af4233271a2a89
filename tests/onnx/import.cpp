// An imported model as a module, and the choices for an unsupported operator.
#include <algorithm>
#include <spool/nn.hpp>
#include <spool/onnx/import.hpp>

#include "graph_files.hpp"

namespace spool::testing::onnx {
namespace {

using Words = std::vector<std::string>;
using Change = io::OnnxChange::Kind;

Tensor row() { return tensor({1.F, -1.F, 2.F}, {1, 3}); }
Tensor small_result() { return tensor({1.F, 0.F, 6.F}, {1, 3}); }

/// It has an initializer of each role.
io::OnnxGraph normalizing_graph() {
    io::OnnxGraph graph;
    graph.add_input("x", DType::f32, {"batch", 3});
    for (const char* name : {"norm.weight", "norm.var", "head.0.weight", "unused", "norm.mean", "norm.bias", "mask"}) {
        graph.add_initializer(name, full({3}, 2));
    }
    graph.add_initializer("factor", scalar(0.5F));
    graph.add_initializer("scales", ones({2}));
    graph.add_initializer("shape", tensor({-1, 3}));
    graph.initializers[6].is_buffer = true;
    graph.add_node({"BatchNormalization", {"x", "norm.weight", "norm.bias", "norm.mean", "norm.var"}, {"a"}});
    graph.add_node({"Identity", {"scales"}, {"same_scales"}});
    graph.add_node({"Resize", {"a", "", "same_scales"}, {"b"}});
    graph.add_node({"Reshape", {"b", "shape"}, {"c"}});
    graph.add_node({"Identity", {"head.0.weight"}, {"shared"}});
    graph.add_node({"Sum", {"c", "shared", "factor", "mask"}, {"y"}});
    graph.add_output("y", DType::f32, {"batch", 3});
    return graph;
}

TEST_CASE("an import's weights are parameters, under the file's names and in its order") {
    io::OnnxModel model = io::import_onnx(normalizing_graph().to_bytes());
    CHECK((model.parameters().names() == Words{"norm.weight", "head.0.weight", "norm.bias"}));
    CHECK((model.buffers().names() == Words{"norm.var", "norm.mean", "mask"}));
    CHECK((model.parameters().under("head.0").names() == Words{"head.0.weight"}));

    model.parameters().under("norm").freeze();
    sum(model(ones({4, 3}))).backward();
    CHECK(close(model.parameters().at("head.0.weight").grad(), full({3}, 4)));
    CHECK_FALSE(model.parameters().at("norm.bias").has_grad());
}

TEST_CASE("an imported model takes its inputs by position or by name") {
    io::OnnxGraph graph{.metadata = {{"task", "difference"}}};
    graph.add_input("b", DType::f32, {2});
    graph.add_input("a", DType::f32, {2});
    graph.add_node({"Sub", {"a", "b"}, {"difference"}});
    graph.add_output("difference", DType::f32, {2});
    graph.add_output("a", DType::f32, {2});
    io::OnnxModel model(graph);
    const Tensor a = tensor({5.F, 7.F});
    const Tensor b = tensor({1.F, 2.F});
    CHECK(close(model.run({b, a})[0], tensor({4.F, 5.F})));
    const NamedTensors named = model.run({{"a", a}, {"b", b}});
    CHECK((named.names() == Words{"difference", "a"}));
    CHECK(close(named.at("difference"), tensor({4.F, 5.F})));
    CHECK(close(named.at("a"), a));
    CHECK(model.metadata().at("task") == "difference");

    CHECK(fails_with([&] { model.run({a}); }, {"2 inputs, not 1"}));
    CHECK(fails_with([&] { model.run({{"a", a}}); }, {"b: f32 [2]", "missing"}));
    CHECK(fails_with([&] { model.run({{"a", a}, {"b", b}, {"c", b}}); }, {"no input \"c\""}));
    CHECK(fails_with([&] { model.run({b, ones({3})}); }, {"a: f32 [2]", "[3]"}));
    CHECK(fails_with([&] { model.run({b, tensor({1, 2})}); }, {"a: f32 [2]", "i64"}));
    CHECK(fails_with([&] { model.run({b, Tensor()}); }, {"a: f32 [2]", "undefined"}));
    CHECK(fails_with([&] { model(a); }, {"no layer"}));
}

TEST_CASE("an imported model is a layer of a Sequential") {
    nn::Sequential net{io::OnnxModel(small_graph()), nn::Flatten()};
    CHECK((net.parameters().names() == Words{"0.w"}));
    CHECK(close(net(row()), small_result()));
    sum(net(row())).backward();
    CHECK(close(net.parameters().at("0.w").grad(), tensor({1.F, 0.F, 2.F})));
    CHECK(close(nn::deep_copy(net)(row()), small_result()));
}

TEST_CASE("a copy of an imported model has slots of its own, of the same kinds") {
    io::OnnxModel model(normalizing_graph());
    model.parameters().at("norm.bias").freeze();
    const Tensor before = model(row());
    io::OnnxModel copy = nn::deep_copy(model);
    model.parameters().at("norm.weight").set_value(zeros({3}));
    CHECK(close(copy(row()), before, 0));
    CHECK((copy.parameters().trainable_names() == Words{"norm.weight", "head.0.weight"}));
    CHECK((copy.buffers().names() == model.buffers().names()));

    copy.load_state(model.state());
    CHECK(close(copy(row()), model(row()), 0));
    CHECK_FALSE(close(copy(row()), before));
}

TEST_CASE("an imported model converts to f64") {
    io::OnnxModel model(normalizing_graph());
    const Tensor before = model(row());
    model.to(DType::f64);
    const Tensor x = row().to(DType::f64);
    CHECK(model(x).dtype() == DType::f64);
    CHECK(close(model(x), before.to(DType::f64), 1e-6));
    CHECK(gradcheck([&] { return sum(square(model(x))); }, model.parameters()).passed);
}

TEST_CASE("an unsupported ONNX operator is treated as the user chooses") {
    io::OnnxGraph graph = small_graph();
    graph.add_initializer("angle", full({3}, 10));
    graph.add_node({"Swirl", {"y", "angle"}, {"swirled"}, {{"turns", 2}}, "com.example", "swirl"});
    graph.add_node({"StringNormalizer", {"swirled"}, {"hard"}});
    graph.add_node({"Neg", {"hard"}, {"z"}});
    graph.add_output("z", DType::f32, {"batch", 3});
    const io::Bytes file = graph.to_bytes();
    const auto kinds = [](const io::OnnxModel& model) {
        std::vector<Change> found;
        for (const io::OnnxChange& change : model.changes()) found.push_back(change.kind);
        return found;
    };

    SUBCASE("an error that lists all") {
        CHECK_THROWS_AS(io::import_onnx(file), FileError);
        CHECK(fails_with([&] { io::import_onnx(file); }, {"StringNormalizer, com.example::Swirl"}));
    }
    SUBCASE("skip") {
        io::OnnxModel model = io::import_onnx(file, {.unsupported = io::OnUnsupported::skip});
        CHECK(close(model(row()), small_result()));
        CHECK((model.parameters().names() == Words{"w"}));
        CHECK((kinds(model) == std::vector(3, Change::skipped)));
        CHECK(model.changes()[0].op_type == "com.example::Swirl");
        CHECK(model.changes()[0].node == "swirl");
        CHECK(model.changes()[2].node == "z");
        graph.outputs.erase(graph.outputs.begin());
        CHECK(fails_with([&] { io::OnnxModel(graph, {io::OnUnsupported::skip}); },
                         {"no output is left", "StringNormalizer"}));
    }
    SUBCASE("identity") {
        const io::OnnxModel model = io::import_onnx(file, {.unsupported = io::OnUnsupported::identity});
        CHECK(close(model.run({row()})[1], -small_result()));
        CHECK((kinds(model) == std::vector(2, Change::identity)));
        CHECK((model.parameters().names() == Words{"w"}));
    }
    SUBCASE("a handler") {
        io::OnnxImportOptions options{.unsupported = io::OnUnsupported::identity};
        options.handlers["com.example::Swirl"] = [](const io::OnnxNode& node, In in) {
            return Tensors{in[0] + in[1] * node.attribute<std::int64_t>("turns")};
        };
        options.handlers["Neg"] = [](const io::OnnxNode& /*node*/, In in) { return in; };
        const io::OnnxModel model = io::import_onnx(file, options);
        const Tensor z = model.run({row()})[1];
        CHECK(close(z, small_result() + 20));
        CHECK((kinds(model) == std::vector{Change::handled, Change::identity, Change::handled}));
        sum(z).backward();
        CHECK(close(model.parameters().at("angle").grad(), full({3}, 2)));

        options.handlers["Neg"] = [](const io::OnnxNode& /*node*/, In /*in*/) { return Tensors(); };
        CHECK(fails_with([&] { io::import_onnx(file, options).run({row()}); }, {"Neg", "no output number 0"}));
    }
}

TEST_CASE("an opset that is newer than Spool is refused") {
    io::OnnxGraph graph = small_graph();
    graph.opset = io::max_import_opset + 1;
    CHECK(fails_with([&] { io::import_onnx(graph.to_bytes()); }, {"opset is 28"}));
}

TEST_CASE("an import's linear layers take adapters, whichever way their weights lie") {
    manual_seed(1);
    io::OnnxGraph graph =
        graph_of({"x"},
                 {{.op_type = "MatMul", .inputs = {"x", "onnx::MatMul_7"}, .outputs = {"a"}, .name = "/query/MatMul"},
                  {"Gemm", {"a", "key.weight"}, {"b"}, {{"transB", std::int64_t{1}}}},
                  {"Transpose", {"value.weight"}, {"turned"}},
                  {"MatMul", {"b", "turned"}, {"c"}},
                  {"Gemm", {"c", "value.gate"}, {"d"}},
                  {"Add", {"d", "table"}, {"y"}}},
                 {"y"});
    nn::Sequential twin{nn::Linear(2, 3, {.bias = false}), nn::Linear(3, 3, {.bias = false}),
                        nn::Linear(3, 4, {.bias = false}), nn::Linear(4, 5, {.bias = false})};
    const Tensors weights = twin.parameters().values();
    graph.add_initializer("onnx::MatMul_7", transpose(weights[0].detach()));
    graph.add_initializer("key.weight", weights[1].detach());
    graph.add_initializer("value.weight", weights[2].detach());
    graph.add_initializer("value.gate", transpose(weights[3].detach()));
    graph.add_initializer("table", zeros({6, 5}));
    io::OnnxModel model(graph);
    CHECK(fails_with([&] { nn::add_lora(model, {.dropout = 0.1}); }, {"no dropout"}));
    CHECK(fails_with([&] { nn::add_lora(model, {.paths = {"table"}}); }, {"no Linear"}));
    nn::add_lora(model, {.rank = 2, .alpha = 3});
    nn::add_lora(twin, {.rank = 2, .alpha = 3});

    NamedTensors adapters;
    const Words paths{"query", "key", "value", "value.gate"};
    for (const auto& [name, parameter] : twin.parameters().trainable()) {
        nn::init::normal(parameter);
        adapters.add("base_model.model." + paths[std::stoul(name)] + name.substr(1), parameter.value().detach());
    }
    nn::load_lora_state(model, adapters);
    const Tensor x = randn({6, 2}), expected = twin(x);
    CHECK(close(model(x), expected, 1e-5));
    CHECK(close(nn::deep_copy(model)(x), expected, 1e-5));
    sum(square(model(x)) + square(expected)).backward();
    REQUIRE(model.parameters().trainable().size() == 8);
    for (std::size_t i = 0; i < 8; ++i)
        CHECK(close(model.parameters().trainable().values()[i].grad(), twin.parameters().trainable().values()[i].grad(),
                    1e-5));
    nn::merge_lora(model);
    CHECK(model.state().size() == 5);
    CHECK(close(model(x), expected, 1e-5));
}

}  // namespace
}  // namespace spool::testing::onnx
