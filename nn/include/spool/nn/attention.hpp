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

/// Which keys a query may see. As in PyTorch's layers, `true` in a boolean mask hides a key. A floating mask is added
/// to the scores.
struct AttentionMaskOptions {
    Tensor key_padding_mask{};  ///< [batch, keys]
    Tensor attn_mask{};         ///< [queries, keys] or [batch * heads, queries, keys]
    bool is_causal = false;     ///< Hides later keys, with no need of a mask.
    /// The same for queries that are the last of the keys, as they are with a cache.
    bool causal_lower_right = false;
};

/// The options of `MultiheadAttention`.
struct MultiheadAttentionOptions {
    double dropout = 0;                  ///< On the attention weights, in training mode.
    bool bias = true;                    ///< Whether the projections have one.
    std::optional<std::int64_t> kdim{};  ///< The width of the keys, if it is not the queries'.
    std::optional<std::int64_t> vdim{};  ///< The same for values.
    bool batch_first = false;            ///< Whether a sequence is [batch, steps, width].
};

/// Projects queries, keys and values, attends in `num_heads` heads, and projects the result back to `embed_dim`.
class MultiheadAttention : public Layer {
public:
    MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads, const MultiheadAttentionOptions& options = {});
    void members(Members& add) override;

    /// Self-attention.
    Tensor forward(const Tensor& x) override { return attend(x, {}); }
    using Layer::operator();
    /// Self-attention with masks.
    Tensor operator()(const Tensor& x, const AttentionMaskOptions& masks) { return run_hooks(x, attend(x, masks)); }
    /// Attention from one sequence to another. Unlike PyTorch's, it returns no attention weights.
    Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                      const AttentionMaskOptions& masks = {});

    Parameter in_proj_weight;  ///< The three projections stacked, where all widths are equal.
    Parameter q_proj_weight;   ///< For queries, where the widths differ.
    Parameter k_proj_weight;   ///< For keys, where the widths differ.
    Parameter v_proj_weight;   ///< For values, where the widths differ.
    Parameter in_proj_bias;    ///< The three biases stacked.
    Linear out_proj;           ///< Mixes the heads' results.

private:
    Tensor attend(const Tensor& query, const AttentionMaskOptions& masks, const Tensor* key = nullptr,
                  const Tensor* value = nullptr);

    std::int64_t heads_;
    MultiheadAttentionOptions options_;
};

/// The options of `TransformerEncoderLayer`.
struct TransformerEncoderLayerOptions {
    std::int64_t dim_feedforward = 2048;  ///< The width inside the feed-forward network.
    double dropout = 0.1;                 ///< The probability in each of the layer's dropouts.
    std::string activation = "relu";      ///< Or "gelu".
    double layer_norm_eps = 1e-5;         ///< The `eps` of each `LayerNorm`.
    bool batch_first = false;             ///< Whether a sequence is [batch, steps, width].
    bool norm_first = false;              ///< Normalizes the input of each branch, not the sum after it.
    bool bias = true;                     ///< Whether the linear layers and the norms have one.
};

/// Self-attention and a feed-forward network, each with a residual connection and a norm.
class TransformerEncoderLayer : public Layer {
public:
    TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                            const TransformerEncoderLayerOptions& options = {});
    void members(Members& add) override;

    Tensor forward(const Tensor& x) override { return encode(x, {}); }
    using Layer::operator();
    /// A call with masks.
    Tensor operator()(const Tensor& x, const AttentionMaskOptions& masks) { return run_hooks(x, encode(x, masks)); }

    MultiheadAttention self_attn;  ///< Attends within the sequence.
    Linear linear1;                ///< Into the feed-forward network.
    Dropout dropout;               ///< Inside the feed-forward network.
    Linear linear2;                ///< Out of the feed-forward network.
    LayerNorm norm1;               ///< Of the self-attention branch.
    LayerNorm norm2;               ///< Of the feed-forward branch.
    Dropout dropout1;              ///< Ends the self-attention branch.
    Dropout dropout2;              ///< Ends the feed-forward branch.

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

    MultiheadAttention self_attn;       ///< Attends within the sequence.
    MultiheadAttention multihead_attn;  ///< Attends to `memory`.
    Linear linear1;                     ///< Into the feed-forward network.
    Dropout dropout;                    ///< Inside the feed-forward network.
    Linear linear2;                     ///< Out of the feed-forward network.
    LayerNorm norm1;                    ///< Of the self-attention branch.
    LayerNorm norm2;                    ///< Of the branch that attends to `memory`.
    LayerNorm norm3;                    ///< Of the feed-forward branch.
    Dropout dropout1;                   ///< Ends the self-attention branch.
    Dropout dropout2;                   ///< Ends the branch that attends to `memory`.
    Dropout dropout3;                   ///< Ends the feed-forward branch.

private:
    bool uses_gelu_;
    bool norm_first_;
};

}  // namespace spool::nn
