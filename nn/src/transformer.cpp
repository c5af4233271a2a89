// The transformer's blocks.
#include <spool/nn/attention.hpp>

#include "common.hpp"

namespace spool::nn {
namespace {

using BlockOptions = TransformerEncoderLayerOptions;

MultiheadAttention attention_for(std::int64_t width, std::int64_t heads, const BlockOptions& options) {
    return {width, heads, {.dropout = options.dropout, .bias = options.bias, .batch_first = options.batch_first}};
}

LayerNorm norm_for(std::int64_t width, const BlockOptions& options) {
    return LayerNorm(width, {.eps = options.layer_norm_eps, .bias = options.bias});
}

bool is_gelu(std::string_view layer, const std::string& activation) {
    return detail::require_either(layer, "activation", activation, "relu", "gelu") == "gelu";
}

/// `x` plus a branch, with the norm before the branch or after the sum.
template <class Branch>
Tensor residual(const Tensor& x, LayerNorm& norm, bool norm_first, const Branch& branch) {
    return norm_first ? branch(norm(x)) + x : norm(branch(x) + x);
}

template <class Block>
Tensor feed_forward(Block& block, const Tensor& x, bool uses_gelu) {
    return block.linear2(block.dropout(uses_gelu ? gelu(block.linear1(x)) : relu(block.linear1(x))));
}

}  // namespace

TransformerEncoderLayer::TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                                                 const TransformerEncoderLayerOptions& options)
    : self_attn(attention_for(d_model, nhead, options)),
      linear1(d_model, options.dim_feedforward, {.bias = options.bias}),
      dropout(options.dropout),
      linear2(options.dim_feedforward, d_model, {.bias = options.bias}),
      norm1(norm_for(d_model, options)),
      norm2(norm_for(d_model, options)),
      dropout1(options.dropout),
      dropout2(options.dropout),
      uses_gelu_(is_gelu("TransformerEncoderLayer", options.activation)),
      norm_first_(options.norm_first) {
    built_from<TransformerEncoderLayer>(d_model, nhead, options);
}

void TransformerEncoderLayer::members(Members& add) {
    add("self_attn", self_attn);
    add("linear1", linear1);
    add("dropout", dropout);
    add("linear2", linear2);
    add("norm1", norm1);
    add("norm2", norm2);
    add("dropout1", dropout1);
    add("dropout2", dropout2);
}

Tensor TransformerEncoderLayer::encode(const Tensor& x, const AttentionMaskOptions& masks) {
    const Tensor h = residual(x, norm1, norm_first_, [&](const Tensor& in) { return dropout1(self_attn(in, masks)); });
    return residual(h, norm2, norm_first_,
                    [&](const Tensor& in) { return dropout2(feed_forward(*this, in, uses_gelu_)); });
}

TransformerDecoderLayer::TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead,
                                                 const TransformerDecoderLayerOptions& options)
    : self_attn(attention_for(d_model, nhead, options)),
      multihead_attn(attention_for(d_model, nhead, options)),
      linear1(d_model, options.dim_feedforward, {.bias = options.bias}),
      dropout(options.dropout),
      linear2(options.dim_feedforward, d_model, {.bias = options.bias}),
      norm1(norm_for(d_model, options)),
      norm2(norm_for(d_model, options)),
      norm3(norm_for(d_model, options)),
      dropout1(options.dropout),
      dropout2(options.dropout),
      dropout3(options.dropout),
      uses_gelu_(is_gelu("TransformerDecoderLayer", options.activation)),
      norm_first_(options.norm_first) {
    built_from<TransformerDecoderLayer>(d_model, nhead, options);
}

void TransformerDecoderLayer::members(Members& add) {
    add("self_attn", self_attn);
    add("multihead_attn", multihead_attn);
    add("linear1", linear1);
    add("dropout", dropout);
    add("linear2", linear2);
    add("norm1", norm1);
    add("norm2", norm2);
    add("norm3", norm3);
    add("dropout1", dropout1);
    add("dropout2", dropout2);
    add("dropout3", dropout3);
}

Tensor TransformerDecoderLayer::operator()(const Tensor& tgt, const Tensor& memory,
                                           const AttentionMaskOptions& tgt_masks,
                                           const AttentionMaskOptions& memory_masks) {
    Tensor h = residual(tgt, norm1, norm_first_, [&](const Tensor& in) { return dropout1(self_attn(in, tgt_masks)); });
    h = residual(h, norm2, norm_first_,
                 [&](const Tensor& in) { return dropout2(multihead_attn(in, memory, memory, memory_masks)); });
    return residual(h, norm3, norm_first_,
                    [&](const Tensor& in) { return dropout3(feed_forward(*this, in, uses_gelu_)); });
}

}  // namespace spool::nn
