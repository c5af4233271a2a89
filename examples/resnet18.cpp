// ResNet-18 from Spool's layers, with the weights of timm/resnet18.a1_in1k, fine-tuned on a folder of images.
#include <CLI/CLI.hpp>
#include <filesystem>
#include <iostream>
#include <spool/media.hpp>
#include <spool/spool.hpp>

using namespace spool;

namespace {

struct Settings {
    std::filesystem::path weights;
    std::filesystem::path images;
    std::filesystem::path logits;
    std::filesystem::path data = "/usr/share/datasets/fashion-mnist";
    std::filesystem::path folder;
    std::filesystem::path out;
    int size = 224;
    int stages = 0;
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

/// Trains a new head, and the last stages at a lower rate.
void fine_tune(ResNet18& net, std::int64_t classes, training::DataLoader batches, const training::DataLoader& held_out,
               const Settings& settings) {
    // Freezing stops gradients, but only eval mode holds the backbone's running statistics still.
    net.parameters().freeze();
    net.bn1.eval();
    for (nn::Sequential& stage : net.stages) stage.eval();
    for (int i = 4 - settings.stages; i < 4; ++i) net.stages[i].parameters().unfreeze();
    const ParameterRegistry pretrained = net.parameters().trainable();
    net.fc = nn::Linear(512, classes);
    optim::Adam optimizer(net.parameters().trainable(), {.lr = 1e-2});
    if (settings.stages > 0) optimizer.add_group({.name = "stages", .parameters = pretrained, .lr_multiplier = 0.01});

    const auto loss = [&](const training::Batch& batch) { return cross_entropy(net(batch[0]), batch[1]); };
    training::fit(net, optimizer, batches, loss,
                  {.epochs = settings.epochs,
                   .validation = &held_out,
                   .metrics = {{"accuracy", training::accuracy}, {"f1", training::macro_f1_score}},
                   .progress = &std::cout});
}

/// Holds a fifth of the images out, and draws the others so that each class comes up as often. Gives the classes.
io::Metadata tune_on_folder(ResNet18& net, const Settings& settings) {
    const training::ImageFolder images = training::image_folder(settings.folder, {settings.size, settings.size});
    const std::int64_t count = images.dataset.size();
    if (count < 5 || images.classes.size() < 2) throw Error("the folder needs at least two classes and five images");
    std::cout << count << " images in " << images.classes.size() << " classes\n";
    const Tensor order = randperm(count), held = slice(order, 0, 0, count / 5), kept = slice(order, 0, count / 5);
    const Tensor labels = images.labels[kept];
    const auto as_imagenet = training::normalize({0.485, 0.456, 0.406}, {0.229, 0.224, 0.225});
    const training::DataLoader batches(images.dataset.subset(kept),
                                       {.batch_size = 32,
                                        .transform = training::compose({training::random_flip(), as_imagenet}),
                                        .prefetch = 2,
                                        .sample_weights = 1 / bincount(labels)[labels]});
    const training::DataLoader held_out(images.dataset.subset(held), {.batch_size = 32, .transform = as_imagenet});
    fine_tune(net, std::ssize(images.classes), batches, held_out, settings);
    io::Metadata classes;
    for (const std::string& name : images.classes) classes.emplace("class " + std::to_string(classes.size()), name);
    return classes;
}

}  // namespace

int main(int argc, char** argv) try {
    Settings settings;
    CLI::App app("Loads ResNet-18. It then scores images, or fine-tunes on a folder or on Fashion-MNIST.");
    app.option_defaults()->always_capture_default();
    app.add_option("weights", settings.weights, "model.safetensors of timm/resnet18.a1_in1k")->required();
    auto* images = app.add_option("--images", settings.images, "Normalized images to score: npy, [count, 3, h, w]");
    app.add_option("--logits", settings.logits, "An npy file for their scores")->needs(images);
    auto* folder = app.add_option("--folder", settings.folder, "Has a subfolder of PNG and JPEG files for each class")
                       ->excludes(images);
    app.add_option("--size", settings.size, "The side to scale those to")->check(CLI::Range(32, 1024))->needs(folder);
    app.add_option("--out", settings.out, "A safetensors file for the weights and the classes' names")->needs(folder);
    app.add_option("--data", settings.data, "Without --folder: the folder of Fashion-MNIST")->excludes(folder);
    app.add_option("--samples", settings.samples, "How many of its images to train on")
        ->check(CLI::PositiveNumber)
        ->excludes(folder);
    app.add_option("--stages", settings.stages, "How many of the last stages train with the head")
        ->check(CLI::Range(0, 4));
    app.add_option("--epochs", settings.epochs, "Passes over the images")->check(CLI::PositiveNumber);
    CLI11_PARSE(app, argc, argv);

    manual_seed(0);
    ResNet18 net;
    net.load_state(io::load_safetensors(settings.weights));
    if (!settings.folder.empty()) {
        const io::Metadata classes = tune_on_folder(net, settings);
        if (!settings.out.empty()) io::save_safetensors(settings.out, net.state(), {.metadata = classes});
        return 0;
    }
    if (settings.images.empty()) {
        fine_tune(net, 10, clothes(settings.data, "train", settings.samples), clothes(settings.data, "t10k", 500),
                  settings);
        return 0;
    }
    const Tensor logits = training::predict(net, io::load_npy(settings.images).to(DType::f32), 16);
    if (!settings.logits.empty()) io::save_npy(settings.logits, logits);
    std::cout << "ImageNet classes: " << argmax(logits, 1) << '\n';
} catch (const std::exception& error) {
    std::cerr << "resnet18: " << error.what() << '\n';
    return 1;
}
