// A gradient in rows gives what the dense one gives, at the cost of those rows.
#include <spool/spool.hpp>
#include <thread>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

Tensor looked_up(const Tensor& table, const Tensor& ids, bool sparse = true) {
    return sum(sin(embedding(table, ids, std::nullopt, sparse) + 1));
}

bool holds_rows(const Tensor& table) { return table.cell().rows().ids.defined(); }

/// The same table twice. One gets its gradients in rows.
struct TwinTables {
    explicit TwinTables(const Shape& shape = {40, 3}) : sparse(sample(shape)), dense(sparse.value()) {}

    void backward(std::int64_t count = 6) const {
        const Tensor ids = randint(0, sparse.size(0), {count});
        looked_up(sparse, ids).backward();
        looked_up(dense, ids, false).backward();
    }

    Parameter sparse, dense;
};

template <class Optimizer, class Options>
void check_same_steps(const Options& options, const Shape& shape = {40, 3}) {
    const TwinTables tables(shape);
    Optimizer of_rows({tables.sparse}, options), of_all({tables.dense}, options);
    for (int step = 0; step < 3; ++step) {
        tables.backward();
        for (Optimizer* optimizer : {&of_rows, &of_all}) {
            optimizer->step();
            optimizer->zero_grad();
        }
    }
    CHECK(close(tables.sparse, tables.dense, 1e-14));
}

struct ShiftingClipper : optim::Clipper {
    ShiftingClipper() : Clipper("ShiftingClipper") {}
    void adjust(std::span<optim::ClipItem> items, double /*global_norm*/) override {
        for (optim::ClipItem& item : items) item.replacement = item.grad + item.parameter;
    }
};

}  // namespace

TEST_CASE("a cell holds the rows that were used, and repeated ids add up") {
    const Tensor table = variable(zeros({5, 2}));
    const auto use = [&](const Tensor& ids) { return sum(embedding(table, ids, 1, true)); };
    (use(tensor({{3, 1}, {3, 0}})) + 2 * use(tensor({0}))).backward();
    use(tensor({3})).backward();
    const Tensor expected = tensor({{3, 3}, {0, 0}, {0, 0}, {3, 3}, {0, 0}});
    CHECK(equal(table.grad(), expected));
    CHECK(equal(sort(table.cell().rows().ids).values, tensor({0, 3})));
    table.scale_grad(2);
    CHECK(equal(table.cell().rows().values, full({2, 2}, 6)));

    SUBCASE("a dense gradient makes it dense") {
        (sum(table) + use(tensor({4}))).backward();
        CHECK_FALSE(holds_rows(table));
        CHECK(equal(table.grad(), index_add(2 * expected + 1, 0, tensor({4}), 1)));
    }
    SUBCASE("grad() and a pass that throws leave it alone") {
        CHECK(grad(use(tensor({2})), table).at({2, 0}) == 1);
        const Tensor other = variable(ones({}));
        register_hook(other, [](const Tensor& /*g*/) { throw Error("stop"); });
        CHECK_THROWS((other * use(tensor({2}))).backward());
        CHECK(equal(table.cell().take(), 2 * expected));
        CHECK_FALSE(table.has_grad());
    }
    SUBCASE("rows can be set, and are checked") {
        table.cell().set_rows({tensor({4, 4}), ones({2, 2}, DType::f64)});
        CHECK(fails_with([&] { table.cell().set_rows({tensor({5}), ones({1, 2})}); }, {"set_rows", "row 5"}));
        CHECK(fails_with([&] { table.cell().set_rows({tensor({0}), ones({1, 3})}); }, {"[1, 3]", "[5, 2]"}));
        CHECK(equal(table.grad(), index_add(zeros({5, 2}), 0, tensor({4}), 2)));
    }
    SUBCASE("padding alone gives no rows") {
        const Parameter weight(ones({2, 2}));
        sum(embedding(weight, tensor({1}), 1, true)).backward();
        CHECK(optim::gradient_statistics({weight}).count == 4);
        CHECK(optim::ClipByNorm(1).clip({weight}).finite);
        optim::SparseAdam({weight}).step();
        CHECK(equal(weight, ones({2, 2})));
    }
}

TEST_CASE("rows pass through recompute, hooks, observers and threads") {
    const Tensor table = variable(sample({6, 2}));
    const Tensor ids = tensor({4, 1, 4});
    const auto block = [&](const Tensor& scale) { return scale * looked_up(table, ids); };
    const Tensor one = scalar(1.0);
    const Tensor expected = grad(looked_up(table, ids, false), table);
    double factor = 1;
    bool stays_rows = true;
    SUBCASE("a hook that only looks") {
        register_hook(table, [&](const Tensor& g) { CHECK(close(g, expected)); });
        recompute([&](const Tensor& scale) { return recompute(block, scale); }, one).backward();
    }
    SUBCASE("a hook that replaces") {
        register_hook(table, [](const Tensor& g) { return 3 * g; });
        recompute(block, one).backward();
        factor = 3;
        stays_rows = false;
    }
    SUBCASE("an observer") {
        const Observer observer;
        block(one).backward({.inputs = {table}});
    }
    SUBCASE("a table that is no leaf") {
        looked_up(table * 1, ids).backward();
        stays_rows = false;
    }
    SUBCASE("threads") {
        const auto passes = [&] {
            for (int i = 0; i < 50; ++i) block(one).backward();
        };
        const std::jthread first(passes), second(passes);
        factor = 100;
    }
    CHECK(holds_rows(table) == stays_rows);
    CHECK(close(table.grad(), factor * expected));
}

TEST_CASE("optimizers take the dense step from rows") {
    using namespace optim;
    check_same_steps<SGD>(SGDOptions{.lr = 0.1, .maximize = true});
    check_same_steps<SGD>(SGDOptions{.lr = 0.1}, {9, 701});
    check_same_steps<SGD>(SGDOptions{.lr = 0.1, .momentum = 0.9});
    check_same_steps<SGD>(SGDOptions{.lr = 0.1, .weight_decay = 0.1});
    check_same_steps<Adagrad>(AdagradOptions{.lr_decay = 0.1}, {9, 701});
    check_same_steps<Adagrad>(AdagradOptions{.initial_accumulator_value = 0.5});
    check_same_steps<AdamW>(AdamWOptions{});
    check_same_steps<RMSprop>(RMSpropOptions{});
}

TEST_CASE("SparseAdam moves only the rows that were used, and is Adam for a dense gradient") {
    const TwinTables tables;
    const Parameter plain(tables.dense.value());
    optim::SparseAdam optimizer({tables.sparse, tables.dense}, {.lr = 0.1, .eps = 0.01});
    optim::Adam adam({plain}, {.lr = 0.1, .eps = 0.01});
    Tensor expected = tables.sparse.value().detach(), first = zeros_like(expected), second = first;
    for (int step = 1; step <= 5; ++step) {
        tables.backward();
        const Tensor g = tables.sparse.grad();
        first = where(g != 0, 0.9 * first + 0.1 * g, first);
        second = where(g != 0, 0.999 * second + 0.001 * g * g, second);
        const double rate = 0.1 * std::sqrt(1 - std::pow(0.999, step)) / (1 - std::pow(0.9, step));
        expected -= where(g != 0, rate * first / (sqrt(second) + 0.01), 0);
        plain.set_grad(tables.dense.grad());
        adam.step();
        optimizer.step();
        optimizer.zero_grad();
    }
    CHECK(close(tables.sparse, expected, 1e-13));
    CHECK(equal(tables.dense, plain));

    check_reproducible([] {
        manual_seed(1);
        const Parameter table(randn({5000, 50}));
        optim::SparseAdam({table}).step([&] { return looked_up(table, randint(0, 5000, {5000})); });
        return table.value().detach();
    });
}

TEST_CASE("clippers and statistics give for rows what they give for the dense gradient") {
    const auto check = [](auto clipper, bool keeps_rows = true) {
        const TwinTables tables({400, 3});
        tables.backward();
        auto twin = clipper;
        const optim::ClipStats stats = clipper.clip({tables.sparse});
        CHECK(stats.clipped_norm == doctest::Approx(twin.clip({tables.dense}).clipped_norm));
        CHECK(holds_rows(tables.sparse) == keeps_rows);
        CHECK(close(tables.sparse.grad(), tables.dense.grad()));
        return stats.was_clipped;
    };
    CHECK(check(optim::ClipByValue(0.1)));
    CHECK(check(optim::ClipByValue(0.1, 0.2), false));
    CHECK(check(optim::ClipByNorm(0.1)));
    CHECK(check(optim::ClipByGlobalNorm(0.1)));
    CHECK(check(optim::AdaptiveClipByNorm(0.1, 0.5)));
    CHECK(check(optim::ClipRelative(0.01)));
    CHECK_FALSE(check(optim::ClipRelative(0.4)));
    CHECK(check(ShiftingClipper(), false));

    const Parameter table(zeros({4, 2}));
    sum(embedding(table, tensor({1, 1}), std::nullopt, true)).backward();
    const auto [count, mean, deviation, least, greatest, norm] = optim::gradient_statistics({table});
    CHECK(count == 8);
    CHECK(
        close(tensor({mean, deviation, least, greatest, norm}), tensor({0.5, std::sqrt(0.75), 0., 2., std::sqrt(8)})));
}

TEST_CASE("the accumulator keeps rows, also in its state") {
    const TwinTables tables;
    const ParameterRegistry both{tables.sparse, tables.dense};
    optim::GradientAccumulator accumulator(both), resumed(both);
    for (const double weight : {1, 2, 5}) {
        tables.backward();
        accumulator.add(weight);
    }
    CHECK(accumulator.state().at("sum.0").size(0) <= 18);
    resumed.load_state(accumulator.state());
    bool stays_rows = true;
    SUBCASE("with rows alone") {}
    SUBCASE("until a dense gradient comes") {
        (sum(tables.sparse) + sum(tables.dense)).backward();
        resumed.add();
        stays_rows = false;
    }
    tables.backward();
    resumed.add(3);
    CHECK(close(resumed.gradients().at("0"), resumed.gradients().at("1")));
    resumed.flush();
    CHECK(holds_rows(tables.sparse) == stays_rows);
    CHECK(close(tables.sparse.grad(), tables.dense.grad()));

    NamedTensors stray = accumulator.state();
    stray.set("ids.0", stray.at("ids.0") + 40);
    CHECK(fails_with([&] { resumed.load_state(stray); }, {"GradientAccumulator", "no row"}));
}

TEST_CASE("no part of a step on rows allocates a table, and many passes cost in proportion") {
    const Parameter table(zeros({200'000, 4}));
    optim::SparseAdam adam({table});
    optim::SGD sgd({table});
    optim::Adagrad adagrad({table});
    optim::GradientAccumulator accumulator({table});
    const auto bytes_for = [&](int passes) {
        const std::int64_t before = memory_stats().allocated_bytes;
        for (int i = 0; i < 2 * passes; ++i) {
            looked_up(table, randint(0, 200'000, {8})).backward();
            if (i >= passes) accumulator.add();
        }
        accumulator.load_state(accumulator.state());
        accumulator.flush();
        optim::gradient_statistics({table});
        optim::ClipByValue(0.1).clip({table});
        optim::ClipRelative(0.1).clip({table});
        for (optim::Optimizer* optimizer : std::vector<optim::Optimizer*>{&adam, &sgd, &adagrad}) optimizer->step();
        table.zero_grad();
        return memory_stats().allocated_bytes - before;
    };
    bytes_for(1);
    CHECK(bytes_for(1) < 100'000);
    CHECK(bytes_for(500) < 15 * bytes_for(50));
}
