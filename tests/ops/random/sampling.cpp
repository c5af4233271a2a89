// Dropout and random draws. Each statistic is seeded, and allowed about five standard errors.
#include <cmath>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

constexpr std::int64_t draws = 40000;

Tensor frequencies(const Tensor& indices, std::int64_t classes) {
    return mean(one_hot(flatten(indices), classes).to(DType::f64), 0);
}

/// Which elements dropout keeps at p = 1/4, worked out one at a time.
Tensor plain_mask(std::int64_t count, const Generator& generator) {
    const Generator::Block key = generator.peek(0);
    const Generator bits(std::uint64_t{key[0]} << 32 | key[1], std::uint64_t{key[2]} << 32 | key[3]);
    std::vector<int> kept;
    for (std::uint64_t i = 0; std::cmp_less(i, count); ++i) {
        kept.push_back(bits.peek(i / 32 * 8 + i % 16 / 2)[i % 32 / 16 * 2 + i % 2] >= 1U << 30 ? 1 : 0);
    }
    return tensor(kept);
}

}  // namespace

TEST_CASE("the derivative of dropout uses the same mask") {
    const auto with_own_generator = [](In in) {
        Generator generator(3);
        return square(dropout(in[0], 0.4, true, generator));
    };
    check_ops({{"dropout", {sample({3, 5})}, [](In in) { return square(dropout(in[0], 0.4)); }},
               {"dropout with a generator", {sample({3, 5})}, with_own_generator, "a program holds no generator"}});
}

TEST_CASE("dropout's mask is the generator's own bits on each instruction set") {
    for (const std::int64_t count : {1, 7, 32, 127, 129, 1000}) {
        for (const DType dtype : {DType::f32, DType::f64}) {
            const Tensor x = sample({count}).to(dtype);
            const Tensor expected = x * plain_mask(count, Generator(count)) / 0.75;
            on_each_instruction_set([&] {
                Generator generator(count);
                CHECK(close(dropout(x, 0.25, true, generator), expected, 1e-6));
            });
        }
    }
    check_reproducible([] { return dropout(ones({100003}), 0.3); });
}

TEST_CASE("dropout keeps the mean, and draws anew each time") {
    manual_seed(1);
    const Tensor x = ones({draws});
    const Tensor first = dropout(x, 0.2);
    CHECK(std::abs(mean((first == 0).to(DType::f64)).item() - 0.2) < 0.01);
    CHECK(std::abs(mean(first * dropout(x, 0.2)).item() - 1) < 0.02);
    CHECK(equal(x, ones({draws})));
    CHECK(equal(dropout(x, 1), zeros_like(x)));

    const Generator before = default_generator();
    CHECK(dropout(x, 0.5, false).shares_storage_with(x));
    CHECK(dropout(x, 0).shares_storage_with(x));
    CHECK(default_generator() == before);
}

TEST_CASE("uniform, normal and Bernoulli draws have their moments") {
    Generator generator(2);
    const Tensor flat = uniform({draws}, -1, 3, generator);
    CHECK(amin(flat).item() >= -1);
    CHECK(std::abs(mean(flat).item() - 1) < 0.03);
    CHECK(std::abs(var(flat).item() - 4. / 3) < 0.03);
    CHECK(amax(uniform({1000}, 1e7, 1e7 + 2, generator)).item() < 1e7 + 2);

    const Tensor bell = normal({draws}, 5, 2, DType::f64, generator);
    CHECK(std::abs(mean(bell).item() - 5) < 0.05);
    CHECK(std::abs(stddev(bell).item() - 2) < 0.04);

    const Tensor rates = mean(bernoulli(broadcast_to(tensor({0.F, 0.3F, 1.F}), {draws, 3}), generator), 0);
    CHECK(close(rates, tensor({0., 0.3, 1.}), 0.012));
}

TEST_CASE("choices follow their weights") {
    Generator generator(3);
    const Tensor weights = tensor({0., 1., 0., 3., 4., 0.});
    const Tensor many = broadcast_to(weights, {draws, 6});
    CHECK(close(frequencies(multinomial(weights * 4e307, draws, true, generator), 6), weights / 8, 0.012));
    CHECK(close(frequencies(categorical(log(many) + 1000, generator), 6), weights / 8, 0.012));
    CHECK(categorical(weights, generator).dim() == 0);

    const Tensor distinct = multinomial(many, 3, false, generator);
    CHECK(equal(sort(distinct).values, broadcast_to(tensor({1, 3, 4}), {draws, 3})));
    CHECK(close(frequencies(select(distinct, 1, 0), 6), weights / 8, 0.012));
    const double lightest_second = 3. / 8 / 5 + 4. / 8 / 4;
    CHECK(std::abs(frequencies(select(distinct, 1, 1), 6).at({1}) - lightest_second) < 0.012);
}

TEST_CASE("sampling names what is wrong") {
    CHECK(fails_with([] { dropout(ones({2}), 1.5); }, {"dropout", "1.5"}));
    CHECK(fails_with([] { dropout(arange(2)); }, {"dropout", "i64"}));
    CHECK(fails_with([] { uniform({2}, 3, 1); }, {"uniform", "3 to 1"}));
    CHECK(fails_with([] { normal({2}, 0, -1); }, {"normal", "-1"}));
    CHECK(fails_with([] { bernoulli(tensor({0.5, 2.})); }, {"bernoulli", "2"}));
    CHECK(fails_with([] { multinomial(tensor({1., -1.}), 1); }, {"multinomial", "-1"}));
    CHECK(fails_with([] { multinomial(tensor({1., 0.}), 2); }, {"multinomial", "2 weights", "not 1"}));
    CHECK(fails_with([] { categorical(full({2}, -HUGE_VAL)); }, {"categorical", "-inf"}));
    CHECK(fails_with([] { categorical(zeros({2, 0})); }, {"categorical", "[2, 0]"}));
}
