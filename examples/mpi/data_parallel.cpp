// Trains a CNN on Fashion-MNIST, with each batch shared between processes.
//
//     mpirun -n 2 data_parallel
#include <CLI/CLI.hpp>
#include <chrono>
#include <iostream>
#include <spool/mpi.hpp>
#include <spool/spool.hpp>

using namespace spool;

int main(int argc, char** argv) try {
    std::filesystem::path data = "/usr/share/datasets/fashion-mnist";
    int epochs = 1;
    int batch_size = 64;
    CLI::App app("Trains a CNN on Fashion-MNIST under mpirun.");
    app.option_defaults()->always_capture_default();
    app.add_option("--data", data, "The folder of the gzipped IDX files");
    app.add_option("--epochs", epochs, "Passes over the images")->check(CLI::PositiveNumber);
    app.add_option("--batch", batch_size, "Images that each rank takes at a step")->check(CLI::PositiveNumber);
    CLI11_PARSE(app, argc, argv);

    mpi::World world;
    const Tensor images = unsqueeze(io::load_idx(data / "train-images-idx3-ubyte.gz"), 1);
    const Tensor labels = io::load_idx(data / "train-labels-idx1-ubyte.gz").to(DType::i64);
    training::DataLoader batches({images, labels}, {.batch_size = batch_size, .shuffle = true});

    nn::Sequential net;
    for (const auto& [in, out] : {std::pair{1, 32}, {32, 64}}) {
        net.push_back(
            nn::Sequential{nn::Conv2d(in, out, 3, {.padding = 1}), nn::BatchNorm2d(out), nn::ReLU(), nn::MaxPool2d(2)});
    }
    net.push_back(nn::Sequential{nn::Flatten(), nn::Linear(3136, 128), nn::ReLU(), nn::Linear(128, 10)});
    optim::AdamW optimizer(net.parameters());
    const auto loss = [&](const training::Batch& batch) { return cross_entropy(net(batch[0] / 255), batch[1]); };

    // `replicas` is the only change from a run in one process.
    const auto start = std::chrono::steady_clock::now();
    training::fit(net, optimizer, batches, loss, {.epochs = epochs, .progress = &std::cout, .replicas = &world});
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    if (world.rank() == 0) std::cout << world.size() << " ranks took " << taken.count() << " s\n";
} catch (const std::exception& error) {
    std::cerr << "data_parallel: " << error.what() << '\n';
    return 1;
}
