#include <spool/nn/attention.hpp>
#include <spool/nn/init.hpp>

#include "common.hpp"

namespace spool::nn {
namespace {

constexpr const char* name = "MultiheadAttention";

Parameter projection(std::int64_t rows, std::int64_t columns) {
    const Shape shape{rows, detail::require_positive(name, "a width", columns)};
    Parameter weight(detail::skips_init ? detail::placeholder(shape) : zeros(shape));
    init::xavier_uniform(weight);
    return weight;
}

Tensor as_addend(const Tensor& mask, DType dtype) {
    if (is_floating(detail::wider(mask.dtype()))) return mask.to(dtype);
    return where(mask, scalar(-std::numeric_limits<double>::infinity(), dtype), scalar(0, dtype));
}

/// One addend for scores of [batch, heads, queries, keys], or an undefined tensor.
Tensor merged_masks(const AttentionMaskOptions& masks, const Tensor& queries, const Tensor& keys, bool batched) {
    const std::int64_t batch = queries.size(0);
    const std::int64_t heads = queries.size(1);
    Tensor merged;
    if (const Tensor& mask = masks.attn_mask; mask.defined()) {
        const Shape shared{queries.size(2), keys.size(2)};
        const Shape for_each_head{batch * heads, shared[0], shared[1]};
        if (mask.shape() != shared && mask.shape() != for_each_head) {
            detail::fail<ShapeError>(name, ": attn_mask is ", mask.shape(), " but must be ", shared, " or ",
                                     for_each_head);
        }
        merged = as_addend(mask.dim() == 2 ? mask : unflatten(mask, 0, {-1, heads}), queries.dtype());
    }
    if (const Tensor& mask = masks.key_padding_mask; mask.defined()) {
        const Shape wanted = batched ? Shape{batch, keys.size(2)} : Shape{keys.size(2)};
        if (mask.shape() != wanted)
            detail::fail<ShapeError>(name, ": key_padding_mask is ", mask.shape(), " but must be ", wanted);
        const Tensor padding = as_addend(unsqueeze(unsqueeze(mask, -2), -2), queries.dtype());
        merged = merged.defined() ? merged + padding : padding;
    }
    return merged;
}

}  // namespace

MultiheadAttention::MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                                       const MultiheadAttentionOptions& options)
    : out_proj(detail::require_positive(name, "embed_dim", embed_dim), embed_dim, {.bias = options.bias}),
      heads_(detail::require_positive(name, "num_heads", num_heads)),
      options_(options) {
    if (embed_dim % num_heads != 0) detail::fail(name, ": ", num_heads, " heads do not divide a width of ", embed_dim);
    detail::require_fraction(name, "dropout", options.dropout);
    if (options.kdim.value_or(embed_dim) == embed_dim && options.vdim.value_or(embed_dim) == embed_dim) {
        in_proj_weight = projection(3 * embed_dim, embed_dim);
    } else {
        q_proj_weight = projection(embed_dim, embed_dim);
        k_proj_weight = projection(embed_dim, options.kdim.value_or(embed_dim));
        v_proj_weight = projection(embed_dim, options.vdim.value_or(embed_dim));
    }
    if (options.bias) {
        in_proj_bias = Parameter(zeros({3 * embed_dim}));
        init::constant(out_proj.bias, 0);
    }
    built_from<MultiheadAttention>(embed_dim, num_heads, options);
}

void MultiheadAttention::members(Members& add) {
    add("in_proj_weight", in_proj_weight);
    add("q_proj_weight", q_proj_weight);
    add("k_proj_weight", k_proj_weight);
    add("v_proj_weight", v_proj_weight);
    add("in_proj_bias", in_proj_bias);
    add("out_proj", out_proj);
}

Tensor MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                      const AttentionMaskOptions& masks) {
    return run_hooks(query, attend(query, masks, &key, &value));
}

/// Without a key and a value, the query is all three, and one product projects them.
Tensor MultiheadAttention::attend(const Tensor& query, const AttentionMaskOptions& masks, const Tensor* key,
                                  const Tensor* value) {
    std::vector<Tensor> parts{query, key ? *key : query, value ? *value : query};
    const bool batched = query.dim() == 3;
    const std::int64_t batch_dim = batched && !options_.batch_first ? 1 : 0;
    for (const Tensor& part : parts) {
        if (part.dim() == (batched ? 3 : 2) && (!batched || part.size(batch_dim) == query.size(batch_dim))) continue;
        detail::fail<ShapeError>(name, ": needs sequences of 2 or 3 dimensions with one batch size, not ",
                                 parts[0].shape(), ", ", parts[1].shape(), " and ", parts[2].shape());
    }

    if (!key && in_proj_weight.defined()) {
        parts = chunk(linear(query, in_proj_weight, in_proj_bias), 3, -1);
    } else {
        const auto weights = in_proj_weight.defined()
                                 ? chunk(in_proj_weight, 3)
                                 : std::vector<Tensor>{q_proj_weight, k_proj_weight, v_proj_weight};
        const auto biases = in_proj_bias.defined() ? chunk(in_proj_bias, 3) : std::vector<Tensor>(3);
        for (std::size_t i = 0; i < 3; ++i) parts[i] = linear(parts[i], weights[i], biases[i]);
    }
    for (Tensor& part : parts) {
        part = unflatten(batched ? part : unsqueeze(part, 0), -1, {heads_, part.size(-1) / heads_});
        part = permute(part, {batch_dim, 2, 1 - batch_dim, 3});
    }

    const Tensor mixed =
        scaled_dot_product_attention(parts[0], parts[1], parts[2],
                                     {.attn_mask = merged_masks(masks, parts[0], parts[1], batched),
                                      .dropout_p = options_.dropout > 0 && is_training() ? options_.dropout : 0,
                                      .is_causal = masks.is_causal,
                                      .causal_lower_right = masks.causal_lower_right});
    const Tensor joined = flatten(permute(mixed, batch_dim == 0 ? Dims{0, 2, 1, 3} : Dims{2, 0, 1, 3}), 2);
    return out_proj(batched ? joined : squeeze(joined, 0));
}

}  // namespace spool::nn
