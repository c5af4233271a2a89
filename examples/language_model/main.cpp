// Continues a text with a pretrained Llama-style model, and fine-tunes adapters for it.
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <chrono>
#include <iomanip>
#include <iostream>
#include <spool/spool.hpp>

#include "adapters.hpp"
#include "llama.hpp"
#include "tokenizer.hpp"

namespace language_model {
namespace {

using namespace spool;
using Clock = std::chrono::steady_clock;

struct Settings {
    std::filesystem::path folder, adapters, train, out;
    std::optional<std::string> prompt;
    int tokens = 64;
    double temperature = 0;
    double top_p = 1;
    int threads = 0;
    int steps = 100;
    int context = 128;
    int rank = 8;
    double lr = 1e-3;
    std::vector<std::string> targets{"q_proj", "v_proj"};
    std::uint64_t seed = 0;
};

double milliseconds_since(Clock::time_point start) {
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

Tokens prompt_tokens(const Settings& settings, const Config& config, const Tokenizer& tokenizer) {
    if (repaired(*settings.prompt) != *settings.prompt) throw Error("the prompt is not UTF-8");
    Tokens tokens = tokenizer.encode(*settings.prompt);
    if (tokens.empty()) throw Error("the prompt is empty");
    if (std::ssize(tokens) + settings.tokens > config.longest_text) {
        throw Error("the prompt's " + std::to_string(tokens.size()) + " tokens and " + std::to_string(settings.tokens) +
                    " more are past the " + std::to_string(config.longest_text) + " that this model takes");
    }
    return tokens;
}

/// The likeliest token or, with a temperature, a draw among the fewest likeliest ones whose chances add up to `top_p`.
Tensor next_token(const Tensor& logits, const Settings& settings) {
    if (settings.temperature == 0) return argmax(logits, 1);
    const Tensor scaled = (logits.to(DType::f64) - amax(logits)) / settings.temperature;
    const auto [chances, tokens] = sort(softmax(scaled[0], 0), 0, true);
    const auto last = searchsorted(cumsum(chances, 0), settings.top_p).item<std::int64_t>();
    return tokens[multinomial(slice(chances, 0, 0, last + 1), 1)];
}

/// Prints tokens until there are enough, or the model ends its text.
void generate(Llama& llama, const Config& config, const Tokenizer& tokenizer, const Tokens& prompt,
              const Settings& settings) {
    const NoGrad no_grad;
    llama.eval();
    std::vector<LayerCache> caches(config.layers);
    Tensor state;
    for (const Tensor& part : split(tensor(prompt), 128)) state = llama.model(part, caches);  // Parts take less memory.

    std::string pending;  // Until a character is whole.
    int written = 0;
    Clock::time_point first;
    while (written < settings.tokens) {
        const Tensor next = next_token(llama.lm_head(slice(state, 0, -1)), settings);
        if (++written == 1) first = Clock::now();
        if (std::ranges::count(config.end_tokens, next.item<std::int64_t>()) > 0) break;
        pending += tokenizer.bytes_of(next.item<std::int64_t>());
        if (!repaired(pending).ends_with("\uFFFD")) std::cout << repaired(std::exchange(pending, {})) << std::flush;
        if (written < settings.tokens) state = llama.model(next, caches);
    }
    std::cout << repaired(pending) << std::flush;
    if (isatty(STDOUT_FILENO)) std::cout << std::endl;
    if (written > 1) {
        std::cerr << (isatty(STDOUT_FILENO) ? "" : "\n") << written << " tokens, " << std::fixed << std::setprecision(2)
                  << milliseconds_since(first) / (written - 1) << " ms a token\n";
    }
}

/// Without a byte-order mark, and with plain line ends.
Tensor training_tokens(const std::filesystem::path& path, const Tokenizer& tokenizer) {
    const std::string saved = read_text(path);
    if (repaired(saved) != saved || saved.find('\0') != std::string::npos)
        throw FileError(path.string() + ": the text is not UTF-8; save it in that encoding");
    std::string text;
    for (std::size_t at = saved.starts_with("\uFEFF") ? 3 : 0; at < saved.size(); ++at) {
        if (saved[at] != '\r' || saved[at + 1] != '\n') text += saved[at] == '\r' ? '\n' : saved[at];
    }
    const Tokens tokens = tokenizer.encode(text);
    if (tokens.size() < 2) throw FileError(path.string() + ": the text needs at least two tokens");
    return tensor(tokens);
}

/// Each step takes one window of the text. All windows come once, in a random order, before any comes again.
void train(Llama& llama, const nn::LoraOptions& lora, const Tensor& text, const Settings& settings) {
    const ParameterRegistry adapters = llama.parameters().trainable();
    optim::AdamW optimizer(adapters, {.lr = settings.lr, .weight_decay = 0});
    optim::ClipByGlobalNorm clipper(1);
    const std::int64_t windows = (text.numel() - 2) / settings.context + 1;
    std::cerr << "training " << adapters.statistics().total << " weights on " << text.numel() << " tokens\n";

    training::ProgressBar bar(&std::cerr, settings.steps);
    Tensor order;
    for (int step = 1; step <= settings.steps; ++step) {
        const Clock::time_point start = Clock::now();
        const std::int64_t place = (step - 1) % windows;
        if (place == 0) order = randperm(windows);
        const std::int64_t first = order.at<std::int64_t>({place}) * settings.context;
        const Tensor window = slice(text, 0, first, first + settings.context + 1);
        const Tensor loss = cross_entropy(llama.lm_head(llama.model(slice(window, 0, 0, -1))), slice(window, 0, 1));
        if (!std::isfinite(loss.item())) throw Error("the loss is not finite; try a lower --lr");
        loss.backward();
        clipper.clip(adapters);
        optimizer.step();
        optimizer.zero_grad();

        bar.update(step, "training", loss.item(), optimizer.lr());
        if (step > 1 && step % 10 != 0 && step < settings.steps) continue;
        bar.print("step " + std::to_string(step) + "  " + std::to_string(std::lround(milliseconds_since(start))) +
                  " ms  loss " + std::to_string(loss.item()));
        save_adapters(llama, lora, settings.folder, settings.out);  // So Ctrl-C loses little.
    }
    bar.print("saved the adapters in " + settings.out.string());
}

void run(Settings settings) {
    const bool trains = !settings.train.empty();
    if (!trains && !settings.prompt) throw Error("give a --prompt to continue, or a text to --train on");
    if (settings.top_p < 1 && settings.temperature == 0) throw Error("--top-p needs a --temperature above 0");
    if (settings.threads > 0) set_num_threads(settings.threads);
    manual_seed(settings.seed);
    const Config config = read_config(settings.folder);
    const Tokenizer tokenizer =
        read_json(settings.folder / "tokenizer.json", [](const Json& json) { return Tokenizer(json); });
    const Tokens prompt = settings.prompt ? prompt_tokens(settings, config, tokenizer) : Tokens();
    const Tensor text = trains ? training_tokens(settings.train, tokenizer) : Tensor();
    if (trains && std::min<std::int64_t>(settings.context, text.numel() - 1) > config.longest_text)
        throw Error("--context is past the " + std::to_string(config.longest_text) + " tokens that this model takes");

    Llama llama = load_llama(config, settings.folder);
    nn::LoraOptions lora{.rank = settings.rank, .alpha = 2.0 * settings.rank};
    if (!settings.adapters.empty() && (!trains || has_adapters(settings.adapters))) {
        lora = load_adapters(llama, settings.adapters);
        if (trains) std::cerr << "going on from the adapters in " << settings.adapters.string() << '\n';
    } else if (trains) {
        for (const std::string& name : settings.targets)
            lora.paths.push_back(llama.find(nn::LayerPath::parse(name)) ? name : "*." + name);
        nn::add_lora(llama, lora);
    }
    if (settings.out.empty()) settings.out = settings.adapters.empty() ? "adapters" : settings.adapters;
    if (trains) train(llama, lora, text, settings);
    if (settings.prompt) generate(llama, config, tokenizer, prompt, settings);
}

}  // namespace
}  // namespace language_model

int main(int argc, char** argv) try {
    language_model::Settings settings;
    CLI::App app("Continues a text with a pretrained Llama-style model, or fine-tunes LoRA adapters.");
    app.option_defaults()->always_capture_default();
    const CLI::Range from_one(1, 1 << 30);
    app.add_option("folder", settings.folder, "With config.json, tokenizer.json and the weights as safetensors")
        ->required()
        ->check(CLI::ExistingDirectory);
    app.add_option_function<std::string>(
        "--prompt", [&](const std::string& text) { settings.prompt = text; }, "The text to continue, as it is");
    app.add_option("--tokens", settings.tokens, "The most tokens to add")->check(CLI::Range(0, 1 << 30));
    app.add_option("--temperature", settings.temperature, "With 0, it takes the likeliest token; above, it draws one")
        ->check(CLI::NonNegativeNumber);
    app.add_option("--top-p", settings.top_p, "Draws among the likeliest tokens that have this chance together")
        ->check(CLI::Range(0.0, 1.0));
    app.add_option("--threads", settings.threads, "With 0, one for each processor")->check(CLI::Range(0, 1024));
    app.add_option("--adapters", settings.adapters, "A folder of adapters to use, or to go on training");
    app.add_option("--train", settings.train, "A UTF-8 text file to fine-tune adapters on")->check(CLI::ExistingFile);
    app.add_option("--out", settings.out, "Where to save them; by default that of --adapters, or else ./adapters");
    app.add_option("--steps", settings.steps, "Windows of the text to train on")->check(from_one);
    app.add_option("--context", settings.context, "Tokens in a window")->check(from_one);
    app.add_option("--lr", settings.lr, "AdamW's learning rate")->check(CLI::PositiveNumber);
    app.add_option("--rank", settings.rank, "Of new adapters")->check(CLI::Range(1, 4096));
    app.add_option("--targets", settings.targets, "The layers that get new adapters")->delimiter(',');
    app.add_option("--seed", settings.seed, "The same seed gives the same bits");
    CLI11_PARSE(app, argc, argv);
    language_model::run(std::move(settings));
} catch (const std::exception& error) {
    std::cerr << "language_model: " << error.what() << '\n';
    return 1;
}
