#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

TEST_CASE("derivatives of sparse embeddings and of bags") {
    const Tensor table = sample({4, 2});
    const Tensor ids = tensor({3, 0, 1, 3, 2});
    const auto bags = [](const BagOptions& options) {
        return [options](In in) { return embedding_bag(in[0], in[1], tensor({0, 2, 2}), options); };
    };
    check_ops({
        {"embedding, sparse", {table, ids}, [](In in) { return embedding(in[0], in[1], std::nullopt, true); }},
        {"embedding_bag", {table, ids}, bags({})},
        {"embedding_bag, max", {table, ids}, bags({.mode = BagMode::max, .sparse = true})},
        {"embedding_bag, dense max", {table, ids}, bags({.mode = BagMode::max, .padding_idx = 1})},
        {"embedding_bag, weighted",
         {table, tensor({{1, 1}, {0, 2}}), sample({2, 2})},
         [](In in) { return embedding_bag(in[0], in[1], {}, {.mode = BagMode::sum, .per_sample_weights = in[2]}); }},
    });
}

TEST_CASE("equal maxima of a bag share its gradient, as those of amax do") {
    manual_seed(1);
    const Tensor ids = randint(1, 9, {6, 5}), seed = sample({6, 70}), values = round(2 * sample({8, 70}));
    const Tensor table = variable(cat({full({1, 70}, not_a_number, DType::f64), values}));
    const Tensor expected = grad(amax(embedding(table, ids), 1), table, {.seeds = {seed}});
    for (const bool create_graph : {false, true}) {
        const Tensor best = embedding_bag(table, pad(ids, {1, 1}), {}, {.mode = BagMode::max, .padding_idx = 0});
        CHECK(close(grad(best, table, {.seeds = {seed}, .create_graph = create_graph}), expected));
        const Tensor spoiled = embedding_bag(table, tensor({{0, 1}}), {}, {.mode = BagMode::max});
        CHECK(sum(isnan(grad(sum(spoiled), table, {.create_graph = create_graph}))).item() == 140);
    }
}

TEST_CASE("a bag combines its rows, without the padding") {
    const Tensor table = variable(tensor({{1.0, -1.0}, {2.0, -2.0}, {4.0, -4.0}}));
    const auto bags = [&](const BagOptions& options) {
        return embedding_bag(table, tensor({0, 2, 1, 1, 2}), tensor({0, 2, 2, 4}), options);
    };
    CHECK(equal(bags({}), tensor({{2.5, -2.5}, {0.0, 0.0}, {2.0, -2.0}, {4.0, -4.0}})));
    CHECK(equal(bags({.mode = BagMode::max}), tensor({{4, -1}, {0, 0}, {2, -2}, {4, -4}})));
    CHECK(equal(bags({.mode = BagMode::sum, .include_last_offset = true}), tensor({{5, -5}, {0, 0}, {4, -4}})));
    const Tensor padded = bags({.sparse = true, .padding_idx = -1});
    CHECK(equal(padded, tensor({{1, -1}, {0, 0}, {2, -2}, {0, 0}})));
    sum(padded).backward();
    CHECK(equal(table.cell().rows().ids, tensor({0, 1})));
    CHECK(equal(table.grad(), tensor({{1, 1}, {1, 1}, {0, 0}})));
    CHECK(equal(embedding_bag(table, zeros({2, 0}, DType::i64)), zeros({2, 2})));
    CHECK(embedding_bag(table, zeros({0, 3}, DType::i64)).shape() == Shape{0, 2});
    const Tensor no_bags = embedding_bag(table, tensor({0, 1}), zeros({0}, DType::i64), {.mode = BagMode::max});
    CHECK(equal(grad(sum(no_bags), table), zeros({3, 2})));

    CHECK(fails_with([] { embedding_bag(scalar(1.0), tensor({{0}}), {}, {.padding_idx = 0}); }, {"must be a matrix"}));
    CHECK(fails_with([&] { embedding_bag(table, tensor({0})); }, {"embedding_bag", "no offsets"}));
    CHECK(fails_with([&] { embedding_bag(table, tensor({0, 1}), tensor({1})); }, {"start at 0"}));
    CHECK(fails_with([&] { embedding_bag(table, tensor({0, 1}), tensor({0, 3})); }, {"2 indices"}));
    CHECK(fails_with([&] { bags({.per_sample_weights = ones({5})}); }, {"mode sum"}));
}
