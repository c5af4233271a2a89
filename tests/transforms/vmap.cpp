// `vmap` against loops, and transforms inside each other. The table of ops checks it on each op.
#include <spool/vmap.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

Tensor looped(const UnaryFunction& function, const Tensor& batch) {
    return stack(transformed(unbind(batch), function));
}

/// A custom op that works on raw memory.
Tensor raw_cube(const Tensor& x) {
    Tensor value = x.detach();
    for (double& v : value.mutable_data<double>()) v = v * v * v;
    return record({.name = "raw_cube"}, value, wrt(x, [x](const Tensor& g) { return g * 3 * square(x); }));
}

}  // namespace

TEST_CASE("vmap maps any dimension to any other, in chunks, with several results") {
    const Tensor x = sample({3, 5, 2}), w = sample({3});
    const auto both = [](In in) { return Tensors{matmul(in[1], in[0]), in[1] * 2, argmax(in[0], 0)}; };
    for (const std::int64_t chunk : {2, 5}) {
        const Tensors results = vmap(both, {x, w}, {.in_dims = {-2, std::nullopt}, .out_dim = -1, .chunk_size = chunk});
        CHECK(close(results[0], einsum("i,ibk->kb", {w, x})));
        CHECK(close(results[1], broadcast_to(unsqueeze(w * 2, 1), {3, 5})));
        CHECK(equal(results[2], transpose(argmax(x, 0))));
    }
    CHECK(vmap([](const Tensor& v) { return outer(v, v); }, zeros({0, 4})).shape() == Shape{0, 4, 4});
}

TEST_CASE("vmap keeps a history exactly where a loop does") {
    const Tensor x = variable(sample({4, 3})), w = variable(sample({3}));
    const auto f = [&](const Tensor& v) {
        const Tensor constant = [&] {
            const NoGrad no_grad;
            return exp(v * w);
        }();
        return v * constant + sin(v.detach()) * w + v * variable(v);
    };
    const Tensors mapped = grad(sum(vmap(f, x)), {x, w});
    CHECK(close(joined(mapped), joined(grad(sum(looped(f, x)), {x, w}))));

    const auto slope = [](const Tensor& v) {
        return value_and_grad([](const Tensor& u) { return dot(u, u); }, v).grad;
    };
    CHECK_FALSE(vmap(slope, x.detach()).requires_grad());
    const NoGrad no_grad;
    CHECK_FALSE(vmap(f, x).requires_grad());
    CHECK_FALSE(vmap([](const Tensor& v) { return v; }, x).requires_grad());
}

TEST_CASE("common networks and their gradients need no loop") {
    const Tensor w = sample({4, 3}), table = sample({5, 3}), labels = tensor({1, 3, 0, 2});
    const auto gradient = [&](In in) {
        const auto loss = [&](const Tensor& weight) {
            const Tensor h = relu(linear(layer_norm(gelu(in[0] + embedding(table, in[1])), {3}), weight));
            return mse_loss(softmax(h, -1), tanh(h).detach()) + cross_entropy(unsqueeze(h, 0), unsqueeze(in[1], 0));
        };
        return value_and_grad(loss, w).grad;
    };
    const Tensor x = sample({4, 3});
    Tensor each;
    const std::string loops = loops_in([&] { each = vmap(gradient, {x, labels}); });
    CHECK(loops == "");
    CHECK(close(select(each, 0, 2), gradient({select(x, 0, 2), select(labels, 0, 2)})));
}

TEST_CASE("ops that only record, and hooks, run in a loop, which the profiler names") {
    const Tensor x = variable(sample({3, 2}));
    Tensor cubes;
    CHECK(loops_in([&] { cubes = vmap(raw_cube, x); }) == "raw_cube");
    CHECK(close(cubes, pow(x, 3)));
    CHECK(close(grad(sum(cubes), x), 3 * square(x)));

    int calls = 0;
    const auto picked = [&](const Tensor& v) { return ++calls, masked_select(v, tensor({true, false})); };
    CHECK(loops_in([&] { CHECK(close(vmap(picked, x), narrow(x, 1, 0, 1))); }) == "");
    CHECK(calls == 1);

    const auto hooked = [](const Tensor& v) {
        const Tensor y = v * 2;
        register_hook(y, [](const Tensor& g) { return g * 5; });
        return y;
    };
    CHECK(close(grad(sum(vmap(hooked, x)), x), full({3, 2}, 10)));
}

TEST_CASE("random ops draw anew for each sample, and a gradient has its own sample's mask") {
    const Tensor x = ones({2, 200}, DType::f64);
    Generator own(3);
    const std::vector<UnaryFunction> draws{[](const Tensor& v) { return v * rand_like(v); },
                                           [](const Tensor&) { return randn({200}); },
                                           [](const Tensor&) { return randint(0, 9, {200}); },
                                           [](const Tensor&) { return randperm(200); },
                                           [](const Tensor&) { return uniform({200}, 2, 3); },
                                           [](const Tensor& v) { return bernoulli(v / 2); },
                                           [](const Tensor& v) { return dropout(v, 0.5); },
                                           [&](const Tensor& v) { return v * rand_like(v, own); },
                                           [&](const Tensor& v) { return dropout(v, 0.5, true, own); }};
    for (const UnaryFunction& draw : draws) {
        const Tensor drawn = vmap(draw, x);
        CHECK_FALSE(equal(select(drawn, 0, 0), select(drawn, 0, 1)));
    }
    const auto kept = [](const Tensor& v) {
        const auto [total, mask] = value_and_grad([](const Tensor& u) { return sum(dropout(u, 0.5)); }, v);
        return total - sum(mask);
    };
    CHECK(close(vmap(kept, x), zeros({2})));
}

TEST_CASE("vmap says what it cannot do, and what to do") {
    const Tensor x = sample({3, 2});
    const auto refuses = [&](const UnaryFunction& f, const std::vector<std::string>& words) {
        return fails_with([&] { vmap(f, x); }, words);
    };
    const Parameter seen = Parameter::buffer(scalar(0));
    const Tensor w = variable(sample({2}));
    CHECK(refuses([](const Tensor& v) { return sum(v).item() > 0 ? v : -v; }, {"vmap:", "branch", "where()"}));
    CHECK(refuses([](const Tensor& v) { return tensor(v.to_vector<double>()); }, {"vmap:", "branch"}));
    CHECK(refuses([](const Tensor& v) { return masked_select(v, v > -9); }, {"vmap:", "masked_select", "shape"}));
    CHECK(refuses([](const Tensor& v) { return v * nonzero(v > 0).size(0); }, {"vmap:", "nonzero", "shape"}));
    CHECK(refuses([&](const Tensor& v) { return seen += 1, v; }, {"vmap:", "buffer", "eval()"}));
    CHECK(refuses([&](const Tensor& v) { return dot(v, w).backward(), v; }, {"vmap:", "backward", "grad()"}));
    CHECK(seen.item() == 0);
    CHECK_FALSE(w.has_grad());
    CHECK(close(vmap([&](const Tensor& v) { return v * sum(w).item(); }, x), x * sum(w)));

    const auto first = [](In in) { return in[0]; };
    CHECK(fails_with([&] { vmap(first, {x, w}); }, {"vmap:", "2 samples", "3"}));
    CHECK(fails_with([&] { vmap(first, {x, scalar(1.0)}); }, {"vmap:", "scalar"}));
    CHECK(fails_with([&] { vmap(first, {x}, {.in_dims = {0, 0}}); }, {"vmap:", "2 in_dims"}));
    CHECK(fails_with([&] { vmap(first, {x}, {.in_dims = {std::nullopt}}); }, {"vmap:", "needs an input"}));
    CHECK(fails_with([&] { vmap(first, {x}, {.out_dim = 2}); }, {"vmap:", "dimension 2"}));
}

TEST_CASE("transforms nest in any order, also through recompute") {
    const Tensor a = sample({3, 3}), x = sample({3}), batch = sample({4, 3});
    for (const bool recomputed : {false, true}) {
        const auto inner = [&](const Tensor& v) { return sin(matmul(a, v)); };
        const UnaryFunction f = [&](const Tensor& v) { return sum(recomputed ? recompute(inner, v) : inner(v)); };
        const UnaryFunction slope = [&](const Tensor& v) { return value_and_grad(f, v).grad; };
        const UnaryFunction raw_slope = [&](const Tensor& v) { return grad(f(v), v); };
        const UnaryFunction exact_slope = [&](const Tensor& v) { return matmul(cos(matmul(a, v)), a); };
        const UnaryFunction curvature = [&](const Tensor& v) { return matmul(transpose(a) * -inner(v), a); };
        const UnaryFunction hessian_of_f = [&](const Tensor& v) { return hessian(f, v); };
        const UnaryFunction along_x = [&](const Tensor& v) { return jvp(f, v, x); };
        const auto mapped = [](const UnaryFunction& g) { return [g](const Tensor& b) { return vmap(g, b); }; };
        const DerivativeOptions forward{.mode = JacobianMode::forward};

        CHECK(close(vmap(slope, batch), looped(exact_slope, batch)));
        CHECK(close(vjp(mapped(f), batch, ones({4})), looped(exact_slope, batch)));
        CHECK(close(jvp(mapped(f), batch, batch), sum(looped(exact_slope, batch) * batch, 1)));
        CHECK(close(vmap(along_x, batch), matmul(looped(exact_slope, batch), x)));
        CHECK(close(vmap(hessian_of_f, batch), looped(curvature, batch)));
        CHECK(close(vmap(mapped(slope), stack({batch, -batch})), stack({vmap(slope, batch), vmap(slope, -batch)})));
        CHECK(close(jvp(slope, x, x), matmul(curvature(x), x)));
        CHECK(close(jvp(along_x, x, x), dot(x, matmul(curvature(x), x))));
        CHECK(close(value_and_grad(along_x, x).grad, matmul(curvature(x), x)));
        CHECK(close(jacobian(slope, x), curvature(x)));
        CHECK(close(jacobian(raw_slope, x), curvature(x)));
        CHECK(close(jacobian(slope, x, forward), curvature(x)));
        CHECK(close(jacobian([&](const Tensor& v) { return jacobian(f, v, forward); }, x, forward), curvature(x)));
        CHECK(close(jacobian(hessian_of_f, x), jacobian(curvature, x)));
        CHECK(close(jacobian(mapped(slope), batch), jacobian(mapped(exact_slope), batch)));

        const Tensor leaf = variable(batch);
        CHECK(close(grad(sum(recompute(mapped(slope), leaf)), leaf), sum(looped(curvature, batch), 1)));
    }
}

TEST_CASE("a Jacobian is the same from either side, in any chunks, whatever the function does") {
    const Tensor x = sample({3}), a = sample({9, 3});
    const Tensor exact = unsqueeze(3 * square(matmul(a, x)), 1) * a;
    const Parameter calls = Parameter::buffer(scalar(0));
    const std::vector<UnaryFunction> cubes{
        [&](const Tensor& v) { return pow(matmul(a, v), 3); },
        [&](const Tensor& v) { return sum(v).item() < 99 ? pow(matmul(a, v), 3) : v; },
        [&](const Tensor& v) {
            return recompute([&](const Tensor& u) { return calls += 1, pow(matmul(a, u), 3); }, v);
        }};
    for (const JacobianMode mode : {JacobianMode::automatic, JacobianMode::forward, JacobianMode::reverse}) {
        for (const UnaryFunction& f : cubes) CHECK(close(jacobian(f, x, {.mode = mode, .chunk_size = 2}), exact));
        const Tensor mask =
            jacobian([](const Tensor& v) { return dropout(sum(v) * ones({40}), 0.5); }, x, {.mode = mode});
        CHECK(equal(select(mask, 1, 0), select(mask, 1, 2)));
    }
    CHECK(calls.item() == 3);
    CHECK(close(jacobian([&](const Tensor& v) { return raw_cube(matmul(a, v)); }, x), exact));
    CHECK(loops_in([&] { jacobian(cubes[1], x); }) == "");
    CHECK(fails_with([&] { jacobian(cubes[0], x, {.chunk_size = 0}); }, {"jacobian:", "chunk_size"}));
}

TEST_CASE("the gradients of large products, which take one sweep, run on a batch") {
    const Tensor row = sample({256}), batch = sample({3, 160, 256});
    const auto slopes = [&](const Tensor& x) {
        const auto both = [](In in) { return sum(square(in[0] * in[1])); };
        return joined(value_and_grad(both, {x, row}).grads);
    };
    const auto closed_form = [&](const Tensor& x) {
        return joined({2 * x * square(row), 2 * sum(square(x), 0) * row});
    };
    const NoGrad no_grad;
    CHECK(close(vmap(slopes, batch), looped(closed_form, batch)));
}

TEST_CASE("a roll of all elements stays within its sample") {
    const auto rolled = [](const Tensor& x) { return roll(x, 2); };
    const Tensor batch = counting({3, 2, 4});
    CHECK(equal(vmap(rolled, batch), looped(rolled, batch)));
}
