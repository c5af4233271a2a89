// Attention: each query takes an average of the values, weighted by how well it matches their keys.
//
//     Tensor mixed = scaled_dot_product_attention(q, k, v, {.is_causal = true});
#pragma once

#include <optional>
#include <spool/tensor.hpp>

namespace spool {

/// The options of `scaled_dot_product_attention`.
struct AttentionOptions {
    /// Broadcasts to [..., queries, keys]. Booleans say which keys a query may see; floats are added to the scores.
    Tensor attn_mask{};
    double dropout_p = 0;           ///< Applies whenever it is positive, so pass 0 outside training.
    bool is_causal = false;         ///< Query `i` sees only the keys up to `i`. It may be combined with a mask.
    std::optional<double> scale{};  ///< By default `1 / sqrt(width)`.
    bool enable_gqa = false;        ///< Lets groups of query heads, in dimension -3, share a head of keys and values.
    /// A causal mask for queries that are the last of the keys, as they are with a cache: the last query sees every
    /// key. It takes the place of `is_causal`.
    bool causal_lower_right = false;
};

/// `softmax(query · keyᵀ * scale + mask) · value`, for `query` of [..., queries, width], `key` of [..., keys, width]
/// and `value` of [..., keys, value width]. Leading dimensions broadcast. A query that sees no key gives zeros.
/// The result may be strided: its dimensions lie in memory in the order of the query's.
Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options = {});

/// The options of `rotary_embedding`.
struct RotaryOptions {
    double base = 10000;       ///< Pair `i` turns by `base^(-2 i / width)` radians for each position.
    bool interleaved = false;  ///< Pairs neighbours, as GPT-J does, and not the two halves, as Llama does.
    Tensor frequencies{};      ///< [width / 2] radians for each position, to use in place of those from `base`.
};

/// Turns each pair of elements in the last dimension of `x` by an angle in proportion to its position. `positions`
/// broadcasts to the other dimensions: for [..., steps, width] it is usually `arange(steps)`.
Tensor rotary_embedding(const Tensor& x, const Tensor& positions, const RotaryOptions& options = {});

}  // namespace spool
