// Fused loops against the same ops run plainly, on random programs over shapes of each kind that a loop tells apart.
#include <cstdlib>
#include <random>
#include <spool/compile.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

/// Keeps a pool of tensors of one shape, and adds `steps` more to it.
Tensors random_program(Tensors pool, std::uint32_t seed, int steps) {
    std::mt19937 random(seed);
    const auto below = [&](std::int64_t count) { return static_cast<std::int64_t>(random() % count); };
    const Shape shape = pool[0].shape();
    for (int step = 0; step < steps; ++step) {
        const Tensor x = pool[std::ssize(pool) - 1 - below(2)], y = pool[below(std::ssize(pool))];
        const std::int64_t dim = below(shape.rank()), size = shape[dim], cut = below(size);
        const Tensor row = select(y, dim, cut);
        const std::vector<std::function<Tensor()>> choices{
            [&] { return x * y - 0.3; },
            [&] { return x / (square(y) + 1); },
            [&] { return tanh(x) + sin(y); },
            [&] { return sqrt(abs(x) + 1) - relu(y); },
            [&] { return where(logical_and(x > y + 0.01, y < 0.5), x, -y) + (x >= 0.1).to(x.dtype()); },
            [&] { return clamp(x, -0.7, 0.8) + maximum(x, y * 0.9) * exp(-square(y)); },
            [&] { return x - mean(y * x, dim, keepdim); },
            [&] { return x * mean(square(y)) + unsqueeze(row, dim); },
            [&] { return roll(x, cut + 1, dim) - 0.5 * roll(y, {1, -2}, {0, -1}); },
            [&] { return cat({slice(x, dim, cut) * 0.5, slice(y, dim, 0, cut)}, dim); },
            [&] {
                return size <= 8
                           ? stack(transformed(unbind(x, dim), [&](const Tensor& part) { return part * row; }), dim)
                           : x;
            },
            [&] { return transpose(transpose(x, 0, dim) * transpose(y, 0, dim).detach(), 0, dim); },
            [&] { return reshape(flatten(x) + flatten(flip(y, dim)), shape); },
            [&] { return slice_scatter(x, slice(y, dim, 0, size, 2) * 0.7, dim, 0, size, 2); },
            [&] { return x + unsqueeze(sum(slice(x * y, dim, cut), dim), dim) / size; },
            [&] {
                const std::int64_t last = shape.back();
                if (last > 40 || x.numel() < last * last) return x;
                const Tensor weight = reshape(slice(flatten(y), 0, 0, last * last), {last, last}) / last;
                return linear(x, weight, weight[0]) + matmul(x, weight) + unsqueeze(matmul(x, weight[-1]), -1);
            },
            [&] {
                return shape.rank() > 1 && shape.back() == shape[shape.rank() - 2]
                           ? matmul(x, transpose(y)) / shape.back()
                           : softmax(x, dim);
            },
        };
        pool.push_back(choices[below(std::ssize(choices))]());
        if (step % 3 == 2) pool.back() = tanh(pool.back());
    }
    return {pool.back(), sum(pool[pool.size() - 2], -1), pool[pool.size() - 3] > 0.05};
}

Tensor results_and_gradients(const std::function<Tensors(In)>& function, const Tensors& values) {
    const Tensors inputs = transformed(values, [](const Tensor& x) { return variable(x); });
    Tensors all = function(inputs);
    const Tensor loss = sum(square(all[0])) + sum(sin(all[1]));
    for (const Tensor& gradient : grad(loss, inputs, {.materialize_grads = true})) all.push_back(gradient);
    return joined(transformed(all, [](const Tensor& x) { return x.detach().to(DType::f64); }));
}

}  // namespace

TEST_CASE("fused loops give the values and gradients of their ops") {
    const std::vector<Shape> shapes{{5},        {37},       {4, 4},       {3, 1, 7},    {16, 2},    {50, 3},
                                    {33, 19},   {1, 70, 1}, {20, 20},     {9, 11, 3},   {21, 4, 4}, {3, 5, 17},
                                    {130, 131}, {2, 20011}, {41, 150, 3}, {2, 3, 10, 9}};
    const char* const wanted = std::getenv("SPOOL_PROGRAMS_PER_ROW");
    std::uint32_t seed = 0;
    for (const Shape& shape : shapes) {
        for (int left = wanted ? std::stoi(wanted) : 12; left > 0; --left) {
            INFO("program ", seed, " on ", shape);
            const auto plain = [&](In in) { return random_program(in, seed, 3 + static_cast<int>(seed % 12)); };
            const auto fast = compile(plain, {.check_captures = false});
            manual_seed(++seed);
            results_and_gradients(fast, {sample(shape), strided(sample(shape))});
            const Tensors inputs{randn(shape, DType::f64), strided(randn(shape, DType::f64))};
            CHECK_MESSAGE(close(results_and_gradients(fast, inputs), results_and_gradients(plain, inputs), 1e-7),
                          fast.program());
            CHECK_MESSAGE(fast.report().replays == 2, fast.report().obstacle);
        }
    }
}

TEST_CASE("a fused loop gives the same bits on each instruction set and thread count") {
    for (const Shape& shape : {Shape{4, 4}, Shape{333, 211}, Shape{30000, 3}}) {
        const Tensors inputs{sample(shape).to(DType::f32), sample(shape).to(DType::f32)};
        check_reproducible(
            [&] { return results_and_gradients(compile([](In in) { return random_program(in, 7, 20); }), inputs); });
    }
}

TEST_CASE("a fused loop treats infinities, NaN and signed zeros as the ops do") {
    const Tensor special = tensor({0.0, -0.0, 1.5, -2.0, infinity, -infinity, not_a_number, 1e-300, 1e300});
    const std::vector<Tensor (*)(const Tensor&, const Tensor&)> ops{
        [](const Tensor& x, const Tensor& y) { return x / y; },
        [](const Tensor& x, const Tensor& y) { return maximum(x, y) - 2 * minimum(x, y); },
        [](const Tensor& x, const Tensor& y) { return relu(x) * sign(y); },
        [](const Tensor& x, const Tensor& y) { return clamp(x, -1, 1) + leaky_relu(y); },
        [](const Tensor& x, const Tensor& y) { return rsqrt(x) + reciprocal(abs(y)); },
        [](const Tensor& x, const Tensor& y) { return log(x) * sqrt(y); },
        [](const Tensor& x, const Tensor& y) { return where(logical_or(x <= y, x != y), x * 0, y); }};
    for (const auto op : ops) {
        const auto results = [&](const auto& function) {
            const Tensor x = variable(repeat(special, {9, 1})), y = variable(transpose(x.detach()));
            const Tensor value = function(x, y);
            const Tensors gradients = grad(value, {x, y}, {.seeds = {ones_like(value)}});
            return stack({value, gradients[0], gradients[1]});
        };
        const auto doubled = [&](const Tensor& x, const Tensor& y) { return 2 * op(x, y); };
        CHECK(allclose(results(compile(doubled)), results(doubled), {.rtol = 1e-12, .atol = 0, .equal_nan = true}));
    }
}

TEST_CASE("small systems are solved in straight-line code, and a singular one is still refused") {
    const auto plain = [](In in) {
        return Tensors{solve(in[0], in[1]) * det(in[0]), solve(transpose(in[0]), in[1][0])};
    };
    for (const std::int64_t size : {1, 2, 3, 6}) {
        const auto fast = compile(plain);
        manual_seed(size);
        for (int round = 0; round < 6; ++round) {
            const Tensors inputs{randn({size, size}, DType::f64), randn({size, size}, DType::f64)};
            CHECK(close(results_and_gradients(fast, inputs), results_and_gradients(plain, inputs), 1e-7));
        }
        CHECK(fast.report().replays == 6);
#ifdef __x86_64__  // Elsewhere no code is generated.
        CHECK(fast.program().find("\n  solve") == std::string::npos);
#endif
        const Tensor singular = variable(zeros({size, size}, DType::f64));
        CHECK(fails_with([&] { fast(Tensors{singular, variable(singular + 1)}); }, {"solve", "singular"}));
    }
    const auto volume = compile([](const Tensor& a) { return 2 * det(a); });
    volume(variable(sample({2, 2})));
    const Tensor flat = variable(tensor({{1.0, 2.0}, {2.0, 4.0}}));
    CHECK(close(grad(volume(flat), flat), tensor({{8.0, -4.0}, {-4.0, 2.0}})));
}
