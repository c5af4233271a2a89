// Normalization: the kernels against the formula, and the running statistics.
#include <cmath>
#include <spool/recompute.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

Tensor standardized(const Tensor& x, const Dims& dims) {
    const Tensor deviation = x - mean(x, dims, keepdim);
    return deviation / sqrt(mean(square(deviation), dims, keepdim) + 1e-5);
}

Tensor per_channel(const Tensor& x, In in) { return x * unsqueeze(in[1], 1) + unsqueeze(in[2], 1); }

/// The output and all gradients, for a seed that depends on the shape alone.
Tensors both_passes(const TensorFunction& op, Tensors in, DType dtype) {
    for (Tensor& input : in) input = variable(input.to(dtype));
    const Tensor y = op(in);
    Tensors results = grad(y, in, {.seeds = {reshape(cos(arange(y.numel(), DType::f64)), y.shape()).to(dtype)}});
    results.push_back(y);
    return results;
}

void check_against(const TensorFunction& fused, const TensorFunction& plain, const Tensors& in) {
    INFO("input ", in[0].shape());
    const Tensors expected = both_passes(plain, in, DType::f64);
    on_each_instruction_set([&] {
        for (const DType dtype : {DType::f32, DType::f64}) {
            const Tensors actual = both_passes(fused, in, dtype);
            for (std::size_t i = 0; i < actual.size(); ++i)
                CHECK(close(actual[i], expected[i], dtype == DType::f32 ? 2e-5 : 1e-12));
        }
    });
}

Tensor layer(In in) { return layer_norm(in[0], in[1].shape(), in[1], in[2]); }
Tensor two_groups(In in) { return group_norm(in[0], 2, in[1], in[2]); }
Tensor batch(In in) { return batch_norm(in[0], {}, {}, in[1], in[2], {.training = true}); }

Tensors channel_inputs(const Shape& shape) { return {sample(shape), sample({shape[1]}), sample({shape[1]})}; }

}  // namespace

TEST_CASE("normalization has its derivatives") {
    const Tensors rows{sample({2, 2, 3}), sample({2, 3}), sample({2, 3})};
    const Tensors channels = channel_inputs({2, 4, 3});
    const Parameter center = Parameter::buffer(sample({4}));
    const Parameter spread = Parameter::buffer(sample({4}, 0.5, 2));
    check_ops({
        {"layer_norm", rows, layer},
        {"layer_norm, bare", {rows[0]}, [](In in) { return layer_norm(in[0], 3); }},
        {"layer_norm of a constant", {rows[1]}, [&](In in) { return layer_norm(rows[0], {2, 3}, {}, in[0]); }},
        {"layer_norm in a residual block", rows, [](In in) { return in[0] + layer(in); }},
        {"rms_norm", {rows[0], rows[1]}, [](In in) { return rms_norm(in[0], {2, 3}, in[1], 1e-3); }},
        {"group_norm", channels, two_groups},
        {"instance_norm", channels, [](In in) { return instance_norm(in[0], {}, {}, in[1], in[2]); }},
        {"batch_norm", channels, batch},
        {"batch_norm, bare",
         {sample({4, 2})},
         [](In in) { return batch_norm(in[0], {}, {}, {}, {}, {.training = true}); }},
        {"batch_norm outside training", channels,
         [&](In in) { return batch_norm(in[0], center, spread, in[1], in[2]); }},
        {"normalize",
         {sample({2, 3})},
         [](In in) { return normalize(in[0]) + normalize(in[0], {.p = 1.5, .dim = 0}); }},
        {"cosine_similarity", {sample({2, 3}), sample({3})}, [](In in) { return cosine_similarity(in[0], in[1]); }},
    });
}

TEST_CASE("the kernels match the formula at awkward sizes on each instruction set") {
    for (const Shape& shape : {Shape{1, 3}, Shape{7, 16}, Shape{131, 37}, Shape{3, 1041}}) {
        const Tensors in = channel_inputs(shape);
        check_against(layer, [](In v) { return standardized(v[0], 1) * v[1] + v[2]; }, in);
        check_against([](In v) { return rms_norm(v[0], v[1].shape(), v[1], 0.1); },
                      [](In v) { return v[0] * rsqrt(mean(square(v[0]), 1, keepdim) + 0.1) * v[1]; }, {in[0], in[1]});
    }
    for (const Shape& shape : {Shape{9, 6, 1}, Shape{5, 30, 21}, Shape{3, 4, 67}, Shape{1, 2, 530}}) {
        const Tensors in = channel_inputs(shape);
        check_against(batch, [](In v) { return per_channel(standardized(v[0], {0, 2}), v); }, in);
        check_against(
            two_groups,
            [&](In v) { return per_channel(reshape(standardized(reshape(v[0], {shape[0], 2, -1}), 2), shape), v); },
            in);
    }
}

TEST_CASE("a large mean does not swamp a small variance") {
    const auto far_from_zero = [](const Shape& shape) {
        Tensors in = channel_inputs(shape);
        in[0] = (in[0] + 40000).to(DType::f32);
        return in;
    };
    const auto check = [](const TensorFunction& op, const Tensors& in) {
        CHECK(close(joined(both_passes(op, in, DType::f32)), joined(both_passes(op, in, DType::f64)), 2e-6));
    };
    check(layer, far_from_zero({3, 77}));
    check(two_groups, far_from_zero({2, 4, 77}));
    check(batch, far_from_zero({2, 4, 77}));
    check(batch, far_from_zero({11, 3}));
}

TEST_CASE("running statistics move once for each training pass") {
    const Tensor x = variable(tensor({1.F, 10.F, 3.F, 30.F}, {2, 2}));
    const Parameter center = Parameter::buffer(zeros({2}));
    const Parameter spread = Parameter::buffer(ones({2}));
    const auto train = [&](const Tensor& input) {
        return batch_norm(input, center, spread, {}, {}, {.training = true, .momentum = 0.5});
    };
    SUBCASE("directly") { sum(train(x)).backward(); }
    SUBCASE("when the pass is replayed") { sum(recompute(train, x)).backward(); }
    CHECK(close(center, tensor({1.F, 10.F})));
    CHECK(close(spread, tensor({1.5F, 100.5F})));  // The batch's unbiased variances are 2 and 200.

    CHECK(close(batch_norm(x, center, spread, {}, {}, {.eps = 0}), (x - center) / sqrt(spread), 1e-6));
    batch_norm(zeros({0, 2}), center, spread, {}, {}, {.training = true});
    CHECK(close(center, tensor({1.F, 10.F})));
}

TEST_CASE("instance_norm averages its samples' statistics") {
    const Parameter center = Parameter::buffer(zeros({1}));
    const Parameter spread = Parameter::buffer(zeros({1}));
    const Tensor x = tensor({0.F, 2.F, 10.F, 14.F}, {2, 1, 2});
    CHECK(close(instance_norm(x, center, spread, {}, {}, {.momentum = 1}), standardized(x, 2), 1e-6));
    CHECK(close(joined({center, spread}), tensor({6.5F, 5.F})));
}

TEST_CASE("statistics that are trained get a gradient") {
    const Parameter center(tensor({1.0}));
    const Parameter spread(tensor({4.0}));
    sum(batch_norm(tensor({3.0, 7.0}, {2, 1}), center, spread, {}, {}, {.eps = 0})).backward();
    CHECK(close(joined({center.grad(), spread.grad()}), tensor({-1.0, -0.5})));
}

TEST_CASE("empty inputs give their weights a zero gradient") {
    for (const TensorFunction& op : std::vector<TensorFunction>{layer, two_groups, batch}) {
        CHECK(equal(both_passes(op, channel_inputs({0, 4}), DType::f64)[1], zeros({4}, DType::f64)));
    }
}

TEST_CASE("unit vectors and cosines") {
    CHECK(close(normalize(tensor({3.0, 4.0, 0.0, 0.0}, {2, 2})), tensor({0.6, 0.8, 0.0, 0.0}, {2, 2})));
    CHECK(close(cosine_similarity(tensor({3.0, 4.0, 0.0, 0.0}, {2, 2}), tensor({2.0, 0.0})), tensor({0.6, 0.0})));
}

TEST_CASE("normalization is reproducible") {
    const auto check = [](const TensorFunction& op, const Tensors& in) {
        check_reproducible([&] { return joined(both_passes(op, in, DType::f32)); });
    };
    check(layer, channel_inputs({701, 101}));
    check(batch, channel_inputs({701, 101}));
    check(batch, channel_inputs({9, 10, 801}));
    check(two_groups, channel_inputs({9, 10, 801}));
}

TEST_CASE("normalization names what is wrong") {
    const Tensor x = ones({2, 3});
    CHECK(fails_with([&] { layer_norm(x, 2); }, {"layer_norm", "[2, 3]", "[2]"}));
    CHECK(fails_with([&] { rms_norm(x, 3, ones({1, 3})); }, {"rms_norm", "weight", "[1, 3]"}));
    CHECK(fails_with([&] { group_norm(x, 2); }, {"group_norm", "[2, 3]", "2 groups"}));
    CHECK(fails_with([&] { group_norm(x, 0); }, {"group_norm", "0 groups"}));
    CHECK(fails_with([&] { batch_norm(x, {}, {}); }, {"batch_norm", "running statistics"}));
    CHECK(fails_with([&] { batch_norm(x, Parameter::buffer(ones({2})), {}); }, {"running mean", "[2]"}));
    CHECK(fails_with([&] { batch_norm(ones({1, 3}), {}, {}, {}, {}, {.training = true}); }, {"more than one value"}));
    CHECK(fails_with([&] { cosine_similarity(x, x, 2); }, {"cosine_similarity", "[2, 3]"}));
}
