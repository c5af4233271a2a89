#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

struct Forgetful final : BackwardOp {
    void backward(BackwardContext& context) override { context.set_input_grad(0, context.output_grad(0)); }
};

Tensor failing(const Tensor& x) {
    return record({.name = "failing"}, x.detach(), wrt(x, [](const Tensor& /*g*/) -> Tensor { throw Error("no"); }));
}

}  // namespace

TEST_CASE("a cell is read, set, accumulated, scaled and emptied, through any copy") {
    const Tensor x = variable(ones({3}));
    const Tensor copy = x;
    CHECK_THROWS_AS((void)x.grad(), GraphError);
    sum(x).backward();
    x.scale_grad(2);  // The gradient starts as a broadcast view.
    CHECK(copy.grad().to_vector<int>() == std::vector{2, 2, 2});

    const auto allocated = memory_stats().allocated_bytes;
    copy.scale_grad(0.5);
    CHECK(memory_stats().allocated_bytes == allocated);
    const Tensor kept = x.grad();
    x.accumulate_grad(tensor({1.0, 2.0, 3.0}));
    CHECK(x.grad().to_vector<int>() == std::vector{2, 3, 4});
    CHECK(kept.to_vector<int>() == std::vector{1, 1, 1});

    CHECK_THROWS_AS(x.scale_grad(NAN), Error);
    CHECK_THROWS_AS(x.set_grad(ones({2})), ShapeError);
    CHECK(copy.cell() == x.cell());
    x.zero_grad();
    CHECK_FALSE(copy.has_grad());
}

TEST_CASE("backward takes a seed, frees its graph unless told, and can be limited to inputs") {
    const Tensor x = variable(tensor({1.0, 2.0}));
    const Tensor y = variable(tensor({3.0, 4.0}));
    const Tensor product = x * y;
    CHECK_THROWS_AS(product.backward(), Error);
    product.backward({.seed = tensor({1.0, 10.0}), .retain_graph = true, .inputs = {x}});
    CHECK(x.grad().to_vector<int>() == std::vector{3, 40});
    CHECK_FALSE(y.has_grad());
    sum(product).backward();
    CHECK(x.grad().to_vector<int>() == std::vector{6, 44});
    CHECK(fails_with([&] { sum(product).backward(); }, {"mul", "retain_graph"}));
}

TEST_CASE("grad writes no cell, and an unused input is an error unless allowed") {
    const Tensor x = variable(scalar(2.0));
    const Tensor unused = variable(scalar(1.0));
    CHECK_THROWS_AS(grad(square(x), {x, unused}), GraphError);
    const Tensors slopes = grad({square(x), pow(x, 3)}, {x, unused}, {.allow_unused = true});
    CHECK(slopes[0].item() == 16);
    CHECK_FALSE(slopes[1].defined());
    CHECK_FALSE(x.has_grad());

    Tensor y = pow(x, 5);
    for (int order = 0; order < 4; ++order) y = grad(y, x, {.create_graph = true});
    CHECK(y.item() == 240);
}

TEST_CASE("a backward pass that throws changes no cell") {
    const Tensor x = variable(ones({2}));
    const Tensor y = variable(ones({2}));
    const Tensor early = failing(x);
    CHECK_THROWS_AS(sum(early + y * 2).backward(), Error);
    CHECK_FALSE(y.has_grad());
}

TEST_CASE("a gradient that is misshapen or never set names its op") {
    const Tensor x = variable(ones({3}));
    const Tensor misshapen = record({.name = "odd"}, ones({1}), wrt(x, [](const Tensor& /*g*/) { return ones({2}); }));
    CHECK(fails_with([&] { misshapen.backward(); }, {"odd", "[2]", "[3]"}));
    const Tensor half = record({.name = "half"}, {ones({3})}, {x, x}, std::make_unique<Forgetful>())[0];
    CHECK(fails_with([&] { sum(half).backward(); }, {"half", "input 1"}));
}

TEST_CASE("a hook sees the whole gradient, may replace it, and can be removed") {
    const Tensor x = variable(scalar(3.0));
    const Tensor inner = x * 2;
    inner.retain_grad();
    HookHandle hook = register_hook(inner, [](const Tensor& g) { return g * 10; });
    (inner + inner).backward({.retain_graph = true});
    CHECK(inner.grad().item() == 20);
    CHECK(x.grad().item() == 40);
    hook.remove();
    CHECK(grad(inner + inner, x).item() == 4);
}

TEST_CASE("a long tape is walked and freed without recursion") {
    const auto live = memory_stats().live_bytes;
    for (const bool runs_backward : {true, false}) {
        const Tensor x = variable(scalar(1.0));
        Tensor y = x;
        for (int i = 0; i < 200'000; ++i) y = y * x;
        if (runs_backward) CHECK(grad(y, x).item() == 200'001);
    }
    CHECK(memory_stats().live_bytes == live);
}

TEST_CASE("what the tape saved outlasts a write") {
    Tensor x = variable(tensor({3.0}));
    const Tensor y = square(x);
    {
        const NoGrad no_grad;
        x += 100;
        CHECK_FALSE((x * 2).requires_grad());
    }
    y.backward();
    CHECK(x.grad().item() == 6);
    Tensor interior = x * 2;
    CHECK(fails_with([&] { interior.set({0}, 1); }, {"mul", "detach"}));
}

TEST_CASE("the graph can be read from a tensor") {
    const Tensor x = variable(ones({2}));
    const GraphNode node = (x * ones({3, 1})).grad_fn();
    CHECK(node.name() == "mul");
    CHECK(node.output_shapes() == std::vector{Shape{3, 2}});
    CHECK(node.inputs()[0] == x.graph_node());
    CHECK(node.inputs()[0].cell() == x.cell());
    CHECK_FALSE(node.inputs()[1]);
    CHECK_FALSE(x.grad_fn());
}
