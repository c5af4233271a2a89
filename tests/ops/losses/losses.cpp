// Losses: derivatives in every floating argument, values worked out by hand, and targets that do not count.
#include <cmath>
#include <spool/graph.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using doctest::Approx;

namespace {

Tensor gradient(const std::function<Tensor(const Tensor&)>& loss, const Tensor& at, bool create_graph = false) {
    const Tensor x = variable(at);
    return grad(loss(x), {x}, {.create_graph = create_graph})[0];
}

}  // namespace

TEST_CASE("losses have their derivatives under each reduction") {
    const Tensors pair{sample({2, 3}), sample({3})};
    const Tensors chances{sample({2, 3}, 0.1, 0.9), sample({2, 3}, 0.1, 0.9), sample({3}, 0.5, 2), sample({3}, 0.5, 2)};
    const Tensors rows{sample({4, 3}), tensor({2, -100, 0, 2}), sample({3}, 0.5, 2)};
    const Tensors planes{sample({2, 3, 2}), tensor({2, 1, 0, 2}, {2, 2}), sample({3}, 0.5, 2)};
    for (const Reduction r : {Reduction::none, Reduction::mean, Reduction::sum, Reduction::batchmean}) {
        check_ops({
            {"mse_loss", pair, [r](In in) { return mse_loss(in[0], in[1], {r}); }},
            {"l1_loss", pair, [r](In in) { return l1_loss(in[0], in[1], {r}); }},
            {"huber_loss", pair, [r](In in) { return huber_loss(in[0], in[1], {r, 0.8}); }},
            {"smooth_l1_loss", pair, [r](In in) { return smooth_l1_loss(in[0], in[1], {r, 1.5}); }},
            {"binary_cross_entropy", chances, [r](In in) { return binary_cross_entropy(in[0], in[1], {in[2], r}); }},
            {"with logits", chances,
             [r](In in) { return binary_cross_entropy_with_logits(in[0], in[1], {in[2], r, in[3]}); }},
            {"kl_div", chances, [r](In in) { return kl_div(in[0], in[1], {r}) + kl_div(in[0], in[1], {r, true}); }},
            {"cross_entropy", rows, [r](In in) { return cross_entropy(in[0], in[1], {.reduction = r}); }},
            {"weighted and smoothed", planes, [r](In in) { return cross_entropy(in[0], in[1], {in[2], 1, r, 0.2}); }},
            {"of probabilities", chances, [r](In in) { return cross_entropy(in[0], in[1], {in[2], -100, r, 0.2}); }},
            {"nll_loss", rows, [r](In in) { return nll_loss(in[0], in[1], {in[2], -100, r}); }},
        });
    }
}

TEST_CASE("elementwise losses have their values") {
    const Tensor x = tensor({0.5, -3.0});
    const Tensor zero = zeros({2}, DType::f64);
    CHECK(mse_loss(x, zero).item() == 4.625);
    CHECK(equal(mse_loss(x, zero, {Reduction::none}), tensor({0.25, 9.0})));
    CHECK(l1_loss(x, zero, {Reduction::sum}).item() == 3.5);
    CHECK(equal(huber_loss(x, zero, {Reduction::none, 2}), tensor({0.125, 4.0})));
    CHECK(equal(smooth_l1_loss(x, zero, {Reduction::none, 2}), tensor({0.0625, 2.0})));
    CHECK(smooth_l1_loss(x, zero, {.beta = 0}).item() == 1.75);
    CHECK(std::isnan(mse_loss(zeros({0}), zeros({0})).item()));

    const Tensor p = tensor({0.0, 0.25, 0.75}, {1, 3});
    CHECK(kl_div(log(full({1, 3}, 0.25, DType::f64)), p, {Reduction::batchmean}).item() == Approx(0.75 * std::log(3)));
    CHECK(binary_cross_entropy(p, ones({1, 3}), {.reduction = Reduction::sum}).item() ==
          Approx(100 - std::log(0.1875)));
    CHECK(close(binary_cross_entropy_with_logits(x, tensor({0.3, 1.0})),
                binary_cross_entropy(sigmoid(x), tensor({0.3, 1.0}))));
    CHECK(binary_cross_entropy_with_logits(tensor({-1e4F}), ones({1})).item() == 1e4);
}

TEST_CASE("a loss refuses a column against a row, which would compare all pairs") {
    const Tensor column = zeros({5, 1});
    const Tensor row = zeros({5});
    for (const Reduction r : {Reduction::none, Reduction::mean, Reduction::sum, Reduction::batchmean}) {
        CHECK_THROWS_AS(mse_loss(column, row, {r}), ShapeError);
        CHECK(fails_with([&] { l1_loss(row, column, {r}); }, {"l1_loss", "[5]", "[5, 1]", "all pairs"}));
        CHECK_THROWS_AS(huber_loss(column, row, {r}), ShapeError);
        CHECK_THROWS_AS(smooth_l1_loss(zeros({2, 5, 1}), zeros({2, 1, 5}), {r}), ShapeError);
        CHECK_THROWS_AS(kl_div(column, row, {r}), ShapeError);
        CHECK_THROWS_AS(binary_cross_entropy(column, row, {.reduction = r}), ShapeError);
        CHECK_THROWS_AS(binary_cross_entropy_with_logits(column, row, {.reduction = r}), ShapeError);
    }
    CHECK(mse_loss(zeros({5, 2}), ones({2})).item() == 1);
    CHECK(mse_loss(ones({2}), zeros({5, 2})).item() == 1);
}

TEST_CASE("the lowest finite logit masks a class as -inf does, also in a target") {
    const std::function<Tensor(const Tensor&)> losses[] = {
        [](const Tensor& x) { return cross_entropy(x, softmax(x, 0)); },
        [](const Tensor& x) { return kl_div(log_softmax(x, 0), softmax(2 * x, 0)); },
        [](const Tensor& x) { return kl_div(log_softmax(x / 2, 0), log_softmax(x, 0), {.log_target = true}); },
        [](const Tensor& x) { return binary_cross_entropy_with_logits(x, sigmoid(x)); },
        [](const Tensor& x) { return ctc_loss(log_softmax(stack({x, x, x}), 1), tensor({1}), scalar(3), scalar(1)); }};
    for (const auto& loss : losses) {
        const auto scaled = [&](const Tensor& x) { return 16 * loss(x); };
        for (const bool create_graph : {false, true}) {
            const Tensor expected = gradient(scaled, tensor({0.0, 1.0, -1e4}), create_graph);
            CHECK(close(gradient(scaled, tensor({0.F, 1.F, std::numeric_limits<float>::lowest()}), create_graph),
                        expected, 1e-5));
            CHECK(close(gradient(scaled, tensor({0.0, 1.0, std::numeric_limits<double>::lowest()}), create_graph),
                        expected));
        }
    }
}

TEST_CASE("mse_loss is one node") {
    const Tensor x = exp(variable(ones({3})));
    CHECK((mse_loss(x, zeros({3})).grad_fn().inputs()[0] == x.grad_fn()));
}

TEST_CASE("cross-entropy weighs, smooths and ignores") {
    const Tensor logits = log(tensor({0.5, 0.25, 0.25, 0.125, 0.125, 0.75}, {2, 3}));
    const double bit = std::log(2);
    CHECK(cross_entropy(logits, tensor({0, 1})).item() == Approx(2 * bit));
    CHECK(cross_entropy(logits, tensor({0, 1}), {.ignore_index = 0}).item() == Approx(3 * bit));
    CHECK(cross_entropy(logits, tensor({0, 1}), {.weight = tensor({3.0, 1.0, 1.0})}).item() == Approx(1.5 * bit));
    CHECK(cross_entropy(select(logits, 0, 0), scalar(0), {.label_smoothing = 0.3}).item() == Approx(1.2 * bit));
    CHECK(nll_loss(logits, tensor({1, 0}), {.reduction = Reduction::sum}).item() == Approx(5 * bit));
}

TEST_CASE("an ignored sample has no loss and no gradient, whatever its scores") {
    const Tensor scores = tensor({-infinity, -infinity, 0.0, 0.0}, {2, 2});
    const auto second_only = [](const Tensor& x) { return cross_entropy(x, tensor({-100, 1})); };
    const auto neither = [](const Tensor& x) { return cross_entropy(x, tensor({-100, -100})); };
    CHECK(neither(scores).item() == 0);
    CHECK(cross_entropy(ones({1, 2}), tensor({-100}), {.weight = ones({2})}).item() == 0);
    for (const bool create_graph : {false, true}) {
        CHECK(close(gradient(second_only, scores, create_graph), tensor({0.0, 0.0, 0.5, -0.5}, {2, 2})));
        CHECK(equal(gradient(neither, scores, create_graph), zeros_like(scores)));
    }
}

TEST_CASE("a term whose target or weight is zero counts for nothing") {
    // The loss of `masked` must be that of `harmless`, which differs only in such terms.
    const auto check = [](const TensorFunction& loss, const Tensors& masked, const Tensors& harmless) {
        for (const bool create_graph : {false, true}) {
            const auto results = [&](Tensors in) {
                for (Tensor& input : in) input = variable(input);
                const Tensor y = loss(in);
                const Tensors all = grad(sum(y), in, {.create_graph = create_graph});
                for (const Tensor& other : all) CHECK_FALSE(any(isnan(other)).item<bool>());
                if (!create_graph) return joined({y, all[0]});
                return joined({y, all[0], grad(sum(square(all[0])), {in[0]}, {.materialize_grads = true})[0]});
            };
            CHECK(close(results(masked), results(harmless)));
        }
    };
    const double inf = infinity;
    const Tensor one_class = tensor({0.3, -1.0, -inf, 2.0, 0.5, -inf}, {2, 3});
    const Tensor first_sample = tensor({-inf, -inf, -inf, 2.0, 0.5, 1.0}, {2, 3});
    const Tensor unusable = tensor({inf, not_a_number, 0.0, 2.0, 0.5, 1.0}, {2, 3});
    const Tensor shares = tensor({0.5, 0.5, 0.0, 0.0, 1.0, 0.0}, {2, 3});
    const Tensor weight = tensor({2.0, 1.0, 0.0});
    const auto tamed = [](const Tensor& x) { return where(isfinite(x), x, where(x > 0, 1e4, -1e4)); };
    for (const Reduction r : {Reduction::none, Reduction::mean, Reduction::sum, Reduction::batchmean}) {
        CAPTURE(r);
        const auto with = [&](const TensorFunction& loss, Tensors in) {
            Tensors harmless = in;
            harmless[0] = tamed(in[0]);
            check(loss, in, harmless);
        };
        with([&](In in) { return cross_entropy(in[0], in[1], {.reduction = r}); }, {one_class, shares});
        with([&](In in) { return cross_entropy(in[0], in[1], {.reduction = r}); },
             {first_sample, shares * tensor({0.0, 1.0}, {2, 1})});
        with([&](In in) { return kl_div(in[0], in[1], {r}); }, {one_class, shares});
        with([&](In in) { return kl_div(in[0], in[1], {r, true}); }, {one_class, log(shares)});
        with([&](In in) { return nll_loss(in[0], tensor({2, 1}), {in[1], -100, r}); }, {one_class, weight});
        with([&](In in) { return nll_loss(log_softmax(in[0], 1), tensor({-100, 1}), {.reduction = r}); },
             {first_sample});
        for (const double smoothing : {0.0, 0.2, 1.0}) {
            CAPTURE(smoothing);
            with([&](In in) { return cross_entropy(in[0], shares, {in[1], -100, r, smoothing}); }, {one_class, weight});
            with([&](In in) { return cross_entropy(in[0], tensor({2, 1}), {in[1], -100, r, smoothing}); },
                 {one_class, weight});
            for (const Tensor& scores : {first_sample, unusable}) {
                with([&](In in) { return cross_entropy(in[0], tensor({0, 1}), {{}, 0, r, smoothing}); }, {scores});
                with([&](In in) { return cross_entropy(in[0], tensor({0, 1}, {1, 2}), {in[1], 0, r, smoothing}); },
                     {unsqueeze(transpose(scores), 0), weight});
            }
        }
        const auto logistic = [&](In in) { return binary_cross_entropy_with_logits(in[0], in[1], {in[2], r, in[3]}); };
        with(logistic, {tensor({inf, -inf, -inf, inf, 0.5}), tensor({1.0, 0.0, 1.0, 0.0, 0.2}),
                        tensor({1.0, 2.0, 1.0, 0.0, 1.0}), tensor({2.0, 3.0, 0.0, 1.0, 2.0})});
    }
    const Tensor missing = tensor({not_a_number, 1.0});
    const auto labelled = [&](const Tensor& x) {
        return binary_cross_entropy_with_logits(x, missing, {tensor({0.0, 1.0}), Reduction::sum});
    };
    CHECK(
        close(joined({labelled(zeros({2})), gradient(labelled, zeros({2}))}), tensor({std::log(2), 0.0, -0.5}), 1e-7));
    const auto by_target = [](const Tensor& t) { return binary_cross_entropy(tensor({0.0, 1.0}), t, {zeros({2})}); };
    CHECK(equal(gradient(by_target, tensor({1.0, 0.0})), zeros({2})));
    CHECK(cross_entropy(one_class, tensor({2, 2}), {.weight = weight}).item() == 0);
    CHECK(cross_entropy(one_class, tensor({2, 0})).item() == inf);
    CHECK(cross_entropy(one_class, tensor({2, 0}), {.label_smoothing = 1}).item() == inf);
}

TEST_CASE("a mean loss that fits does not overflow on the way") {
    const Tensor errors = tensor({3e19F, 0.F, 0.F, 0.F, 0.F, 0.F, 0.F, 0.F, 0.F});
    CHECK(mse_loss(errors, zeros({9})).item() == Approx(1e38));
    CHECK(l1_loss(full({4}, 1e308, DType::f64), zeros({4})).item() == Approx(1e308));
    CHECK(huber_loss(full({4}, 3e38), zeros({4})).item() == Approx(3e38));
    CHECK(close(gradient([](const Tensor& x) { return huber_loss(x, zeros({2})); }, tensor({3e38F, -3e38F})),
                tensor({0.5F, -0.5F})));
}

TEST_CASE("a mean loss whose sum is out of range has its value and gradient") {
    for (const auto& [dtype, huge] : {std::pair{DType::f32, 3e38}, std::pair{DType::f64, 1.7e308}}) {
        for (const std::int64_t count : {2, 3, 64, 65, 100'003}) {
            INFO(dtype, " ", count);
            const Tensor x = full({count}, huge, dtype), zero = zeros_like(x);
            const auto check = [&](const std::function<Tensor(const Tensor&)>& loss, const Tensor& at, double slope) {
                CHECK(loss(at).item() / huge == Approx(1));
                CHECK(close(gradient(loss, at) * count / slope, ones_like(at), 1e-5));
            };
            check([&](const Tensor& v) { return mse_loss(v, zero); }, sqrt(x), 2 * std::sqrt(huge));
            check([&](const Tensor& v) { return l1_loss(v, zero); }, x, 1);
            check([&](const Tensor& v) { return huber_loss(v, zero); }, x, 1);
            check([&](const Tensor& v) { return binary_cross_entropy_with_logits(v, zero); }, x, 1);
            check([&](const Tensor& v) { return kl_div(v, zero + 1, {.reduction = Reduction::batchmean}); }, -x, -1);
        }
    }
}

TEST_CASE("fused cross-entropy matches its formula at awkward sizes on each instruction set") {
    for (const std::int64_t classes : {1, 7, 16, 33, 1031}) {
        const Tensor labels = randint(0, classes, {5});
        const Tensor x = sample({5, classes}, -20, 20);
        const auto fused = [&](const Tensor& v) { return cross_entropy(v, labels); };
        const auto plain = [&](const Tensor& v) {
            return mean(log(sum(exp(v), 1)) - sum(v * one_hot(labels, classes), 1));
        };
        const Tensor expected = joined({plain(x), gradient(plain, x)});
        on_each_instruction_set([&] {
            CHECK(close(joined({fused(x), gradient(fused, x)}), expected, 1e-14));
            CHECK(close(gradient(fused, x.to(DType::f32)), gradient(plain, x), 2e-6));
        });
    }
}

TEST_CASE("cross-entropy is reproducible") {
    const Tensor x = sample({501, 97}).to(DType::f32);
    const auto loss = [labels = randint(0, 97, {501})](const Tensor& v) { return cross_entropy(v, labels); };
    check_reproducible([&] { return joined({loss(x), gradient(loss, x)}); });
}

TEST_CASE("losses name what is wrong") {
    const Tensor x = ones({2, 3});
    CHECK(fails_with([&] { mse_loss(x, ones({2})); }, {"mse_loss", "[2, 3]", "[2]"}));
    CHECK(fails_with([&] { cross_entropy(x, tensor({0, 3})); }, {"cross_entropy", "target 3", "3 classes"}));
    CHECK(fails_with([&] { nll_loss(x, tensor({-1, 0})); }, {"nll_loss", "target -1"}));
    CHECK(fails_with([&] { cross_entropy(x, tensor({0})); }, {"cross_entropy", "[2, 3]", "[1]"}));
    CHECK(fails_with([&] { cross_entropy(x, ones({2})); }, {"cross_entropy", "probabilities"}));
    CHECK(fails_with([&] { cross_entropy(x, x, {.weight = ones({2})}); }, {"weight", "[2]"}));
    CHECK(fails_with([&] { cross_entropy(x, x, {.label_smoothing = 2}); }, {"label_smoothing", "2"}));
    CHECK(fails_with([&] { huber_loss(x, x, {.delta = 0}); }, {"huber_loss", "delta"}));
    CHECK(fails_with([&] { binary_cross_entropy(x * 2, x); }, {"binary_cross_entropy", "from 0 to 1", "2"}));
    CHECK(fails_with([&] { binary_cross_entropy_with_logits(x, x, {.weight = ones({2})}); }, {"weight", "[2]"}));
}
