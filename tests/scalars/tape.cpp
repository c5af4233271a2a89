#include <optional>
#include <spool/scalars.hpp>
#include <thread>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using doctest::Approx;
using scalars::Real;
using scalars::Tape;

namespace {

using Numbers = std::vector<Real>;
using Point = std::vector<double>;

Point product_grad(const Point& at) {
    return scalars::value_and_grad([](const Numbers& x) { return x[0] * x[1]; }, at).grad;
}

}  // namespace

TEST_CASE("a tape is swept again, and grows between sweeps") {
    Tape tape;
    const Real x = tape.variable(2), y = tape.variable(3), product = x * y, total = product + x;
    tape.backward(total);
    CHECK(tape.grads() == Point{4, 2});
    tape.backward(product);
    CHECK(tape.grads() == Point{3, 2});

    const Real z = tape.variable(5);
    CHECK(tape.grad(z) == 0);
    tape.backward(total * z);
    CHECK(tape.grads() == Point{20, 10, 8});
    tape.backward(3 * y);
    CHECK(tape.grads() == Point{0, 3, 0});
    tape.backward(7);
    CHECK(tape.grads() == Point{0, 0, 0});
}

TEST_CASE("only an operation on two different numbers takes an entry") {
    Tape tape;
    const Real x = tape.variable(2), y = tape.variable(3);
    const Real alone = exp(2 * x + 1) * x * (Real(1) + Real(2)).value();
    CHECK(tape.size() == 0);
    tape.backward(alone + y);
    CHECK(tape.size() == 1);
    CHECK(tape.grad(x) == Approx(15 * std::exp(5.0)));
}

TEST_CASE("a constant operand takes no entry, and a constant zero ends a product's history") {
    Tape tape;
    const Real x = tape.variable(2), y = tape.variable(3);
    const Real alone = (Real(5) * x + Real(1)) / Real(2) - Real(0) * y * x + pow(Real(1), y * Real(0));
    CHECK(tape.size() == 0);
    CHECK((y * Real(0)).is_constant());
    tape.backward(alone);
    CHECK(tape.grads() == Point{2.5, 0});
}

TEST_CASE("only a variable has a gradient, and only after backward") {
    Tape tape;
    const Real x = tape.variable(2), y = tape.variable(3);
    CHECK(fails_with([&] { (void)tape.grad(x); }, {"before backward"}));
    CHECK(fails_with([&] { (void)tape.grads(); }, {"before backward"}));
    tape.backward(x * y);
    for (const Real& other : {x * y, x + 1, 2 * x - 2, Real(2)}) {
        CHECK(fails_with([&] { (void)tape.grad(other); }, {"not a variable"}));
    }
}

TEST_CASE("a stale number spoils what is computed from it, and nothing else") {
    Numbers stale;
    Real constant;
    for (int round = 0; round < 200; ++round) {
        Tape tape;
        const Real x = tape.variable(2), y = tape.variable(3);
        for (const Real& old : stale) {
            for (const Real& z : {old, old * old, old + old, (old * x + y) * x})
                CHECK_THROWS_AS(tape.backward(z), GraphError);
            CHECK_THROWS_AS((void)tape.grad(old), GraphError);
        }
        tape.backward(x * y + constant * x);
        CHECK(tape.grads() == Point{3 + constant.value(), 2});
        constant = Real(round) * Real(2) + Real(1);
        if (round % 70 == 0) stale.insert(stale.end(), {x, x * y});
    }
    CHECK(fails_with([&] { (void)(stale[0] + stale[1]); }, {"no open tape"}));
    CHECK(constant * constant + constant == 399 * 400);
}

TEST_CASE("a number or a tape of another thread is an error") {
    Tape tape;
    const Real x = tape.variable(2), y = tape.variable(3);
    Real foreign;
    std::thread([&] {
        CHECK(fails_with([&] { (void)(x * y); }, {"no open tape", "another thread"}));
        CHECK(fails_with([&] { tape.backward(x); }, {"another thread"}));
        CHECK(fails_with([&] { (void)tape.variable(1); }, {"another thread"}));
        Tape own;
        CHECK_THROWS_AS(own.backward(own.variable(1) * x), GraphError);
        foreign = x * y;
    }).join();
    CHECK_THROWS_AS(tape.backward(foreign), GraphError);
    tape.backward(x * y);
    CHECK(tape.grads() == Point{3, 2});
}

TEST_CASE("tapes nest, and keep their numbers apart") {
    const auto outer = [](const Numbers& x) {
        const Real before = x[0] * x[1];
        const Point inner = product_grad({x[0].value(), 10});
        Real escaped;
        const auto capture = [&](const Numbers& y) { return (escaped = x[0] * x[1]) * y[0]; };
        CHECK(fails_with([&] { scalars::value_and_grad(capture, {1.0}); }, {"another tape", "value()"}));
        return before * inner[0] + (x[0] > 0 ? x[1] : escaped);
    };
    CHECK(scalars::value_and_grad(outer, {2.0, 3.0}).grad == Point{30, 21});
    CHECK_THROWS_AS(scalars::value_and_grad(outer, {-2.0, 3.0}), GraphError);
}

TEST_CASE("tapes may end in any order") {
    std::optional<Tape> first(std::in_place);
    const Real a = first->variable(2), square = a * (a + a);
    Tape second;
    const Real x = second.variable(3), y = x * (x + x);
    CHECK(fails_with([&] { (void)first->variable(1); }, {"later tape"}));
    first->backward(square);
    CHECK(first->grad(a) == 8);
    first.reset();
    CHECK(product_grad({4, 5}) == Point{5, 4});
    second.backward(y * x);
    CHECK(second.grad(x) == 54);
}

TEST_CASE("a full tape throws, and leaves the thread ready") {
    const std::int64_t usual = scalars::tape_limit();
    scalars::set_tape_limit(100);
    const auto sum_of = [](int terms) {
        return [terms](const Numbers& x) {
            Real total = x[0];
            for (int i = 0; i < terms; ++i) total += x[1];
            return total;
        };
    };
    CHECK_THROWS_AS(scalars::value_and_grad(sum_of(101), {1.0, 1.0}), MemoryError);
    CHECK(fails_with([&] { scalars::value_and_grad(sum_of(1), Point(101)); }, {"100 variables", "set_tape_limit"}));
    CHECK(scalars::value_and_grad(sum_of(100), Point(100)).grad[1] == 100);
    CHECK(fails_with([] { scalars::set_tape_limit(0); }, {"from 1"}));
    scalars::set_tape_limit(usual);
    CHECK(scalars::value_and_grad(sum_of(300'000), {1.0, 1.0}).grad == Point{1, 300'000});
    scalars::release_tape_memory();
    CHECK(product_grad({4, 5}) == Point{5, 4});
}

TEST_CASE("record takes any number of partial derivatives") {
    const auto f = [](const Numbers& x) {
        const Real mixed = scalars::record(1, {{Real(4), not_a_number}, {x[0], 2}, {3 * x[1], 5}, {x[0], 1}});
        return mixed * scalars::record(2, {}) + scalars::record(10, {{x[1], 7}});
    };
    const auto [value, slopes] = scalars::value_and_grad(f, {0.0, 0.0});
    CHECK(value == 12);
    CHECK(slopes == Point{6, 37});
}
