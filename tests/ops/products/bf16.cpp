// bf16 as a way to store: its rounding, and the kernels that read it in place.
#include <spool/memory.hpp>
#include <sstream>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

Tensor stored(const Shape& shape) { return randn(shape).to(DType::bf16); }

/// The product in f64, without the product's kernel.
Tensor by_definition(const Tensor& a, const Tensor& b) {
    return sum(unsqueeze(a.to(DType::f64), -1) * unsqueeze(b.to(DType::f64), -3), -2);
}

}  // namespace

TEST_CASE("bf16 rounds to the nearest, and a tie to even") {
    const Tensor x = tensor({1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1.01p-8, -0x1p-133, 3.4e38, -infinity}).to(DType::bf16);
    CHECK(x.to_vector<double>() == std::vector{1.0, 1 + 0x1p-6, 1 + 0x1p-7, -0x1p-133, infinity, -infinity});
    CHECK(std::isnan(scalar(std::bit_cast<float>(0x7F800001)).to(DType::bf16).item()));
}

TEST_CASE("views and copies keep bf16, and it has no gradient") {
    Tensor x = reshape(arange(6, DType::bf16), {2, 3});
    for (const Tensor& kept : {transpose(x), clone(x), flatten(transpose(x)), slice(x, 1, 1), ones_like(x)})
        CHECK(kept.dtype() == DType::bf16);
    for (const Tensor& computed : {x + x, -x, x * 2, sum(x), cumsum(x, 0), cat({x, x}), embedding(x, tensor({1}))})
        CHECK(computed.dtype() == DType::f32);
    x.set({0, 0}, 0.5);
    std::ostringstream text;
    text << select(x, 0, 0);
    CHECK(text.str() == "tensor([0.5, 1, 2], shape=[3], bf16)");
    CHECK(fails_with([&] { static_cast<void>(variable(x)); }, {"bf16"}));
    set_select(x, 1, 2, 7);
    CHECK(x.dtype() == DType::f32);
    CHECK_FALSE(variable(ones({2})).to(DType::bf16).requires_grad());
}

TEST_CASE("products read bf16 in any layout, on either side, on each instruction set") {
    for (const Shape& size : {Shape{1, 70, 67}, Shape{5, 9, 130}, Shape{7, 3, 5}, Shape{50, 81, 300}, Shape{4, 1, 40},
                              Shape{6, 20, 1}, Shape{3, 4, 0}, Shape{1, 300, 500}}) {
        INFO("rows, columns and terms: ", size);
        const Tensor a = randn({size[0], size[2]});
        const Tensor b = stored({size[2], size[1]});
        const Tensor expected = by_definition(a, b);
        const Tensor bias = stored({size[1]});
        on_each_instruction_set([&] {
            for (const Tensor& laid_out : {b, transpose(clone(transpose(b))), strided(b)}) {
                CHECK(close(matmul(a, laid_out), expected, 1e-5));
                CHECK(close(matmul(transpose(laid_out), transpose(a)), transpose(expected), 1e-5));
                CHECK(close(linear(a, transpose(laid_out), bias), expected + bias, 1e-5));
            }
        });
    }
    const Tensor batch = stored({2, 3, 20, 18});
    const Tensor other = stored({3, 18, 5});
    CHECK(close(matmul(batch, other), by_definition(batch, other), 1e-5));
}

TEST_CASE("products with bf16 keep their bits on any threads") {
    const Tensor w = stored({200, 700});
    for (const Tensor& x : {randn({1, 700}), randn({60, 700})}) check_reproducible([&] { return linear(x, w); });
}

TEST_CASE("linear, matmul and embedding make no widened copy of bf16, forward or backward") {
    const SingleThreaded one_cache;
    const Tensor w = stored({2048, 2048});
    for (const std::int64_t rows : {1, 40}) {
        const Tensor x = variable(randn({rows, 2048}));
        release_cached_memory();
        const MemoryStats before = memory_stats();
        sum(linear(x, w)).backward();
        sum(matmul(w, transpose(x))).backward();
        sum(embedding(w, arange(rows)) * x).backward();
        const MemoryStats after = memory_stats();
        CHECK(after.live_bytes + after.cached_bytes - before.live_bytes - before.cached_bytes < w.nbytes());
        CHECK(close(x.grad(), 2 * sum(w, 0) + slice(w, 0, 0, rows), 1e-5));
    }
}
