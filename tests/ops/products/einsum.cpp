#include <algorithm>
#include <map>
#include <random>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

/// The definition: one term for each value of every label.
Tensor by_loops(const std::vector<std::string>& subscripts, const std::string& output, In operands) {
    std::map<char, std::int64_t> sizes;
    for (std::size_t k = 0; k < operands.size(); ++k) {
        std::int64_t dim = 0;
        for (const char label : subscripts[k]) sizes[label] = std::max(sizes[label], operands[k].size(dim++));
    }
    Shape shape;
    for (const char label : output) shape.push_back(sizes[label]);
    Tensor result = zeros(shape, DType::f64);
    for (std::int64_t count = 0;; ++count) {
        std::map<char, std::int64_t> values;
        std::int64_t rest = count;
        for (const auto& [label, size] : sizes) values[label] = std::exchange(rest, rest / size) % size;
        if (rest > 0) return result;
        const auto position = [&](const std::string& labels, const Tensor& x) {
            Position at;
            for (const char label : labels) at.push_back(values[label] % x.size(at.rank()));
            return at;
        };
        double term = 1;
        for (std::size_t k = 0; k < operands.size(); ++k) term *= operands[k].at(position(subscripts[k], operands[k]));
        result.set(position(output, result), result.at(position(output, result)) + term);
    }
}

OpRow einsum_row(const std::string& equation, const std::vector<Shape>& shapes) {
    Tensors inputs;
    for (const Shape& shape : shapes) inputs.push_back(sample(shape));
    return {equation, inputs, [equation](In in) { return einsum(equation, in); }};
}

}  // namespace

TEST_CASE("einsum: derivatives") {
    manual_seed(1);
    check_ops({einsum_row("ij,jk", {{2, 3}, {3, 2}}), einsum_row("bij,bkj->kbi", {{2, 2, 3}, {1, 2, 3}}),
               einsum_row("iji->j", {{2, 3, 2}}), einsum_row("i,j", {{2}, {3}}),
               einsum_row("...i,...i", {{2, 1, 3}, {2, 3}}), einsum_row(",i->", {{}, {3}}),
               einsum_row("bi,oij,bj->bo", {{2, 2}, {2, 2, 3}, {2, 3}})});
}

TEST_CASE("einsum: random equations agree with the definition") {
    manual_seed(2);
    std::mt19937 random(2);
    const std::string labels = "abcdZ";
    for (int trial = 0; trial < 300; ++trial) {
        std::vector<std::string> subscripts(1 + random() % 4);
        Tensors operands;
        std::string equation;
        for (std::string& term : subscripts) {
            const char broadcast = labels[random() % labels.size()];
            Shape shape;
            for (auto rank = random() % 5; rank > 0; --rank) {
                term += labels[random() % labels.size()];
                shape.push_back(term.back() == broadcast ? 1 : 2 + term.back() % 2);
            }
            equation += (operands.empty() ? "" : ",") + term;
            operands.push_back(sample(shape));
        }
        std::string output;
        for (const char label : labels) {
            if (equation.find(label) == std::string::npos || random() % 2 == 0) continue;
            output.insert(random() % (output.size() + 1), 1, label);
        }
        equation += "->" + output;
        CHECK_MESSAGE(close(einsum(equation, operands), by_loops(subscripts, output, operands)), equation);
    }
}

TEST_CASE("einsum: implicit outputs and ellipses") {
    manual_seed(3);
    const Tensor a = sample({2, 3, 3});
    const Tensor b = sample({4, 1, 3, 2});
    CHECK(equal(einsum("baC", {a}), permute(a, {2, 1, 0})));
    CHECK(equal(einsum("i...", {a}), permute(a, {1, 2, 0})));
    CHECK(close(einsum("...ii", {a}), sum(diagonal(a, 0, 1, 2), 1)));
    CHECK(close(einsum(" ...ij , ...jk -> ...ik ", {a, b}), matmul(a, b)));
    CHECK(close(einsum("i...->i", {a}), sum(a, {1, 2})));
    CHECK(close(einsum("ijk->k...", {a}), sum(a, {0, 1})));
    CHECK(equal(einsum("", {scalar(2.0)}), scalar(2.0)));
}

TEST_CASE("einsum: empty operands, integers and mixed types") {
    CHECK(equal(einsum("ij,jk", {ones({2, 0}), ones({0, 3})}), zeros({2, 3})));
    CHECK(equal(einsum("ij,jk", {ones({2, 1}), ones({0, 3})}), zeros({2, 3})));
    CHECK(einsum("bi,bj->bij", {ones({0, 2}), ones({1, 3})}).shape() == Shape{0, 2, 3});
    const Tensor counts = einsum("ij,j", {tensor({1, 2, 3, 4}, {2, 2}), tensor({10, 1})});
    CHECK(counts.dtype() == DType::i64);
    CHECK(equal(counts, tensor({12, 34})));
    CHECK(einsum("i,i", {tensor({1, 2}), tensor({0.5, 1.0})}).dtype() == DType::f64);
}

TEST_CASE("einsum: cheap pairs go first") {
    // From the left, this would make a matrix of 2^40 entries.
    const Tensor u = ones({1 << 20}, DType::f64);
    CHECK(einsum("i,j,i,j", {u, u, u, u}).item() == 0x1p40);
    const Tensors many(1000, ones({2}));
    std::string equation = "i";
    for (std::size_t i = 1; i < many.size(); ++i) equation += ",i";
    CHECK(einsum(equation, many).item() == 2);
}

TEST_CASE("einsum: errors") {
    const Tensor a = ones({2, 3});
    const auto run = [](const char* equation, In operands) { return [=] { einsum(equation, operands); }; };
    CHECK(fails_with(run("ij,jk", {a}), {"einsum", "\"ij,jk\"", "2 operands"}));
    CHECK(fails_with(run("", {}), {"there are 0"}));
    CHECK(fails_with(run("ijk", {a}), {"3 labels", "[2, 3]"}));
    CHECK(fails_with(run("i", {a}), {"1 labels", "[2, 3]"}));
    CHECK(fails_with(run("ii", {a}), {"repeats 'i'", "[2, 3]"}));
    CHECK(fails_with(run("ij,jk", {a, a}), {"'j' a size of 3", "operand 1", "[2, 3]"}));
    CHECK(fails_with(run("...,...", {a, ones({2})}), {"'...'", "[2]"}));
    CHECK(fails_with(run("ij->k", {a}), {"'k'", "no operand"}));
    CHECK(fails_with(run("ij->ii", {a}), {"repeats 'i' in the output"}));
    CHECK(fails_with(run("i1", {a}), {"index 1"}));
    CHECK(fails_with(run("...i...", {a}), {"index 4"}));
    CHECK(fails_with(run("ij->i->j", {a}), {"index 5"}));
    CHECK(fails_with(run("...,ab", {ones(Shape::filled(max_rank, 1)), a}), {"more than 64"}));
}

TEST_CASE("einsum: any text gives a result or an error of its own") {
    std::mt19937 random(4);
    const std::vector<std::string> pieces{"i", "j", "K", "...", ".", ",", "->", "-", " ", "\xff", std::string(1, '\0')};
    const Tensors operands{ones({2, 2}), ones({1}), ones({0, 2})};
    int accepted = 0;
    for (int trial = 0; trial < 5000; ++trial) {
        std::string equation;
        for (auto length = random() % 8; length > 0; --length) equation += pieces[random() % pieces.size()];
        const auto count = static_cast<std::ptrdiff_t>(1 + random() % operands.size());
        const std::string error = error_of([&] { einsum(equation, {operands.begin(), operands.begin() + count}); });
        CHECK_MESSAGE((error.empty() || error.starts_with("einsum: ")), error);
        accepted += error.empty() ? 1 : 0;
    }
    CHECK(accepted > 20);
}
