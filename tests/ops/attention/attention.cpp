// Attention: the kernel against the formula, and the layouts that spare its neighbours a copy.
#include <cmath>
#include <spool/memory.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

Tensors operands(std::int64_t queries, std::int64_t keys, std::int64_t width, std::int64_t value_width,
                 std::int64_t heads = 2) {
    return {sample({heads, queries, width}), sample({heads, keys, width}), sample({heads, keys, value_width})};
}

TensorFunction attention(const AttentionOptions& options = {}) {
    return [options](In in) { return scaled_dot_product_attention(in[0], in[1], in[2], options); };
}

TensorFunction formula(const Tensor& visible) {
    return [visible](In in) {
        const Tensor weights = exp(matmul(in[0], transpose(in[1])) / std::sqrt(in[0].size(-1))) * visible;
        return matmul(weights / sum(weights, -1, keepdim), in[2]);
    };
}

/// The output and all gradients, for a seed that depends on the shape alone.
Tensor joined_passes(const TensorFunction& op, Tensors in, DType dtype = DType::f64, bool create_graph = false) {
    for (Tensor& input : in) input = variable(input.to(dtype));
    manual_seed(1);
    const Tensor y = op(in);
    const Tensor seed = reshape(cos(arange(y.numel(), DType::f64)), y.shape()).to(dtype);
    Tensors results = grad(y, in, {.seeds = {seed}, .create_graph = create_graph});
    results.push_back(y);
    return joined(results);
}

/// Two ways to cut a projection of [batch, position, 3 * 2 * 4] into queries, keys and values with two heads.
Tensors by_unbind(const Tensor& x) { return unbind(permute(unflatten(x, 2, {3, 2, 4}), {2, 0, 3, 1, 4})); }
Tensors by_chunk(const Tensor& x) {
    Tensors parts = chunk(x, 3, 2);
    for (Tensor& part : parts) part = transpose(unflatten(part, 2, {2, 4}), 1, 2);
    return parts;
}

}  // namespace

TEST_CASE("attention has its derivatives") {
    const Tensors in = operands(4, 5, 2, 3);
    const Tensor visible = tensor({1, 0, 1, 1, 0}) == 1;
    check_ops({
        {"plain", in, attention()},
        {"causal and masked", in, attention({.attn_mask = visible, .is_causal = true, .scale = 0.7})},
        {"causal after a cache", in, attention({.causal_lower_right = true})},
        {"causal with too few keys", operands(4, 2, 2, 2), attention({.causal_lower_right = true})},
        {"one query", operands(1, 3, 2, 2), attention()},
        {"shared keys", {in[0], sample({5, 2}), sample({1, 5, 3})}, attention()},
        {"grouped heads", {sample({4, 4, 2}), in[1], in[2]}, attention({.enable_gqa = true})},
        {"self-attention", {in[0]}, [](In v) { return attention()({v[0], v[0], v[0]}); }},
        {"keys alone", {in[1]}, [&](In v) { return attention()({in[0], v[0], in[2]}); }},
        {"values alone", {in[2]}, [&](In v) { return attention()({in[0], in[1], v[0]}); }},
        {"learned mask", {in[0], in[1], in[2], sample({4, 5})}, [](In v) { return attention({.attn_mask = v[3]})(v); }},
        {"one projection", {sample({1, 4, 24})}, [](In v) { return attention()(by_unbind(v[0])); }},
        {"dropout", in, attention({.dropout_p = 0.3})},
        {"dropout after a seed", in,
         [](In v) {
             manual_seed(2);
             return attention({.dropout_p = 0.3})(v);
         },
         "each sample sets the generator"},
    });
}

TEST_CASE("attention matches the formula at awkward sizes on each instruction set") {
    // Whole tiles and ragged ones, weights that are kept and computed again, narrow and wide strips.
    for (const Shape& size : {Shape{5, 1, 1, 1}, Shape{33, 19, 7, 17}, Shape{64, 64, 32, 32}, Shape{37, 70, 5, 3},
                              Shape{131, 45, 16, 8}, Shape{192, 136, 32, 32}}) {
        INFO("queries, keys and widths: ", size);
        const Tensors in = operands(size[0], size[1], size[2], size[3]);
        const Tensor all = ones({size[0], size[1]}, DType::f64);
        const Tensor some = logical_or(sample({2, size[0], size[1]}) > 0, arange(size[1]) == 0);
        const Tensor padding = slice(some, 1, 0, 1);
        const auto check = [&](const AttentionOptions& options, const Tensor& visible) {
            const Tensor expected = joined_passes(formula(visible), in);
            on_each_instruction_set([&] {
                CHECK(close(joined_passes(attention(options), in), expected, 1e-13));
                CHECK(close(joined_passes(attention(options), in, DType::f32), expected, 1e-5));
            });
        };
        check({}, all);
        check({.is_causal = true}, tril(all));
        check({.attn_mask = some}, some);
        check({.attn_mask = log(padding * 0.5), .is_causal = true}, tril(all) * padding);
        const TensorFunction dropping = attention({.dropout_p = 0.25, .is_causal = true});
        CHECK(close(joined_passes(dropping, in), joined_passes(dropping, in, DType::f64, true), 1e-13));
    }
}

TEST_CASE("grouped heads equal repeated ones, without their copies") {
    for (const std::int64_t queries : {1, 3, 9}) {
        const Tensors in{sample({2, 6, queries, 8}), sample({2, 2, 50, 8}), sample({1, 3, 50, 5})};
        const Tensor mask = sample({6, queries, 50});
        const TensorFunction repeated = [&](In v) {
            const auto for_each_head = [](const Tensor& x) {
                return index_select(x, 1, (arange(6) * x.size(1) / 6).to(DType::i64));
            };
            return attention({.attn_mask = mask})({v[0], for_each_head(v[1]), for_each_head(v[2])});
        };
        const TensorFunction grouped = attention({.attn_mask = mask, .enable_gqa = true});
        CHECK(close(joined_passes(grouped, in), joined_passes(repeated, in), 1e-13));
        CHECK(close(joined_passes(grouped, in, DType::f64, true), joined_passes(repeated, in), 1e-13));

        const Tensor keys = sample({1, 2, 500, 64});
        const Tensor query = variable(sample({1, 6, queries, 64}));
        const std::int64_t before = memory_stats().live_bytes;
        const Tensor y = attention({.enable_gqa = true})({query, keys, keys});
        CHECK(memory_stats().live_bytes - before < keys.nbytes());
    }
}

TEST_CASE("dropout drops weights, and scales the rest") {
    const Tensor weights = attention({.dropout_p = 0.5})({zeros({64, 1}), zeros({64, 1}), eye(64)});
    CHECK(equal(weights * 32, (weights > 0).to(DType::f32)));
    CHECK(mean(weights * 64).item() == doctest::Approx(1).epsilon(0.05));
}

TEST_CASE("a query that sees no key gives zeros and no gradient") {
    const Tensors in = operands(6, 3, 2, 2);
    const Tensor results = joined_passes(attention({.attn_mask = zeros({6, 3}, DType::boolean)}), in);
    CHECK(equal(results, zeros_like(results)));
    CHECK(equal(attention()(operands(6, 0, 2, 3)), zeros({2, 6, 3}, DType::f64)));
    CHECK(attention({.is_causal = true})(operands(0, 4, 2, 3)).shape() == Shape{2, 0, 3});
}

TEST_CASE("the views around attention copy nothing in either pass") {
    struct Joins : Observer {
        void on_end(const OpEvent& op) override {
            const bool moved = op.name == "reshape" && !op.outputs[0].shares_storage_with(op.inputs[0]);
            copies += moved || op.name == "cat" || op.name == "stack" ? 1 : 0;
        }
        int copies = 0;
    };
    const Tensor x = variable(sample({3, 5, 24}));
    const Tensor seed = sample({3, 5, 8});
    for (const auto cut : {by_unbind, by_chunk}) {
        const auto gradient = [&](const TensorFunction& op) {
            return grad(reshape(transpose(op(cut(x)), 1, 2), seed.shape()), {x}, {.seeds = {seed}})[0];
        };
        const Tensor expected = gradient(formula(scalar(1.0)));
        const Joins joins;
        const Tensor actual = gradient(attention());
        CHECK(joins.copies == 0);
        CHECK(actual.is_contiguous());
        CHECK(close(actual, expected));
    }
}

TEST_CASE("attention keeps no matrix of weights for a long sequence") {
    Tensors in = operands(512, 512, 4, 4, 1);
    in[0] = variable(in[0]);
    const std::int64_t before = memory_stats().live_bytes;
    const Tensor y = attention()(in);
    CHECK(memory_stats().live_bytes - before < 2 * y.nbytes());
}

TEST_CASE("attention is reproducible") {
    for (const Tensors& in : {operands(64, 64, 32, 32, 7), operands(203, 150, 9, 20, 3)}) {
        check_reproducible(
            [&] { return joined_passes(attention({.dropout_p = 0.1, .is_causal = true}), in, DType::f32); });
    }
}

TEST_CASE("attention names what is wrong") {
    const Tensors in = operands(4, 5, 2, 3);
    CHECK(fails_with([&] { attention()({in[0], in[2], in[2]}); },
                     {"scaled_dot_product_attention", "[2, 4, 2]", "[2, 5, 3]"}));
    CHECK(fails_with([&] { attention({.attn_mask = ones({5, 4})})(in); }, {"mask", "[5, 4]", "[2, 4, 5]"}));
    CHECK(fails_with([&] { attention({.attn_mask = arange(5)})(in); }, {"mask", "i64"}));
    CHECK(fails_with([&] { attention({.dropout_p = -1})(in); }, {"dropout_p", "-1"}));
    CHECK(
        fails_with([&] { attention({.enable_gqa = true})({ones({3, 4, 2}), in[1], in[2]}); }, {"heads", "[3, 4, 2]"}));
}

TEST_CASE("a mask aligned to the last key gives the last rows of the whole causal result") {
    for (const Shape& size : {Shape{1, 9}, Shape{3, 9}, Shape{4, 5}, Shape{19, 33}, Shape{70, 201}, Shape{33, 33}}) {
        INFO("queries and keys: ", size);
        const Tensors in = operands(size[0], size[1], 5, 3);
        const Tensor visible = tril(ones({size[0], size[1]}, DType::f64), size[1] - size[0]);
        const Tensor expected = joined_passes(formula(visible), in);
        on_each_instruction_set([&] {
            CHECK(close(joined_passes(attention({.causal_lower_right = true}), in), expected));
            CHECK(close(joined_passes(attention({.causal_lower_right = true}), in, DType::f32), expected, 1e-5));
        });
    }
    // A query before the first key sees none.
    const Tensors in = operands(6, 2, 2, 2);
    const Tensor early = attention({.causal_lower_right = true})(in);
    CHECK(equal(slice(early, 1, 0, 4), zeros({2, 4, 2}, DType::f64)));
    CHECK(close(select(early, 1, 4), select(in[2], 1, 0)));
}
