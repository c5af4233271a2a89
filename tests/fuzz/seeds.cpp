// Writes a folder of first inputs for each fuzz target.
#include <iostream>

#include "../export_cases/cases.hpp"
#include "checkpointed.hpp"

using namespace spool;
using namespace std::string_literals;

namespace {

/// A loop whose body branches, and calls a function of the model's own.
io::OnnxGraph nested_graph() {
    const io::OnnxGraph kept{.outputs = {{"same"}}, .nodes = {{"Identity", {"h"}, {"same"}}}};
    const io::OnnxGraph grown{.outputs = {{"more"}}, .nodes = {{"Grow", {"h", "w"}, {"more"}, {}, "local"}}};
    const io::OnnxGraph body{.inputs = {{"i"}, {"go"}, {"h"}},
                             .outputs = {{"go"}, {"next"}, {"next"}},
                             .nodes = {{"If", {"go"}, {"next"}, {{"then_branch", grown}, {"else_branch", kept}}}}};
    const io::OnnxGraph grow{.inputs = {{"a"}, {"b"}}, .outputs = {{"c"}}, .nodes = {{"Mul", {"a", "b"}, {"c"}}}};
    io::OnnxGraph graph{.outputs = {{"last"}, {"all"}},
                        .initializers = {{"n", scalar(3)}, {"w", ones({2})}},
                        .nodes = {{"Loop", {"n", "", "x"}, {"last", "all"}, {{"body", body}}}},
                        .functions = {{"local", "Grow", grow}}};
    graph.add_input("x", DType::f32, {2});
    return graph;
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 3) return std::cerr << "usage: spool_fuzz_seeds DIR TEST_DATA\n", 2;
    int count = 0;
    const auto add = [&](const char* target, const auto& content) {
        const std::filesystem::path folder = std::filesystem::path(argv[1]) / target;
        std::filesystem::create_directories(folder);
        io::write_file(folder / std::to_string(count++), content);
    };

    manual_seed(0);
    for (const DType dtype : {DType::boolean, DType::u8, DType::i64, DType::f32, DType::f64}) {
        const NamedTensors tensors{{"a", ones({2, 3}, dtype)}, {"b.c", scalar(1, dtype)}, {"d", zeros({0})}};
        for (const auto precision : {io::Precision::same, io::Precision::f16, io::Precision::bf16})
            add("safetensors", io::to_safetensors(tensors, {.metadata = {{"k", "v"}}, .precision = precision}));
        for (const bool other_way : {false, true}) add("npy", io::to_npy(tensors.at("a"), {other_way, other_way}));
    }
    for (const char* name : {"plain.npz", "compressed.npz"})
        add("npz", io::read_file(std::filesystem::path(argv[2]) / name));
    for (const std::string type : {"<c8", ">c16"}) {
        const std::string header = "{'descr': '" + type + "', 'fortran_order': True, 'shape': (2, 1)}\n";
        const std::string values(type == "<c8" ? 16 : 32, '\0');
        add("complex_npy", "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + values);
    }
    for (const auto& file : std::filesystem::directory_iterator(std::filesystem::path(argv[2]) / "media"))
        add(file.path().stem() == "tone" ? "audio" : "image", io::read_file(file));
    add("shard_index", R"({"metadata": {"total_size": 24}, "weight_map": {"weight": "shard", "bias": "shard"}})"s);
    add("idx", "\0\0\x08\2\0\0\0\2\0\0\0\2\1\2\3\4"s);
    add("idx", "\0\0\x0e\1\0\0\0\1\x3f\xf0\0\0\0\0\0\0"s);
    add("idx", "\x1f\x8b\x08\0\0\0\0\0\0\3\1\x09\0\xf6\xff\0\0\x08\1\0\0\0\1\7"s);  // Gzip, with a stored block.
    for (const std::string text :
         {"a,b\n1.5,x\n2e3,\"y,\"\"z\"\n", "\uFEFFTitle\r\n\r\nA ;b\r\n1,234;2\r\n", "a\tb\n1\t2\n"})
        add("csv", text);
    for (const std::string text : {"1.self_attn.out_proj", "0.weight", "*.b[i]as", "10.2.007"}) add("layer_path", text);
    for (const std::string text : {"ij,jk->ik", "...ii->...i", "bij, bjk, k", "a...,z->"}) add("einsum", text);
    for (const std::string version : {"1", "2", "3"})
        add("checkpoint", io::read_file(argv[2] + ("/checkpoint_v" + version + ".safetensors")));
    testing::CheckpointedRun run;
    run.history.epochs = {{.loss = 1, .validation_loss = 2, .metrics = {{"r2", 0.5}}}};
    for (const int batches : {1, 2, 5}) {
        run.train(batches);
        const io::Bytes saved = training::to_checkpoint(run.state());
        io::Metadata metadata = io::safetensors_metadata(saved);
        metadata["version"] = "2";  // That has no checksum, which would turn each mutation away.
        metadata.erase("checksum");
        add("checkpoint", io::to_safetensors(io::from_safetensors(saved), {.metadata = metadata}));
    }
    add("onnx", nested_graph().to_bytes());
    for (const auto& cases : {testing::onnx::layer_cases(), testing::onnx::op_cases()}) {
        for (const auto& each : cases) {
            for (const std::int64_t opset : {each.least_opset, io::max_export_opset})
                add("onnx", each.trace(opset).to_bytes());
        }
    }
}
