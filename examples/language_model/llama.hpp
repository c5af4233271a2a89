// The network, with its parameters under the names that transformers gives them.
#pragma once

#include <spool/nn.hpp>

#include "config.hpp"

namespace language_model {

using spool::Tensor;
namespace nn = spool::nn;

/// One layer's keys or values for the tokens so far.
class Cache {
public:
    /// Adds [heads, steps, width], and gives all steps.
    Tensor extend(const Tensor& steps);
    [[nodiscard]] std::int64_t size() const { return size_; }

private:
    Tensor room_;
    std::int64_t size_ = 0;
};

struct LayerCache {
    Cache keys, values;
};

struct Attention : nn::Module {
    explicit Attention(const Config& config);
    void members(nn::Members& add) override;
    Tensor operator()(const Tensor& x, const Tensor& positions, LayerCache* cache);

    nn::Linear q_proj, k_proj, v_proj, o_proj;
    Tensor frequencies;
};

struct FeedForward : nn::Layer {
    explicit FeedForward(const Config& config);
    void members(nn::Members& add) override;
    Tensor forward(const Tensor& x) override;

    nn::Linear gate_proj, up_proj, down_proj;
};

struct Block : nn::Module {
    explicit Block(const Config& config);
    void members(nn::Members& add) override;

    Attention self_attn;
    FeedForward mlp;
    nn::RMSNorm input_layernorm, post_attention_layernorm;
};

struct Decoder : nn::Module {
    explicit Decoder(const Config& config);
    void members(nn::Members& add) override;
    /// From [steps] tokens to [steps, width]. With a cache for each layer, they follow the tokens of earlier calls.
    Tensor operator()(const Tensor& tokens, std::span<LayerCache> caches = {});

    nn::Embedding embed_tokens;
    nn::ModuleList<Block> layers;
    nn::RMSNorm norm;
};

struct Llama : nn::Module {
    explicit Llama(const Config& config);
    void members(nn::Members& add) override;

    Decoder model;
    nn::Linear lm_head;
};

/// Weights that are stored in bf16 stay so.
Llama load_llama(const Config& config, const std::filesystem::path& folder);

}  // namespace language_model
