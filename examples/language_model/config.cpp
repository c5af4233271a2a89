#include "config.hpp"

#include <numbers>
#include <spool/ops.hpp>

#include "json_file.hpp"

namespace language_model {
namespace {

spool::Tensor rotary_frequencies(const Json& json, std::int64_t head_width) {
    using namespace spool;
    // transformers 5 moved the base and the scaling into one field.
    const Json& rope = field(json, field(json, "rope_scaling").is_null() ? "rope_parameters" : "rope_scaling");
    const double base = positive(rope, "rope_theta", positive(json, "rope_theta", 10000));
    const Tensor plain = pow(base, arange(0, head_width, 2, DType::f64) / -head_width);
    for (const Json* holder : {&json, &rope}) require_one_of(*holder, "partial_rotary_factor", {1});

    const Json& kind = field(rope, rope.contains("rope_type") ? "rope_type" : "type");
    if (kind.is_null() || kind == "default") return plain;
    if (kind == "linear") return plain / positive(rope, "factor");
    if (kind != "llama3") unsupported("rope_type", kind);
    // Pairs that turn often within the original context stay, slow ones are stretched, and those between are blended.
    constexpr const char* original = "original_max_position_embeddings";
    const double context = !field(json, original).is_null()   ? positive(json, original)
                           : !field(rope, original).is_null() ? positive(rope, original)
                                                              : positive(json, "max_position_embeddings");
    const Tensor turns = plain * context / (2 * std::numbers::pi);
    const double few = positive(rope, "low_freq_factor");
    const Tensor kept = clamp((turns - few) / (positive(rope, "high_freq_factor") - few), 0, 1);
    return plain * (kept + (1 - kept) / positive(rope, "factor"));
}

std::vector<std::int64_t> end_tokens_of(const Json& json) {
    std::vector<std::int64_t> tokens;
    for (const Json& id : field(json, "eos_token_id")) {  // One number, or a list.
        if (!id.is_number_integer()) unsupported("eos_token_id", id);
        tokens.push_back(id);
    }
    return tokens;
}

Config config_of(const Json& json) {
    const Json& family = field(json, "model_type");
    if (family != "llama" && family != "mistral" && family != "qwen2") unsupported("model_type", family);
    require_one_of(json, "hidden_act", {"silu", "swish"});
    require_one_of(json, "quantization_config", {});
    require_one_of(json, "use_sliding_window", {false});
    require_one_of(json, "rope_interleaved", {false});

    Config config{};
    config.vocabulary = whole(json, "vocab_size");
    config.width = whole(json, "hidden_size");
    config.feed_forward_width = whole(json, "intermediate_size");
    config.layers = whole(json, "num_hidden_layers", {}, 1024);
    config.heads = whole(json, "num_attention_heads");
    config.key_value_heads = whole(json, "num_key_value_heads", config.heads);
    config.head_width = whole(json, "head_dim", config.width / config.heads);
    if (config.heads % config.key_value_heads != 0) unsupported("num_key_value_heads", config.key_value_heads);
    if (config.head_width == 0 || config.head_width % 2 != 0) unsupported("head_dim", config.head_width);
    config.longest_text = whole(json, "max_position_embeddings", 2048);
    if (family == "mistral")  // A window hides nothing of a text that fits into it.
        config.longest_text = std::min(config.longest_text, whole(json, "sliding_window", config.longest_text));
    config.norm_eps = positive(json, "rms_norm_eps", 1e-6);
    config.output_bias = flag(json, "attention_bias");
    config.projection_bias = config.output_bias || family == "qwen2";
    config.feed_forward_bias = flag(json, "mlp_bias");
    config.ties_embeddings = flag(json, "tie_word_embeddings");
    config.frequencies = rotary_frequencies(json, config.head_width);
    config.end_tokens = end_tokens_of(json);
    return config;
}

}  // namespace

Config read_config(const std::filesystem::path& folder) {
    Config config = read_json(folder / "config.json", config_of);
    if (const auto path = folder / "generation_config.json"; exists(path))
        config.end_tokens = read_json(path, end_tokens_of);
    return config;
}

}  // namespace language_model
