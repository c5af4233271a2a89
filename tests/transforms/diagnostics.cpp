#include <nlohmann/json.hpp>
#include <sstream>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

Tensor named(const std::string& name, const Tensor& x) {
    return record({.name = name}, x.detach(), wrt(x, [](const Tensor& g) { return g; }));
}

}  // namespace

TEST_CASE("anomaly detection names the op that made the value, not one that passed it on") {
    const Tensor x = variable(tensor({0.F, 1.F}));
    const DetectAnomaly detect;
    CHECK(fails_with([&] { exp(log(x)); }, {"log made an infinity", "[2]"}));
    CHECK(fails_with([&] { sum(sqrt(x) * 0).backward(); }, {"sqrt backward made NaN"}));
    CHECK(fails_with([&] { sum(recompute([](const Tensor& in) { return sqrt(in); }, x)).backward(); }, {"sqrt"}));
    CHECK(fails_with([&] { sum(x * tensor({NAN})).backward(); }, {"mul was given NaN"}));
    CHECK_FALSE(x.has_grad());
}

TEST_CASE("a mask of -inf is no anomaly") {
    const Tensor x = variable(randn({2, 3, 3}));
    const DetectAnomaly detect;
    const Tensor weights = softmax(masked_fill(pad(x, {1, 0}, {.value = -INFINITY}), eye(3, 4) > 0, -INFINITY), -1);
    CHECK_NOTHROW((sum(square(weights)) + sum(scaled_dot_product_attention(x, x, x, {.is_causal = true}))).backward());
}

TEST_CASE("the profiler counts calls and bytes, and writes names as JSON text") {
    const std::string odd = "a \"b\"\\\n";
    const Tensor x = variable(ones({10}));
    const Profiler profiler;
    sum(named(odd, exp(exp(x)))).backward();

    std::map<std::pair<std::string, bool>, ProfileRow> rows;
    std::size_t calls = 0;
    for (const ProfileRow& row : profiler.rows()) {
        rows[{row.name, row.backward}] = row;
        calls += row.calls;
        CHECK(row.self_seconds <= row.seconds);
    }
    CHECK(rows[{"exp", false}].calls == 2);
    CHECK(rows[{"exp", false}].bytes == 80);
    CHECK(rows[{"exp", true}].calls == 2);
    CHECK((std::ostringstream() << profiler).str().find("exp backward") != std::string::npos);

    std::stringstream trace;
    profiler.write_chrome_trace(trace);
    const auto events = nlohmann::json::parse(trace).at("traceEvents");
    CHECK(events.size() == calls);
    CHECK(events[2].at("name") == odd);
}

TEST_CASE("DOT has each node once, with its name as text and its shape") {
    const Parameter w(ones({2}));
    ParameterRegistry names;
    names.add("w&", w);
    const std::string dot = to_dot(named("\"x\\", w * w), names);
    CHECK(dot.find(R"(n0 [label="\"x\\\n[2]"])") != std::string::npos);
    CHECK(dot.find(R"(n2 [label="w&amp;\n[2]")") != std::string::npos);
    CHECK(dot.find("n2 -> n1;\n  n2 -> n1;") != std::string::npos);
    CHECK(dot.find("n3") == std::string::npos);
    CHECK_THROWS_AS(to_dot(ones({1})), GraphError);
}
