// Spool's side of the scripts here, which compare it with PyTorch and ONNX Runtime.
#include <chrono>
#include <iostream>

#include "../export_cases/cases.hpp"

using namespace spool;
namespace fs = std::filesystem;

namespace {

/// Each case at its oldest opset and at the newest, with inputs and outputs at two sizes.
void export_cases(const fs::path& folder) {
    for (const auto& cases : {testing::onnx::layer_cases(), testing::onnx::op_cases()}) {
        for (const auto& each : cases) {
            for (const std::int64_t opset : {each.least_opset, io::max_export_opset})
                each.trace(opset).save(folder / (each.name + "." + std::to_string(opset) + ".onnx"));
            NamedTensors tensors;
            for (const int rows : {1, 6}) {
                const auto add = [&](const std::string& role, const std::vector<Tensor>& values) {
                    for (std::size_t i = 0; i < values.size(); ++i)
                        tensors.add(std::to_string(rows) + role + std::to_string(i), values[i]);
                };
                const std::vector<Tensor> inputs = each.inputs(rows, 8 + rows / 6);
                add(".input", inputs);
                add(".output", each.expected(inputs));
            }
            io::save_safetensors(folder / (each.name + ".safetensors"), tensors);
        }
    }
}

/// Runs PyTorch's weights, then trains them a little and hands them back.
void swap_weights(const fs::path& folder, const std::string& name, nn::Sequential net) {
    const Tensor x = io::load_npy(folder / (name + ".input.npy"));
    net.load_state(io::load_safetensors(folder / (name + ".torch.safetensors")));
    net.eval();
    io::save_npy(folder / (name + ".before.npy"), net(x));
    net.train();
    optim::SGD(net.parameters(), {.lr = 0.1}).step([&] { return mean(square(net(x) - 1)); });
    net.eval();
    io::save_npy(folder / (name + ".after.npy"), net(x), {.fortran_order = true, .big_endian = true});
    io::save_safetensors(folder / (name + ".spool.safetensors"), net.state(), {.metadata = {{"from", "Spool"}}});
    io::save_safetensors(folder / (name + ".bf16.safetensors"), net.state(), {.precision = io::Precision::bf16});
    io::save_safetensors(folder / (name + ".f16.safetensors"), net.state(), {.precision = io::Precision::f16});
}

/// Runs a sentence encoder, trains it to give its first two sentences one embedding, and exports it.
void tune_encoder(const fs::path& folder, const fs::path& file) {
    io::OnnxModel model = io::import_onnx(file);
    const NamedTensors given = io::load_safetensors(folder / "inputs.safetensors");
    std::vector<Tensor> inputs;
    for (const io::OnnxValue& input : model.inputs()) inputs.push_back(given.at(input.name));
    io::save_npy(folder / "before.npy", model.run(inputs)[0]);

    optim::AdamW optimizer(model.parameters(), {.lr = 2e-5});
    const auto loss = [&] {
        const Tensor embeddings = mean(model.run(inputs)[0], 1);
        return 1 - cosine_similarity(select(embeddings, 0, 0), select(embeddings, 0, 1), 0);
    };
    std::vector<Tensor> losses;
    while (losses.size() < 6) losses.push_back(optimizer.step(loss));
    io::save_npy(folder / "losses.npy", stack(losses));
    io::save_npy(folder / "after.npy", model.run(inputs)[0]);
    io::export_onnx(folder / "tuned.onnx", model, {inputs.begin(), inputs.end()});
}

/// Logs one epoch of a run, and then a second one after a resume.
void log_events(const std::filesystem::path& folder) {
    const Tensor x = randn({100, 50});
    training::DataLoader loader({x, 2 * x}, {.batch_size = 1});
    nn::Linear net(50, 50);
    optim::Adam optimizer(net.parameters());
    std::vector<float> losses;
    for (const int epochs : {1, 2}) {
        training::SummaryWriter writer(folder / "run");
        training::fit(net, optimizer, loader, [&](const training::Batch& b) { return mse_loss(net(b[0]), b[1]); },
                      {.epochs = epochs,
                       .checkpoint = folder / "checkpoint",
                       .resume = true,
                       .on_batch = [&](const auto& report) { losses.push_back(static_cast<float>(report.loss)); },
                       .summary = &writer,
                       .histograms = true});
    }
    io::save_npy(folder / "losses.npy", tensor(losses));
    io::save_npy(folder / "weight.npy", net.weight);
}

/// Saves a model's outputs on one thread, and prints the least seconds that it took in so many runs.
void time_model(const fs::path& folder, const fs::path& file, int runs) {
    set_num_threads(1);
    const NoGrad no_grad;
    const io::OnnxModel model = io::import_onnx(file);
    const NamedTensors inputs = io::load_safetensors(folder / "inputs.safetensors");
    io::save_safetensors(folder / "outputs.safetensors", model.run(inputs));
    std::chrono::duration<double> least = std::chrono::hours(1);
    for (int run = 0; run < runs; ++run) {
        const auto start = std::chrono::steady_clock::now();
        model.run(inputs);
        least = std::min<std::chrono::duration<double>>(least, std::chrono::steady_clock::now() - start);
    }
    std::cout << least.count() << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
    const std::vector<std::string> words(argv + 1, argv + argc);
    manual_seed(0);
    if (words.size() == 2 && words[0] == "exports") {
        export_cases(words[1]);
    } else if (words.size() == 2 && words[0] == "events") {
        log_events(words[1]);
    } else if (words.size() == 2 && words[0] == "weights") {
        using namespace nn;
        swap_weights(words[1], "cnn",
                     Sequential{Conv2d(3, 8, 3), BatchNorm2d(8), ReLU(), MaxPool2d(2), Flatten(), Linear(72, 4)});
        swap_weights(words[1], "lstm", Sequential{LSTM(5, 7, {.num_layers = 2, .bidirectional = true})});
    } else if (words.size() == 3 && words[0] == "encoder") {
        tune_encoder(words[1], words[2]);
    } else if (words.size() == 4 && words[0] == "time") {
        time_model(words[1], words[2], std::stoi(words[3]));
    } else {
        throw Error(
            "usage: spool_interop exports DIR | events DIR | weights DIR | encoder DIR MODEL | time DIR MODEL RUNS");
    }
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
