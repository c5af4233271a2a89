#include <numbers>
#include <spool/spool.hpp>
#include <spool/vmap.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::distributions;
using namespace spool::testing;

namespace {

constexpr double two_pi = 2 * std::numbers::pi;

Tensor covariance_from(const Tensor& root) { return matmul(root, transpose(root)) + eye(root.size(-1)); }

/// Compares the closed forms with means over draws, which ties `sample`, `log_prob`, `entropy` and the divergence.
template <class P, class Q>
void check_by_sampling(const P& p, const Q& q, const Shape& batch_and_event) {
    const Tensor draws = p.sample({100, 100});
    CHECK(flatten(draws, 0, 1)[0].shape() == batch_and_event);
    CHECK_FALSE(draws.requires_grad());
    CHECK(close(mean(-p.log_prob(draws), {0, 1}), p.entropy(), 0.04));
    CHECK(close(mean(p.log_prob(draws) - q.log_prob(draws), {0, 1}), kl_divergence(p, q), 0.04));
    if constexpr (requires { p.mean(); }) {
        CHECK(close(mean(draws, {0, 1}), p.mean(), 0.06));
        CHECK(close(var(draws, {0, 1}), p.variance(), 0.06));
    }
    CHECK(p.sample().shape() == batch_and_event);
    CHECK(p.sample({0}).empty());
    Generator generator(3), twin(3);
    CHECK(equal(p.sample({4}, generator), p.sample({4}, twin)));
}

}  // namespace

TEST_CASE("draws of each distribution agree with its closed forms, at any batch rank") {
    for (const Shape& batch : {Shape{}, Shape{2, 1, 2}}) {
        CAPTURE(batch);
        const auto with = [&](const Shape& event) {
            Shape shape = batch;
            for (const std::int64_t size : event) shape.push_back(size);
            return shape;
        };
        check_by_sampling(Normal(variable(sample(batch)), 0.7), Normal(0.5, sample(batch, 1, 2)), batch);
        check_by_sampling(Uniform(sample(batch), 2.5), Uniform(-2, 3), batch);
        check_by_sampling(Uniform(-2, sample(batch)), Normal(1, 2), batch);
        check_by_sampling(Bernoulli::from_logits(sample(batch)), Bernoulli::from_probs(scalar(0.4)), batch);
        check_by_sampling(Categorical::from_logits(sample(with({3}))), Categorical::from_probs(tensor({1, 2, 2})),
                          batch);
        const MultivariateNormal wide(sample({3}), covariance_from(sample({3, 3})));
        check_by_sampling(MultivariateNormal(sample({3}), covariance_from(sample(with({3, 3}), -1, 1))), wide,
                          with({3}));
        check_by_sampling(MultivariateNormal(sample(with({3})), eye(3)), wide, with({3}));
    }
}

TEST_CASE("densities and entropies are the textbook's") {
    CHECK(close(Normal(scalar(1.0), 2).log_prob(4), scalar(-9.0 / 8 - std::log(2 * std::sqrt(two_pi)))));
    CHECK(close(Normal(scalar(1.0), 2).entropy(), scalar(0.5 * std::log(two_pi * std::numbers::e * 4))));
    CHECK(equal(exp(Uniform(scalar(1.0), 2).log_prob(tensor({0.5, 1.0, 1.5, 2.0}))), tensor({0, 1, 1, 0})));
    CHECK(kl_divergence(Uniform(0, 2), Uniform(0, 1)).item() == infinity);
    const Uniform coarse(1 << 23, (1 << 23) + 1);
    CHECK(all(coarse.sample({100}) < coarse.high()).item<bool>());
    CHECK(close(Bernoulli::from_probs(scalar(0.2)).log_prob(tensor({true, false})), log(tensor({0.2, 0.8}))));
    CHECK(close(Bernoulli::from_logits(scalar(800.0)).log_prob(0), scalar(-800.0)));
    CHECK(
        close(Categorical::from_probs(tensor({1.0, 3.0})).log_prob(tensor({{1}, {0}})), log(tensor({{0.75}, {0.25}}))));

    const Tensor loc = sample({2, 3}), covariance = covariance_from(sample({2, 3, 3})), x = sample({5, 4, 1, 3});
    const Tensor distance = sum((x - loc) * squeeze(matmul(inv(covariance), unsqueeze(x - loc, -1)), -1), -1);
    for (const MultivariateNormal& normal :
         {MultivariateNormal(loc, covariance), MultivariateNormal::from_precision(loc, inv(covariance)),
          MultivariateNormal::from_scale_tril(loc, cholesky(covariance) + triu(ones({3, 3}), 1))}) {
        CHECK(close(normal.log_prob(x), -0.5 * (distance + log(det(two_pi * covariance)))));
        CHECK(close(normal.entropy(), 0.5 * log(det(two_pi * std::numbers::e * covariance))));
        CHECK(close(normal.covariance_matrix(), covariance));
    }
    const Tensor scales = sample({2, 3}, 1, 2);
    CHECK(close(
        kl_divergence(MultivariateNormal(loc, diag_embed(square(scales))), MultivariateNormal(zeros({3}), eye(3))),
        sum(kl_divergence(Normal(loc, scales), Normal(0, 1)), -1)));
}

TEST_CASE("a masked outcome is never drawn, and leaves values and gradients finite") {
    const Tensor open = variable(sample({2, 2}));
    const auto masked = [](const Tensor& x, double filler) { return pad(x, {1, 0}, {.value = filler}); };
    const auto measures = [](const Categorical& p, const Categorical& q, int first) {
        return sum(p.entropy() + kl_divergence(p, q) + p.log_prob(tensor({first, first + 1})));
    };
    const Tensor expected = measures(Categorical::from_logits(open), Categorical::from_logits(-open), 0);
    const Tensor slope = grad(expected, open, {.create_graph = true});
    const Tensor curvature = grad(sum(square(slope)), open);
    for (const Categorical& policy :
         {Categorical::from_logits(masked(open, -infinity)), Categorical::from_probs(masked(exp(open), 0))}) {
        CHECK(min(policy.sample({200})).item() == 1);
        CHECK(max(policy.log_prob(0)).item() == -infinity);
        const Tensor value = measures(policy, Categorical::from_logits(masked(-open, -infinity)), 1);
        CHECK(close(value, expected));
        const Tensor own_slope = grad(value, open, {.create_graph = true});
        CHECK(close(own_slope, slope));
        CHECK(close(grad(sum(square(own_slope)), open), curvature));
        CHECK(min(kl_divergence(Categorical::from_logits(zeros({3})), policy)).item() == infinity);
    }

    const Tensor logits = variable(tensor({-infinity, infinity})), probs = variable(tensor({0.0, 1.0}));
    for (const Bernoulli& sure : {Bernoulli::from_logits(logits), Bernoulli::from_probs(probs)}) {
        CHECK(equal(sure.sample(), tensor({0, 1})));
        CHECK(equal(sure.log_prob(1), tensor({-infinity, 0.0})));
        const Tensor nothing = sure.entropy() + sure.log_prob(sure.sample()) + kl_divergence(sure, sure);
        CHECK(equal(nothing, zeros({2})));
        CHECK(all(isfinite(cat(grad(sum(nothing), {logits, probs}, {.materialize_grads = true})))).item<bool>());
    }
}

TEST_CASE("derivatives of distributions") {
    const Tensors inputs{sample({2}), sample({2}, 0.2, 0.8)};
    const auto of = [](const auto& p, const auto& q, const Tensor& value) {
        return joined({p.log_prob(value), p.entropy(), kl_divergence(p, q)});
    };
    check_ops({
        {"Normal", inputs, [&](In in) { return of(Normal(in[0], in[1]), Normal(in[1], exp(in[0])), in[1]); }},
        {"Uniform", inputs, [&](In in) { return of(Uniform(in[0] - 3, in[1] + 1), Normal(in[0], 1), in[1]); }},
        {"Bernoulli", inputs,
         [&](In in) { return of(Bernoulli::from_logits(in[0]), Bernoulli::from_probs(in[1]), tensor({1, 0})); }},
        {"Categorical", inputs,
         [&](In in) { return of(Categorical::from_logits(in[0]), Categorical::from_probs(in[1]), tensor({1, 0})); }},
        {"MultivariateNormal", inputs,
         [&](In in) {
             const Tensor matrix = covariance_from(outer(in[0], in[1]));
             return of(MultivariateNormal(in[0], matrix), MultivariateNormal::from_precision(in[1], matrix), in[1]);
         }},
    });
    const auto draws = [](In in) {
        Generator same;
        return joined({Normal(in[0], in[1]).rsample({2}, same), Uniform(in[0] - 3, in[1]).rsample({2}, same),
                       MultivariateNormal(in[0], covariance_from(outer(in[1], in[1]))).rsample({2}, same)});
    };
    CHECK(gradcheck(draws, inputs, {.order = 2}).passed);
}

TEST_CASE("the lowest finite logit masks a class in the derivatives of entropies and divergences") {
    const Tensor narrow = tensor({0.F, 1.F, std::numeric_limits<float>::lowest()});
    const Tensor wide = tensor({0.0, 1.0, std::numeric_limits<double>::lowest()});
    const Tensor mild = tensor({0.0, 1.0, -1e4});
    const UnaryFunction measures[] = {
        [](const Tensor& x) { return Categorical::from_logits(x).entropy(); },
        [](const Tensor& x) { return kl_divergence(Categorical::from_logits(x), Categorical::from_logits(x / 2)); },
        [](const Tensor& x) { return Bernoulli::from_logits(stack({x, -x})).entropy(); },
        [](const Tensor& x) { return kl_divergence(Bernoulli::from_logits(x), Bernoulli::from_logits(x / 2)); }};
    for (const UnaryFunction& measure : measures) {
        const auto bonus = [&](const Tensor& x) { return 4 * sum(measure(x)); };
        const Tensor direction = tensor({1.0, -2.0, 3.0});
        for (const Tensor& logits : {narrow, wide}) {
            CHECK(close(value_and_grad(bonus, logits).grad, value_and_grad(bonus, mild).grad, 1e-5));
            CHECK(close(hvp(bonus, logits, direction.to(logits.dtype())), hvp(bonus, mild, direction), 1e-5));
        }
    }
    const double p = 1 / (1 + std::exp(1.0));
    CHECK(close(value_and_grad(measures[0], narrow).grad, tensor({1.0, -1.0, 0.0}) * p * (1 - p), 1e-5));
}

TEST_CASE("a distribution refuses what it cannot be made from") {
    CHECK(fails_with([] { return Normal(0, tensor({1.0, 0.0})); }, {"Normal", "positive"}));
    CHECK(fails_with([] { return Normal(zeros({2}), ones({3})); }, {"Normal", "[2]", "[3]"}));
    CHECK(fails_with([] { return Uniform(1, 1); }, {"Uniform", "below"}));
    CHECK(fails_with([] { Bernoulli::from_probs(scalar(1.5)); }, {"Bernoulli", "0 to 1"}));
    CHECK(fails_with([] { Categorical::from_logits(full({2}, -infinity)); }, {"Categorical", "-inf"}));
    CHECK(fails_with([] { Categorical::from_probs(tensor({2, -1})); }, {"negative"}));
    CHECK(fails_with([] { return Categorical::from_logits(zeros({2, 3})).log_prob(-1); }, {"0 to 2"}));
    CHECK(fails_with([] { return MultivariateNormal(zeros({2}), tril(ones({2, 2}))); }, {"symmetric"}));
    CHECK(fails_with([] { return MultivariateNormal(zeros({2}), -eye(2)); }, {"positive definite"}));
    CHECK(fails_with([] { return MultivariateNormal(zeros({3}), eye(2)); }, {"[3]", "[2, 2]"}));
}

TEST_CASE("vmap checks the parameters of every sample") {
    const auto entropy = [](const Tensor& scale) { return Normal(0, scale).entropy(); };
    CHECK(fails_with([&] { return vmap(entropy, tensor({1.0, 2.0, -1.0})); }, {"Normal", "positive"}));
    const auto of_matrix = [](const Tensor& covariance) {
        return MultivariateNormal(zeros({2}), covariance).entropy();
    };
    CHECK(fails_with([&] { return vmap(of_matrix, stack({eye(2), -eye(2)})); }, {"positive definite"}));
    const auto of_logits = [](const Tensor& logits) { return Categorical::from_logits(logits).entropy(); };
    CHECK(fails_with([&] { return vmap(of_logits, tensor({{0.0, 1.0}, {-infinity, -infinity}})); }, {"Categorical"}));
}
