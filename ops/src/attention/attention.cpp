#include <cmath>
#include <limits>
#include <spool/detail/layout.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/promote.hpp>
#include <spool/detail/visit.hpp>
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/attention.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/products.hpp>
#include <spool/ops/sampling.hpp>
#include <spool/ops/softmax.hpp>
#include <spool/ops/views.hpp>

#include "attention/fused_attention.hpp"

namespace spool {

using namespace detail;

namespace {

constexpr double hidden = -std::numeric_limits<double>::infinity();

/// The kernel has a query in each lane. With fewer than this, as in decoding, matrix-vector products are faster.
constexpr std::int64_t least_fused_queries = 4;

/// Repeats each head of keys or values for its group of query heads.
Tensor repeat_heads(const Op& op, const Tensor& x, const Tensor& query) {
    if (x.dim() < 3 || query.dim() < 3 || x.size(-3) == 0 || query.size(-3) % x.size(-3) != 0) {
        op.fail("the heads of ", x.shape(), " do not divide those of the query, ", query.shape());
    }
    if (x.size(-3) == 1) return x;
    Shape repeated = x.shape();
    repeated.insert(x.dim() - 2, query.size(-3) / x.size(-3));
    return flatten(broadcast_to(unsqueeze(x, -3), repeated), -4, -3);
}

Shape batch_of(const Tensor& x) { return Shape(x.shape().begin(), x.shape().end() - 2); }

Shape matrices(Shape batch, std::int64_t rows, std::int64_t columns) {
    batch.push_back(rows);
    batch.push_back(columns);
    return batch;
}

/// The mask as terms to add to the scores.
Tensor additive_mask(const Op& op, const Tensor& mask, const Shape& scores, DType dtype) {
    if (!mask.defined()) return {};
    if (!broadcasts_to(mask.shape(), scores)) op.fail("a mask of ", mask.shape(), " does not broadcast to ", scores);
    if (is_floating(mask.dtype())) return mask.to(dtype);
    if (mask.dtype() != DType::boolean) op.fail<Error>("the mask must be boolean or floating, not ", mask.dtype());
    return where(mask, scalar(0, dtype), hidden);
}

}  // namespace

Tensor Attention::plain_weights() const {
    Tensor scores = matmul(query * shape.scale, transpose(key));
    if (mask.defined()) scores += mask;
    if (shape.is_causal && !scores.empty()) {
        scores = where(arange(shape.keys) <= unsqueeze(arange(shape.queries), 1), scores, hidden);
    }
    return softmax(std::move(scores), -1);
}

Tensor Attention::dropped(const Tensor& weights) const {
    return dropout.defined() ? weights * transpose(dropout) : weights;
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
    Op op("scaled_dot_product_attention", query, key, value, options.attn_mask,
          attribute("dropout_p", options.dropout_p), attribute("is_causal", options.is_causal),
          attribute("scale", options.scale), attribute("enable_gqa", options.enable_gqa));
    if (query.dim() < 2 || key.dim() < 2 || value.dim() < 2 || query.size(-1) != key.size(-1) ||
        key.size(-2) != value.size(-2)) {
        op.fail("needs [..., queries, width], [..., keys, width] and [..., keys, value width], not ", query.shape(),
                ", ", key.shape(), " and ", value.shape());
    }
    if (!(options.dropout_p >= 0 && options.dropout_p <= 1)) {
        op.fail<Error>("dropout_p must be from 0 to 1, not ", options.dropout_p);
    }
    for (const Tensor* operand : {&query, &key, &value}) require_floating(op.name(), *operand);
    const DType dtype = wider(query.dtype(), key.dtype(), value.dtype());
    const Tensor q = as_type(query, dtype);
    const Tensor k = as_type(options.enable_gqa ? repeat_heads(op, key, query) : key, dtype);
    const Tensor v = as_type(options.enable_gqa ? repeat_heads(op, value, query) : value, dtype);
    const Shape batch = broadcast_shapes(op.name(), broadcast_shapes(op.name(), batch_of(q), batch_of(k)), batch_of(v));

    const AttentionShape shape{.queries = q.size(-2),
                               .keys = k.size(-2),
                               .width = q.size(-1),
                               .value_width = v.size(-1),
                               .is_causal = options.is_causal,
                               .scale = options.scale.value_or(1 / std::sqrt(std::max<std::int64_t>(q.size(-1), 1)))};
    const auto for_each_head = [&](const Tensor& x) {
        return broadcast_to(x, matrices(batch, x.size(-2), x.size(-1)));
    };
    const Attention attention{
        .query = for_each_head(q),
        .key = for_each_head(k),
        .value = for_each_head(v),
        .mask = additive_mask(op, options.attn_mask, matrices(batch, shape.queries, shape.keys), dtype),
        .dropout = options.dropout_p > 0
                       ? dropout(ones(matrices(batch, shape.keys, shape.queries), dtype), options.dropout_p)
                       : Tensor(),
        .shape = shape};
    if (shape.queries < least_fused_queries || attention.key.empty() || attention.value.empty() ||
        needs_grad(attention.mask)) {
        return op.result(matmul(attention.dropped(attention.plain_weights()), attention.value));
    }
    return record_fused_attention(op, attention);
}

}  // namespace spool
