#include "llama.hpp"

#include <spool/io/pretrained.hpp>
#include <spool/memory.hpp>
#include <spool/ops.hpp>

namespace language_model {

using namespace spool;

Tensor Cache::extend(const Tensor& steps) {
    constexpr std::int64_t spare_steps = 128;
    const std::int64_t start = std::exchange(size_, size_ + steps.size(1));
    if (!room_.defined() || size_ > room_.size(1)) {
        Tensor larger = zeros({steps.size(0), size_ + spare_steps, steps.size(2)});
        if (start > 0) set_slice(larger, 1, 0, start, slice(room_, 1, 0, start));
        room_ = std::move(larger);
        release_cached_memory();  // Nothing will ask for the old size again.
    }
    set_slice(room_, 1, start, size_, steps);  // In place, since the views of the last call are gone.
    return slice(room_, 1, 0, size_);
}

Attention::Attention(const Config& config)
    : q_proj(config.width, config.heads * config.head_width, {.bias = config.projection_bias}),
      k_proj(config.width, config.key_value_heads * config.head_width, {.bias = config.projection_bias}),
      v_proj(config.width, config.key_value_heads * config.head_width, {.bias = config.projection_bias}),
      o_proj(config.heads * config.head_width, config.width, {.bias = config.output_bias}),
      frequencies(config.frequencies) {}

void Attention::members(nn::Members& add) {
    add("q_proj", q_proj);
    add("k_proj", k_proj);
    add("v_proj", v_proj);
    add("o_proj", o_proj);
}

Tensor Attention::operator()(const Tensor& x, const Tensor& positions, LayerCache* cache) {
    const auto heads_of = [&](nn::Linear& projection, bool turned) {
        Tensor heads = unflatten(projection(x), 1, {-1, 2 * frequencies.numel()});
        if (turned) heads = rotary_embedding(heads, unsqueeze(positions, 1), {.frequencies = frequencies});
        return transpose(heads, 0, 1);
    };
    Tensor keys = heads_of(k_proj, true);
    Tensor values = heads_of(v_proj, false);
    if (cache) {
        keys = cache->keys.extend(keys);
        values = cache->values.extend(values);
    }
    const Tensor mixed = scaled_dot_product_attention(heads_of(q_proj, true), keys, values,
                                                      {.enable_gqa = true, .causal_lower_right = true});
    return o_proj(flatten(transpose(mixed, 0, 1), 1));
}

FeedForward::FeedForward(const Config& config)
    : gate_proj(config.width, config.feed_forward_width, {.bias = config.feed_forward_bias}),
      up_proj(config.width, config.feed_forward_width, {.bias = config.feed_forward_bias}),
      down_proj(config.feed_forward_width, config.width, {.bias = config.feed_forward_bias}) {}

void FeedForward::members(nn::Members& add) {
    add("gate_proj", gate_proj);
    add("up_proj", up_proj);
    add("down_proj", down_proj);
}

Tensor FeedForward::forward(const Tensor& x) { return down_proj(silu(gate_proj(x)) * up_proj(x)); }

Block::Block(const Config& config)
    : self_attn(config),
      mlp(config),
      input_layernorm(config.width, {.eps = config.norm_eps}),
      post_attention_layernorm(config.width, {.eps = config.norm_eps}) {}

void Block::members(nn::Members& add) {
    add("self_attn", self_attn);
    add("mlp", mlp);
    add("input_layernorm", input_layernorm);
    add("post_attention_layernorm", post_attention_layernorm);
}

Decoder::Decoder(const Config& config)
    : embed_tokens(config.vocabulary, config.width),
      layers(config.layers, config),
      norm(config.width, {.eps = config.norm_eps}) {}

void Decoder::members(nn::Members& add) {
    add("embed_tokens", embed_tokens);
    add("layers", layers);
    add("norm", norm);
}

Tensor Decoder::operator()(const Tensor& tokens, std::span<LayerCache> caches) {
    const Tensor positions = arange(tokens.numel()) + (caches.empty() ? 0 : caches[0].keys.size());
    Tensor x = embed_tokens(tokens);
    for (std::size_t i = 0; Block & block : layers) {
        x += block.self_attn(block.input_layernorm(x), positions, caches.empty() ? nullptr : &caches[i++]);
        x += block.mlp(block.post_attention_layernorm(x));
    }
    return norm(x);
}

Llama::Llama(const Config& config) : model(config), lm_head(config.width, config.vocabulary, {.bias = false}) {
    if (config.ties_embeddings) lm_head.weight = model.embed_tokens.weight;
}

void Llama::members(nn::Members& add) {
    add("model", model);
    add("lm_head", lm_head);
}

Llama load_llama(const Config& config, const std::filesystem::path& folder) {
    Llama llama = [&] {
        const nn::SkipInit skip;
        return Llama(config);
    }();
    const nn::LoadReport report = io::load_into(llama, folder, {.strict = false, .keep_bf16 = true});
    if (!report.missing.empty()) throw FileError(folder.string() + ": the weights lack " + report.missing[0]);
    for (const std::string& name : report.unexpected) {
        // Older files hold the frequencies too.
        if (!name.ends_with("rotary_emb.inv_freq"))
            throw FileError(folder.string() + ": config.json describes a model without " + name);
    }
    return llama;
}

}  // namespace language_model
