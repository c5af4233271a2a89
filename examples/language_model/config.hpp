// What a model's folder says about its network.
#pragma once

#include <filesystem>
#include <spool/tensor.hpp>
#include <vector>

namespace language_model {

struct Config {
    std::int64_t vocabulary, width, feed_forward_width, layers, heads, key_value_heads, head_width;
    std::int64_t longest_text;  ///< In tokens.
    double norm_eps;
    bool projection_bias;  ///< For queries, keys and values.
    bool output_bias;
    bool feed_forward_bias;
    bool ties_embeddings;
    spool::Tensor frequencies;  ///< Of the rotary embedding.
    std::vector<std::int64_t> end_tokens;
};

/// Reads `config.json`, and the tokens that end a text from `generation_config.json` if that is there.
Config read_config(const std::filesystem::path& folder);

}  // namespace language_model
