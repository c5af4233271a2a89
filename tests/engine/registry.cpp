#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using Names = std::vector<std::string>;

namespace {

ParameterRegistry sample_registry() {
    ParameterRegistry all;
    const Parameter shared(tensor({1.F, 2.F}));
    all.add("1.weight", shared);
    all.add("10.weight", Parameter(tensor({3.0})));
    all.add("10.count", Parameter::fixed(tensor({4.F})));
    all.add("10.mean", Parameter::buffer(tensor({5.F})));
    all.add("head.weight", shared);
    all.add("head.bias", Parameter());
    return all;
}

}  // namespace

TEST_CASE("a registry lists a tied slot once, and selects by whole names") {
    ParameterRegistry all = sample_registry();
    CHECK(all.names() == Names{"1.weight", "10.weight", "10.count", "10.mean"});
    CHECK(all.at("head.weight").is_tied_to(all.at("1.weight")));
    CHECK(all.under("1").names() == Names{"1.weight"});
    CHECK(all.under("head").size() == 1);
    CHECK(all.matching("*.weight").size() == 2);
    CHECK(fails_with([&] { (void)all.under("2"); }, {"2"}));
    CHECK(fails_with([&] { (void)all.matching("*.bias"); }, {"*.bias"}));
    CHECK(fails_with([&] { all.add("1.weight", Parameter(ones({1}))); }, {"1.weight"}));
}

TEST_CASE("freezing clears the cell, and unfreezing passes over buffers and fixed parameters") {
    const ParameterRegistry all = sample_registry();
    sum(all.at("1.weight")).backward();
    all.freeze();
    CHECK_FALSE(all.at("1.weight").has_grad());
    CHECK(all.statistics().trainable == 0);
    all.unfreeze();
    CHECK(all.trainable_names() == Names{"1.weight", "10.weight"});
    CHECK(all.statistics().trainable == 3);
    CHECK(all.statistics().bytes == 24);
}

TEST_CASE("values go to and from one flat vector") {
    const ParameterRegistry all = sample_registry();
    CHECK(equal(all.to_flat(), tensor({1.0, 2.0, 3.0, 4.0, 5.0})));
    all.from_flat(all.to_flat() * 2);
    CHECK(equal(all.at("head.weight"), tensor({2.F, 4.F})));
    CHECK(all.at("1.weight").dtype() == DType::f32);
    CHECK_THROWS_AS(all.from_flat(ones({4})), ShapeError);
    sum(all.at("10.weight")).backward();
    CHECK(all.flat_grad().to_vector<int>() == std::vector{0, 0, 1, 0, 0});
}

TEST_CASE("a registry selects in the order of adding, and takes all of another or none") {
    ParameterRegistry all;
    for (const char* name : {"a.z", "a-b", "a", "ab.c", "a.b"}) all.add(name, Parameter(ones({1})));
    CHECK(all.under("a").names() == Names{"a.z", "a", "a.b"});
    CHECK(all.under("").names() == all.names());
    CHECK(all.position(all.at("ab.c")) == 3);
    ParameterRegistry others;
    for (const char* name : {"new", "z"}) others.add(name, Parameter(ones({1})));
    CHECK(fails_with([&] { all.add("a", others); }, {"a.z"}));
    CHECK(all.size() == 5);
}

TEST_CASE("named tensors keep their order through erasing, setting and copying") {
    static_assert(std::ranges::bidirectional_range<NamedTensors>);
    NamedTensors named{{"p.c", scalar(1)}, {"q", scalar(2)}, {"p.a", scalar(3)}, {"p.d", scalar(4)}};
    CHECK(named.erase("q"));
    CHECK(named.erase("p.d"));
    CHECK_FALSE(named.erase("q"));
    named.set("p.b", scalar(5));
    named.set("p.c", scalar(6));
    const NamedTensors copy = std::exchange(named, {});
    CHECK(copy.under("p").names() == Names{"c", "a", "b"});
    CHECK(copy.begin()[2].second.item() == 5);
    CHECK(copy.at("p.c").item() == 6);
    CHECK(copy.end() - copy.begin() == 3);
}
