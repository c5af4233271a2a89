// Single ops on large inputs, forward and backward, on both sides. See either.hpp.
#include "either.hpp"

using namespace either;

namespace {

/// Times `function` and, if its result has a history, the gradients of all inputs that are leaves.
Run forward_and_backward(const Tensors& inputs, const std::function<Tensor(const Tensors&)>& function) {
    Tensors leaves;
    for (const Tensor& input : inputs) {
        if (input.requires_grad()) leaves.push_back(input);
    }
    const Tensor seed = data(sizes_of(function(inputs)));
    return [=](bool check) {
        const Tensor y = function(inputs);
        const Tensors grads = y.requires_grad() ? gradients(y, leaves, seed) : Tensors{};
        if (!check) return 0.0;
        double total = number(sum(abs(wide(y) * wide(seed))));
        for (const Tensor& g : grads) total += number(sum(abs(wide(g))));
        return total;
    };
}

Tensor x(const Sizes& sizes) { return leaf(data(sizes)); }
Tensor positive(const Sizes& sizes) { return leaf(data(sizes, 0.45) + 0.5); }
Tensor definite(Int batch, Int size) {
    const Tensor a = data({batch, size, size}, 1 / std::sqrt(size));
    return leaf(matmul(a, transpose(a, -2, -1)) + diag_embed(data({batch, size}, 0.4) + 1));
}

#define CASE(name, inputs, expression)                                                                       \
    cases.emplace_back(name, [=] {                                                                           \
        return forward_and_backward(Tensors inputs, [=](const Tensors& t) -> Tensor { return expression; }); \
    })
#define IN(...) {__VA_ARGS__}
#define AT(tensor, ...) EITHER((tensor[{__VA_ARGS__}]), tensor.index({__VA_ARGS__}))
#define UNARY(name) CASE(#name, IN(x(flat)), name(t[0]))
#define ON_UNIT(name) CASE(#name, IN(positive(flat)), name(t[0]))
#define BINARY(name) CASE(#name, IN(positive(flat), positive(flat)), name(t[0], t[1]))

Cases list() {
    using namespace indexing;
    Cases cases;
    const Int r = n(512), c = n(384), side = n(32), m = n(128);
    const Sizes flat{r, c}, image{n(16), 24, side, side};

    UNARY(exp), UNARY(expm1), UNARY(sin), UNARY(tan), UNARY(atan), UNARY(sinh), UNARY(asinh), UNARY(tanh);
    UNARY(sigmoid), UNARY(erf), UNARY(abs), UNARY(square), UNARY(gelu), UNARY(silu), UNARY(mish), UNARY(elu);
    UNARY(softplus), UNARY(log_sigmoid), UNARY(leaky_relu), UNARY(hardswish);
    CASE("glu", IN(x({r, 2 * n(192)})), glu(t[0]));
    ON_UNIT(log), ON_UNIT(log1p), ON_UNIT(log2), ON_UNIT(sqrt), ON_UNIT(rsqrt), ON_UNIT(reciprocal), ON_UNIT(acos);
    ON_UNIT(atanh), ON_UNIT(lgamma), ON_UNIT(erfinv), ON_UNIT(logit);
    BINARY(mul), BINARY(div), BINARY(pow), BINARY(atan2), BINARY(maximum), BINARY(logaddexp), BINARY(xlogy);
    CASE("pow_1.5", IN(positive(flat)), pow(t[0], 1.5));
    CASE("cube", IN(x(flat)), pow(t[0], 3));
    CASE("clamp", IN(x(flat)), clamp(t[0], -0.5, 0.5));
    CASE("where", IN(x(flat), x(flat)), where(t[0] > 0, t[0], t[1]));
    CASE("masked_fill", IN(x(flat), data({c}) > 0), masked_fill(t[0], t[1], -1.0));
    CASE("mul_row", IN(x(flat), x({c})), t[0] * t[1]);
    CASE("mul_column", IN(x(flat), x({r, 1})), t[0] * t[1]);
    CASE("mul_channel", IN(x(image), x({24, 1, 1})), t[0] * t[1]);
    CASE("add_transposed", IN(x(flat), x({c, r})), t[0] + transpose(t[1], 0, 1));
    CASE("pairwise_3d", IN(x({n(256), 1, 3}), x({1, n(256), 3})), t[0] - t[1]);

    CASE("sum_rows", IN(x(flat)), sum(t[0], 0) * 2);
    CASE("sum_last_3", IN(x({r * 128, 3})), sum(square(t[0]), 1));
    CASE("mean_spatial", IN(x(image)), mean(square(t[0]), {2, 3}));
    CASE("amax", IN(x(flat)), amax(t[0], 1));
    CASE("argmax", IN(data(flat)), argmax(t[0], 1));
    CASE("var", IN(x(flat)), EITHER(var(t[0], 1), var(t[0], IntArrayRef{1})));
    CASE("var_rows", IN(x(flat)), EITHER(var(t[0], 0), var(t[0], IntArrayRef{0})));
    CASE("logsumexp", IN(x(flat)), logsumexp(t[0], 1));
    CASE("norm", IN(x(flat)), EITHER(vector_norm(t[0], 2, 1), linalg_vector_norm(t[0], 2, IntArrayRef{1})));
    CASE("prod", IN(leaf(data(flat, 0.05) + 1)), prod(t[0], 1));
    CASE("cumsum", IN(x(flat)), cumsum(t[0], 1));
    CASE("cumsum_rows", IN(x(flat)), cumsum(t[0], 0));
    CASE("cumprod", IN(leaf(data(flat, 0.05) + 1)), cumprod(t[0], 1));
    CASE("sort", IN(x(flat)), EITHER(sort(t[0], 1).values, std::get<0>(sort(t[0], 1))));
    CASE("topk", IN(x(flat)), EITHER(topk(t[0], 2, 1).values, std::get<0>(topk(t[0], 2, 1))));
    CASE("bincount", IN(ids({r * c}, 1000)), bincount(t[0]));
    CASE("cdist_manhattan", IN(x({m * 2, 16}), x({m * 2, 16})), cdist(t[0], t[1], 1));
    CASE("softmax", IN(x(flat)), softmax(t[0], 1));
    CASE("softmax_channels", IN(x(image)), softmax(t[0], 1));
    CASE("log_softmax_10", IN(x({r * 32, 10})), log_softmax(t[0], 1));

    CASE("index_select", IN(x({r * 8, 32}), ids({r * 32}, r * 8)), index_select(t[0], 0, t[1]));
    CASE("index_select_columns", IN(x(flat), ids({c}, c)), index_select(t[0], 1, t[1]));
    CASE("index_select_flat", IN(x({r * c}), ids({r * c}, r * c)), index_select(t[0], 0, t[1]));
    CASE("index_add", IN(x({r * 8, 32}), ids({r * 32}, r * 8), x({r * 32, 32})), index_add(t[0], 0, t[1], t[2]));
    CASE("gather", IN(x(flat), ids(flat, c)), gather(t[0], 1, t[1]));
    CASE("scatter_add", IN(x(flat), ids(flat, r), x(flat)), scatter_add(t[0], 0, t[1], t[2]));
    CASE("scatter_amax", IN(x(flat), ids(flat, r), x(flat)),
         EITHER(scatter_reduce(t[0], 0, t[1], t[2], {.reduce = ScatterReduction::amax}),
                scatter_reduce(t[0], 0, t[1], t[2], "amax")));
    CASE("masked_select", IN(x(flat), data(flat) > 0), masked_select(t[0], t[1]));
    CASE("subscript_pairs", IN(x(flat), ids({r * 128}, r), ids({r * 128}, c)), AT(t[0], t[1], t[2]));
    CASE("subscript_outer", IN(x(flat), ids({r, 1}, r), ids({c}, c)), AT(t[0], t[1], t[2]));
    CASE("subscript_rows", IN(x({m, m, 32}), ids({r * 16}, m), ids({r * 16}, m)), AT(t[0], t[1], t[2]));
    CASE("subscript_pixels", IN(x(image), ids({r}, side), ids({r}, side)), AT(t[0], Ellipsis, t[1], t[2]));
    CASE("subscript_apart", IN(x(image), ids({m}, n(16)), ids({m}, side)), AT(t[0], t[1], Slice(), t[2]));
    for (const int mode : {0, 1, 2}) {
        CASE(std::string("embedding_bag_") + (std::array{"sum", "mean", "max"}[mode]),
             IN(x({r * 8, 64}), ids({r * 32}, r * 8), arange(r) * 32),
             EITHER(embedding_bag(t[0], t[1], t[2], {.mode = static_cast<BagMode>(mode)}),
                    std::get<0>(embedding_bag(t[0], t[1], t[2], false, mode))));
    }
    CASE("cat", IN(x(flat), x(flat)), cat({t[0], t[1]}, 1));
    CASE("stack_last", IN(x(flat), x(flat)), stack({t[0], t[1]}, 2));
    CASE("every_other", IN(x(flat)), slice(t[0], 1, 0, c, 2) * 2);
    CASE("channels_last", IN(x(image)),
         EITHER(contiguous(permute(t[0], {0, 2, 3, 1})), permute(t[0], {0, 2, 3, 1}).contiguous()));
    CASE("flip", IN(x(flat)), flip(t[0], {1}));
    CASE("roll", IN(x(flat)), roll(t[0], {1}, {1}));
    CASE("repeat", IN(x({r, 24})), EITHER(repeat(t[0], {2, 8}), t[0].repeat({2, 8})));
    CASE("tril", IN(x(flat)), tril(t[0]));
    CASE("pad", IN(x(image)), pad(t[0], {1, 1, 1, 1}));
    CASE("pad_reflect", IN(x(image)),
         EITHER(pad(t[0], {1, 1, 1, 1}, {.mode = PadMode::reflect}), pad(t[0], {1, 1, 1, 1}, "reflect")));

    CASE("layer_norm", IN(x(flat), x({c}), x({c})), layer_norm(t[0], {c}, t[1], t[2]));
    CASE("rms_norm", IN(x(flat), x({c})), rms_norm(t[0], {c}, t[1]));
    CASE("group_norm", IN(x(image), x({24}), x({24})), group_norm(t[0], 4, t[1], t[2]));
    CASE("batch_norm", IN(x(image), x({24}), x({24})),
         EITHER(batch_norm(t[0], {}, {}, t[1], t[2], {.training = true}),
                batch_norm(t[0], t[1], t[2], {}, {}, true, 0.1, 1e-5, false)));
    CASE("batch_norm_rows", IN(x(flat), x({c}), x({c})),
         EITHER(batch_norm(t[0], {}, {}, t[1], t[2], {.training = true}),
                batch_norm(t[0], t[1], t[2], {}, {}, true, 0.1, 1e-5, false)));
    CASE("cosine_similarity", IN(x(flat), x(flat)), cosine_similarity(t[0], t[1]));
    CASE("cross_entropy", IN(x({n(64), 8000}), ids({n(64)}, 8000)),
         EITHER(cross_entropy, cross_entropy_loss)(t[0], t[1]));
    CASE("bce_with_logits", IN(x(flat), data(flat, 0.5) + 0.5), binary_cross_entropy_with_logits(t[0], t[1]));
    CASE("huber_loss", IN(x(flat), data(flat)), huber_loss(t[0], t[1]));
    CASE("mse_loss", IN(x(flat), data(flat)), mse_loss(t[0], t[1]));
    CASE("ctc_loss", IN(x({m, 16, 32}), ids({16, m / 4}, 31) + 1, m - arange(16), m / 4 - arange(16)),
         ctc_loss(log_softmax(t[0], 2), t[1], t[2], t[3]));

    CASE("max_pool_3_2", IN(x(image)),
         EITHER(max_pool2d(t[0], 3, {.stride = 2, .padding = 1}), max_pool2d(t[0], 3, 2, 1)));
    CASE("avg_pool", IN(x(image)), avg_pool2d(t[0], 2));
    CASE("upsample_nearest", IN(x(image)),
         EITHER(interpolate(t[0], {.size = {2 * side, 2 * side}}), upsample_nearest2d(t[0], {2 * side, 2 * side})));
    CASE("upsample_bilinear", IN(x(image)),
         EITHER(interpolate(t[0], {.size = {2 * side, 2 * side}, .mode = InterpolateMode::bilinear}),
                upsample_bilinear2d(t[0], {2 * side, 2 * side}, false)));
    CASE("grid_sample", IN(x(image), x({n(16), side, side, 2})),
         EITHER(grid_sample(t[0], t[1]), grid_sampler(t[0], t[1], 0, 0, false)));
    CASE("grid_sample_rgb", IN(x({8, 3, m, m}), x({8, m, m, 2})),
         EITHER(grid_sample(t[0], t[1]), grid_sampler(t[0], t[1], 0, 0, false)));
    CASE("conv1d_dilated", IN(x({n(8), 32, n(1024)}), x({32, 32, 3})),
         EITHER(conv1d(t[0], t[1], {}, {.dilation = 4}), conv1d(t[0], t[1], {}, 1, IntArrayRef{0}, 4)));
    CASE("conv2d_grouped", IN(x(image), x({48, 6, 3, 3})),
         EITHER(conv2d(t[0], t[1], {}, {.groups = 4}), conv2d(t[0], t[1], {}, 1, IntArrayRef{0}, 1, 4)));
    CASE("conv2d_depthwise_5_2", IN(x(image), x({24, 1, 5, 5})),
         EITHER(conv2d(t[0], t[1], {}, {.stride = 2, .groups = 24}), conv2d(t[0], t[1], {}, 2, IntArrayRef{0}, 1, 24)));
    CASE("conv_transpose2d", IN(x(image), x({24, 16, 4, 4})),
         EITHER(conv_transpose2d(t[0], t[1], {}, {.stride = 2, .padding = 1}), conv_transpose2d(t[0], t[1], {}, 2, 1)));
    CASE("conv3d", IN(x({2, 16, n(16), n(16), n(16)}), x({16, 16, 3, 3, 3})), conv3d(t[0], t[1]));
    CASE("attention_masked",
         IN(x({2, 4, n(256), 64}), x({2, 4, n(256), 64}), x({2, 4, n(256), 64}), data({n(256), n(256)})),
         EITHER(scaled_dot_product_attention(t[0], t[1], t[2], {.attn_mask = t[3]}),
                scaled_dot_product_attention(t[0], t[1], t[2], t[3])));

    CASE("matvec", IN(x({r * 2, c * 2}), x({c * 2})), matmul(t[0], t[1]));
    CASE("bmm_3x3", IN(x({r * 16, 3, 3}), x({r * 16, 3, 3})), matmul(t[0], t[1]));
    CASE("bmm_32x32", IN(x({m, 32, 32}), x({m, 32, 32})), matmul(t[0], t[1]));
    CASE("einsum_bilinear", IN(x({m, 32}), x({16, 32, 32}), x({m, 32})), einsum("bi,kij,bj->bk", {t[0], t[1], t[2]}));
    CASE("solve", IN(definite(1, n(256)), x({1, n(256), 8})), EITHER(solve, linalg_solve)(t[0], t[1]));
    CASE("inv", IN(definite(1, n(256))), EITHER(inv, linalg_inv)(t[0]));
    CASE("inv_4x4", IN(definite(r * 4, 4)), EITHER(inv, linalg_inv)(t[0]));
    CASE("cholesky", IN(definite(1, n(256))), EITHER(cholesky, linalg_cholesky)(t[0]));
    CASE("logdet", IN(definite(1, n(256))), EITHER(slogdet(t[0]).logabsdet, std::get<1>(linalg_slogdet(t[0]))));
    CASE("eigvalsh", IN(definite(1, m)), EITHER(eigvalsh, linalg_eigvalsh)(t[0]));
    CASE("svdvals", IN(x({m * 2, m})), EITHER(svdvals, linalg_svdvals)(t[0]));
    CASE("qr", IN(x({m * 4, m})), square(EITHER(qr(t[0]).r, std::get<1>(linalg_qr(t[0])))));
    return cases;
}

}  // namespace

int main(int argc, char** argv) { return either::run(argc, argv, list); }
