// Low-rank adapters.
#include <spool/spool.hpp>
#include <spool/vmap.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using namespace spool::nn;

namespace {

Sequential nested_net() {
    Sequential net{Linear(3, 4), Tanh()};
    net.push_back(Sequential{Linear(4, 4), Linear(4, 2)});
    return net;
}

void shake(const Module& net) {
    for (const auto& [name, parameter] : net.parameters().trainable()) init::normal(parameter);
}

}  // namespace

TEST_CASE("adapters go on paths and patterns, change nothing at first, and are all that trains") {
    Sequential net = nested_net();
    const Tensor x = randn({5, 3});
    const Tensor before = net(x);
    add_lora(net, {.paths = {"*.1"}, .rank = 2});
    CHECK(net.parameters().trainable_names() == std::vector<std::string>{"2.1.lora_A.weight", "2.1.lora_B.weight"});
    add_lora(net, {.paths = {"0"}, .rank = 1});
    CHECK(net.parameters().statistics().trainable == 2 * (4 + 2) + 3 + 4);
    CHECK(equal(net(x), before));
    CHECK(lora_state(net).names()[0] == "base_model.model.0.lora_A.weight");

    CHECK(fails_with([&] { add_lora(net, {.paths = {"2"}}); }, {"\"2.1\"", "already"}));
    CHECK(fails_with([&] { add_lora(net, {.paths = {"2.0", "1"}}); }, {"no Linear", "\"1\""}));
    CHECK(fails_with([&] { add_lora(net, {.paths = {"2.0"}, .rank = 0}); }, {"rank"}));
    CHECK(lora_state(net).size() == 4);
    CHECK(fails_with([] { static_cast<void>(lora_state(nested_net())); }, {"no adapters"}));
}

TEST_CASE("an adapted layer follows the formula, in its value and its gradients") {
    Linear layer(3, 2);
    layer.to(DType::f64);
    add_lora(layer, {.rank = 2, .alpha = 3, .dropout = 0.5});
    shake(layer);
    const Tensor x = sample({8, 3});
    const Tensor expected = linear(x, layer.weight + 1.5 * matmul(layer.lora.b, layer.lora.a), layer.bias);
    CHECK_FALSE(close(layer(x), expected));
    layer.eval();
    CHECK(close(layer(x), expected));
    const Tensors factors{layer.lora.a, layer.lora.b};
    const Tensor slopes = joined(grad(sum(square(expected)), factors));
    CHECK(close(joined(grad(sum(square(layer(x))), factors)), slopes));
}

TEST_CASE("adapters on a bf16 model are saved alone, copied, mapped and merged") {
    Sequential net = nested_net();
    net.to(DType::bf16);
    Sequential other = deep_copy(net);
    const std::vector<std::string> names = net.state().names();
    add_lora(net);
    shake(net);
    const Tensor x = randn({5, 3});
    const Tensor adapted = net(x);
    CHECK(equal(deep_copy(net)(x), adapted));
    CHECK(close(vmap([&](const Tensor& row) { return net(row); }, x), adapted, 1e-5));
    const NamedTensors each = per_sample_gradients(net, [&](In in) { return sum(net(in[0])); }, {x});
    sum(recompute(net, x)).backward();
    for (const auto& [name, slopes] : each) CHECK(close(sum(slopes, 0), net.parameters().at(name).grad(), 1e-5));

    add_lora(other, {.paths = {"0"}});
    CHECK(fails_with([&] { load_lora_state(other, lora_state(net)); }, {"unexpected", "2.0.lora_A"}));
    add_lora(other, {.paths = {"2"}});
    load_lora_state(other, io::from_safetensors(io::to_safetensors(lora_state(net))));
    CHECK(equal(other(x), adapted));

    merge_lora(net);
    CHECK(net.state().names() == names);
    CHECK(close(net(x), adapted, 1e-5));
}

TEST_CASE("merging an adapter leaves alone what its weight was tied to") {
    Sequential net{Embedding(5, 3), Linear(3, 5)};
    net.at<Linear>("1").weight = net.at<Embedding>("0").weight;
    add_lora(net);
    shake(net);
    const Tensor adapted = net(arange(5));
    merge_lora(net);
    CHECK(close(net(arange(5)), adapted, 1e-5));
}
