#include <spool/ops/attention.hpp>
#include <spool/ops/sampling.hpp>
#include <spool/ops/softmax.hpp>

#include "attention/fused_attention.hpp"
#include "support/common.hpp"
#include "support/matrix_batch.hpp"

namespace spool {

using namespace detail;

namespace {

constexpr double hidden = -std::numeric_limits<double>::infinity();

/// The kernel has a query in each lane. With fewer than this, as in decoding, matrix-vector products are faster.
constexpr std::int64_t least_fused_queries = 4;

/// The batch that keys or values stand for, with a head for each of the query's.
Shape batch_of_groups(const Op& op, const Tensor& x, const Tensor& query) {
    if (x.dim() < 3 || query.dim() < 3 || x.size(-3) == 0 || query.size(-3) % x.size(-3) != 0) {
        op.fail("the heads of ", x.shape(), " do not divide those of the query, ", query.shape());
    }
    Shape batch = batch_of(x);
    batch.back() = query.size(-3);
    return batch;
}

/// `x` broadcast to the batch. If its heads may be `shared`, it keeps their number.
Tensor for_each_head(const Tensor& x, Shape batch, bool shared) {
    if (shared && !batch.empty() && batch.back() > 0) batch.back() = x.dim() < 3 ? 1 : x.size(-3);
    const Shape shape = matrices(batch, x.size(-2), x.size(-1));
    return shape == x.shape() ? x : broadcast_to(x, shape);
}

/// The mask as terms to add to the scores.
Tensor additive_mask(const Op& op, const Tensor& mask, const Shape& scores, DType dtype) {
    if (!mask.defined()) return {};
    if (!broadcasts_to(mask.shape(), scores)) op.fail("a mask of ", mask.shape(), " does not broadcast to ", scores);
    if (is_floating(wider(mask.dtype()))) return mask.to(dtype);
    if (mask.dtype() != DType::boolean) op.fail<Error>("the mask must be boolean or floating, not ", mask.dtype());
    return where(mask, scalar(0, dtype), hidden);
}

}  // namespace

Tensor detail::in_groups(const Tensor& x, const Tensor& like) {
    if (x.dim() < 3 || x.size(-3) == like.size(-3)) return x;
    return reshape(x, matrices(batch_of(like), x.size(-3) / like.size(-3) * x.size(-2), x.size(-1)));
}

Tensor detail::grouped_product(const Tensor& x, const Tensor& shared) {
    Tensor product = matmul(in_groups(x, shared), shared);
    const Shape shape = matrices(batch_of(x), x.size(-2), shared.size(-1));
    return product.shape() == shape ? product : reshape(std::move(product), shape);
}

Tensor Attention::plain_weights() const {
    Tensor scores = grouped_product(query * shape.scale, transpose(key));
    if (mask.defined()) scores += mask;
    if (shape.is_causal && shape.past + 1 < shape.keys && !scores.empty()) {
        scores =
            where(arange(shape.keys) <= unsqueeze(arange(shape.past, shape.past + shape.queries), 1), scores, hidden);
    }
    return softmax(std::move(scores), -1);
}

Tensor Attention::dropped(const Tensor& weights) const {
    return dropout.defined() ? weights * transpose(dropout) : weights;
}

const Definition detail::scaled_dot_product_attention_op{"scaled_dot_product_attention"};

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
    Op op(scaled_dot_product_attention_op, query, key, value, options.attn_mask,
          attribute("dropout_p", options.dropout_p), attribute("is_causal", options.is_causal),
          attribute("scale", options.scale), attribute("enable_gqa", options.enable_gqa),
          attribute("causal_lower_right", options.causal_lower_right));
    if (query.dim() < 2 || key.dim() < 2 || value.dim() < 2 || query.size(-1) != key.size(-1) ||
        key.size(-2) != value.size(-2)) {
        op.fail("needs [..., queries, width], [..., keys, width] and [..., keys, value width], not ", query.shape(),
                ", ", key.shape(), " and ", value.shape());
    }
    if (!(options.dropout_p >= 0 && options.dropout_p <= 1)) {
        op.fail<Error>("dropout_p must be from 0 to 1, not ", options.dropout_p);
    }
    for (const Tensor* operand : {&query, &key, &value}) {
        if (!is_bf16(*operand)) require_floating(op.name(), *operand);
    }
    const DType dtype = wider(query.dtype(), key.dtype(), value.dtype());
    const Tensor q = as_type(query, dtype);
    Shape batch = batch_of(q);
    for (const Tensor* x : {&key, &value}) {
        batch = broadcast_shapes(op.name(), batch, options.enable_gqa ? batch_of_groups(op, *x, q) : batch_of(*x));
    }

    const AttentionShape shape{.queries = q.size(-2),
                               .keys = key.size(-2),
                               .width = q.size(-1),
                               .value_width = value.size(-1),
                               .is_causal = options.is_causal || options.causal_lower_right,
                               .past = options.causal_lower_right ? key.size(-2) - q.size(-2) : 0,
                               .scale = options.scale.value_or(1 / std::sqrt(std::max<std::int64_t>(q.size(-1), 1)))};
    const Attention attention{
        .query = for_each_head(q, batch, false),
        .key = for_each_head(as_type(key, dtype), batch, true),
        .value = for_each_head(as_type(value, dtype), batch, true),
        .mask = additive_mask(op, options.attn_mask, matrices(batch, shape.queries, shape.keys), dtype),
        .dropout = options.dropout_p > 0
                       ? dropout(ones(matrices(batch, shape.keys, shape.queries), dtype), options.dropout_p)
                       : Tensor(),
        .shape = shape};
    if (shape.queries < least_fused_queries || shape.past < 0 || attention.query.empty() || attention.key.empty() ||
        attention.value.empty() || needs_grad(attention.mask)) {
        return op.result(grouped_product(attention.dropped(attention.plain_weights()), attention.value));
    }
    return op.result(fused_attention(attention));
}

Tensor rotary_embedding(const Tensor& x, const Tensor& positions, const RotaryOptions& options) {
    if (is_bf16(x)) return rotary_embedding(widen(x), positions, options);
    Op op("rotary_embedding", x, positions, options.frequencies, attribute("base", options.base),
          attribute("interleaved", options.interleaved));
    require_floating(op.name(), x);
    if (x.dim() == 0 || x.size(-1) % 2 != 0) op.fail("needs a last dimension of even size, not ", x.shape());
    if (const Shape rows(x.shape().begin(), x.shape().end() - 1); !broadcasts_to(positions.shape(), rows)) {
        op.fail("positions of ", positions.shape(), " do not broadcast to ", rows, ", for an input of ", x.shape());
    }
    const std::int64_t pairs = x.size(-1) / 2;
    Tensor frequencies = options.frequencies;
    if (!frequencies.defined()) {
        if (!(options.base > 0 && std::isfinite(options.base)))
            op.fail<Error>("the base must be positive and finite, not ", options.base);
        frequencies = exp(arange(pairs, DType::f64) * (-std::log(options.base) / static_cast<double>(pairs)));
    } else if (frequencies.shape() != Shape{pairs}) {
        op.fail("an input of ", x.shape(), " needs frequencies of [", pairs, "], not ", frequencies.shape());
    }

    // In f32, the angle of a far position would lose several digits.
    const Tensor angles = unsqueeze(positions, -1) * as_type(frequencies, DType::f64);
    const Tensor cosines = as_type(cos(angles), x.dtype());
    const Tensor sines = as_type(sin(angles), x.dtype());
    const std::int64_t side = options.interleaved ? -1 : -2;
    const auto for_both = [&](const Tensor& first, const Tensor& second) {
        return flatten(stack({first, second}, side), -2);
    };
    const Tensor partners =
        flatten(flip(unflatten(x, -1, options.interleaved ? Shape{pairs, 2} : Shape{2, pairs}), side), -2);
    return op.result(x * for_both(cosines, cosines) + partners * for_both(-sines, sines));
}

}  // namespace spool
