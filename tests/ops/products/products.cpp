// Sums and matrix products, against Eigen.
#include <Eigen/Core>
#include <array>
#include <cmath>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Matrix matrix_of(const Tensor& x) {
    return Eigen::Map<const Matrix>(x.to_vector<double>().data(), x.size(0), x.size(1));
}

Tensor tensor_of(const Matrix& m) { return tensor(std::span(m.data(), m.size()), {m.rows(), m.cols()}); }

/// Values that `f32` holds exactly.
Tensor coarse_sample(const Shape& shape) { return sample(shape).to(DType::f32).to(DType::f64); }

Tensor column_major(const Tensor& x) { return transpose(clone(transpose(x))); }

double tolerance_for(DType dtype) { return dtype == DType::f32 ? 2e-6 : 1e-14; }

/// m, k and n around the edges of tiles, of vectors and of cache blocks.
constexpr std::array<std::int64_t, 3> awkward_sizes[] = {
    {1, 1, 1},     {2, 3, 1},      {1, 40, 9},      {1, 130, 300},  {3, 70, 5},    {5, 1, 17},
    {6, 7, 16},    {7, 300, 65},   {8, 8, 8},       {13, 33, 10},   {16, 2, 32},   {17, 530, 3},
    {31, 31, 31},  {40, 17, 1},    {37, 65, 49},    {4, 1100, 18},  {70, 260, 97}, {530, 9, 70},
    {9, 20, 1100}, {16, 2100, 16}, {101, 200, 150}, {50, 256, 530}, {1, 301, 523}, {100, 100, 100},
    {61, 5, 69},   {45, 64, 16},   {0, 3, 2},       {2, 0, 3},      {2, 3, 0}};

}  // namespace

TEST_CASE("derivatives of sums and products") {
    const auto product = [](In in) { return matmul(in[0], in[1]); };
    const auto affine = [](In in) { return linear(in[0], in[1], in[2]); };
    const Tensors cube{sample({2, 3, 2})};
    check_ops({
        {"sum", cube, [](In in) { return square(sum(in[0])); }},
        {"sum over dimensions", cube, [](In in) { return square(sum(in[0], {0, -1})); }},
        {"sum with keepdim", cube, [](In in) { return in[0] * sum(in[0], 1, keepdim); }},
        {"mean", cube, [](In in) { return mean(in[0], -1) * mean(in[0]); }},
        {"matmul", {sample({2, 3}), sample({3, 4})}, product},
        {"matmul of a vector and a matrix", {sample({3}), sample({3, 2})}, product},
        {"matmul of a matrix and a vector", {sample({2, 3}), sample({3})}, product},
        {"matmul of vectors", {sample({3}), sample({3})}, product},
        {"matmul of a batch and a matrix", {sample({2, 2, 3}), sample({3, 2})}, product},
        {"matmul of a matrix and a batch", {sample({2, 3}), sample({2, 3, 2})}, product},
        {"matmul of batches that broadcast", {sample({2, 1, 2, 2}), sample({3, 2, 1})}, product},
        {"matmul of a batch and a vector", {sample({2, 2, 3}), sample({3})}, product},
        {"matmul of a vector and a batch", {sample({3}), sample({2, 3, 2})}, product},
        {"matmul of a batch of one and a batch", {sample({2, 1, 2, 2}), sample({2, 3, 2, 1})}, product},
        {"matmul with shared operands",
         {sample({2, 2}), sample({2, 2, 2})},
         [](In in) { return matmul(matmul(in[0], in[0]), matmul(in[0], in[1])) + matmul(in[1], transpose(in[0])); }},
        {"linear", {sample({2, 3}), sample({4, 3}), sample({4})}, affine},
        {"linear of a batch", {sample({2, 2, 3}), sample({2, 3}), sample({2})}, affine},
        {"linear of a vector", {sample({3}), sample({2, 3}), sample({2})}, affine},
        {"linear with one output", {sample({3, 2}), sample({1, 2}), sample({1})}, affine},
        {"linear with a bias that broadcasts", {sample({2, 3}), sample({2, 3}), sample({})}, affine},
        {"linear with one weight for many rows",
         {sample({1, 3}), sample({3, 3}), sample({3})},
         [](In in) {
             Tensor h = in[0];
             for (int i = 0; i < 5; ++i) h = tanh(linear(h, in[1], in[2])) + matmul(h, in[1]) / 4;
             return h * sum(in[1], 0);
         }},
        {"dot", {sample({3}), sample({3})}, [](In in) { return dot(in[0], in[1]); }},
        {"outer", {sample({3}), sample({2})}, [](In in) { return outer(in[0], in[1]); }},
    });
}

TEST_CASE("sums agree with Eigen at awkward sizes") {
    for (const auto& [rows, columns] : {std::pair{1, 1}, {3, 7}, {17, 33}, {2, 9000}, {130, 97}, {3000, 3}}) {
        const Tensor x = coarse_sample({rows, columns});
        const Matrix m = matrix_of(x);
        const Tensor row_sums = tensor_of(m.rowwise().sum());
        const Tensor column_sums = tensor_of(m.colwise().sum());
        for (const DType dtype : {DType::f32, DType::f64}) {
            INFO(dtype, " ", x.shape());
            const double tolerance = dtype == DType::f32 ? 1e-7 : 1e-12;
            on_each_instruction_set([&] {
                for (const Tensor& v : {x.to(dtype), strided(x.to(dtype))}) {
                    CHECK(close(sum(v), scalar(m.sum()), tolerance));
                    CHECK(close(sum(v, 1, keepdim), row_sums, tolerance));
                    CHECK(close(sum(v, 0, keepdim), column_sums, tolerance));
                }
            });
        }
    }
}

TEST_CASE("sums over several dimensions, of other types and of nothing") {
    const Tensor x = reshape(arange(12), {2, 3, 2});
    CHECK(equal(sum(x, {0, 2}), tensor({14, 22, 30})));
    CHECK(equal(mean(x.to(DType::f32), 1), tensor({2, 3, 8, 9}, {2, 2})));
    CHECK(sum(x > 2).item() == 9);
    CHECK(sum(full({2}, 200, DType::u8)).item() == 400);
    CHECK(sum(scalar(3.0), 0).item() == 3);
    CHECK(equal(sum(zeros({0, 2}), 0), zeros({2})));
    CHECK(std::isnan(mean(zeros({0})).item()));
    CHECK(fails_with([&] { sum(x, 3); }, {"sum:", "3", "[2, 3, 2]"}));
    CHECK(fails_with([&] { sum(x, {0, -3}); }, {"sum:", "twice"}));
    CHECK(fails_with([&] { mean(x); }, {"mean:", "i64"}));
}

TEST_CASE("a long f32 sum does not drift, along any dimension") {
    const Tensor tenths = full({1000000, 2}, 0.1);
    CHECK(close(sum(select(tenths, 1, 0)), scalar(100000.0), 1e-6));
    CHECK(close(sum(tenths, 0), full({2}, 100000), 1e-6));
}

TEST_CASE("sums have the same bits on any thread count") {
    const Tensor ramp = (arange(4096000, DType::f64) - 2047999.5) / 3;
    const Tensor narrow_ramp = ramp.to(DType::f32);
    check_reproducible([&] { return stack({sum(ramp), sum(narrow_ramp)}); });
    const Tensor table = reshape(slice(ramp, 0, 0, 301000), {1000, 301});
    check_reproducible([&] { return cat({sum(table, 0), sum(table, 1)}); });
}

TEST_CASE("the gradient of a sum starts as a broadcast view, and scales like any other") {
    const Tensor x = variable(ones({2, 3}));
    sum(x).backward();
    x.scale_grad(2);
    CHECK(equal(x.grad(), full({2, 3}, 2)));
}

TEST_CASE("products agree with Eigen in every form, at awkward sizes") {
    for (const auto& [m, k, n] : awkward_sizes) {
        const Tensor left = coarse_sample({m, k});
        const Tensor right = coarse_sample({k, n});
        const Tensor offset = coarse_sample({n});
        const Tensor expected = tensor_of(matrix_of(left) * matrix_of(right));
        for (const DType dtype : {DType::f32, DType::f64}) {
            INFO(dtype, " ", left.shape(), " by ", right.shape());
            const Tensor a = left.to(dtype);
            const Tensor b = right.to(dtype);
            const double tolerance = tolerance_for(dtype);
            on_each_instruction_set([&] {
                CHECK(close(matmul(a, b), expected, tolerance));
                CHECK(close(matmul(a, column_major(b)), expected, tolerance));
                CHECK(close(matmul(column_major(a), b), expected, tolerance));
                CHECK(close(matmul(column_major(a), column_major(b)), expected, tolerance));
                CHECK(close(matmul(strided(a), strided(b)), expected, tolerance));
                CHECK(close(linear(a, clone(transpose(b)), offset.to(dtype)), expected + offset, tolerance));
                CHECK(close(linear(a, transpose(b), offset.to(dtype)), expected + offset, tolerance));

                // The second share of a gradient is added to the first in place.
                const Tensor w = variable(zeros({m, n}, dtype));
                const Tensor g = grad({matmul(transpose(a), w), matmul(transpose(a), w)}, {w}, {.seeds = {b, b}})[0];
                CHECK(close(g, 2 * expected, tolerance));
            });
        }
    }
}

TEST_CASE("products have the same bits on any thread count") {
    for (const auto& [m, k, n] :
         {std::array{150, 530, 200}, {1, 700, 1500}, {7, 300, 1000}, {3000, 33, 10}, {100, 100, 100}, {23, 17, 27}}) {
        for (const DType dtype : {DType::f32, DType::f64}) {
            const Tensor a = randn({m, k}, dtype);
            const Tensor b = randn({k, n}, dtype);
            check_reproducible(
                [&] { return stack({matmul(a, b), matmul(a, column_major(b)), matmul(column_major(a), b)}); });
        }
    }
}

TEST_CASE("products of batches agree with sums of their terms, in value and gradient") {
    const std::pair<Shape, Shape> shapes[] = {{{9, 3, 3}, {9, 3, 3}},
                                              {{5, 7, 8}, {5, 8, 2}},
                                              {{3, 21, 1}, {3, 1, 19}},
                                              {{2, 70, 1}, {2, 1, 67}},
                                              {{3, 16, 16}, {3, 16, 16}},
                                              {{2, 13, 40}, {2, 40, 37}},
                                              {{4, 5, 20}, {20, 18}},
                                              {{18, 20}, {4, 20, 1}},
                                              {{18, 20}, {3, 2, 20, 5}},
                                              {{6, 7}, {3, 7, 30}},
                                              {{2, 3, 1, 20}, {2, 1, 20, 9}},
                                              {{2, 1, 5, 4}, {3, 4, 6}},
                                              {{0, 2, 3}, {3, 4}},
                                              {{2, 3}, {0, 3, 4}}};
    const auto passes = [](const Tensor& left, const Tensor& right, const auto& product) {
        const Tensors in{variable(left), variable(right)};
        const Tensor y = product(in[0], in[1]);
        const Tensors gradients = grad(sum(square(y)) + sum(product(in[0], in[1])), in);
        return joined({y, gradients[0], gradients[1]});
    };
    const auto by_terms = [](const Tensor& a, const Tensor& b) { return sum(unsqueeze(a, -1) * unsqueeze(b, -3), -2); };
    for (const auto& [left, right] : shapes) {
        INFO(left, " by ", right);
        const Tensor a = sample(left);
        const Tensor b = sample(right);
        const Tensor expected = passes(a, b, by_terms);
        on_each_instruction_set([&] {
            CHECK(close(passes(a, b, matmul), expected, 1e-13));
            CHECK(close(passes(strided(a), strided(b), matmul), expected, 1e-13));
            CHECK(close(passes(column_major(a.to(DType::f32)), b.to(DType::f32), matmul), expected, 1e-5));
        });
        check_reproducible([&] { return passes(a.to(DType::f32), b.to(DType::f32), matmul); });
    }
}

TEST_CASE("a product is one op to an observer, whatever the ranks and types") {
    struct Counter : Observer {
        void on_end(const OpEvent& op) override { calls += op.name == "linear" || op.name == "matmul" ? 1 : 0; }
        int calls = 0;
    };
    const Counter counter;
    for (const Shape& shape : {Shape{3}, {2, 3}, {2, 2, 3}}) {
        linear(ones(shape), ones({4, 3}), ones({4}));
        matmul(ones(shape), ones({3}));
        matmul(ones(shape), ones({3, 4}, DType::f64));
    }
    CHECK(counter.calls == 9);
}

TEST_CASE("products of batches, integers and values that are not finite") {
    const Tensor a = sample({2, 1, 3, 4});
    const Tensor b = sample({5, 4, 2});
    CHECK(close(matmul(a, b), sum(unsqueeze(a, -1) * unsqueeze(b, -3), -2)));
    CHECK(equal(matmul(tensor({1, 2, 3, 4}, {2, 2}), tensor({5, 6})), tensor({17, 39})));
    CHECK(equal(matmul(tensor({5, 6}), tensor({1, 2, 3, 4}, {1, 2, 2})), tensor({23, 34}, {1, 2})));
    CHECK(equal(outer(tensor({1, 2}), tensor({3, 4})), tensor({3, 4, 6, 8}, {2, 2})));
    CHECK(matmul(ones({2, 2}), ones({2}, DType::f64)).dtype() == DType::f64);

    Tensor poisoned = ones({3, 19});
    poisoned.set({1, 18}, INFINITY);
    for (const Tensor& weight : {ones({5, 19}), column_major(ones({5, 19}))}) {
        CHECK(equal(linear(poisoned, weight), broadcast_to(tensor({19.F, INFINITY, 19.F}, {3, 1}), {3, 5})));
    }
}

TEST_CASE("products name what is wrong") {
    CHECK(error_of([] { matmul(ones({2, 3}), ones({4, 5})); }) == "matmul: inner sizes differ: [2, 3] and [4, 5]");
    CHECK(fails_with([] { matmul(ones({2, 1, 1}), ones({3, 1, 1})); }, {"matmul:", "batch"}));
    CHECK(fails_with([] { matmul(scalar(1.0), ones({1})); }, {"matmul:", "[]"}));
    CHECK(fails_with([] { linear(ones({2, 3}), ones({3, 2})); }, {"linear:", "[2, 3]", "[3, 2]"}));
    CHECK(fails_with([] { linear(ones({3}), ones({2, 3}), ones({3})); }, {"linear:", "bias"}));
    CHECK(fails_with([] { dot(ones({2}), ones({1})); }, {"dot:", "[2]", "[1]"}));
    CHECK(fails_with([] { outer(ones({2, 2}), ones({2})); }, {"outer:", "[2, 2]"}));
}
