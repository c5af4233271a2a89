#include "adapters.hpp"

#include <spool/io/safetensors.hpp>
#include <spool/ops/compare.hpp>

#include "json_file.hpp"

namespace language_model {
namespace {

constexpr const char* options_file = "adapter_config.json";
constexpr const char* weights_file = "adapter_model.safetensors";

spool::nn::LoraOptions options_of(const Json& json) {
    require_one_of(json, "peft_type", {"LORA"});
    require_one_of(json, "bias", {"none"});
    // The other ways to begin change the model's own weights.
    require_one_of(json, "init_lora_weights", {true, false, "gaussian"});
    for (const char* variant : {"use_dora", "use_rslora", "fan_in_fan_out"}) require_one_of(json, variant, {false});
    for (const char* list : {"rank_pattern", "alpha_pattern", "layer_replication", "alora_invocation_tokens"})
        require_one_of(json, list, {Json::object(), Json::array()});
    const Json& dropout = field(json, "lora_dropout");
    return {.rank = whole(json, "r", {}, 4096),
            .alpha = positive(json, "lora_alpha"),
            .dropout = dropout.is_number() ? dropout.get<double>() : 0};
}

/// The paths of the layers that a state has adapters for.
std::vector<std::string> adapted_paths(const spool::NamedTensors& state) {
    std::vector<std::string> paths;
    for (const std::string& name : state.under("base_model.model").names()) {
        if (name.ends_with(".lora_A.weight")) paths.push_back(name.substr(0, name.rfind(".lora_A")));
    }
    return paths;
}

/// With an adapter on `lm_head`, PEFT saves that layer's own weight too, in case the vocabulary has grown.
void drop_base_weights(spool::NamedTensors& state, const spool::nn::Module& model, const std::filesystem::path& file) {
    using namespace spool;
    for (const std::string& path : adapted_paths(state)) {
        const std::string name = "base_model.model." + path + ".base_layer.weight";
        if (!state.contains(name)) continue;
        const Tensor own = model.parameters().at(path + ".weight").value().detach().to(DType::f32);
        const Tensor& saved = state.at(name);
        // Either may have been rounded to 16 bits.
        if (saved.shape() != own.shape() || !allclose(saved, own, {.rtol = 1.0 / 128, .atol = 1e-6}))
            throw FileError(file.string() + ": the adapters were trained on another " + path + " than this model has");
        state.erase(name);
    }
}

}  // namespace

bool has_adapters(const std::filesystem::path& folder) { return exists(folder / weights_file); }

spool::nn::LoraOptions load_adapters(spool::nn::Module& model, const std::filesystem::path& folder) {
    spool::nn::LoraOptions options = read_json(folder / options_file, options_of);
    spool::NamedTensors state = spool::io::load_safetensors(folder / weights_file);
    drop_base_weights(state, model, folder / weights_file);
    options.paths = adapted_paths(state);
    if (options.paths.empty()) throw spool::FileError((folder / weights_file).string() + ": it holds no LoRA adapters");
    spool::nn::add_lora(model, options);
    spool::nn::load_lora_state(model, state);
    return options;
}

void save_adapters(const spool::nn::Module& model, const spool::nn::LoraOptions& options,
                   const std::filesystem::path& base, const std::filesystem::path& folder) {
    const spool::NamedTensors state = spool::nn::lora_state(model);
    const Json json{{"peft_type", "LORA"},
                    {"task_type", "CAUSAL_LM"},
                    {"r", options.rank},
                    {"lora_alpha", options.alpha},
                    {"lora_dropout", options.dropout},
                    {"target_modules", adapted_paths(state)},
                    {"base_model_name_or_path", base.string()}};
    create_directories(folder);
    spool::io::write_file(folder / options_file, json.dump(2) + '\n');
    spool::io::save_safetensors(folder / weights_file, state, {.metadata = {{"format", "pt"}}});
}

}  // namespace language_model
