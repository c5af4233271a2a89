// Attention in plain ops, and as one node, which runs the kernel over all heads and chooses the layouts of its results.
#include "attention/kernels/attention.hpp"

#include <array>
#include <spool/ops/attention.hpp>
#include <spool/ops/sampling.hpp>
#include <spool/ops/softmax.hpp>

#include "support/common.hpp"
#include "support/matrix_batch.hpp"

namespace spool {

using namespace detail;

namespace {

constexpr double hidden = -std::numeric_limits<double>::infinity();

/// The kernel has a query in each lane. With fewer than this, as in decoding, matrix-vector products are faster.
constexpr Index least_fused_queries = 4;

/// Multiply-adds that cost as much as one element of light work.
constexpr Index products_per_element = 8;

/// `x` with the heads of each group one below the other, as many as `like` has.
Tensor in_groups(const Tensor& x, const Tensor& like) {
    if (x.dim() < 3 || x.size(-3) == like.size(-3)) return x;
    return reshape(x, matrices(batch_of(like), x.size(-3) / like.size(-3) * x.size(-2), x.size(-1)));
}

/// The product of each head of `x` with its group's head of `shared`.
Tensor grouped_product(const Tensor& x, const Tensor& shared) {
    Tensor product = matmul(in_groups(x, shared), shared);
    const Shape shape = matrices(batch_of(x), x.size(-2), shared.size(-1));
    return product.shape() == shape ? product : reshape(std::move(product), shape);
}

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
    [[nodiscard]] Tensor plain_weights() const {
        Tensor scores = grouped_product(query * shape.scale, transpose(key));
        if (mask.defined()) scores += mask;
        if (shape.is_causal && shape.past + 1 < shape.keys && !scores.empty()) {
            const Tensor last_seen = arange(shape.past, shape.past + shape.queries);
            scores = where(arange(shape.keys) <= unsqueeze(last_seen, 1), scores, hidden);
        }
        return softmax(std::move(scores), -1);
    }
    [[nodiscard]] Tensor dropped(const Tensor& weights) const {
        return dropout.defined() ? weights * transpose(dropout) : weights;
    }
};

/// A dense tensor with contiguous rows, whose other dimensions lie in memory in the order of `like`. Heads are usually
/// a view of [batch, position, head, width], and the view that merges them again then needs no copy.
Tensor allocate_in_order(const Shape& shape, const Strides& like, DType dtype) {
    Dims order = axis_range(0, shape.rank());
    const auto rank_of = [&](Index dim) { return std::pair(like[dim] == 0 ? -max_elements : -like[dim], dim); };
    std::ranges::sort(order.begin(), order.end() - 1, {}, rank_of);
    Strides strides = shape;
    Index step = 1;
    for (Index i = shape.rank() - 1; i >= 0; --i) {
        strides[order[i]] = step;
        step *= shape[order[i]];
    }
    return view(allocate({step}, dtype), shape, strides);
}

using Gradients = std::array<Tensor, 3>;

/// Room for the three gradients, for each query head. If the operands are thirds of one projection, so are these, and
/// the derivative of the split finds them joined.
template <class T>
Gradients allocate_gradients(const Attention& in, Wanted wanted) {
    const std::array operands{&in.query, &in.key, &in.value};
    const auto is_third = [&](std::size_t i) {
        const Tensor& part = *operands[i];
        return wants(wanted, i) && part.shares_storage_with(in.query) && part.shape() == in.query.shape() &&
               part.strides() == in.query.strides();
    };
    Gradients gradients;
    if (is_third(0) && is_third(1) && is_third(2) && raw<T>(in.key) > raw<T>(in.query) && in.query.dim() < max_rank) {
        const Strides like = followed_by({raw<T>(in.key) - raw<T>(in.query)}, in.query.strides());
        const Tensor all = allocate_in_order(followed_by({3}, in.query.shape()), like, dtype_of<T>);
        const Strides strides(all.strides().begin() + 1, all.strides().end());
        for (Index i = 0; i < 3; ++i) gradients[i] = view(all, in.query.shape(), strides, i * all.strides()[0]);
        return gradients;
    }
    for (std::size_t i = 0; i < 3; ++i) {
        const Shape shape = matrices(batch_of(in.query), operands[i]->size(-2), operands[i]->size(-1));
        if (wants(wanted, i)) gradients[i] = allocate_in_order(shape, operands[i]->strides(), dtype_of<T>);
    }
    return gradients;
}

/// The query heads that each head of keys or values serves.
Index group_of(const Attention& in, const Tensor& x) { return x.dim() < 3 ? 1 : in.query.size(-3) / x.size(-3); }

Index head_count(const Attention& in) { return in.query.numel() / (in.shape.queries * in.shape.width); }

/// Of one head's forward pass, in elements of light work.
Index work_of(const AttentionShape& shape) {
    const auto scores = static_cast<double>(shape.queries) * static_cast<double>(shape.keys);
    const auto per_score = 2 + static_cast<double>(shape.width + shape.value_width) / products_per_element;
    return static_cast<Index>(std::min(scores * per_score, static_cast<double>(max_elements)));
}

/// What a pass takes beside the operands. The forward pass fills the `weights`, if they are defined, and the backward
/// pass reads them.
struct AttentionPass {
    Tensor weights{}, output{}, output_grad{};
    Gradients gradients{};
};

/// Threads share out the strips of a forward pass, but only whole heads of a backward pass.
template <class T>
void run_heads(const Attention& in, const AttentionPass& pass) {
    const Tensor dropout = packed_if_defined(in.dropout);
    const Shape scores = matrices(batch_of(in.query), in.shape.queries, in.shape.keys);
    const Tensor mask = in.mask.defined() ? broadcast_to(in.mask.detach(), scores) : in.mask;
    const auto head = [&](Index number) {
        return AttentionHead<T>{.query = matrix_of<T>(in.query, number),
                                .key = matrix_of<T>(in.key, number / group_of(in, in.key)),
                                .value = matrix_of<T>(in.value, number / group_of(in, in.value)),
                                .mask = matrix_of<T>(mask, number),
                                .dropout = matrix_of<T>(dropout, number),
                                .weights = rows_of<T>(pass.weights, number).data,
                                .output = rows_of<T>(pass.output, number),
                                .output_grad = matrix_of<T>(pass.output_grad, number),
                                .query_grad = rows_of<T>(pass.gradients[0], number),
                                .key_grad = rows_of<T>(pass.gradients[1], number),
                                .value_grad = rows_of<T>(pass.gradients[2], number)};
    };
    const bool forward = pass.output.defined();
    const Index parts = forward ? in.shape.strips() : 1;
    const Index grain = grain_for(forward ? work_of(in.shape) / parts : 2 * work_of(in.shape));
    parallel_for(head_count(in) * parts, grain, [&](Index begin, Index end) {
        const AttentionKernels<T>& kernels = attention_kernels(T{});
        AttentionHead<T> next = head(begin / parts);
        for (Index start = begin / parts * parts; start < end; start += parts) {
            const auto now = std::exchange(next, start + parts < end ? head(start / parts + 1) : AttentionHead<T>{});
            forward
                ? kernels.forward(in.shape, now, next, std::max<Index>(begin - start, 0), std::min(end - start, parts))
                : kernels.backward(in.shape, now, next);
        }
    });
}

Tensor sum_groups(const Attention& in, Tensor gradient, const Tensor& x) {
    if (!gradient.defined() || group_of(in, x) == 1) return gradient;
    return sum(unflatten(gradient, -3, {x.size(-3), group_of(in, x)}), -3);
}

Gradients plain_gradients(const Attention& in, const Tensor& g, Wanted wanted) {
    const auto mix_for_keys = [](const Tensor& shares, const Tensor& rows, const Tensor& like) {
        return matmul(transpose(in_groups(shares, like)), in_groups(rows, like));
    };
    Gradients gradients;
    const Tensor weights = in.plain_weights();
    if (wants(wanted, 2)) gradients[2] = mix_for_keys(in.dropped(weights), g, in.value);
    if (!wants(wanted, 0) && !wants(wanted, 1)) return gradients;
    const Tensor slopes = in.dropped(grouped_product(g, transpose(in.value)));
    const Tensor of_scores = weights * (slopes - sum(slopes * weights, -1, keepdim)) * in.shape.scale;
    if (wants(wanted, 0)) gradients[0] = grouped_product(of_scores, in.key);
    if (wants(wanted, 1)) gradients[1] = mix_for_keys(of_scores, in.query, in.key);
    return gradients;
}

Attention attention_in(Call c) { return {c[0], c[1], c[2], c[3], c[4], c.state<AttentionShape>()}; }

/// The samples are further heads. Only the mask broadcasts.
Tensors attending(BatchedCall& b) {
    b.align(3, b.shape_of(0).rank());
    for (int i = 0; i < std::ssize(b.inputs()); ++i) {
        if (i != 3) b.spread(i);
    }
    return b.run();
}

Gradients fused_gradients(const Attention& in, const Tensor& g, const Tensor& weights, Wanted wanted) {
    static constexpr Definition definition =
        general_op<[](Call c) { return fused_gradients(attention_in(c), c[5], c[6], c["wanted"]); }>("attend_backward",
                                                                                                     attending);
    Op op(definition, in.query, in.key, in.value, in.mask, in.dropout, g, weights, with_state(in.shape),
          attribute("wanted", wanted));
    Gradients gradients = visit_float(g.dtype(), [&]<class T>(T) {
        const Gradients to = allocate_gradients<T>(in, wanted);
        run_heads<T>(in, {.weights = weights, .output_grad = g, .gradients = to});
        return Gradients{to[0], sum_groups(in, to[1], in.key), sum_groups(in, to[2], in.value)};
    });
    op.end({&gradients[0], &gradients[1], &gradients[2]});
    return gradients;
}

/// The output, and as a note the weights if it `keeps` them. No operand is empty, and the mask gets no gradient.
std::array<Tensor, 2> attend(const Attention& in, bool keeps) {
    static constexpr Definition definition =
        general_op<[](Call c) { return attend(attention_in(c), c["keeps"]); }>("attend", attending);
    Op op(definition, in.query, in.key, in.value, in.mask, in.dropout, with_state(in.shape), attribute("keeps", keeps));
    const DType dtype = in.query.dtype();
    Tensor weights =
        keeps ? allocate({head_count(in), in.shape.strips(), in.shape.weights_in_strip()}, dtype) : Tensor();
    const Shape shape = matrices(batch_of(in.query), in.shape.queries, in.shape.value_width);
    Tensor output = allocate_in_order(shape, in.query.strides(), dtype);
    visit_float(dtype, [&]<class T>(T) { run_heads<T>(in, {.weights = weights, .output = output}); });
    op.note(weights);
    auto derivative = joint_derivative([in, weights](BackwardContext& context, Wanted wanted) {
        const Tensor& g = context.output_grad(0);
        return grad_enabled() ? plain_gradients(in, g, wanted) : fused_gradients(in, g, weights, wanted);
    });
    return {record(op.as("scaled_dot_product_attention"), std::move(output), {in.query, in.key, in.value},
                   std::move(derivative)),
            weights};
}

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
                               .scale = options.scale.value_or(1 / std::sqrt(std::max<Index>(q.size(-1), 1)))};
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
    // Weights are kept while they are no larger than the operands, so memory stays linear in the length.
    const bool is_small = shape.keys <= 2 * (shape.width + shape.value_width);
    return op.result(attend(attention, is_small && needs_grad(attention.query, attention.key, attention.value))[0]);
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
    const Index pairs = x.size(-1) / 2;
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
    const Index side = options.interleaved ? -1 : -2;
    const auto for_both = [&](const Tensor& first, const Tensor& second) {
        return flatten(stack({first, second}, side), -2);
    };
    const Tensor partners =
        flatten(flip(unflatten(x, -1, options.interleaved ? Shape{pairs, 2} : Shape{2, pairs}), side), -2);
    return op.result(x * for_both(cosines, cosines) + partners * for_both(-sines, sines));
}

}  // namespace spool
