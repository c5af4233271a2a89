// Trains a small transformer to predict the next byte of a text, and lets it write.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <spool/spool.hpp>

using namespace spool;

namespace {

constexpr std::int64_t context = 64;
constexpr std::int64_t width = 128;
constexpr std::int64_t batch_size = 16;

struct Settings {
    std::filesystem::path text = "/usr/share/games/fortunes";
    int steps = 2000;
    int sample_bytes = 400;
    std::uint64_t seed = 0;
};

struct Transformer : nn::Layer {
    nn::Embedding bytes{256, width};
    nn::Embedding positions{context, width};
    nn::ModuleList<nn::TransformerEncoderLayer> blocks{
        4, width, 4,
        nn::TransformerEncoderLayerOptions{
            .dim_feedforward = 4 * width, .dropout = 0, .activation = "gelu", .batch_first = true, .norm_first = true}};
    nn::LayerNorm norm{width};
    nn::Linear head{width, 256};

    void members(nn::Members& add) override {
        add("bytes", bytes);
        add("positions", positions);
        add("blocks", blocks);
        add("norm", norm);
        add("head", head);
    }

    /// From [batch, steps] bytes to the scores of each one's successor.
    Tensor forward(const Tensor& text) override {
        Tensor x = bytes(text) + positions(arange(text.size(1)));
        for (auto& block : blocks) x = block(x, {.is_causal = true});
        return head(norm(x));
    }
};

/// A file, or those files of a folder that have no extension, in name order.
Tensor read_text(const std::filesystem::path& path) {
    std::vector<std::filesystem::path> files{path};
    if (std::filesystem::is_directory(path)) {
        files.clear();
        for (const auto& entry : std::filesystem::directory_iterator(path)) {
            if (entry.is_regular_file() && !entry.path().has_extension()) files.push_back(entry.path());
        }
        std::ranges::sort(files);
    }
    std::vector<std::uint8_t> text;
    for (const auto& file : files) {
        for (const std::byte byte : io::read_file(file)) text.push_back(static_cast<std::uint8_t>(byte));
    }
    if (std::ssize(text) < 10 * (context + 1)) throw FileError(path.string() + ": needs at least 650 bytes of text");
    std::cout << "read " << text.size() << " bytes from " << files.size() << " files\n";
    return tensor(text);
}

/// The loss on the windows of `text` that begin at `starts`.
Tensor loss_at(Transformer& net, const Tensor& text, const Tensor& starts) {
    const Tensor places = unsqueeze(starts, 1) + arange(context + 1);
    const Tensor windows = reshape(index_select(text, 0, flatten(places)), places.shape()).to(DType::i64);
    return cross_entropy(flatten(net(slice(windows, 1, 0, -1)), 0, 1), flatten(slice(windows, 1, 1)));
}

std::string write(Transformer& net, int count) {
    const NoGrad no_grad;
    std::vector<std::uint8_t> text{'\n'};
    for (int i = 0; i < count; ++i) {
        const Tensor recent = unsqueeze(slice(tensor(text), 0, -context), 0);
        text.push_back(categorical(select(net(recent), 1, -1) / 0.8).item<std::uint8_t>());
    }
    std::erase_if(text, [](std::uint8_t byte) { return byte < ' ' && byte != '\n' && byte != '\t'; });
    return {text.begin(), text.end()};
}

void train(const Settings& settings) {
    manual_seed(settings.seed);
    const Tensor text = read_text(settings.text);
    const Tensor known = slice(text, 0, 0, -text.numel() / 10);
    const Tensor held_out = slice(text, 0, known.numel());

    Transformer net;
    const ParameterRegistry parameters = net.parameters();
    optim::AdamW optimizer(parameters, {.lr = 3e-3});
    optimizer.set_schedule(optim::cosine_schedule(settings.steps));
    optim::ClipByGlobalNorm clipper(1);

    training::ProgressBar bar(&std::cout, settings.steps);
    for (int step = 1; step <= settings.steps; ++step) {
        const Tensor loss = loss_at(net, known, randint(0, known.numel() - context, {batch_size}));
        loss.backward();
        clipper.clip(parameters);
        optimizer.step();
        optimizer.zero_grad();
        bar.update(step, "training", loss.item(), optimizer.lr());
        if (step % 200 == 0 || step == settings.steps)
            bar.print("step " + std::to_string(step) + "  loss " + std::to_string(loss.item()));
    }

    net.eval();
    bar.print(write(net, settings.sample_bytes) + "\n");
    const training::DataLoader windows({arange(0, held_out.numel() - context, context)}, {.batch_size = batch_size});
    const auto loss = [&](const training::Batch& batch) { return loss_at(net, held_out, batch[0]); };
    std::cout << "validation loss " << std::fixed << std::setprecision(4) << training::evaluate(net, windows, loss).loss
              << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
    Settings settings;
    CLI::App app("Trains a character-level transformer, writes a sample, and prints the loss on the last tenth.");
    app.option_defaults()->always_capture_default();
    app.add_option("--text", settings.text, "A text file, or a folder of them; by default Debian's fortunes")
        ->check(CLI::ExistingPath);
    app.add_option("--steps", settings.steps, "Batches to train on")->check(CLI::PositiveNumber);
    app.add_option("--sample", settings.sample_bytes, "Bytes to write")->check(CLI::NonNegativeNumber);
    app.add_option("--seed", settings.seed, "The same seed gives the same bits");
    CLI11_PARSE(app, argc, argv);
    train(settings);
} catch (const std::exception& error) {
    std::cerr << "char_transformer: " << error.what() << '\n';
    return 1;
}
