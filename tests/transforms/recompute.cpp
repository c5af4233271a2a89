// `recompute` against the same function run plainly.
#include <memory>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

TEST_CASE("recompute has the derivatives of its function") {
    const auto layer = [](const Tensor& w) { return [w](const Tensor& x) { return tanh(matmul(x, w)); }; };
    const Tensors inputs{sample({2, 3}), sample({3, 3})};
    check_ops({
        {"captured weight", inputs, [&](In in) { return recompute(layer(in[1]), in[0]); }},
        {"two inputs", inputs, [](In in) { return recompute(matmul, in[0], in[1]); }},
        {"no input", inputs, [](In in) { return recompute([in] { return sin(matmul(in[0], in[1])); }); }},
        {"a number among the inputs",
         {inputs[0]},
         [](In in) { return recompute([](const Tensor& x, int n) { return pow(x, n); }, in[0], 3); }},
        {"captured value that comes from the input",
         {inputs[1]},
         [&](In in) { return recompute(layer(sin(in[0])), in[0]); }},
        {"parts of one outside op",
         {inputs[0]},
         [](In in) { return recompute([](In rows) { return rows[0] * sin(rows[1]); }, unbind(in[0])); }},
        {"several outputs",
         {inputs[0]},
         [](In in) {
             return joined(recompute([](const Tensor& x) { return Tensors{exp(x), x, x > 0, ones({2})}; }, in[0]));
         }},
        {"nested", inputs,
         [&](In in) {
             const auto inner = layer(in[1]);
             return recompute([inner](const Tensor& x) { return x * recompute(inner, recompute(inner, x)); }, in[0]);
         }},
        {"gradient taken inside", inputs,
         [&](In in) {
             const auto slope = [f = layer(in[1])](const Tensor& x) { return vjp(f, x, x, {.create_graph = true}); };
             return recompute(slope, in[0]);
         }},
    });
}

TEST_CASE("recompute drops the interior, and frees the rest in backward") {
    const Tensor x = variable(sample({10000}));
    const auto chain = [](Tensor v) {
        for (int i = 0; i < 20; ++i) v = sin(v);
        return v;
    };
    const auto tensors_held = [&, before = memory_stats().live_bytes] {
        return (memory_stats().live_bytes - before) / x.nbytes();
    };
    {
        const Tensor plain = sum(chain(x));
        CHECK(tensors_held() >= 19);
    }
    const Tensor loss = sum(recompute(chain, recompute(chain, x)));
    CHECK(tensors_held() == 1);
    loss.backward();
    CHECK(tensors_held() == 1);  // The gradient.
    CHECK(equal(x.grad(), grad(sum(chain(chain(x))), x)));
}

TEST_CASE("recompute replays random numbers, writes a buffer once and runs an outside hook once") {
    const Parameter w(sample({4}));
    const Parameter calls = Parameter::buffer(scalar(0));
    int hook_calls = 0;
    register_hook(w, [&](const Tensor&) { ++hook_calls; });
    const auto noisy = [&](const Tensor& x) {
        calls += 1;
        return x * w * rand_like(x);
    };
    const Tensor x = sample({4});
    const Tensor y = recompute([&](const Tensor& v) { return recompute(noisy, v); }, x);
    (void)rand({5});
    const Generator before_backward = default_generator();
    sum(y).backward();
    CHECK(close(w.grad(), y / w));
    CHECK(default_generator() == before_backward);
    CHECK(calls.value().item() == 1);
    CHECK(hook_calls == 1);
}

TEST_CASE("recompute leaves an unused output out of the backward pass") {
    const Tensor x = variable(zeros({2}));
    const Tensor w = variable(zeros({3}));
    const Tensors outputs = recompute([&] { return Tensors{x * 2, sqrt(x), sqrt(w), ones({1})}; });
    CHECK_FALSE(outputs[3].requires_grad());
    sum(outputs[0]).backward();
    CHECK(equal(x.grad(), full({2}, 2)));
    CHECK_FALSE(w.has_grad());
}

TEST_CASE("recompute throws if the replay would differ, and then writes no cell") {
    const Parameter w(ones({2}));
    Tensor x = variable(ones({2}));
    Tensor scale = ones({2});
    bool training = true;
    const auto block = [&](const Tensor& v) { return (training ? v * rand_like(v) : v) * unsqueeze(w, 0) * scale; };
    Tensor loss = sum(recompute(block, x));

    SUBCASE("a weight") { w.set_value(full({2}, 3)); }
    SUBCASE("a weight that a zero input hides") {
        x = variable(zeros({2}));
        loss = sum(recompute([&](const Tensor& v) { return recompute(block, v); }, x));
        w.mutable_data<float>()[0] = 3;
    }
    SUBCASE("a parameter among the inputs") {
        loss = sum(recompute([](const Tensor& a, const Tensor& b) { return a * b; }, x, w));
        w.set_value(full({2}, 3));
    }
    SUBCASE("freezing") { w.freeze(); }
    SUBCASE("a constant") { scale *= 2; }
    SUBCASE("the mode") { training = false; }
    CHECK(fails_with([&] { loss.backward(); }, {"recompute:", "changed"}));
    CHECK_FALSE(x.has_grad());
}

TEST_CASE("recompute notices a changed capture that leaves its result the same") {
    const Tensor w = variable(zeros({2}));
    Tensor data = ones({2});
    Tensor order = tensor({0, 1});
    double number = 0.5;
    std::vector<float> literal{1, 2};
    const Tensor loss = sum(recompute(
        [&](const Tensor& v) { return leaky_relu(index_select(v * exp(data) * tensor(literal), 0, order), number); },
        w));

    SUBCASE("a tensor, behind ops without history") { data.mutable_data<float>()[0] = 3; }
    SUBCASE("indices") { order = tensor({0, 0}); }
    SUBCASE("an attribute") { number = 0.25; }
    SUBCASE("values from outside any tensor") { literal[1] = 5; }
    CHECK(fails_with([&] { loss.backward(); }, {"recompute:", "reads other values"}));
}

TEST_CASE("the replay sees buffers as the first pass did, and leaves them as they are") {
    const Parameter count = Parameter::buffer(ones({1}));
    const auto counting_up = [&](const Tensor& v) {
        const Tensor y = v * count;
        count.mutable_data<float>()[0] += 1;
        return y;
    };
    const Tensor x = variable(ones({1}));
    CHECK(grad(recompute(counting_up, recompute(counting_up, x)), x).item() == 2);
    CHECK(count.item() == 3);
}

TEST_CASE("recompute keeps neither interior constants, nor a copy for each write") {
    const Tensor x = variable(ones({10000}));
    const auto before = memory_stats();
    const auto block = [](Tensor v) {
        for (int i = 0; i < 10; ++i) v = v * rand_like(v);
        for (int i = 0; i < 100; ++i) set_select(v, 0, i, 0);
        return v;
    };
    const Tensor loss = sum(recompute(block, x));
    CHECK(memory_stats().live_bytes - before.live_bytes < x.nbytes());
    CHECK(memory_stats().allocated_bytes - before.allocated_bytes < 50 * x.nbytes());
}

TEST_CASE("recompute keeps its inputs' values, and any kind of callable") {
    struct MoveOnly {
        Tensor operator()(const Tensor& x) const { return square(x) * *factor; }
        std::unique_ptr<int> factor = std::make_unique<int>(2);
    };
    const MoveOnly module;
    Tensor x = variable(tensor({3.0}));
    const Tensor y = recompute(module, x) + recompute(MoveOnly(), x);
    x.set({0}, 100);
    CHECK(grad(y, x).item() == 24);

    const NoGrad no_grad;
    CHECK_FALSE(recompute(module, x).requires_grad());
}
