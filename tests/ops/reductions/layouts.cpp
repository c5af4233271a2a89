// Ops along dimensions, in every layout that their kernels tell apart, against plain loops and formulas.
#include <spool/memory.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

/// Adds up the slices along each of `dims`, which stay.
Tensor sum_of_slices(Tensor x, const Dims& dims) {
    x = x.to(DType::f64);
    for (const std::int64_t dim : dims) {
        Tensor total = narrow(x, dim, 0, 1);
        for (std::int64_t i = 1; i < x.size(dim); ++i) total += narrow(x, dim, i, 1);
        x = total;
    }
    return x;
}

Tensor value_and_slope(const std::function<Tensor(const Tensor&)>& op, const Tensor& at) {
    const Tensor x = variable(at);
    const Tensor y = op(x);
    return joined({y, grad(y, x, {.seeds = {reshape(cos(arange(y.numel(), DType::f64)), y.shape()).to(y.dtype())}})});
}

}  // namespace

TEST_CASE("sums agree with a plain loop in any layout and type") {
    for (const Shape& shape : {Shape{37, 2, 3}, Shape{3, 35, 4}, Shape{2, 5, 17}, Shape{5, 1, 1100}, Shape{33, 7, 1}}) {
        for (const DType dtype : {DType::f32, DType::f64, DType::i64, DType::u8, DType::boolean}) {
            const Tensor x = floor(sample(shape, 0, 200)).to(dtype);
            for (const Tensor& view : {x, strided(x), permute(x, {2, 0, 1}), broadcast_to(narrow(x, 1, 0, 1), shape)}) {
                for (const Dims& dims : {Dims{0}, Dims{1}, Dims{2}, Dims{0, 2}, Dims{0, 1, 2}}) {
                    INFO(dtype, view.shape(), view.strides(), dims);
                    const Tensor expected = sum_of_slices(view, dims);
                    on_each_instruction_set([&] { CHECK(equal(sum(view, dims, keepdim), expected)); });
                }
            }
        }
    }
}

TEST_CASE("a sum of bytes or of a broadcast view does not allocate the whole") {
    const Tensor bytes = ones({40, 100, 100}, DType::u8);
    const Tensor repeated = broadcast_to(arange(4), {1'000'000'000, 1000, 4});
    release_cached_memory();
    const auto held = [] { return memory_stats().live_bytes + memory_stats().cached_bytes; };
    const auto before = held();
    CHECK(sum(bytes).item() == 400000);
    CHECK(equal(sum(transpose(bytes, 0, 2), {0, 2}), full({100}, 4000)));
    CHECK(equal(sum(repeated, {0, 2}), full({1000}, 6'000'000'000, DType::i64)));
    CHECK(held() - before < 400000);
}

TEST_CASE("ops along lines agree with their formulas in any layout") {
    using Function = std::function<Tensor(const Tensor&)>;
    const std::pair<Shape, Dims> layouts[] = {{{70, 3}, 1},   {{19, 10}, 1},         {{18, 45}, 1},  {{3, 40, 37}, 1},
                                              {{9, 4, 3}, 1}, {{4, 3, 5}, {0, 2}},   {{1030, 2}, 0}, {{2, 600}, 0},
                                              {{5, 1, 2}, 1}, {{2, 3, 4, 2}, {1, 2}}};
    for (const auto& layout : layouts) {
        const Dims& dims = layout.second;
        INFO(layout.first, dims);
        const Tensor at = (sample(layout.first, 0.9, 1.1)).to(DType::f32).to(DType::f64);
        const auto check = [&](const char* name, const Function& fused, const Function& plain) {
            INFO(std::string(name));
            const Tensor expected = value_and_slope(plain, at);
            on_each_instruction_set([&] {
                CHECK(close(value_and_slope(fused, at), expected, 1e-11));
                CHECK(close(value_and_slope(fused, at.to(DType::f32)), expected, 2e-5));
            });
        };
        const auto length = [&](const Tensor& x) { return sqrt(sum(x * x, dims)); };
        check(
            "var", [&](const Tensor& x) { return var(x, dims, {.correction = 0}); },
            [&](const Tensor& x) { return mean(square(x - mean(x, dims, keepdim)), dims); });
        check("vector_norm", [&](const Tensor& x) { return vector_norm(x, 2, dims); }, length);
        check(
            "logsumexp", [&](const Tensor& x) { return logsumexp(x, dims); },
            [&](const Tensor& x) { return log(sum(exp(x), dims)); });
        check(
            "prod", [&](const Tensor& x) { return prod(x, dims); },
            [&](const Tensor& x) { return exp(sum(log(x), dims)); });
        if (dims.size() > 1) continue;
        const std::int64_t dim = dims[0];
        check(
            "amax", [&](const Tensor& x) { return amax(x, dim); }, [&](const Tensor& x) { return max(x, dim).values; });
        check(
            "cosine_similarity", [&](const Tensor& x) { return cosine_similarity(x, cos(x), dim); },
            [&](const Tensor& x) { return sum(x * cos(x), dim) / length(x) / length(cos(x)); });
        const Tensor steps = triu(ones({at.size(dim), at.size(dim)}, DType::f64));
        const auto running = [&](const Tensor& x) { return transpose(matmul(transpose(x, dim, -1), steps), dim, -1); };
        check("cumsum", [&](const Tensor& x) { return cumsum(x, dim); }, running);
        check(
            "cumprod", [&](const Tensor& x) { return cumprod(x, dim); },
            [&](const Tensor& x) { return exp(running(log(x))); });
    }
}

TEST_CASE("short and narrow lines give the same bits on any thread count") {
    const Tensor x = sample({50, 9, 37, 5}, 0.5, 1.5).to(DType::f32);
    check_reproducible([&] {
        Tensors results;
        for (const std::int64_t dim : {0, 1, 2, 3}) {
            const auto ops = [dim](const Tensor& v) {
                return joined(
                    {sum(v, dim), stddev(v, dim), logsumexp(v, dim), prod(v, dim), cosine_similarity(v, v * v, dim)});
            };
            results.push_back(value_and_slope(ops, x));
        }
        return joined(results);
    });
}
