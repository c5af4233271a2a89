// Modules on other weights, and gradients for each sample.
#include <spool/nn.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

nn::Sequential net_with_tied_weights() {
    nn::Sequential net{nn::Linear(3, 3), nn::Tanh(), nn::Linear(3, 3)};
    net.at<nn::Linear>("2").weight = net.at<nn::Linear>("0").weight;
    net.to(DType::f64);
    return net;
}

}  // namespace

TEST_CASE("functional_call is differentiable in tied weights, also through recompute") {
    nn::Sequential net = net_with_tied_weights();
    const Tensor x = sample({2, 3});
    const Tensor b0 = net.at<nn::Linear>("0").bias.value().detach(), b2 = net.at<nn::Linear>("2").bias.value().detach();
    net.parameters().freeze();
    const auto plain = [&](In in) { return nn::functional_call(net, {{"2.weight", in[0]}}, [&] { return net(x); }); };
    const auto replayed = [&](In in) {
        return nn::functional_call(net, {{"0.weight", in[0]}, {"2.weight", in[0]}}, [&] { return recompute(net, x); });
    };
    const Tensor w = sample({3, 3});
    CHECK(close(plain({w}), linear(tanh(linear(x, w, b0)), w, b2)));
    check_ops({{"plain", {w}, plain}, {"replayed", {w}, replayed}});
}

TEST_CASE("functional_call leaves the module as it was") {
    nn::Sequential net{nn::Linear(2, 2), nn::BatchNorm1d(2)};
    const NamedTensors before = net.state();
    const auto call = [&](const NamedTensors& values, const Shape& input) {
        return nn::functional_call(net, values, [&] { return net(randn(input)); });
    };
    sum(square(call({{"0.weight", ones({2, 2})}, {"1.running_mean", ones({2})}}, {4, 2}))).backward();
    CHECK(fails_with([&] { call({{"0.weight", ones({2, 2})}}, {4, 5}); }, {"linear:"}));
    CHECK(fails_with([&] { call({{"0.weigth", ones({2, 2})}}, {4, 2}); }, {"functional_call:", "0.weigth"}));
    CHECK(fails_with([&] { call({{"0.bias", ones({3})}}, {4, 2}); }, {"0.bias", "[3]", "[2]"}));
    for (const auto& [name, value] : net.state()) CHECK_MESSAGE(equal(value, before.at(name)), name);
    CHECK_FALSE(net.at<nn::Linear>("0").weight.has_grad());
    CHECK(net.at<nn::Linear>("0").bias.has_grad());

    const nn::Sequential tied = net_with_tied_weights();
    const NamedTensors two{{"0.weight", sample({3, 3})}, {"2.weight", sample({3, 3})}};
    CHECK(fails_with([&] { nn::functional_call(tied, two, [] {}); }, {"0.weight", "2.weight", "tied"}));
}

TEST_CASE("per-sample gradients are those of a loop") {
    const auto check = [](nn::Sequential net, const Tensor& x) {
        net.to(DType::f64);
        const Tensor labels = tensor({0, 2, -100, 1});
        const auto loss = [&](In batch) {
            return cross_entropy(net(batch[0]), batch[1], {.reduction = Reduction::sum});
        };
        const NamedTensors each = nn::per_sample_gradients(net, loss, {x, labels});
        const ParameterRegistry trainable = net.parameters().trainable();
        CHECK(each.names() == trainable.names());
        for (std::int64_t i = 0; i < 4; ++i) {
            const Tensors alone = grad(loss({narrow(x, 0, i, 1), narrow(labels, 0, i, 1)}), trainable.values());
            auto expected = alone.begin();
            for (const auto& [name, gradients] : each) {
                CHECK_MESSAGE(close(select(gradients, 0, i), *expected++), name);
                CHECK_FALSE(gradients.requires_grad());
                CHECK_FALSE(trainable.at(name).has_grad());
            }
        }
    };
    nn::Sequential tied = net_with_tied_weights();
    tied.at<nn::Linear>("0").bias.freeze();
    check(std::move(tied), sample({4, 3}));
    check(nn::Sequential{nn::Conv2d(1, 2, 3), nn::GroupNorm(1, 2), nn::ReLU(), nn::MaxPool2d(2), nn::Flatten(),
                         nn::Linear(8, 3)},
          sample({4, 1, 6, 6}));
    check(nn::Sequential{nn::Embedding(5, 2), nn::Flatten(), nn::Linear(6, 3)}, randint(0, 5, {4, 3}));

    nn::Sequential normed{nn::BatchNorm1d(3)};
    const auto total = [&](In batch) { return sum(normed(batch[0])); };
    CHECK(fails_with([&] { nn::per_sample_gradients(normed, total, {randn({4, 3, 2})}); }, {"buffer", "eval()"}));
}

TEST_CASE("split_flat makes a module a function of one vector") {
    nn::Sequential net = net_with_tied_weights();
    const ParameterRegistry parameters = net.parameters();
    const Tensor x = sample({2, 3});
    const auto loss = [&](const Tensor& flat) {
        return nn::functional_call(net, nn::split_flat(parameters, flat), [&] { return sum(square(net(x))); });
    };
    sum(square(net(x))).backward();
    CHECK(allclose(value_and_grad(loss, parameters.to_flat()).grad, parameters.flat_grad()));
    CHECK(gradcheck([&](In in) { return loss(in[0]); }, {sample({15})}, {.order = 2}).passed);
    CHECK_THROWS_WITH_AS(nn::split_flat(parameters, zeros({24})),
                         "split_flat: the vector is [24] but the parameters need [15]", ShapeError);
}
