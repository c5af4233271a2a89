// What a compiled function notices between calls, and how it gets on with the rest of the library.
#include <sys/wait.h>
#include <unistd.h>

#include <spool/compile.hpp>
#include <spool/spool.hpp>

#include "support/checks.hpp"
#include "support/folder.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

/// Far enough from a power of two that the next calls are not recorded again.
constexpr int warm_calls = 17;

nn::Sequential small_net() {
    manual_seed(3);
    nn::Sequential net{nn::Linear(3, 12), nn::BatchNorm1d(12), nn::SiLU(), nn::Dropout(0.2), nn::Linear(12, 3)};
    net.to(DType::f64);
    return net;
}

bool says(const CompileReport& report, const std::string& words) {
    return report.obstacle.find(words) != std::string::npos;
}

}  // namespace

TEST_CASE("a compiled function follows changes to its model at once") {
    nn::Sequential net = small_net();
    const auto plain = [&](const Tensor& x) { return mean(square(net(x) - x)); };
    const auto fast = compile(plain);
    const Tensor x = sample({20, 3});
    const auto outcome = [&](const auto& function) {
        const NamedTensors before = net.state();
        manual_seed(5);
        const Tensor loss = function(x);
        if (loss.requires_grad()) loss.backward();
        Tensors all{loss.detach(), rand({1}, DType::f64)};
        for (const auto& [name, parameter] : net.parameters())
            all.push_back(parameter.has_grad() ? parameter.grad() : scalar(-1.0));
        for (const auto& [name, buffer] : net.buffers()) all.push_back(buffer.value().to(DType::f64));
        for (const auto& [name, parameter] : net.parameters()) parameter.zero_grad();
        net.load_state(before);
        return joined(all);
    };
    HookHandle hook;
    const std::vector<std::function<void()>> changes{
        [&] { net.at<nn::Linear>("0").weight.set_value(sample({12, 3})); },
        [&] { net.eval(); },
        [&] { net.at("1").train(); },
        [&] { net.parameters().under("4").freeze(); },
        [&] { net.at<nn::Linear>("0").bias = net.at<nn::BatchNorm1d>("1").bias; },
        [&] { hook = net.register_forward_hook("2", [](const Tensor&, const Tensor& out) { return out * 3; }); },
        [&] { hook.remove(); },
        [&] { register_hook(net.at<nn::Linear>("0").weight, [](const Tensor& g) { return g * 2; }); },
        [&] { net.at<nn::Linear>("4") = std::move(small_net().at<nn::Linear>("4")); },
        [&] { nn::add_lora(net, {.paths = {"0"}, .rank = 2}); },
        [&] { net.parameters().freeze(); },
        [&] { nn::add_lora(net, {.paths = {"4"}, .rank = 2}); },
        [&] { net.push_back(std::make_unique<nn::Tanh>()); }};
    for (std::size_t i = 0; i < changes.size(); ++i) {
        for (int call = 0; call < warm_calls; ++call) outcome(fast);
        changes[i]();
        CHECK_MESSAGE(close(outcome(fast), outcome(plain)), "change ", i);
    }
    CHECK(fast.report().plain_calls == warm_calls + 1);
    CHECK(says(fast.report(), "forward hook"));
}

TEST_CASE("what cannot be replayed runs plainly, once for each call, and the report says why") {
    const Tensor captured = variable(sample({4}));
    const Parameter weight(sample({4}));
    nn::Embedding table(5, 4, {.sparse = true});
    const std::vector<std::pair<std::string, UnaryFunction>> cases{
        {"takes numbers out", [](const Tensor& x) { return x * x[0].item(); }},
        {"depends on values", [](const Tensor& x) { return masked_select(x, x > 0); }},
        {"captured tensor needs a gradient", [&](const Tensor& x) { return x * captured; }},
        {"calls backward()", [&](const Tensor& x) { return sum(x * weight).backward(), x; }},
        {"changes a parameter", [&](const Tensor& x) { return weight.set_value(x), x; }},
        {"sparse rows", [&](const Tensor& x) { return x * table(tensor({1})); }},
        {"halve", [](const Tensor& x) {
             return record({.name = "halve"}, x.detach() / 2, wrt(x, [](const Tensor& g) { return g / 2; }));
         }}};
    for (const auto& [words, function] : cases) {
        int calls = 0;
        const auto fast = compile([&](const Tensor& x) { return ++calls, function(x); });
        for (int call = 0; call < 7; ++call) {
            const Tensor x = words == "halve" ? variable(sample({4})) : sample({4});
            CHECK(close(fast(x), function(x)));
        }
        CHECK(calls == 7);
        CHECK_MESSAGE(says(fast.report(), words), fast.report().obstacle);
    }
}

TEST_CASE("a function that keeps a state in a captured tensor runs plainly") {
    Tensor total = scalar(0.0);
    const auto fast = compile([&](const Tensor& x) { return total = total + x; });
    for (int call = 1; call < 10; ++call) CHECK(fast(scalar(2.0)).item() == 2 * call);
    CHECK(says(fast.report(), "keeps one of its tensors"));
}

TEST_CASE("a loss that leaves through a captured variable stays fresh, and a cache does not keep a function plain") {
    const Parameter weight(sample({5}));
    Tensor penalty, cache;
    const auto with_penalty =
        compile([&](const Tensor& x) { return penalty = sum(square(x * weight)), sum(x * weight); });
    const auto with_cache =
        compile([&](const Tensor& x) { return x * (cache.defined() ? cache : cache = x.detach() + 1); });
    const Tensor first = sample({5});
    with_cache(first);
    for (int call = 0; call < 12; ++call) {
        const Tensor x = sample({5}) + call, loss = with_penalty(x);
        CHECK(close(grad(loss + penalty, weight.value()), x + 2 * x * x * weight));
        CHECK(close(with_cache(x), x * (first + 1)));
    }
    CHECK(with_cache.report().plain_calls == 0);
}

TEST_CASE("arguments may have any layout, and a call may want only some gradients") {
    const auto plain = [](const Tensor& x, const Tensor& w) { return sum(sin(layer_norm(x, {40}) * w) * x[3]); };
    const auto fast = compile(plain);
    for (int call = 0; call < 20; ++call) {
        const Tensor values = sample({40, 40}) * (call + 1), w = variable(sample({40}));
        const Tensor x = variable(call % 3 == 0   ? transpose(values)
                                  : call % 3 == 1 ? broadcast_to(values[0], {40, 40})
                                                  : values);
        for (const Tensor& by : {x, w}) CHECK(close(grad(fast(x, w), by), grad(plain(x, w), by), 1e-8));
    }
    CHECK(fast.report().plain_calls == 0);
}

TEST_CASE("a captured tensor is followed also while its old value is kept") {
    Tensor shift = sample({4});
    const auto plain = [&](const Tensor& x) {
        Tensor h = shift;
        return h = h * 2, h + x;
    };
    const auto fast = compile(plain);
    const std::vector<std::function<void()>> changes{[&] { shift = shift * 3; }, [&] { shift.set({0}, 5); },
                                                     [&] { shift += 1; }, [&] { set_select(shift, 0, 1, 7); },
                                                     [&] { shift = slice(shift, 0, 0, 1); }};
    Tensors history;
    for (const auto& change : changes) {
        for (int call = 0; call < warm_calls; ++call) fast(ones({4}));
        history.push_back(shift), change();
        const Tensor result = fast(ones({4}));
        CHECK(close(result, plain(ones({4}))));
    }
    CHECK(fast.report().plain_calls == 0);
}

TEST_CASE("a change that only a check can find is an error, also where it stops the replays") {
    bool branches = false;
    nn::Linear layer(3, 3);
    const auto scaled = compile([&](const Tensor& x) { return branches ? x * x[0].item() : x * 2; });
    const auto shifted = compile([&](const Tensor& x) { return layer(x); });
    const Parameter bias = std::exchange(layer.bias, {});
    for (int call = 0; call < 3; ++call) scaled(ones({3})), shifted(ones({3}));
    branches = true, layer.bias = bias;
    CHECK_THROWS_AS(scaled(ones({3})), GraphError);
    CHECK_THROWS_AS(shifted(ones({3})), GraphError);
}

TEST_CASE("recompute inside a compiled function saves its memory") {
    const Parameter w(sample({64, 64}) / 8);
    const Tensor x = sample({200, 64});
    const auto block = [w](Tensor h) {
        for (int layer = 0; layer < 6; ++layer) h = layer_norm(tanh(matmul(h, w)), {64});
        return h;
    };
    const auto plain = [&](const Tensor& in) { return sum(sin(recompute(block, dropout(recompute(block, in), 0.1)))); };
    const auto fast = compile(plain);
    const auto outcome = [&](const auto& function) {
        manual_seed(1);
        const std::int64_t before = memory_stats().live_bytes;
        const Tensor loss = function(x);
        const std::int64_t held = memory_stats().live_bytes - before;
        return std::pair(held, grad(loss, w.value()));
    };
    outcome(fast), outcome(fast);
    const auto [held, gradient] = outcome(fast);
    CHECK(fast.report().replays == 3);
    CHECK(held < 5 * x.nbytes());
    CHECK(close(gradient, outcome(plain).second, 1e-8));
}

TEST_CASE("a result that nothing uses gives no gradient, and no NaN") {
    const Parameter a(sample({30})), b(sample({30}));
    const auto fast = compile([&](const Tensor& x) { return Tensors{sum(a * x * x), sum(sqrt(x) * b)}; });
    for (const double least : {0.5, 0.0}) {
        const Tensor x = variable(linspace(least, 1, 30, DType::f64));
        fast(x)[0].backward();
        CHECK(close(x.grad(), 2 * x * a));
        CHECK_FALSE(b.has_grad());
    }
}

TEST_CASE("arguments may be one tensor, or depend on each other") {
    const auto plain = [](const Tensor& p, const Tensor& q) { return sum(sin(p) * q * q); };
    const auto fast = compile(plain);
    const Tensor x = variable(sample({20})), y = variable(sample({20}));
    for (const auto& [p, q] : std::vector<std::pair<Tensor, Tensor>>{{x, x}, {x, y}, {x, x}, {x, x * y}}) {
        for (const bool again : {false, true}) {
            const GradOptions options{.retain_graph = true, .create_graph = again, .materialize_grads = true};
            const Tensor loss = fast(p, q);
            grad(loss, x, options);
            CHECK(close(joined(grad(loss, {x, y}, options)), joined(grad(plain(p, q), {x, y}, options))));
        }
    }
    CHECK(fast.report().plain_calls == 0);
}

TEST_CASE("a changed number is found in a derivative and in a user's kernel too") {
    double factor = 1;
    const std::vector<UnaryFunction> functions{
        [&](const Tensor& x) { return leaky_relu(square(x), factor); },
        [&](const Tensor& x) {
            return define_op(
                {.name = "scaled"}, [by = factor](const Tensor& v) { return v * by; },
                [](const Tensor& g, const Tensor&, const Tensor&) { return g; })(x);
        }};
    for (const UnaryFunction& function : functions) {
        const auto fast = compile(function);
        const Tensor x = variable(sample({3}));
        for (int call = 0; call < 3; ++call) fast(x);
        ++factor;
        const std::string error = error_of([&] { fast(x); });
        CHECK(error.find("captured number") != std::string::npos);
        CHECK(close(fast(x), function(x)));
    }
}

TEST_CASE("a function whose shapes keep changing stops being recorded") {
    const auto fast = compile([](const Tensor& x) { return sum(x * x); });
    for (int size = 1; size <= 200; ++size) CHECK(fast(ones({size})).item() == size);
    CHECK(fast.report().recordings < 25);
    CHECK(says(fast.report(), "keep changing"));
}

TEST_CASE("a result does not share a captured tensor, and outlives its function") {
    const Tensor captured = tensor({1.0, 2.0}), x = variable(tensor({3.0, 4.0}));
    Tensors results = compile([&](const Tensor& v) { return Tensors{captured, sum(v * captured)}; })(x);
    results[0].set({0}, 7);
    CHECK(close(grad(results[1], x), tensor({1.0, 2.0})));
}

TEST_CASE("a compiled run that is resumed ends on the same bits") {
    const Folder folder;
    const auto trained = [&](std::int64_t epochs, const std::string& name, bool resume) {
        nn::Sequential net = small_net();
        optim::Adam optimizer(net.parameters());
        const Tensor x = counting({50, 3}) / 150;
        training::DataLoader batches({x}, {.batch_size = 16, .shuffle = true});
        const auto loss = compile([&](const training::Batch& batch) { return mean(square(net(batch[0]) - batch[0])); });
        training::fit(net, optimizer, batches, loss, {.epochs = epochs, .checkpoint = folder / name, .resume = resume});
        CHECK(loss.report().plain_calls == 0);
        return net.state();
    };
    trained(2, "parts", false);
    const NamedTensors resumed = trained(5, "parts", true);
    for (const auto& [name, value] : trained(5, "whole", false)) CHECK_MESSAGE(equal(value, resumed.at(name)), name);
}

TEST_CASE("the profiler shows fused loops, and the program lists them") {
    const auto fast = compile([](const Tensor& x) { return sum(exp(x) * x + 1); });
    for (int call = 0; call < warm_calls; ++call) fast(ones({100}));
    const Profiler profiler;
    fast(ones({100}));
    const bool generates = instruction_set() == "AVX2" || instruction_set() == "AVX3";
    CHECK(std::ranges::count(profiler.rows(), generates ? "fused loop" : "exp", &ProfileRow::name) == 1);
    if (generates) CHECK(fast.program() == "forward\n  fused loop over [100]: exp mul add sum\n");
}

TEST_CASE("a replay holds no more memory than the plain call, and serves a forked child") {
    const auto plain = [](const Tensor& x, const Tensor& w) { return sum(square((x - w) * w) * (x + 1)); };
    const auto fast = compile(plain);
    const Tensor x = sample({300, 300}), w = variable(sample({300}));
    const auto held_by = [&](const auto& function) {
        const Tensor loss = function(x, w);
        return memory_stats().live_bytes;
    };
    fast(x, w);
    CHECK(held_by(fast) <= held_by(plain) + 4096);
    const pid_t child = fork();
    if (child == 0) _exit(close(grad(fast(x, w), w), grad(plain(x, w), w)) ? 0 : 1);
    int status = 1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
}

TEST_CASE("a function whose backward pass fails runs plainly, and fails only if it is differentiated") {
    const auto unfinished = define_op(
        {.name = "unfinished"}, [](const Tensor& x) { return x * 2; },
        [](const Tensor& /*g*/, const Tensor& /*x*/, const Tensor& /*out*/) -> Tensor { throw Error("not written"); });
    const auto fast = compile([&](const Tensor& x) { return sum(unfinished(x)); });
    const Tensor x = variable(tensor({1.0, 2.0}));
    for (int call = 0; call < 3; ++call) CHECK(fast(x).item() == 6);
    CHECK(says(fast.report(), "not written"));
    CHECK(fails_with([&] { fast(x).backward(); }, {"not written"}));
}

TEST_CASE("a captured option is noticed even where only the gradient shows it") {
    int size = 1;
    const std::vector<UnaryFunction> pools{
        [&](const Tensor& x) { return max_pool2d(x, size, {.stride = 1, .padding = size / 2}); },
        [&](const Tensor& x) { return avg_pool2d(x, size, {.stride = 1, .padding = size / 2}); },
        [&](const Tensor& x) { return conv2d(x, ones({1, 1, 3, 3}), {}, {.padding = size, .dilation = size}); }};
    for (const UnaryFunction& pool : pools) {
        const auto fast = compile(pool);
        const Tensor x = variable(zeros({1, 1, 6, 6}));
        size = 1;
        for (int call = 0; call < 6; ++call) fast(x);
        size = 3;
        CHECK(fails_with([&] { return fast(x) + fast(x); }, {"captured number"}));
    }
}
