// ResNet-18 from Spool's layers, with the weights of timm/resnet18.a1_in1k, and a new head on its frozen backbone.
#include <CLI/CLI.hpp>
#include <filesystem>
#include <iostream>
#include <spool/spool.hpp>

using namespace spool;

namespace {

struct Settings {
    std::filesystem::path weights;
    std::filesystem::path images;
    std::filesystem::path logits;
    std::filesystem::path data = "/usr/share/datasets/fashion-mnist";
    int samples = 1000;
    int epochs = 3;
};

nn::Conv2d convolution(int in, int out, int size, int stride) {
    return {in, out, size, {.stride = stride, .padding = size / 2, .bias = false}};
}

// The members have timm's names, so its file loads as it is.
struct Block : nn::Layer {
    nn::Conv2d conv1, conv2;
    nn::BatchNorm2d bn1, bn2;
    std::optional<nn::Sequential> downsample;

    Block(int in, int out, int stride)
        : conv1(convolution(in, out, 3, stride)), conv2(convolution(out, out, 3, 1)), bn1(out), bn2(out) {
        if (stride != 1) downsample.emplace(convolution(in, out, 1, stride), nn::BatchNorm2d(out));
    }
    void members(nn::Members& add) override {
        add("conv1", conv1);
        add("bn1", bn1);
        add("conv2", conv2);
        add("bn2", bn2);
        add("downsample", downsample);
    }
    Tensor forward(const Tensor& x) override {
        return relu(bn2(conv2(relu(bn1(conv1(x))))) + (downsample ? (*downsample)(x) : x));
    }
};

struct ResNet18 : nn::Layer {
    nn::Conv2d conv1 = convolution(3, 64, 7, 2);
    nn::BatchNorm2d bn1{64};
    std::vector<nn::Sequential> stages;
    nn::Linear fc{512, 1000};

    ResNet18() {
        stages.emplace_back(Block(64, 64, 1), Block(64, 64, 1));
        for (const int in : {64, 128, 256}) stages.emplace_back(Block(in, 2 * in, 2), Block(2 * in, 2 * in, 1));
    }
    void members(nn::Members& add) override {
        add("conv1", conv1);
        add("bn1", bn1);
        for (std::size_t i = 0; i < stages.size(); ++i) add("layer" + std::to_string(i + 1), stages[i]);
        add("fc", fc);
    }
    Tensor forward(const Tensor& images) override {
        Tensor x = max_pool2d(relu(bn1(conv1(images))), 3, {.stride = 2, .padding = 1});
        for (nn::Sequential& stage : stages) x = stage(x);
        return fc(mean(x, {2, 3}));
    }
};

/// The first `count` of Fashion-MNIST's "train" or "t10k", as colour images of 64 by 64.
training::DataLoader clothes(const std::filesystem::path& folder, const std::string& part, int count) {
    const Tensor pixels = slice(io::load_idx(folder / (part + "-images-idx3-ubyte.gz")), 0, 0, count);
    const Tensor labels = slice(io::load_idx(folder / (part + "-labels-idx1-ubyte.gz")), 0, 0, count);
    const Tensor grey = unsqueeze((pixels / 255 - 0.45) / 0.225, 1);
    const Tensor large = interpolate(grey, {.size = 64, .mode = InterpolateMode::bilinear});
    return training::DataLoader({broadcast_to(large, {-1, 3, -1, -1}), labels.to(DType::i64)},
                                {.batch_size = 50, .shuffle = part == "train"});
}

void train_new_head(ResNet18& net, const Settings& settings) {
    // Freezing stops gradients, but only eval mode holds the backbone's running statistics still.
    net.parameters().freeze();
    net.bn1.eval();
    for (nn::Sequential& stage : net.stages) stage.eval();
    net.fc = nn::Linear(512, 10);
    optim::Adam optimizer(net.parameters().trainable(), {.lr = 1e-2});
    training::DataLoader batches = clothes(settings.data, "train", settings.samples);
    const training::DataLoader test_batches = clothes(settings.data, "t10k", 500);

    const auto loss = [&](const training::Batch& batch) { return cross_entropy(net(batch[0]), batch[1]); };
    training::fit(net, optimizer, batches, loss,
                  {.epochs = settings.epochs,
                   .validation = &test_batches,
                   .metrics = {{"accuracy", training::accuracy}},
                   .progress = &std::cout});
}

}  // namespace

int main(int argc, char** argv) try {
    Settings settings;
    CLI::App app("Loads ResNet-18. It then scores images, or trains a new head for Fashion-MNIST.");
    app.option_defaults()->always_capture_default();
    app.add_option("weights", settings.weights, "model.safetensors of timm/resnet18.a1_in1k")->required();
    auto* images = app.add_option("--images", settings.images, "Normalized images to score: npy, [count, 3, h, w]");
    app.add_option("--logits", settings.logits, "An npy file for their scores")->needs(images);
    app.add_option("--data", settings.data, "The folder of Fashion-MNIST");
    app.add_option("--samples", settings.samples, "Images to train on")->check(CLI::PositiveNumber);
    app.add_option("--epochs", settings.epochs, "Passes over them")->check(CLI::PositiveNumber);
    CLI11_PARSE(app, argc, argv);

    manual_seed(0);
    ResNet18 net;
    net.load_state(io::load_safetensors(settings.weights));
    if (settings.images.empty()) {
        train_new_head(net, settings);
        return 0;
    }
    const Tensor logits = training::predict(net, io::load_npy(settings.images).to(DType::f32), 16);
    if (!settings.logits.empty()) io::save_npy(settings.logits, logits);
    std::cout << "ImageNet classes: " << argmax(logits, 1) << '\n';
} catch (const std::exception& error) {
    std::cerr << "resnet18: " << error.what() << '\n';
    return 1;
}
