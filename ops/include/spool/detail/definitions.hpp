// The definitions of the ops that a pass knows, such as the ONNX exporter. Each stands in its op's own file. An array
// has one for each number of spatial axes.
#pragma once

#include <spool/detail/op.hpp>

namespace spool::detail {

// ops/src/attention
extern const Definition scaled_dot_product_attention_op;
// ops/src/convolution
extern const Definition conv_ops[3], conv_transpose_ops[3];
// ops/src/elementwise
extern const Definition gate_op, gelu_op, silu_op, mish_op, leaky_relu_op, elu_op, celu_op, selu_op, softplus_op,
    log_sigmoid_op, softsign_op, hardtanh_op, relu6_op, hardsigmoid_op, hardswish_op, threshold_op, hardshrink_op,
    softshrink_op, tanhshrink_op, prelu_op, div_op, square_op, sqrt_op, rsqrt_op, reciprocal_op, hypot_op,
    pow_of_number_op, mul_div_op, sub_op, neg_op, pow_op, remainder_op, clip_values_op, eq_op, ne_op, lt_op, le_op,
    gt_op, ge_op, isnan_op, isinf_op, isfinite_op, logical_and_op, logical_or_op, logical_xor_op, logical_not_op,
    where_op, exp_op, expm1_op, log_op, log1p_op, log2_op, log10_op, sigmoid_op, logaddexp_op, sin_op, cos_op, tan_op,
    asin_op, acos_op, atan_op, atan2_op, sinh_op, cosh_op, tanh_op, asinh_op, acosh_op, atanh_op, logistic_op, abs_op,
    clamp_op, relu_op, sign_op, floor_op, ceil_op, trunc_op, round_op, maximum_op, minimum_op, clamp_min_op,
    clamp_max_op, erf_op, erfc_op, ndtr_op, logit_op, xlogy_op;
// ops/src/fft
extern const Definition dft_op;
// ops/src/indexing
extern const Definition gather_op, scatter_op, scatter_add_op, scatter_reduce_op, index_select_op, index_add_op,
    index_copy_op, embedding_op, one_hot_op, one_hot_to_fit_op, set_at_op;
// ops/src/linalg
extern const Definition det_op, det_backward_op, solve_op, solve_backward_op;
// ops/src/losses
extern const Definition cross_entropy_op, nll_loss_op, mse_loss_op, l1_loss_op, huber_loss_op, smooth_l1_loss_op,
    binary_cross_entropy_op, binary_cross_entropy_with_logits_op, kl_div_op;
// ops/src/normalization
extern const Definition group_norm_op, batch_norm_op, instance_norm_op, layer_norm_op, rms_norm_op,
    cosine_similarity_op, softmax_op, log_softmax_op;
// ops/src/pooling
extern const Definition avg_pool_ops[3], adaptive_avg_pool_ops[3], grid_sample_op, interpolate_op, max_pool_ops[3],
    adaptive_max_pool_ops[3];
// ops/src/products
extern const Definition einsum_op, matmul_op, matmul_backward_op, linear_layer_op, dot_op;
// ops/src/random
extern const Definition dropout_op;
// ops/src/recurrent
extern const Definition lstm_op, gru_op, rnn_tanh_op, rnn_relu_op;
// ops/src/reductions
extern const Definition amax_op, amin_op, argmax_op, argmin_op, any_op, all_op, max_op, min_op, cumsum_op, cumprod_op,
    prod_op, sort_op, argsort_op, topk_op, var_op, std_op, logsumexp_op, vector_norm_op, manhattan_op, sum_op, mean_op;
// ops/src/shape
extern const Definition tril_op, triu_op, diagonal_op, diag_embed_op, flip_op, roll_op, repeat_op, pad_op,
    pad_with_value_op, slice_op, narrow_op, select_op, slice_scatter_op, select_scatter_op, split_op, unbind_op, cat_op,
    stack_op, flatten_op, unflatten_op, unsqueeze_op, squeeze_op, permute_op, transpose_op, split_backward_op;
// ops/src/support
extern const Definition add_to_part_op;

/// The class form of a derivative, from a function of the `BackwardContext`.
template <class Function>
std::unique_ptr<BackwardOp> backward_of(Function function) {
    struct Rule final : BackwardOp {
        explicit Rule(Function&& given) : run(std::move(given)) {}
        void backward(BackwardContext& context) override { run(context); }
        Function run;
    };
    return std::make_unique<Rule>(std::move(function));
}

/// A check on values, as a step: throws "owner: rule" unless each element `holds`. If `values` of that shape are given,
/// it names the first one that does not.
template <class Kind = Error>
void require_all(std::string_view owner, const Tensor& holds, std::string_view rule, const Tensor& values = {});

}  // namespace spool::detail
