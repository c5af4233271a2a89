// Attention and rotary embeddings.
#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {
namespace {

constexpr double hidden_score = -std::numeric_limits<double>::infinity();

/// [batch, heads, steps, width], from that or from [batch, steps, heads * width].
Tensor by_head(const Call& call, std::size_t input, std::string_view heads_attribute) {
    const Tensor& x = call[input];
    if (x.dim() == 4) return x;
    if (x.dim() != 3) fail<ShapeError>("input ", input, " must have rank 3 or 4, not ", x.shape());
    const std::int64_t heads = call.integer(heads_attribute);
    if (heads < 1 || x.size(2) % heads != 0) fail<ShapeError>(x.shape(), " makes no ", heads, " heads");
    return transpose(unflatten(x, 2, {heads, x.size(2) / heads}), 1, 2);
}

Tensor in_layout_of(const Tensor& original, const Tensor& heads) {
    return original.dim() == 4 ? heads : flatten(transpose(heads, 1, 2), 2);
}

/// What the mask, the padding, the window and causality add to the scores. Undefined for nothing.
Tensor score_bias(const Call& call, const Shape& scores, DType dtype, bool is_causal) {
    const std::int64_t queries = scores[2];
    const std::int64_t keys = scores[3];
    Tensor bias;
    const auto allow_only = [&](const Tensor& allowed) {
        bias = where(allowed, bias.defined() ? bias : scalar(0, dtype), hidden_score);
    };
    if (call.has(3)) {
        const Tensor& mask = call[3];
        if (mask.dtype() == DType::boolean) {
            allow_only(mask);
        } else {
            bias = mask.to(dtype);
        }
        // From opset 24, a mask may end early, and then hides the keys after it.
        if (call.opset >= 24 && mask.dim() > 0 && mask.size(-1) < keys)
            bias = pad(bias, {0, keys - mask.size(-1)}, {.value = hidden_score});
        fitting("the mask", bias, scores);
    }
    if (call.has(6)) require_shape("nonpad_kv_seqlen", call[6], {scores[0]});
    const Tensor lengths = call.has(6) ? along_axis(call[6], 0, 4) : Tensor();
    if (lengths.defined()) allow_only(arange(keys) < lengths);
    const std::int64_t left = call.integer("left_window_size", -1);
    const std::int64_t right = is_causal ? 0 : call.integer("right_window_size", -1);
    if (left < 0 && right < 0) return bias;
    const Tensor cached = call.has(4) ? scalar(call[4].size(2)) : lengths.defined() ? lengths - queries : scalar(0);
    const Tensor ahead = arange(keys) - (unsqueeze(arange(queries), 1) + cached);
    if (left >= 0) allow_only(ahead >= -left);
    if (right >= 0) allow_only(ahead <= right);
    return bias;
}

Tensors attend(const Call& call) {
    if (call.has(4) != call.has(5)) fail<FileError>("past_key and past_value go together");
    const auto with_past = [&](std::size_t input, std::size_t past) {
        const Tensor recent = by_head(call, input, "kv_num_heads");
        return call.has(past) ? cat({call[past], recent}, 2) : recent;
    };
    const Tensor query = by_head(call, 0, "q_num_heads");
    const Tensor key = with_past(1, 4);
    const Tensor value = with_past(2, 5);
    const std::int64_t heads = query.size(1);
    if (key.size(1) == 0 || heads % key.size(1) != 0 || value.size(1) != key.size(1))
        fail<ShapeError>("the heads of ", key.shape(), " and ", value.shape(), " do not fit ", query.shape());
    const Shape shape{query.size(0), heads, query.size(2), key.size(2)};
    const double scale = call.real("scale", 1 / std::sqrt(std::max<std::int64_t>(query.size(3), 1)));
    const double cap = call.real("softcap", 0);
    const bool is_causal = call.flag("is_causal");

    if (!(cap > 0) && !call.wants(3)) {
        const bool starts_at_first_key = is_causal && !call.has(4) && !call.has(6);
        const Tensor y = scaled_dot_product_attention(
            query, key, value,
            {.attn_mask = score_bias(call, shape, query.dtype(), is_causal && !starts_at_first_key),
             .is_causal = starts_at_first_key,
             .scale = scale,
             .enable_gqa = key.size(1) != heads});
        return {in_layout_of(call[0], y), key, value};
    }
    const auto for_each_head = [&](const Tensor& shared) { return repeat_interleave(shared, heads / key.size(1), 1); };
    const Tensor scores = matmul(query * scale, transpose(for_each_head(key)));
    const Tensor capped = cap > 0 ? tanh(scores / cap) * cap : scores;
    const Tensor bias = score_bias(call, shape, query.dtype(), is_causal);
    const Tensor biased = bias.defined() ? capped + bias : capped;
    const Tensors stages{scores, capped, biased, softmax(biased, -1)};
    const std::int64_t stage = call.integer("qk_matmul_output_mode", 0);
    if (stage < 0 || stage > 3) fail<FileError>("qk_matmul_output_mode must be from 0 to 3, not ", stage);
    return {in_layout_of(call[0], matmul(stages[3], for_each_head(value))), key, value, stages[stage]};
}

Tensor rotate(const Call& call) {
    const Tensor x = by_head(call, 0, "num_heads");
    const std::int64_t given = call.integer("rotary_embedding_dim", 0);
    const std::int64_t width = given == 0 ? x.size(3) : given;
    if (width < 0 || width % 2 != 0 || width > x.size(3))
        fail<ShapeError>("cannot rotate ", width, " of ", x.size(3), " features in pairs");
    const std::int64_t half = width / 2;
    const auto table = [&](std::size_t input) {
        const Tensor rows = call.has(3) ? embedding(call[input], call[3]) : call[input];
        if (rows.dim() != 3 || rows.size(2) != half)
            fail<ShapeError>("input ", input, " must give [batch, steps, ", half, "], not ", rows.shape());
        return fitting("a table", unsqueeze(rows, 1), {x.size(0), x.size(1), x.size(2), half});
    };
    const Tensor cosines = table(1);
    const Tensor sines = table(2);
    const bool is_interleaved = call.flag("interleaved");
    const std::int64_t pair_axis = is_interleaved ? 4 : 3;
    const Tensors pair =
        unbind(unflatten(narrow(x, 3, 0, width), 3, is_interleaved ? Shape{half, 2} : Shape{2, half}), pair_axis);
    const Tensor turned =
        flatten(stack({pair[0] * cosines - pair[1] * sines, pair[0] * sines + pair[1] * cosines}, pair_axis), 3);
    return in_layout_of(call[0], width == x.size(3) ? turned : cat({turned, slice(x, 3, width)}, 3));
}

}  // namespace

Family attention_family() {
    return {{"Attention",
             {with_grad, with_grad, with_grad, with_grad, with_grad, with_grad, no_grad},
             attend,
             {type_of(0), type_of(0), type_of(2), type_of(0)}},
            {"RotaryEmbedding", {with_grad, no_grad, no_grad, no_grad}, rotate}};
}

}  // namespace spool::detail::onnx_operators
