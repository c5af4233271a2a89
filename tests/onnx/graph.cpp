// The graph builder, and the reports on a file.
#include <algorithm>
#include <spool/onnx/inspect.hpp>
#include <sstream>

#include "graph_files.hpp"

namespace spool::testing::onnx {
namespace {

using Words = std::vector<std::string>;

template <class Report>
std::string printed(const Report& report) {
    std::ostringstream out;
    out << report;
    return out.str();
}

bool mentions(const Words& messages, const std::string& word) {
    return std::ranges::any_of(messages, [&](const std::string& text) { return text.find(word) != std::string::npos; });
}

io::OnnxValidation validated(const io::OnnxGraph& graph) {
    const Folder folder;
    graph.save(folder / "model.onnx");
    return io::validate_onnx(folder / "model.onnx");
}

TEST_CASE("each kind of ONNX attribute survives a save and a load") {
    const std::vector<std::int64_t> integers{1, -(std::int64_t{1} << 50)};
    const std::vector<double> reals{0.5, -2};
    const Words words{"a", "", std::string("b\0c", 3)};
    const Tensor matrix = tensor({1.0, 2.0, 3.0, 4.0}, {2, 2});
    io::OnnxGraph graph = small_graph();
    graph.add_node({"Swirl",
                    {"y", "", "w"},
                    {"z"},
                    {{"int", -3},
                     {"float", 0.1},
                     {"string", "text"},
                     {"tensor", io::OnnxTensor(transpose(matrix))},
                     {"ints", integers},
                     {"floats", reals},
                     {"strings", words},
                     {"tensors", std::vector<io::OnnxTensor>{scalar(true), tensor({7, 8})}},
                     {"none", std::vector<std::int64_t>()}},
                    "com.example",
                    "swirl"});
    const Folder folder;
    graph.save(folder / "model.onnx");

    const io::OnnxGraph loaded = io::OnnxGraph::load(folder / "model.onnx");
    const io::OnnxNode& node = loaded.nodes.at(2);
    CHECK(node.qualified_type() == "com.example::Swirl");
    CHECK(node.name == "swirl");
    CHECK((node.inputs == Words{"y", "", "w"}));
    CHECK(loaded.domains.at("com.example") == 1);
    CHECK(node.attribute<std::int64_t>("int") == -3);
    CHECK(node.attribute<double>("float") == double{0.1F});
    CHECK(node.attribute<std::string>("string") == "text");
    CHECK(close(node.attribute<io::OnnxTensor>("tensor").values, tensor({1.0, 3.0, 2.0, 4.0}, {2, 2}), 0));
    CHECK((node.attribute<std::vector<std::int64_t>>("ints") == integers));
    CHECK((node.attribute<std::vector<double>>("floats") == reals));
    CHECK((node.attribute<Words>("strings") == words));
    CHECK(node.attribute<std::vector<std::int64_t>>("none").empty());
    const auto tensors = node.attribute<std::vector<io::OnnxTensor>>("tensors");
    CHECK(tensors.at(0).type == io::OnnxType::boolean);
    CHECK(tensors.at(1).values.at({1}) == 8);
    CHECK(node.attribute<double>("absent", 4) == 4);
    CHECK(fails_with([&] { (void)node.attribute<double>("int"); }, {"Swirl", "\"int\"", "wrong kind"}));
    CHECK((loaded.to_bytes() == io::read_file(folder / "model.onnx")));
}

TEST_CASE("an ONNX initializer may be stored in a narrower type that holds it") {
    io::OnnxGraph graph = small_graph();
    const auto stored = [&](const Tensor& values, io::OnnxType type) {
        graph.initializers[0].tensor = {values, type};
        const io::OnnxTensor loaded = io::OnnxGraph::from_bytes(graph.to_bytes()).initializers[0].tensor;
        CHECK(loaded.type == type);
        return loaded.values;
    };
    CHECK(stored(tensor({3.14}), io::OnnxType::bf16).item() == 3.140625);
    CHECK(stored(tensor({0.1}), io::OnnxType::f32).item() == double{0.1F});
    CHECK((stored(tensor({-5, 70000}), io::OnnxType::i32).to_vector<int>() == std::vector{-5, 70000}));
    CHECK((stored(tensor({true, false}), io::OnnxType::i16).to_vector<int>() == std::vector{1, 0}));
    CHECK(fails_with([&] { stored(tensor({1, 128}), io::OnnxType::i8); }, {"\"w\"", "128", "i8"}));
    CHECK(fails_with([&] { stored(tensor({-1}), io::OnnxType::u64); }, {"\"w\"", "-1", "u64"}));
    CHECK(fails_with([&] { stored(tensor({0.5}), io::OnnxType::i64); }, {"\"w\"", "i64"}));
}

TEST_CASE("large tensors may be saved beside the model, and a failed save leaves the old pair") {
    const Folder folder;
    const std::filesystem::path path = folder / "model.onnx";
    const auto files = [&] { return std::distance(std::filesystem::directory_iterator(path.parent_path()), {}); };
    const auto result = [&] { return io::import_onnx(path).run(Tensors())[0]; };
    const Tensor ramp = arange(301, DType::f32);
    io::OnnxGraph graph = graph_of({}, {constant_node("c", ramp), {"Sum", {"w", "c", "small"}, {"y"}}}, {}, 17);
    graph.add_output("y", DType::f32, {301});
    graph.initializers = {{"w", ramp * 2}, {"small", ones({1})}};
    graph.external_data = true;
    graph.save(path);
    CHECK(std::filesystem::file_size(path) < 1000);
    CHECK(io::validate_onnx(path).valid);
    CHECK(close(result(), ramp * 3 + 1));

    graph.initializers[0].tensor = ramp * 4;
    graph.save(path);
    CHECK(close(result(), ramp * 5 + 1));
    CHECK(std::filesystem::file_size(folder / "model.onnx.data") == 1216 + 1204);
    CHECK(files() == 2);

    graph.initializers = {{"w", ramp}, {"small", {full({1}, 1e9), io::OnnxType::f16}}};
    CHECK_THROWS_AS(graph.save(path), FileError);
    CHECK(close(result(), ramp * 5 + 1));
    CHECK(files() == 2);
}

TEST_CASE("a saved ONNX graph has its nodes in an order that runs") {
    io::OnnxGraph graph = small_graph();
    std::ranges::reverse(graph.nodes);
    CHECK(io::OnnxGraph::from_bytes(graph.to_bytes()).nodes[0].op_type == "Mul");
    CHECK(validated(graph).valid);
}

TEST_CASE("an ONNX graph with faulty wiring is not saved") {
    io::OnnxGraph graph = small_graph();
    std::string word;
    SUBCASE("a cycle") {
        graph.nodes[0].inputs[0] = "y";
        word = "cycle";
    }
    SUBCASE("a dangling input") {
        graph.nodes[0].inputs[0] = "nowhere";
        word = "dangling input \"nowhere\"";
    }
    SUBCASE("a repeated name") {
        graph.add_initializer("scaled", ones({1}));
        word = "two values are named \"scaled\"";
    }
    SUBCASE("an output that nothing makes") {
        graph.outputs[0].name = "z";
        word = "nothing makes the output \"z\"";
    }
    const Folder folder;
    CHECK_THROWS_AS(graph.save(folder / "model.onnx"), FileError);
    CHECK(fails_with([&] { graph.save(folder / "model.onnx"); }, {"model.onnx", word}));
    CHECK_FALSE(std::filesystem::exists(folder / "model.onnx"));
}

TEST_CASE("inspect_onnx reports what a file holds") {
    io::OnnxGraph graph = small_graph();
    graph.name = "net";
    graph.opset = 13;
    graph.producer = "maker";
    graph.producer_version = "2.1";
    graph.metadata = {{"licence", "MIT"}};
    graph.add_input("ids", DType::i64, {io::OnnxDim()});
    graph.add_initializer("sizes", tensor({1, 2}));
    const Folder folder;
    graph.save(folder / "model.onnx");
    CHECK(printed(io::inspect_onnx(folder / "model.onnx")) ==
          "graph: net\n"
          "producer: maker 2.1\n"
          "opset 13, IR version 7\n"
          "2 nodes, 2 initializers, 3 parameters\n"
          "input x: f32 [batch, 3]\n"
          "input ids: i64 [?]\n"
          "output y: f32 [batch, 3]\n"
          "metadata licence: MIT\n");
    CHECK_THROWS_AS(io::inspect_onnx(folder / "absent.onnx"), FileError);
}

TEST_CASE("validate_onnx gives errors, warnings and custom operators") {
    io::OnnxGraph graph = small_graph();
    SUBCASE("a sound file") { CHECK(printed(validated(graph)) == "valid\n"); }
    SUBCASE("a custom operator") {
        graph.nodes[1].domain = "com.example";
        CHECK(printed(validated(graph)) == "valid\ncustom operator: com.example::Relu\n");
    }
    SUBCASE("a standard operator that Spool does not run") {
        graph.nodes[1].op_type = "StringNormalizer";
        CHECK(printed(validated(graph)) == "valid\nwarning: an import needs a handler for StringNormalizer\n");
    }
    SUBCASE("an operator that does not exist, or not yet") {
        graph.opset = 20;
        graph.nodes[1].op_type = "Gelu";
        CHECK(validated(graph).valid);
        graph.opset = 19;
        CHECK(mentions(validated(graph).errors, "no operator Gelu at opset 19"));
        graph.opset = 20;
        graph.nodes[1].op_type = "Swirl";
        CHECK(mentions(validated(graph).errors, "no operator Swirl at opset 20"));
        const io::OnnxGraph inner = graph_of({}, {{"Swirl", {"scaled"}, {"z"}}}, {"z"});
        graph.nodes[1] = {"If", {"x"}, {"y"}, {{"then_branch", inner}, {"else_branch", inner}}};
        CHECK(mentions(validated(graph).errors, "no operator Swirl at opset 20"));
    }
    SUBCASE("a file that is newer than the checker") {
        graph.opset = 99;
        const io::OnnxValidation validation = validated(graph);
        CHECK(validation.valid);
        CHECK(mentions(validation.warnings, "only the structure was checked"));
        CHECK(mentions(validation.warnings, "opsets up to 27"));
    }
    SUBCASE("what only the checker finds") {
        graph.nodes[1].attributes["slope"] = 1;
        const io::OnnxValidation validation = validated(graph);
        CHECK_FALSE(validation.valid);
        CHECK(mentions(validation.errors, "slope"));
    }
    SUBCASE("no outputs") {
        graph.outputs.clear();
        CHECK(printed(validated(graph)) == "not valid\nerror: the graph has no outputs\n");
    }
    SUBCASE("no file") {
        const Folder folder;
        CHECK(mentions(io::validate_onnx(folder / "absent.onnx").errors, "absent.onnx"));
    }
}

}  // namespace
}  // namespace spool::testing::onnx
