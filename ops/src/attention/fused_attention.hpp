// Attention as one node: it runs the kernel over all heads, and chooses the layouts of its results.
#pragma once

#include <spool/detail/op.hpp>

#include "attention/kernels/attention.hpp"

namespace spool::detail {

/// Checked operands of one floating type. The first three have the same leading dimensions, except that keys and
/// values may have fewer heads, each of which serves a group of neighbouring query heads.
struct Attention {
    Tensor query;
    Tensor key;
    Tensor value;
    Tensor mask;     ///< Optional. It broadcasts to the scores, and is added to them.
    Tensor dropout;  ///< Optional. Contiguous factors for the weights, as [..., keys, queries].
    AttentionShape shape;

    /// Each query's weights for the keys before dropout, in differentiable ops.
    [[nodiscard]] Tensor plain_weights() const;
    [[nodiscard]] Tensor dropped(const Tensor& weights) const;
};

/// `x` with the heads of each group one below the other, as many as `like` has.
Tensor in_groups(const Tensor& x, const Tensor& like);

/// The product of each head of `x` with its group's head of `shared`.
Tensor grouped_product(const Tensor& x, const Tensor& shared);

/// No operand may be empty, and the mask gets no gradient.
Tensor fused_attention(const Attention& in);

}  // namespace spool::detail
