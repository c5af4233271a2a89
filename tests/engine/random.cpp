#include <thread>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

TEST_CASE("the generator gives Philox4x32-10's known answer for a zero key and counter") {
    CHECK(Generator().peek(0) == Generator::Block{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
}

TEST_CASE("a saved generator replays, on any thread count") {
    Generator generator(5, 2);
    rand({7}, generator);
    const NamedTensors saved = generator.state();
    check_reproducible([&] {
        generator.load_state(saved);
        return cat({randn({100'003}, generator), rand({100'003}, generator), randint(-5, 5, {1000}, generator)});
    });
}

TEST_CASE("draws have their ranges and moments") {
    const Tensor normals = randn({200'000});
    CHECK(std::abs(mean(normals).item()) < 0.01);
    CHECK(mean(pow(normals, 4)).item() == doctest::Approx(3).epsilon(0.03));
    const Tensor integers = randint(-2, 3, {1000});
    CHECK(amin(integers).item() == -2);
    CHECK(amax(integers).item() == 2);
    CHECK(equal(sort(randperm(100)).values, arange(100)));
}

TEST_CASE("each thread has a stream of its own until it is seeded") {
    Tensors draws;
    for (int i = 0; i < 2; ++i) std::thread([&] { draws.push_back(rand({4})); }).join();
    CHECK_FALSE(equal(draws[0], draws[1]));
}
