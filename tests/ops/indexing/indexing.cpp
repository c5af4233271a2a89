// Indexing, gathering and scattering.
#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

/// Bytes allocated, forward and backward, to use each row of a matrix in turn.
std::int64_t bytes_for_rows(std::int64_t rows, const std::function<Tensor(const Tensor&, std::int64_t)>& read,
                            bool create_graph) {
    const Tensor x = variable(strided(ones({rows, 4})));
    const std::int64_t before = memory_stats().allocated_bytes;
    Tensor total = scalar(0.F);
    for (std::int64_t row = 0; row < rows; ++row) total += sum(square(read(x, row)));
    const Tensor slope = grad(total, x, {.create_graph = create_graph});
    const std::int64_t bytes = memory_stats().allocated_bytes - before;
    CHECK(equal(slope, full({rows, 4}, 2)));
    return bytes;
}

}  // namespace

TEST_CASE("derivatives of indexing") {
    const std::string rounds_follow_indices = "a product takes a round for each repeat of an index";

    const Tensor list = tensor({2, 0, -1});
    const Tensor grid = tensor({2, 0, 2, 1, 1, 1}, {2, 3});
    const Tensor x = sample({3, 4});
    const Tensors rows{x, list, sample({3, 4})};
    const Tensors elements{x, grid, sample({3, 3})};
    check_ops({
        {"set_index",
         {x, list, sample({4})},
         [](In in) {
             Tensor y = in[0];
             set_index(y, 0, narrow(in[1], 0, 0, 2), in[2]);
             return y;
         }},
        {"index_select", {x, list}, [](In in) { return index_select(in[0], 1, in[1]); }},
        {"index_add", rows, [](In in) { return index_add(in[0], 0, in[1], in[2], -0.5); }},
        {"index_copy", rows, [](In in) { return index_copy(in[0], 0, in[1], in[2]); }},
        {"index_copy of one row", {x, list, sample({4})}, [](In in) { return index_copy(in[0], 0, in[1], in[2]); }},
        {"embedding", {x, grid}, [](In in) { return embedding(in[0], in[1]); }},
        {"gather", {x, grid}, [](In in) { return gather(in[0], 0, in[1]); }},
        {"scatter", elements, [](In in) { return scatter(in[0], 1, in[1], in[2]); }},
        {"scatter of a scalar", {x, grid, sample({})}, [](In in) { return scatter(in[0], 1, in[1], in[2]); }},
        {"scatter_add", elements, [](In in) { return scatter_add(in[0], 1, in[1], in[2]); }},
        {"masked_select", {sample({4}), x > 0}, [](In in) { return masked_select(in[0], in[1]); }},
        {"a product at zeros",
         {x, grid, tensor({0., 2., 3., 0., 0., 2.}, {2, 3})},
         [](In in) { return scatter_reduce(in[0], 1, in[1], in[2], {.reduce = ScatterReduction::prod}); },
         rounds_follow_indices},
    });
    for (const auto reduce : {ScatterReduction::sum, ScatterReduction::prod, ScatterReduction::mean,
                              ScatterReduction::amax, ScatterReduction::amin}) {
        for (const bool include_self : {true, false}) {
            CAPTURE(reduce);
            CAPTURE(include_self);
            check_ops({{"scatter_reduce", elements,
                        [=](In in) { return scatter_reduce(in[0], 1, in[1], in[2], {reduce, include_self}); },
                        reduce == ScatterReduction::prod ? rounds_follow_indices : ""}});
        }
    }
}

TEST_CASE("indexing reads the listed entries of any type") {
    for (const DType dtype : {DType::u8, DType::i64, DType::f32, DType::f64}) {
        const Tensor x = counting({2, 3}).to(dtype);
        CHECK(equal(index_select(x, 0, tensor({1, 1})), tensor({3, 4, 5, 3, 4, 5}, {2, 3})));
        CHECK(equal(index_select(x, -1, tensor({-1, 0})), tensor({2, 0, 5, 3}, {2, 2})));
        CHECK(equal(gather(x, 1, tensor({2, 0}, {2, 1})), tensor({2, 3}, {2, 1})));
        CHECK(equal(embedding(x, scalar(1)), tensor({3, 4, 5})));
        CHECK(equal(masked_select(x, tensor({true, false, true})), tensor({0, 2, 3, 5})));
        CHECK(equal(nonzero(x > 3), tensor({1, 1, 1, 2}, {2, 2})));
    }
    CHECK(equal(index_select(tensor({true, false}), 0, tensor<std::uint8_t>({1, 0})), tensor({false, true})));
    CHECK(equal(one_hot(tensor({2, 0})), tensor({0, 0, 1, 1, 0, 0}, {2, 3})));
    CHECK(index_select(zeros({0, 3}), 0, zeros({0}, DType::i64)).shape() == Shape{0, 3});
    CHECK(nonzero(scalar(2)).shape() == Shape{1, 0});
}

TEST_CASE("an index that is broadcast scatters as its copy does") {
    manual_seed(4);
    const Tensor x = variable(randn({2, 3, 4}, DType::f64));
    const Tensor source = variable(randn({2, 5, 4}, DType::f64));
    const Tensor index = broadcast_to(tensor({2, 0, -1, 2, 0}, {5, 1}), source.shape());
    const auto check = [&](const auto& scattered) {
        const Tensor found = scattered(index), expected = scattered(contiguous(index));
        CHECK(close(found, expected));
        const Tensors slopes = grad(sum(square(found)), {x, source}), wanted = grad(sum(square(expected)), {x, source});
        CHECK(close(slopes[0], wanted[0]));
        CHECK(close(slopes[1], wanted[1]));
    };
    check([&](const Tensor& at) { return scatter(x, 1, at, source); });
    check([&](const Tensor& at) { return scatter_add(x, 1, at, source); });
    for (const ScatterReduction reduce : {ScatterReduction::prod, ScatterReduction::mean, ScatterReduction::amax})
        check([&](const Tensor& at) { return scatter_reduce(x, 1, at, source, {reduce, false}); });
}

TEST_CASE("scattering combines what meets in one place") {
    const Tensor x = tensor({2., 3., 4.});
    const Tensor index = tensor({0, 0, 2});
    const Tensor source = tensor({7., 6., 1.});
    const auto reduced = [&](ScatterReduction reduce, bool include_self) {
        return scatter_reduce(x, 0, index, source, {reduce, include_self});
    };
    CHECK(equal(scatter(x, 0, index, source), tensor({6., 3., 1.})));
    CHECK(equal(scatter_add(x, 0, index, 1), tensor({4., 3., 5.})));
    CHECK(equal(index_add(x, 0, index, source, 2), tensor({28., 3., 6.})));
    CHECK(equal(reduced(ScatterReduction::sum, false), tensor({13., 3., 1.})));
    CHECK(equal(reduced(ScatterReduction::prod, true), tensor({84., 3., 4.})));
    CHECK(equal(reduced(ScatterReduction::mean, true), tensor({5., 3., 2.5})));
    CHECK(equal(reduced(ScatterReduction::amax, true), tensor({7., 3., 4.})));
    CHECK(equal(reduced(ScatterReduction::amin, false), tensor({6., 3., 1.})));
    CHECK(equal(x, tensor({2., 3., 4.})));
}

TEST_CASE("the padding row of an embedding is read but not trained") {
    const Tensor table = variable(ones({3, 2}));
    const Tensor rows = embedding(table, tensor({2, 0, 0, 2}), -1);
    CHECK(equal(rows, ones({4, 2})));
    CHECK(equal(grad(sum(rows), table), tensor({2, 2, 0, 0, 0, 0}, {3, 2})));
}

TEST_CASE("set_index writes in place, and leaves copies and leaves as they should be") {
    Tensor x = zeros({1000, 100});
    const std::int64_t before = memory_stats().allocated_bytes;
    set_index(x, 0, tensor({1, -1}), 5);
    CHECK(memory_stats().allocated_bytes - before < x.nbytes() / 10);

    const Tensor copy = x;
    set_index(x, 1, tensor({0}), 7);
    CHECK(sum(copy).item() == 1000);
    CHECK(fails_with([&] { set_index(x, 0, tensor({0, 1000}), 9); }, {"index 1000"}));
    CHECK(x.at({0, 0}) == 7);

    Tensor leaf = variable(zeros({2}));
    {
        const NoGrad no_grad;
        set_index(leaf, 0, tensor({1}), 3);
    }
    sum(square(leaf)).backward();
    CHECK(equal(leaf.grad(), tensor({0.F, 6.F})));
}

TEST_CASE("reading each row in turn costs linear memory") {
    const std::function<Tensor(const Tensor&, std::int64_t)> readers[] = {
        [](const Tensor& x, std::int64_t row) { return index_select(x, 0, scalar(row)); },
        [](const Tensor& x, std::int64_t row) { return embedding(x, scalar(row)); },
        [](const Tensor& x, std::int64_t row) { return gather(x, 0, full({1, 4}, row, DType::i64)); },
    };
    for (const auto& read : readers) {
        for (const bool create_graph : {false, true}) {
            CHECK(bytes_for_rows(2000, read, create_graph) < 11 * bytes_for_rows(200, read, create_graph));
        }
    }
}

TEST_CASE("indexing gives the same bits on any thread count") {
    const Tensor x = variable(sample({9, 50, 70}).to(DType::f32));
    check_reproducible([&] {
        const Tensor picked = index_select(x, 1, randint(0, 50, {130}));
        const Tensor gathered = gather(picked, 2, randint(0, 70, picked.shape()));
        return joined({gathered, grad(sum(square(gathered)), x)});
    });
}

TEST_CASE("indexing names what is wrong") {
    const Tensor x = zeros({2, 3});
    const Tensor index = zeros({2, 2}, DType::i64);
    CHECK(fails_with([&] { index_select(x, 1, tensor({3})); }, {"index_select", "index 3", "[2, 3]"}));
    CHECK(fails_with([&] { index_select(x, 1, tensor({INT64_MIN})); }, {"index_select", "out of range"}));
    CHECK(fails_with([&] { index_select(x, 1, tensor({0.5})); }, {"index_select", "f64"}));
    CHECK(fails_with([&] { index_select(x, 1, index); }, {"index_select", "vector", "[2, 2]"}));
    CHECK(fails_with([&] { index_add(x, 0, tensor({0}), x); }, {"index_add", "[2, 3]", "[1, 3]"}));
    CHECK(fails_with([&] { embedding(x, tensor({-1})); }, {"embedding", "index -1", "2 rows"}));
    CHECK(fails_with([&] { embedding(x, index, 2); }, {"embedding", "index 2"}));
    CHECK(fails_with([&] { one_hot(tensor({3}), 3); }, {"one_hot", "index 3"}));
    CHECK(fails_with([&] { one_hot(tensor({INT64_MAX})); }, {"one_hot", "out of range"}));
    CHECK(fails_with([&] { gather(x, 0, tensor({0})); }, {"gather", "rank", "[2, 3]"}));
    CHECK(fails_with([&] { gather(x, 0, zeros({1, 4}, DType::i64)); }, {"gather", "[1, 4]", "[2, 3]"}));
    CHECK(fails_with([&] { scatter(x, 0, index, zeros({2, 1})); }, {"scatter", "[2, 1]", "[2, 2]"}));
    CHECK(fails_with([&] { masked_select(x, x); }, {"masked_select", "boolean"}));
}
