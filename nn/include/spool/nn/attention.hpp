// Multi-head attention, and the transformer blocks around it.
//
//     nn::TransformerEncoderLayer block(128, 4, {.batch_first = true, .norm_first = true});
//     const Tensor y = block(x, {.is_causal = true});
//
// A sequence is [steps, batch, width], [batch, steps, width] with `batch_first`, or [steps, width].
#pragma once

#include <optional>
#include <spool/nn/dense.hpp>
#include <spool/nn/normalization.hpp>
#include <string>

namespace spool::nn {

/// As in PyTorch's layers, `true` in a boolean mask hides a key. A floating mask is added to the scores.
struct AttentionMaskOptions {
    Tensor key_padding_mask{};  ///< [batch, keys]
    Tensor attn_mask{};         ///< [queries, keys] or [batch * heads, queries, keys]
    bool is_causal = false;     ///< Hides later keys, with no need of a mask.
    /// The same for queries that are the last of the keys, as they are with a cache.
    bool causal_lower_right = false;
};

struct MultiheadAttentionOptions {
    double dropout = 0;
    bool bias = true;
    std::optional<std::int64_t> kdim{};  ///< The widths of keys and values, if they are not the queries'.
    std::optional<std::int64_t> vdim{};
    bool batch_first = false;
};

class MultiheadAttention : public Layer {
public:
    MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads, const MultiheadAttentionOptions& options = {});
    void members(Members& add) override;

    /// Self-attention.
    Tensor forward(const Tensor& x) override { return attend(x, nullptr, nullptr, {}); }
    using Layer::operator();
    Tensor operator()(const Tensor& x, const AttentionMaskOptions& masks);
    Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                      const AttentionMaskOptions& masks = {});

    Parameter in_proj_weight;  ///< The three projections stacked, where all widths are equal.
    Parameter q_proj_weight;
    Parameter k_proj_weight;
    Parameter v_proj_weight;
    Parameter in_proj_bias;
    Linear out_proj;

private:
    Tensor attend(const Tensor& query, const Tensor* key, const Tensor* value, const AttentionMaskOptions& masks);

    std::int64_t heads_;
    MultiheadAttentionOptions options_;
};

struct TransformerEncoderLayerOptions {
    std::int64_t dim_feedforward = 2048;
    double dropout = 0.1;
    std::string activation = "relu";  ///< Or "gelu".
    double layer_norm_eps = 1e-5;
    bool batch_first = false;
    bool norm_first = false;
    bool bias = true;
};

class TransformerEncoderLayer : public Layer {
public:
    TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                            const TransformerEncoderLayerOptions& options = {});
    void members(Members& add) override;

    Tensor forward(const Tensor& x) override { return encode(x, {}); }
    using Layer::operator();
    Tensor operator()(const Tensor& x, const AttentionMaskOptions& masks) { return run_hooks(x, encode(x, masks)); }

    MultiheadAttention self_attn;
    Linear linear1;
    Dropout dropout;
    Linear linear2;
    LayerNorm norm1;
    LayerNorm norm2;
    Dropout dropout1;
    Dropout dropout2;

private:
    Tensor encode(const Tensor& x, const AttentionMaskOptions& masks);

    bool uses_gelu_;
    bool norm_first_;
};

/// The two layers take the same options.
using TransformerDecoderLayerOptions = TransformerEncoderLayerOptions;

/// Self-attention, attention to an encoder's output, and a feed-forward network.
class TransformerDecoderLayer : public Module {
public:
    TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead,
                            const TransformerDecoderLayerOptions& options = {});
    void members(Members& add) override;

    /// `tgt_masks` say what `tgt` sees of itself, and `memory_masks` what it sees of `memory`.
    Tensor operator()(const Tensor& tgt, const Tensor& memory, const AttentionMaskOptions& tgt_masks = {},
                      const AttentionMaskOptions& memory_masks = {});

    MultiheadAttention self_attn;
    MultiheadAttention multihead_attn;
    Linear linear1;
    Dropout dropout;
    Linear linear2;
    LayerNorm norm1;
    LayerNorm norm2;
    LayerNorm norm3;
    Dropout dropout1;
    Dropout dropout2;
    Dropout dropout3;

private:
    bool uses_gelu_;
    bool norm_first_;
};

}  // namespace spool::nn
