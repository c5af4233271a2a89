// The entry for libFuzzer. The program's name, fuzz_TARGET, chooses the parser. Throwing `spool::Error` is no fault.
#include <fstream>
#include <spool/media.hpp>
#include <spool/onnx.hpp>
#include <spool/spool.hpp>

#include "../support/folder.hpp"
#include "checkpointed.hpp"

using namespace spool;

namespace {

using Input = std::span<const std::byte>;

std::string text_of(Input input) { return {reinterpret_cast<const char*>(input.data()), input.size()}; }

void require(bool holds) {
    if (!holds) std::abort();
}

void safetensors(Input input) {
    const io::Bytes written =
        io::to_safetensors(io::from_safetensors(input), {.metadata = io::safetensors_metadata(input)});
    require(io::to_safetensors(io::from_safetensors(written), {.metadata = io::safetensors_metadata(written)}) ==
            written);
}

void npy(Input input) {
    const io::Bytes written = io::to_npy(io::from_npy(input));
    require(io::to_npy(io::from_npy(written)) == written);
}

/// For the readers that take only files.
std::filesystem::path saved_as(const std::string& name, Input input) {
    static const testing::Folder folder;
    std::ofstream(folder / name) << text_of(input);
    return folder / name;
}

void idx(Input input) { io::load_idx(saved_as("input", input)); }

void npz(Input input) { io::load_npz(saved_as("input.npz", input)); }

void complex_npy(Input input) {
    const fft::Complex z = io::load_complex_npy(saved_as("input.npy", input));
    require(z.real.shape() == z.imag.shape());
}

void image(Input input) {
    require(io::load_image(saved_as("input", input), {.max_pixels = 1 << 16}).numel() <= 4 << 16);
}

void audio(Input input) { io::load_audio(saved_as("input", input), 1 << 18); }

void shard_index(Input input) {
    static nn::Linear layer(2, 2);
    static const std::filesystem::path shard = saved_as("shard", io::to_safetensors(layer.state()));
    io::load_into(layer, saved_as("index.json", input));
}

void csv(Input input) {
    const io::Table table = io::parse_csv(text_of(input), {.columns = std::vector<std::string>(input.size() % 2, "a")});
    for (const std::string& name : table.columns() | std::views::take(8))
        require((table.is_numeric(name) ? table.numbers({name}) : table.classes(name).codes).numel() == table.rows());
}

void layer_path(Input input) {
    static nn::Sequential net{nn::Linear(1, 1), nn::TransformerEncoderLayer(2, 1, {.dim_feedforward = 2})};
    const std::string text = text_of(input);
    const nn::LayerPath path = nn::LayerPath::parse(text);
    nn::LayerPath rebuilt;
    for (const std::string& name : path.names()) rebuilt = rebuilt.child(name);
    require(rebuilt == path && path.to_string() == text);
    const nn::LayerPath other = nn::LayerPath::parse(text.substr(text.size() / 2));
    require((path <=> other) == (0 <=> (other <=> path)));
    if (net.find(path) || path.position()) (void)net.parameters().under(text);
    (void)net.parameters().matching(text);
}

/// Each operand gets a dimension for each of its letters, and two for an ellipsis.
void einsum_equation(Input input) {
    const std::string equation = text_of(input.first(std::min<std::size_t>(input.size(), 20)));
    std::vector<Shape> shapes(1);
    for (std::size_t i = 0; i < std::min(equation.find('-'), equation.size()); ++i) {
        const char c = equation[i];
        if (c == ',') shapes.emplace_back();
        if (c >= 'A' || (c == '.' && i % 3 != 0)) shapes.back().push_back(c == 'z' ? 0 : 1 + c % 2);
    }
    std::vector<Tensor> operands;
    for (const Shape& shape : shapes) operands.push_back(variable(ones(shape)));
    sum(einsum(equation, operands)).backward();
}

void onnx(Input input) {
    const io::OnnxModel model = io::import_onnx(
        input, {.unsupported = static_cast<io::OnUnsupported>(input.size() % 3), .max_loop_trips = 100});
    (void)model.state();
    std::vector<Tensor> inputs;
    for (const io::OnnxValue& value : model.inputs()) {
        Shape shape;
        for (const io::OnnxDim& dim : value.shape.value_or(std::vector<io::OnnxDim>()))
            shape.push_back(dim.size.value_or(2));
        if (shape.numel() > 4096) return;
        inputs.push_back(ones(shape, io::tensor_type(value.type).value_or(DType::f32)));
    }
    for (const Tensor& output : model.run(inputs)) {
        if (output.requires_grad()) sum(output).backward({.retain_graph = true});
    }
}

/// A load that fails changes nothing, and after one that succeeds the run can go on.
void checkpoint(Input input) {
    testing::CheckpointedRun run;
    training::RunState state = run.state();
    if (text_of(input).find("moving_average") == std::string::npos)
        state.moving_average = nullptr;  // Older files have none.
    static const io::Bytes before = training::to_checkpoint(run.state());
    try {
        training::from_checkpoint(input, state);
    } catch (const FileError&) {
        return require(training::to_checkpoint(run.state()) == before);
    }
    (void)run.history.to_csv();
    (void)run.history.to_svg();
    run.train(3);
}

void (*target)(Input) = nullptr;

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* /*argc*/, char*** argv) {
    const std::map<std::string, void (*)(Input)> targets{
        {"fuzz_safetensors", safetensors}, {"fuzz_npy", npy},     {"fuzz_npz", npz},
        {"fuzz_shard_index", shard_index}, {"fuzz_idx", idx},     {"fuzz_csv", csv},
        {"fuzz_layer_path", layer_path},   {"fuzz_onnx", onnx},   {"fuzz_einsum", einsum_equation},
        {"fuzz_complex_npy", complex_npy}, {"fuzz_image", image}, {"fuzz_audio", audio},
        {"fuzz_checkpoint", checkpoint}};
    target = targets.at(std::filesystem::path((*argv)[0]).filename());
    set_num_threads(1);
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, std::size_t size) try {
    target({data, size});
    return 0;
} catch (const Error&) {
    return 0;
}
