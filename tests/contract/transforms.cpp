// Forward mode, vmap, and derivatives through a module's parameters. Transforms nest in any order.
#include <doctest/doctest.h>

#include <cmath>
#include <spool/spool.hpp>
#include <spool/vmap.hpp>
#include <vector>

using namespace spool;
using doctest::Approx;

namespace {

/// A first-order op from outside. The third argument of `wrt` takes that input's tangent to its share of the output's.
Tensor cube(const Tensor& x) {
    Tensor value = x.detach();
    for (double& v : value.mutable_data<double>()) v = v * v * v;
    const auto scale = [x](const Tensor& t) { return t * 3 * square(x); };
    return record({.name = "cube"}, value, wrt(x, scale, scale));
}

/// It gives no forward rule, so its backward rule is transposed.
Tensor twice(const Tensor& x) {
    return record({.name = "twice", .order = Order::any}, x.detach() * 2,
                  wrt(x, [](const Tensor& g) { return g * 2; }));
}

}  // namespace

TEST_CASE("forward mode keeps no tape") {
    const Tensor x = full({1000}, 0.5, DType::f64);
    const auto before = memory_stats().live_bytes;
    auto most = before;
    const auto chain = [&](Tensor y) {
        for (int i = 0; i < 1000; ++i) y = sin(y) + 0.1;
        most = memory_stats().live_bytes;
        return y;
    };
    const auto [value, tangent] = value_and_jvp(chain, x, ones_like(x));
    CHECK(most - before < 20 * x.nbytes());
    CHECK(allclose(value, chain(x)));
    CHECK(allclose(tangent, vjp(chain, x, ones_like(x))));
}

TEST_CASE("custom ops work in forward mode and under vmap") {
    const auto f = [](const Tensor& x) { return twice(cube(x)); };
    CHECK(allclose(jvp(f, tensor({1.0, 2.0}), tensor({1.0, 1.0})), tensor({6.0, 24.0})));

    const auto doubled = [](const Tensor& x) { return sum(twice(x)); };
    CHECK(allclose(vmap(doubled, tensor({1.0, 2.0, 3.0, 4.0}, {2, 2})), tensor({6.0, 14.0})));
}

TEST_CASE("nested derivatives keep their perturbations apart") {
    const Tensor one = scalar(1.0);
    const auto outer = [&](const Tensor& x) { return x * jvp([&](const Tensor& y) { return x + y; }, one, one); };
    CHECK(jvp(outer, one, one).item() == 1);

    const auto cubes = [](const Tensor& x) { return sum(pow(x, 3)); };
    const auto slope = [&](const Tensor& x) { return value_and_grad(cubes, x).grad; };
    CHECK(allclose(jacobian(slope, tensor({1.0, 2.0})), tensor({6.0, 0.0, 0.0, 12.0}, {2, 2})));
}

TEST_CASE("a Jacobian is the same from either side") {
    const Tensor w = randn({5, 3}, DType::f64), x = randn({3}, DType::f64);
    const auto f = [&](const Tensor& in) { return softmax(matmul(w, in), 0); };
    CHECK(allclose(jacobian(f, x, {.mode = JacobianMode::forward}), jacobian(f, x, {.mode = JacobianMode::reverse})));
}

TEST_CASE("vmap calls its function once, and backward goes through it") {
    const Tensor w = variable(randn({4, 3}, DType::f64)), xs = randn({3, 7}, DType::f64);
    int calls = 0;
    const auto f = [&](const std::vector<Tensor>& in) {
        ++calls;
        CHECK(in[1].shape() == Shape{3});
        return tanh(matmul(in[0], in[1]));
    };
    const Tensor mapped = vmap(f, {w, xs}, {.in_dims = {std::nullopt, 1}, .out_dim = 1});
    const Tensor plain = tanh(matmul(w, xs));
    CHECK(calls == 1);
    CHECK(allclose(mapped, plain));
    CHECK(allclose(grad(sum(mapped), w), grad(sum(plain), w)));
}

TEST_CASE("a branch on a mapped value is an error") {
    const auto branch = [](const Tensor& x) { return x.item() > 0 ? x : -x; };
    CHECK_THROWS_AS((void)vmap(branch, tensor({1.0, -1.0})), Error);
}

TEST_CASE("each sample has its own gradient") {
    nn::Sequential net{nn::Linear(3, 8), nn::Tanh(), nn::Linear(8, 2)};
    const Tensor x = randn({5, 3}), y = tensor({0, 1, 1, 0, 1});
    // The loss sees a batch of one, so it is the same function as in `fit`.
    const auto loss = [&](const std::vector<Tensor>& batch) { return cross_entropy(net(batch[0]), batch[1]); };
    const NamedTensors each = nn::per_sample_gradients(net, loss, {x, y});
    CHECK(each.at("0.weight").shape() == Shape{5, 8, 3});

    loss({slice(x, 0, 2, 3), slice(y, 0, 2, 3)}).backward();
    const Tensor third = net.at<nn::Linear>("0").weight.grad();
    CHECK(amax(abs(select(each.at("0.weight"), 0, 2) - third)).item() < 1e-6);
}

TEST_CASE("a module runs on other weights, and the gradient goes to where they came from") {
    nn::Linear net(1, 1, {.bias = false});
    net.weight.set_value(ones({1, 1}));
    const Tensor x = ones({1, 1}), w = net.weight;
    const Tensor adapted = w - 0.25 * grad(sum(square(net(x))), w, {.create_graph = true});
    const Tensor after = nn::functional_call(net, {{"weight", adapted}}, [&] { return net(x); });
    sum(square(after)).backward();
    CHECK(net.weight.grad().item() == Approx(0.5));
    CHECK(net.weight.item() == 1);
}
