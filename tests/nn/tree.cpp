#include <spool/spool.hpp>
#include <unordered_set>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using namespace spool::nn;
using Names = std::vector<std::string>;

namespace {

/// Lists what its test tells it to.
struct Custom : Layer {
    Linear listed{2, 2};
    Linear spare{2, 2};
    Dropout dropout;
    Parameter count = Parameter::buffer(ones({1}));
    std::function<void(Members&, Custom&)> list;

    explicit Custom(decltype(list) lister) : list(std::move(lister)) {}
    void members(Members& add) override { list(add, *this); }
    Tensor forward(const Tensor& x) override { return dropout(listed(x)) * count; }
};

Sequential tied_net() {
    Sequential net{Linear(2, 2), BatchNorm1d(2), Sequential{Tanh(), Linear(2, 2)}};
    net.at<Linear>("2.1").weight = net.at<Linear>("0").weight;
    return net;
}

}  // namespace

TEST_CASE("a path has one spelling, and orders positions by value") {
    const LayerPath path = LayerPath::root(2).child("forward").child("cell");
    CHECK(path.to_string() == "2.forward.cell");
    CHECK(path.names() == Names{"2", "forward", "cell"});
    CHECK(path.position() == 2);
    CHECK(path.starts_with(LayerPath::parse("2.forward")));
    CHECK_FALSE(LayerPath::parse("10.bias").starts_with(LayerPath::root(1)));
    CHECK(path.parent() < path);
    CHECK(path < LayerPath::root(10));
    CHECK(std::unordered_set{path, LayerPath::parse("2.forward.cell")}.size() == 1);
    for (const char* bad : {"a..b", ".a", "a."}) CHECK_THROWS_AS(LayerPath::parse(bad), Error);
    CHECK_THROWS_AS((void)path.child("a.b"), Error);

    Sequential net = tied_net();
    CHECK(net.find(LayerPath::root(0)) == &net[0]);
    for (const char* other : {"00", "+0", "-1", "3"}) CHECK(net.find(LayerPath::parse(other)) == nullptr);
}

TEST_CASE("one walk orders layers and state, and counts tied weights once") {
    Sequential net = tied_net();
    Names walked;
    net.walk([&](const LayerPath& path, Module& module) { walked.push_back(path.to_string() + ":" + module.kind()); });
    CHECK(walked == Names{":Sequential", "0:Linear", "1:BatchNorm1d", "2:Sequential", "2.0:Tanh", "2.1:Linear"});
    CHECK(net.state().names() == Names{"0.weight", "0.bias", "1.weight", "1.bias", "1.running_mean", "1.running_var",
                                       "1.num_batches_tracked", "2.1.weight", "2.1.bias"});
    CHECK(net.parameters().statistics().total == 12);
    CHECK(summary(net).find("BatchNorm1d") != std::string::npos);
    CHECK(fails_with([&] { (void)net.at<Linear>("1"); }, {"1", "BatchNorm1d"}));
}

TEST_CASE("an empty, dotted or repeated name, and a cycle, are refused") {
    for (const char* name : {"", "a.b", "first"}) {
        const Custom layer([name](Members& add, Custom& self) {
            add("first", self.listed);
            add(name, self.spare);
        });
        CHECK_THROWS_AS((void)layer.parameters(), Error);
    }
    CHECK_THROWS_AS((void)Custom([](Members& add, Custom& self) { add("self", self); }).parameters(), Error);
}

TEST_CASE("a strict load lists all that is wrong, and changes nothing") {
    Sequential net = tied_net();
    const io::Bytes before = io::to_safetensors(net.state());
    NamedTensors state = tied_net().state();
    state.erase("0.bias");
    state.set("1.weight", ones({3}));
    state.add("extra", ones({1}));
    CHECK(fails_with([&] { net.load_state(state); }, {"0.bias", "1.weight", "[3]", "extra"}));
    CHECK_THROWS_AS(net.load_state(state, {.strict = false}), Error);
    CHECK(io::to_safetensors(net.state()) == before);

    CHECK(fails_with([&] { net.load_state(net.state(), {.except = {"haed"}}); }, {"haed"}));
    net.load_state(state, {.only = {"2"}});
    CHECK(equal(net.state().at("2.1.bias"), state.at("2.1.bias")));
    Linear head(2, 2);
    CHECK(head.load_state(state, {.strict = false, .rename = {{"2.1", ""}}}).missing.empty());
    CHECK(equal(head.bias, state.at("2.1.bias")));
}

TEST_CASE("a file with one name of tied weights loads both, and they stay tied") {
    Sequential net = tied_net();
    NamedTensors state = tied_net().state();
    state.erase("2.1.weight");
    net.load_state(state);
    CHECK(equal(net.at<Linear>("2.1").weight, state.at("0.weight")));
    CHECK(net.at<Linear>("2.1").weight.is_tied_to(net.at<Linear>("0").weight));
    state.add("2.1.weight", zeros({2, 2}));
    CHECK(fails_with([&] { net.load_state(state); }, {"0.weight", "2.1.weight"}));
}

TEST_CASE("a deep copy keeps values, types, ties, modes and frozen states, in slots of its own") {
    Sequential net = tied_net();
    net.to(DType::f64);
    net[1].eval();
    net.parameters().at("0.bias").freeze();
    Sequential copy = deep_copy(net);
    CHECK(io::to_safetensors(copy.state()) == io::to_safetensors(net.state()));
    CHECK(copy.parameters().trainable_names() == net.parameters().trainable_names());
    CHECK_FALSE(copy[1].is_training());
    sum(copy(sample({3, 2}))).backward();
    CHECK_FALSE(net.parameters().at("0.weight").has_grad());
    CHECK(net.state().at("1.num_batches_tracked").dtype() == DType::i64);
}

TEST_CASE("statistics move in training only, and a scope gives each module its mode back") {
    Sequential net = tied_net();
    net[2].eval();
    net(randn({4, 2}));
    {
        const ScopedMode eval(net, false);
        net(randn({4, 2}));
    }
    CHECK(net.state().at("1.num_batches_tracked").item() == 1);
    CHECK(net[1].is_training());
    CHECK_FALSE(net[2].is_training());
}

TEST_CASE("a forward hook sees a layer by its path, and may replace its output") {
    Sequential net{Identity(), Sequential{ReLU(), Identity()}};
    Tensor seen;
    net.register_forward_hook("1.1", [&](const Tensor& input, const Tensor& /*output*/) { seen = input; });
    HookHandle hook =
        net.register_forward_hook("0", [](const Tensor& /*input*/, const Tensor& output) { return -output; });
    net(tensor({-2.F}));
    CHECK(seen.item() == 2);
    hook.remove();
    CHECK(net(tensor({-2.F})).item() == 0);
}

TEST_CASE("an audit finds an unlisted buffer and sublayer and an unused parameter, and leaves no trace") {
    Custom layer([](Members& add, Custom& self) {
        add("listed", self.listed);
        add("spare", self.spare);
    });
    const Generator before = default_generator();
    const AuditReport report = audit(layer, [&] { return sum(layer(ones({3, 2}))); });
    CHECK(report.unlisted.size() == 2);
    CHECK(report.unused == Names{"spare.weight", "spare.bias"});
    CHECK(default_generator() == before);
    CHECK_FALSE(layer.listed.weight.has_grad());

    Sequential net = tied_net();
    CHECK(audit(net, [&] { return sum(net(randn({3, 2}))); }).clean());
    CHECK(net.state().at("1.num_batches_tracked").item() == 0);
}

TEST_CASE("a scoped mode copes with a tree that changes") {
    Sequential net{Dropout(), Dropout(), Dropout()};
    net[1].eval();
    {
        const ScopedMode eval(net, false);
        net.push_back(Dropout()).eval();
    }
    CHECK(net[0].is_training());
    CHECK_FALSE(net[1].is_training());
    CHECK(net[3].is_training());
    {
        const ScopedMode eval(net, false);
        net.pop_back();
    }
    CHECK(net[2].is_training());
}

TEST_CASE("no load and no conversion makes a finite number infinite, or wraps an integer") {
    nn::Sequential net{nn::Linear(1, 1), nn::Linear(1, 1)};
    NamedTensors state = net.state();
    state.set("1.bias", tensor({1e300}));
    CHECK(fails_with([&] { net.load_state(state); }, {"1.bias", "1e+300", "f32"}));
    optim::MovingAverage average(net.parameters());
    CHECK(fails_with([&] { average.load_state(state); }, {"1.bias", "f32"}));

    net.to(DType::f64);
    net.load_state(state);
    CHECK(fails_with([&] { net.to(DType::f32); }, {"1.bias", "f32"}));
    CHECK(net.parameters().at("0.weight").dtype() == DType::f64);
    state.set("1.bias", tensor({infinity}));
    net.load_state(state);
    CHECK_NOTHROW(net.to(DType::bf16));

    struct Counter : nn::Module {
        Parameter count = Parameter::buffer(zeros({1}, DType::u8));
        void members(nn::Members& add) override { add("count", count); }
    } counter;
    CHECK(fails_with([&] { counter.load_state({{"count", tensor({256})}}); }, {"count", "256", "u8"}));
}

TEST_CASE("a copy of Standardize keeps its means in f64 too") {
    nn::Standardize layer(1);
    layer.fit(tensor({1.7e9, 1.7e9 + 2}, {2, 1}));
    auto copy = nn::deep_copy(layer);
    copy.to(DType::f32);
    CHECK(copy(tensor({1.7e9 + 2}, {1, 1})).item() == 1);
}
