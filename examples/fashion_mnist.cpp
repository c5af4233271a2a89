// Trains a network to tell ten kinds of clothing apart, on Zalando's Fashion-MNIST. Start reading at `train`.
#include <CLI/CLI.hpp>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <spool/spool.hpp>

using namespace spool;

namespace {

struct Settings {
    std::filesystem::path data = "/usr/share/datasets/fashion-mnist";
    std::string model = "mlp";
    int epochs = 10;
    std::uint64_t seed = 0;
    int threads = 0;
    std::filesystem::path out;
    bool resume = false;
};

struct Examples {
    Tensor images;  // [count, 1, 28, 28], with a mean of 0 and a deviation of 1.
    Tensor labels;  // [count], from 0 to 9.
};

/// Reads "train" or "t10k".
Examples load(const std::filesystem::path& folder, const std::string& part) try {
    const std::filesystem::path image_file = folder / (part + "-images-idx3-ubyte.gz");
    const std::filesystem::path label_file = folder / (part + "-labels-idx1-ubyte.gz");
    const Tensor pixels = io::load_idx(image_file);
    const Tensor labels = io::load_idx(label_file);
    if (pixels.dim() != 3 || pixels.empty() || pixels.size(1) != 28 || pixels.size(2) != 28)
        throw FileError(image_file.string() + ": holds no images of 28 by 28 pixels");
    if (labels.dtype() != DType::u8 || labels.shape() != Shape{pixels.size(0)} || amax(labels).item() > 9)
        throw FileError(label_file.string() + ": does not hold one label from 0 to 9 for each image");
    return {unsqueeze((pixels / 255 - 0.286) / 0.353, 1), labels.to(DType::i64)};
} catch (const FileError& error) {
    throw FileError(std::string(error.what()) +
                    "\nInstall or reinstall Debian's dataset-fashion-mnist, or name another folder with --data.");
}

nn::Sequential make_mlp() {
    return nn::Sequential{nn::Flatten(),        nn::Linear(784, 256), nn::ReLU(),
                          nn::Linear(256, 128), nn::ReLU(),           nn::Linear(128, 10)};
}

nn::Sequential make_cnn() {
    const auto block = [](int in, int out) {
        return nn::Sequential{nn::Conv2d(in, out, 3, {.padding = 1, .bias = false}), nn::BatchNorm2d(out), nn::ReLU(),
                              nn::MaxPool2d(2)};
    };
    return nn::Sequential{block(1, 32), block(32, 64),    nn::Flatten(),      nn::Linear(64 * 7 * 7, 128),
                          nn::ReLU(),   nn::Dropout(0.3), nn::Linear(128, 10)};
}

std::atomic<bool> stop_requested = false;

int train(const Settings& settings) {
    // One seed fixes the first weights, the order of the batches and dropout, on any number of threads.
    manual_seed(settings.seed);
    if (settings.threads > 0) set_num_threads(settings.threads);

    const Examples known = load(settings.data, "train");
    const Examples unseen = load(settings.data, "t10k");
    training::DataLoader batches({known.images, known.labels}, {.batch_size = 128, .shuffle = true});
    const training::DataLoader test_batches({unseen.images, unseen.labels}, {.batch_size = 250});

    nn::Sequential net = settings.model == "cnn" ? make_cnn() : make_mlp();

    // The optimizer holds the same parameters as the layers. Its rate falls to 0 over the whole run.
    optim::AdamW optimizer(net.parameters(), {.lr = 2e-3});
    optimizer.set_schedule(optim::cosine_schedule(settings.epochs * batches.size()));

    // For each batch, `fit` runs `loss(batch).backward()`, `optimizer.step()` and `optimizer.zero_grad()`.
    const auto loss = [&](const training::Batch& batch) { return cross_entropy(net(batch[0]), batch[1]); };
    training::FitOptions options{.epochs = settings.epochs,
                                 .validation = &test_batches,  // Only shown: nothing is chosen by it.
                                 .metrics = {{"accuracy", training::accuracy}},
                                 .progress = &std::cout};
    if (!settings.out.empty()) {
        std::filesystem::create_directories(settings.out);
        options.checkpoint = settings.out / "checkpoint.safetensors";
        options.resume = settings.resume;
        options.stop = &stop_requested;
        std::signal(SIGINT, [](int /*signal*/) { stop_requested = true; });
    }
    const training::History history = training::fit(net, optimizer, batches, loss, options);
    if (history.ending == training::Ending::interrupted) {
        std::cerr << "Stopped. Run the same command with --resume to go on.\n";
        return 130;
    }

    if (!settings.out.empty()) {
        io::save_safetensors(settings.out / "weights.safetensors", net.state());
        history.save_csv(settings.out / "history.csv");
        history.save_svg(settings.out / "history.svg", "Fashion-MNIST, " + settings.model);
    }
    const double accuracy = training::accuracy(training::predict(net, unseen.images), unseen.labels);
    std::cout << "test accuracy " << std::fixed << std::setprecision(4) << accuracy << '\n';
    return 0;
}

}  // namespace

int main(int argc, char** argv) try {
    Settings settings;
    CLI::App app("Trains a network on Fashion-MNIST, and prints its accuracy on the test images.");
    app.option_defaults()->always_capture_default();
    app.add_option("--data", settings.data, "The folder of the four gzipped IDX files");
    app.add_option("--model", settings.model, "The network")->check(CLI::IsMember({"mlp", "cnn"}));
    app.add_option("--epochs", settings.epochs, "Passes over the training images")->check(CLI::Range(1, 100'000));
    app.add_option("--seed", settings.seed, "The same seed gives the same bits");
    app.add_option("--threads", settings.threads, "0 takes all that the process may use")->check(CLI::Range(0, 1024));
    auto* out = app.add_option("--out", settings.out, "A folder for the checkpoint, the weights and the plot");
    app.add_flag("--resume", settings.resume, "Go on from the checkpoint in that folder")->needs(out);
    CLI11_PARSE(app, argc, argv);
    return train(settings);
} catch (const std::exception& error) {
    std::cerr << "fashion_mnist: " << error.what() << '\n';
    return 1;
}
