// Files that Spool itself never writes: external data, typed lists and damage. They are spelled out in protobuf's
// wire format, with the field numbers of onnx.proto.
#include <spool/onnx/import.hpp>
#include <spool/onnx/inspect.hpp>

#include "graph_files.hpp"

namespace spool::testing::onnx {
namespace {

namespace fs = std::filesystem;

std::string varint(std::uint64_t value) {
    std::string bytes;
    for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
    return bytes + static_cast<char>(value);
}
std::string number(std::uint64_t tag, std::int64_t value) {
    return varint(tag << 3) + varint(static_cast<std::uint64_t>(value));
}
std::string field(std::uint64_t tag, const std::string& bytes) {
    return varint(tag << 3 | 2) + varint(bytes.size()) + bytes;
}

std::string floats(const std::vector<float>& values) {
    return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)};
}

std::string node(const std::string& input, const std::string& output) {
    return field(1, field(1, input) + field(2, output) + field(4, "Identity"));
}

/// The initializer "w".
std::string initializer(const std::vector<std::int64_t>& sizes, const std::string& data,
                        io::OnnxType type = io::OnnxType::f32) {
    std::string bytes = number(2, static_cast<int>(type)) + field(8, "w") + data;
    for (const std::int64_t size : sizes) bytes += number(1, size);
    return field(5, bytes);
}

std::string external(const std::map<std::string, std::string>& entries) {
    std::string bytes = number(14, 1);
    for (const auto& [key, value] : entries) bytes += field(13, field(1, key) + field(2, value));
    return bytes;
}

/// A model with these parts, and the output "y".
std::string model_of(const std::string& parts) {
    const std::string type = field(2, field(1, number(1, 1) + field(2, field(1, ""))));
    return number(1, 8) + field(8, number(2, 17)) +
           field(7, field(2, "graph") + parts + field(12, field(1, "y") + type));
}

std::string giving(const std::string& weight) { return model_of(weight + node("w", "y")); }

Tensor output_of(const fs::path& path) { return io::import_onnx(path).run(Tensors())[0]; }

Tensor output_of(const fs::path& path, const std::string& model) {
    io::write_file(path, model);
    return output_of(path);
}

void check_refused(const fs::path& path, const std::string& model, const std::string& word) {
    INFO("expecting ", word);
    io::write_file(path, model);
    CHECK_THROWS_AS(io::import_onnx(path), FileError);
    CHECK(fails_with([&] { io::import_onnx(path); }, {path.filename().string(), word}));
    CHECK_FALSE(io::validate_onnx(path).valid);
}

TEST_CASE("two ONNX models with external data each read their own") {
    const Folder folder;
    const std::string model = giving(initializer({2}, external({{"location", "data"}, {"offset", "1"}})));
    for (const char* const name : {"a", "b"}) {
        fs::create_directory(folder / name);
        io::write_file(folder / name / "model.onnx", model);
    }
    io::write_file(folder / "a/data", "-" + floats({1, 2}));
    io::write_file(folder / "b/data", "-" + floats({3, 4, 5}));
    CHECK(close(output_of(folder / "a/model.onnx"), tensor({1.F, 2.F})));
    CHECK(close(output_of(fs::relative(folder / "b/model.onnx")), tensor({3.F, 4.F})));
    CHECK(io::validate_onnx(folder / "a/model.onnx").valid);
    CHECK(fails_with([&] { io::import_onnx(io::read_file(folder / "a/model.onnx")); }, {"external", "path"}));
}

TEST_CASE("external data stays inside the model's folder") {
    const Folder folder;
    const fs::path path = folder / "model/model.onnx";
    fs::create_directories(folder / "model/inner");
    fs::create_directory(folder / "model2");
    for (const char* const name : {"outside", "model2/data", "model/inner/data"})
        io::write_file(folder / name, floats({1}));
    fs::create_symlink(folder / "outside", folder / "model/link");
    fs::create_directory_symlink(folder / "model2", folder / "model/door");
    const auto at = [](const std::string& location) {
        return giving(initializer({1}, external({{"location", location}})));
    };

    CHECK(output_of(path, at("inner/data")).item() == 1);
    for (const char* const location :
         {"../outside", "inner/../../outside", "../model2/data", "link", "door/data", ""}) {
        check_refused(path, at(location), "not inside the model's folder");
    }
    check_refused(path, at((folder / "outside").string()), "not inside the model's folder");
    CHECK_THROWS_AS(output_of(path, at("absent")), FileError);
    CHECK_THROWS_AS(output_of(path, at("inner")), FileError);

    // A download cache keeps both files in one store, and links to them.
    io::write_file(folder / "model2/blob", at("door/data"));
    fs::create_symlink(folder / "model2/blob", folder / "model/cached.onnx");
    CHECK(output_of(folder / "model/cached.onnx").item() == 1);
}

TEST_CASE("a model and its data may lie in two folders of one download cache") {
    const Folder folder;
    for (const char* const name : {"blobs/aa", "blobs/bb", "repo/blobs", "repo/snapshot", "other/blobs/cc"})
        fs::create_directories(folder / name);
    const std::string model = giving(initializer({1}, external({{"location", "data"}})));
    for (const char* const name : {"blobs/aa/model", "repo/blobs/model"}) io::write_file(folder / name, model);
    for (const char* const name : {"blobs/bb/data", "other/blobs/cc/data"}) io::write_file(folder / name, floats({1}));
    const auto linked = [&](const char* model_blob, const char* data_blob) {
        for (const auto& [link, blob] : {std::pair{"model.onnx", model_blob}, {"data", data_blob}}) {
            fs::remove(folder / "repo/snapshot" / link);
            fs::create_symlink(folder / blob, folder / "repo/snapshot" / link);
        }
        return output_of(folder / "repo/snapshot/model.onnx").item();
    };
    CHECK(linked("blobs/aa/model", "blobs/bb/data") == 1);
    CHECK(linked("repo/blobs/model", "blobs/bb/data") == 1);
    CHECK(fails_with([&] { linked("blobs/aa/model", "other/blobs/cc/data"); }, {"not inside the model's folder"}));
}

TEST_CASE("a weight that the exporter left unnamed lies under its node's path too, and is saved as before") {
    io::OnnxGraph graph;
    graph.add_input("x", DType::f32, {1, 2});
    graph.add_initializer("onnx::MatMul_7", ones({2, 2}));
    graph.add_initializer("12", ones({2, 2}));
    graph.add_node({.op_type = "MatMul",
                    .inputs = {"x", "onnx::MatMul_7"},
                    .outputs = {"h"},
                    .name = "/body/layer/layer.0/MatMul"});
    graph.add_node({.op_type = "Identity", .inputs = {"12"}, .outputs = {"w"}, .name = "Identity_0"});
    graph.add_node({.op_type = "MatMul", .inputs = {"h", "w"}, .outputs = {"y"}, .name = "/head/MatMul"});
    graph.outputs.push_back({"y", io::OnnxType::f32});
    io::OnnxModel model(graph);
    model.parameters().under("body.layer.0").freeze();
    CHECK(model.parameters().trainable_names() == std::vector<std::string>{"12"});
    CHECK(model.state().names() == std::vector<std::string>{"onnx::MatMul_7", "12"});

    const NamedTensors saved{{"onnx::MatMul_7", 2 * ones({2, 2})}, {"12", 3 * ones({2, 2})}};
    model.load_state(saved, {.only = {"head"}});
    CHECK(model(ones({1, 2})).at({0, 0}) == 12);
    model.load_state(saved, {.except = {"head"}});
    CHECK(model(ones({1, 2})).at({0, 0}) == 24);
}

TEST_CASE("external data stays inside its file") {
    const Folder folder;
    io::write_file(folder / "data", floats({1, 2}));
    const auto refused = [&](const std::string& key, const std::string& value, const std::string& word) {
        check_refused(folder / "model.onnx", giving(initializer({2}, external({{"location", "data"}, {key, value}}))),
                      word);
    };
    refused("offset", "4", "past the end");
    refused("offset", "18446744073709551615", "past the end");
    refused("offset", "-4", "\"-4\"");
    refused("length", "12", "past the end");
    refused("length", "4", "takes 8 bytes, but has 4");
    refused("length", "8 bytes", "\"8 bytes\"");
}

TEST_CASE("an ONNX tensor may be in a typed list, and listed as an input too") {
    const Folder folder;
    const fs::path path = folder / "model.onnx";
    CHECK(output_of(path, giving(initializer({1}, field(4, floats({2.5}))) + field(11, field(1, "w")))).item() == 2.5);
    CHECK(output_of(path, giving(initializer({1}, number(5, -7), io::OnnxType::i8))).item() == -7);
    CHECK(output_of(path, giving(initializer({1}, number(5, 0x3E00), io::OnnxType::f16))).item() == 1.5);
    CHECK(output_of(path, giving(initializer({1}, number(7, -9), io::OnnxType::i64))).item() == -9);
    CHECK(output_of(path, giving(initializer({1}, number(11, 4'000'000'000), io::OnnxType::u32))).item() == 4e9);
    CHECK(fails_with([&] { output_of(path, giving(initializer({1}, field(6, "a"), io::OnnxType::string))); },
                     {"string", "\"w\""}));
}

TEST_CASE("a damaged ONNX file is a FileError") {
    const Folder folder;
    const fs::path path = folder / "model.onnx";
    const std::string data = field(9, floats({1, 2}));
    check_refused(path, "", "not an ONNX model");
    check_refused(path, "this is no model", "not an ONNX");
    check_refused(path, model_of(node("y", "z") + node("z", "y")), "cycle");
    check_refused(path, model_of(node("nowhere", "y")), "dangling input \"nowhere\"");
    check_refused(path, giving(initializer({3}, data)), "takes 12 bytes, but has 8");

    // Nothing is allocated for these: the first would take 4 TiB.
    check_refused(path, giving(initializer({1 << 20, 1 << 20}, data)), "\"w\"");
    check_refused(path, giving(initializer({std::int64_t{1} << 62, 4}, field(9, ""))), "\"w\"");
    check_refused(path, giving(initializer({-1, -2}, data)), "\"w\"");
    check_refused(path, giving(initializer(std::vector<std::int64_t>(1000, 2), data)), "\"w\"");
}

TEST_CASE("no cut and no changed byte of an ONNX file gives anything but a result or an Error") {
    const io::Bytes whole = small_graph().to_bytes();
    for (std::size_t i = 0; i < whole.size(); ++i) {
        CHECK_THROWS_AS(io::import_onnx(std::span(whole).first(i)), FileError);
        for (const std::byte flipped : {std::byte{1}, std::byte{8}, std::byte{128}}) {
            io::Bytes changed = whole;
            changed[i] ^= flipped;
            CHECK_NOTHROW(error_of([&] { io::import_onnx(changed).run({ones({2, 3})}); }));
        }
    }
}

}  // namespace
}  // namespace spool::testing::onnx
