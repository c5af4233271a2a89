// Arithmetic, piecewise functions and comparisons: derivatives, promotion, and the loop under them.
#include <Eigen/Core>
#include <cmath>
#include <limits>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

using Binary = Tensor (*)(Operand, Operand);
using enum DType;

OpRow unary(const std::string& name, Tensor (*op)(Tensor), double low = -2, double high = 2) {
    return {name, {sample({2, 3}, low, high)}, [op](In in) { return op(in[0]); }};
}

/// With broadcasting on both sides, a number on either, and the same tensor twice.
OpRow binary(const std::string& name, Binary op, double low = -2) {
    return {name, {sample({2, 1}, low, 2), sample({3}, low, 2)}, [op](In in) {
                return joined({op(in[0], in[1]), op(in[0], 0.7), op(0.7, in[1]), op(in[1], in[1] * 0.8)});
            }};
}

Tensor slope_of(const UnaryFunction& function, const Tensor& at) { return vjp(function, at, ones_like(at)); }

Eigen::ArrayXd array_of(const Tensor& x) {
    return Eigen::Map<const Eigen::ArrayXd>(x.to_vector<double>().data(), x.numel());
}

Tensor from_array(const Eigen::ArrayXd& values) { return tensor(std::span(values.data(), values.size())); }

}  // namespace

TEST_CASE("derivatives of elementwise ops") {
    const Tensor mask = tensor({true, false, true});
    const Tensor x = sample({2, 3});
    check_ops({
        binary("add", add),
        binary("sub", sub),
        binary("mul", mul),
        binary("div", spool::div, 0.5),
        binary("pow", spool::pow, 0.5),
        binary("remainder", spool::remainder, 0.5),
        binary("atan2", spool::atan2),
        binary("hypot", spool::hypot),
        binary("logaddexp", logaddexp),
        binary("maximum", maximum),
        binary("minimum", minimum),
        unary("neg", neg),
        unary("square", square),
        unary("sqrt", spool::sqrt, 0.5),
        unary("rsqrt", rsqrt, 0.5),
        unary("reciprocal", reciprocal, 0.5),
        unary("exp", spool::exp),
        unary("expm1", spool::expm1),
        unary("log", spool::log, 0.5),
        unary("log1p", spool::log1p, -0.5),
        unary("log2", spool::log2, 0.5),
        unary("log10", spool::log10, 0.5),
        unary("sigmoid", sigmoid),
        unary("sin", spool::sin),
        unary("cos", spool::cos),
        unary("tan", spool::tan, -1, 1),
        unary("asin", spool::asin, -0.9, 0.9),
        unary("acos", spool::acos, -0.9, 0.9),
        unary("atan", spool::atan),
        unary("sinh", spool::sinh),
        unary("cosh", spool::cosh),
        unary("tanh", spool::tanh),
        unary("asinh", spool::asinh),
        unary("acosh", spool::acosh, 1.2, 3),
        unary("atanh", spool::atanh, -0.9, 0.9),
        unary("abs", spool::abs),
        unary("sign", sign),
        unary("floor", spool::floor),
        unary("ceil", spool::ceil),
        unary("trunc", spool::trunc),
        unary("round", spool::round),
        unary("relu", relu),
        {"pow by whole numbers",
         {x},
         [](In in) { return joined({pow(in[0], 0), pow(in[0], 1), pow(in[0], 2), pow(in[0], 3), pow(in[0], 4)}); }},
        {"pow by other numbers",
         {sample({3}, 0.5)},
         [](In in) { return joined({pow(in[0], 0.5), pow(in[0], -0.5), pow(in[0], -1), pow(in[0], -2)}); }},
        {"one tensor twice", {x}, [](In in) { return in[0] * in[0] + (in[0] + in[0]) - in[0] / exp(in[0]); }},
        {"clamp by numbers", {x}, [](In in) { return clamp(in[0], -1, 1) + clamp(in[0], std::nullopt, 0.5); }},
        {"clamp by tensors", {x, sample({3}), sample({2, 1})}, [](In in) { return clamp(in[0], in[1], in[2]); }},
        {"where", {mask, x, sample({2, 1})}, [](In in) { return where(in[0], in[1], in[2]); }},
        {"masked_fill", {x, mask, sample({})}, [](In in) { return masked_fill(in[0], in[1], in[2]); }},
        {"clone", {x}, [](In in) { return clone(in[0]) * contiguous(in[0]); }},
        {"cast", {x}, [](In in) { return square(in[0].to(f64)); }},
        {"broadcast_to", {sample({2, 1})}, [](In in) { return broadcast_to(in[0], {2, -1, 3}); }},
        {"sum_to", {sample({2, 2, 3})}, [](In in) { return sum_to(in[0], {2, 1}); }},
        {"compound assignment",
         {x, sample({3}, 0.5)},
         [](In in) {
             Tensor y = in[0];
             return (((y += in[1]) *= in[0]) -= 2) /= in[1];
         }},
        {"third derivatives",
         {sample({3})},
         [](In in) {
             const auto f = [](const Tensor& v) { return sum(tanh(v) * sigmoid(v) * sin(v) * square(relu(v))); };
             return value_and_grad(f, in[0] * 1, {.create_graph = true}).grad;  // Itself, bf16 has no gradient.
         }},
    });
}

TEST_CASE("a cast between floats passes both derivatives on in the input's type") {
    const Tensor x = variable(tensor({1.5, -2.0}));
    const Tensor slope = grad(sum(pow(x.to(f32), 3)), x, {.create_graph = true});
    CHECK(slope.dtype() == f64);
    CHECK(equal(slope, 3 * square(x)));
    CHECK(equal(grad(sum(slope), x), 6 * x));
    CHECK_FALSE(x.to(i64).requires_grad());
    CHECK(equal(x.to(i64), tensor({1, -2})));
}

TEST_CASE("derivatives at corners and ties") {
    const Tensor at = tensor({-1.0, 0.0, 1.0});
    CHECK(equal(slope_of([](const Tensor& x) { return abs(x); }, at), at));
    CHECK(equal(slope_of(relu, at), tensor({0.0, 0.0, 1.0})));
    CHECK(equal(slope_of([](const Tensor& x) { return maximum(x, 0); }, at), tensor({0.0, 0.5, 1.0})));
    CHECK(equal(slope_of([](const Tensor& x) { return clamp(x, -1, 1); }, at), tensor({0.0, 1.0, 0.0})));
    CHECK(equal(slope_of([](const Tensor& x) { return clamp(x, scalar(-1.0), 1); }, at), tensor({0.5, 1.0, 0.0})));
    CHECK(equal(slope_of([](const Tensor& x) { return hypot(x, 0); }, at), at));
    CHECK(equal(slope_of([](const Tensor& x) { return pow(x, 0); }, at), zeros({3})));
    CHECK(equal(slope_of([](const Tensor& x) { return pow(0, x + 1); }, at), zeros({3})));
    CHECK(equal(slope_of([](const Tensor& x) { return atan2(x, 0); }, at), zeros({3})));
    CHECK(equal(vjp(relu, at, tensor({infinity, not_a_number, 2.0})), tensor({0.0, 0.0, 2.0})));
    CHECK(slope_of([](const Tensor& x) { return logaddexp(x, -infinity); }, scalar(-infinity)).item() == 0.5);
}

TEST_CASE("operands promote") {
    const auto type = [](Operand a, Operand b) { return add(std::move(a), std::move(b)).dtype(); };
    const auto some = [](DType dtype) { return ones({2}, dtype); };
    const DType rising[] = {boolean, u8, i64, f32, f64};
    for (int low = 0; low < 5; ++low) {
        for (int high = low; high < 5; ++high) {
            CHECK(type(some(rising[low]), some(rising[high])) == rising[high]);
            CHECK(type(some(rising[high]), some(rising[low])) == rising[high]);
        }
    }
    CHECK(type(some(f32), 1e300) == f32);
    CHECK(type(some(f32), scalar(1.0)) == f64);
    CHECK(type(some(i64), 0.5) == f32);
    CHECK(type(some(boolean), 1) == i64);
    CHECK(type(some(u8), 1) == u8);
    CHECK(type(some(u8), scalar(1)) == u8);
    CHECK(equal(some(u8) < 257, some(boolean)));
    CHECK(equal(tensor({1, 3}) / 2, tensor({0.5F, 1.5F})));
    CHECK(exp(some(i64)).dtype() == f32);
    CHECK(floor(some(i64)).dtype() == i64);
    CHECK(where(some(boolean), 1, some(f64)).dtype() == f64);

    const Tensor narrow = variable(some(f32));
    CHECK(grad(sum(narrow * some(f64)), narrow).dtype() == f32);
}

TEST_CASE("integers stay exact, and wrap") {
    constexpr std::int64_t least = std::numeric_limits<std::int64_t>::min();
    CHECK((scalar(std::int64_t{1} << 60) + 1).item<std::int64_t>() == (std::int64_t{1} << 60) + 1);
    CHECK((scalar(least) - 1).item<std::int64_t>() == std::numeric_limits<std::int64_t>::max());
    CHECK(equal(pow(tensor({2, -3}), 3), tensor({8, -27})));
    CHECK(equal(pow(tensor({2, -1}), tensor({-1, -3})), tensor({0, -1})));
    CHECK(equal(remainder(tensor({7, -7, 7}), tensor({3, 3, -3})), tensor({1, 2, -2})));
    CHECK(remainder(scalar(least), -1).item() == 0);
    CHECK(equal(abs(tensor({-2, 3})), tensor({2, 3})));
    CHECK(equal(sign(tensor({-2, 0, 3})), tensor({-1, 0, 1})));
    CHECK(equal(relu(tensor({-2, 3})), tensor({0, 3})));
}

TEST_CASE("steps, comparisons and NaN") {
    const Tensor x = tensor({-1.5, 0.5, 2.5, not_a_number, infinity});
    const auto flags = [](std::initializer_list<int> values) { return tensor(values).to(boolean); };
    CHECK(close(round(x), tensor({-2.0, 0.0, 2.0, not_a_number, infinity})));
    CHECK(close(trunc(x), tensor({-1.0, 0.0, 2.0, not_a_number, infinity})));
    CHECK(close(relu(x), tensor({0.0, 0.5, 2.5, not_a_number, infinity})));
    CHECK(close(minimum(1, x), tensor({-1.5, 0.5, 1.0, not_a_number, 1.0})));
    CHECK(close(clamp(x, 2, 1), tensor({1.0, 1.0, 1.0, not_a_number, 1.0})));
    CHECK(equal(x < 0.5, flags({1, 0, 0, 0, 0})));
    CHECK(equal(x <= 0.5, flags({1, 1, 0, 0, 0})));
    CHECK(equal(x > 0.5, flags({0, 0, 1, 0, 1})));
    CHECK(equal(x >= 0.5, flags({0, 1, 1, 0, 1})));
    CHECK(equal(x != x, isnan(x)));
    CHECK(equal(isinf(x), flags({0, 0, 0, 0, 1})));
    CHECK(equal(logical_not(isfinite(x)), logical_or(isnan(x), isinf(x))));
    CHECK(equal(logical_xor(x > 0, x > 1), logical_and(x > 0, x < 1)));
    CHECK(equal(isclose(x, x * (1 + 1e-6)), flags({1, 1, 1, 0, 1})));
    CHECK_FALSE(allclose(scalar(1.0), 1.001));
    CHECK_FALSE(equal(x, x));
    CHECK_FALSE(equal(ones({1}), ones({2})));
}

TEST_CASE("elementwise loops agree with Eigen at awkward sizes") {
    for (const DType dtype : {f32, f64}) {
        for (const std::int64_t size : {0, 1, 2, 7, 8, 15, 16, 17, 63, 513, 2051}) {
            INFO(dtype, " ", size);
            const Tensor x = sample({size}).to(dtype);
            const Tensor y = sample({size}, 0.5).to(dtype);
            const Eigen::ArrayXd a = array_of(x);
            const Eigen::ArrayXd b = array_of(y);
            const Tensor expected = from_array((a + b) * (3 - a) / b.sqrt() - a.max(0).square());
            on_each_instruction_set([&] {
                for (const Tensor& v : {x, strided(x)}) {
                    CHECK(close((v + y) * (3 - v) / sqrt(y) + -square(relu(v)), expected, dtype == f32 ? 1e-6 : 1e-14));
                }
            });
        }
    }
}

TEST_CASE("broadcasting agrees with plain loops") {
    for (const auto& [rows, columns] : {std::pair{1, 1}, {3, 5}, {70, 32}, {41, 33}, {3, 700}, {700, 101}, {40, 150}}) {
        INFO(rows, " by ", columns);
        const Tensor matrix = sample({rows, columns});
        const Tensor row = sample({columns});
        const Tensor column = sample({rows, 1});
        const Tensor wider = cat({matrix, matrix}, 1);
        std::vector<double> expected = matrix.to_vector<double>();
        for (int i = 0; i < rows * columns; ++i) {
            expected[i] = (expected[i] + row.data<double>()[i % columns]) * column.data<double>()[i / columns] - 2;
        }
        for (const Tensor& x : {matrix, strided(matrix), narrow(wider, 1, columns, columns)}) {
            CHECK(equal((x + row) * column - 2, tensor(expected, {rows, columns})));
        }
    }
    check_reproducible([] { return tanh(randn({301, 499}) * randn({499})) / exp(randn({301, 1})); });
}

TEST_CASE("large broadcast gradients, summed tile by tile, equal those that are written out first") {
    const std::pair<Shape, Shape> shapes[] = {{{211, 173}, {173}},
                                              {{211, 173}, {211, 1}},
                                              {{5, 7, 33, 31}, {7, 1, 1}},
                                              {{120, 1, 3}, {1, 110, 3}},
                                              {{3, 20011}, {3, 1}},
                                              {{3, 20011}, {20011}},
                                              {{40001}, {}},
                                              {{4001, 3, 1}, {4001, 1, 3}},
                                              {{2, 3, 90, 200}, {3, 1, 200}},
                                              {{2, 1, 90, 200}, {2, 90, 1}}};
    for (const auto& [left, right] : shapes) {
        INFO(left, " and ", right);
        const Tensors inputs{variable(sample(left)), variable(strided(sample(right, 1, 2)))};
        const Shape whole = (inputs[0] + inputs[1]).shape();
        const Tensor seed = sample(whole);
        const auto spread = [&](const Tensor& x) { return clone(broadcast_to(x, whole)); };
        for (const Binary op : {Binary{mul}, Binary{spool::div}, Binary{sub}}) {
            const auto results = [&](const Tensor& x, const Tensor& y) {
                const Tensor value = op(x, y);
                return joined({value, joined(grad(value, inputs, {.seeds = {seed}}))});
            };
            CHECK(close(results(inputs[0], inputs[1]), results(spread(inputs[0]), spread(inputs[1])), 1e-13));
        }
    }
    check_reproducible([] {
        const Tensors inputs{variable(randn({701, 1})), variable(randn({499}))};
        return joined(grad(sum(atan2(inputs[0], inputs[1]) * inputs[1]), inputs));
    });
}

TEST_CASE("an op takes over a buffer only when nothing else can see it") {
    const Tensor kept = ones({100});
    CHECK_FALSE((kept + 1).shares_storage_with(kept));
    Tensor spare = kept * 2;
    const float* const buffer = spare.data<float>().data();
    const Tensor result = exp(-(std::move(spare) + kept));
    CHECK(result.data<float>().data() == buffer);
    CHECK(equal(kept, ones({100})));
}

TEST_CASE("elementwise ops name what is wrong") {
    const Tensor flag = tensor({true});
    CHECK(fails_with([] { ones({2, 3}) - ones({2}); }, {"sub:", "[2, 3]", "[2]"}));
    CHECK(fails_with([&] { flag - flag; }, {"sub:", "logical_xor"}));
    CHECK(fails_with([] { remainder(tensor({1}), 0); }, {"remainder:", "zero"}));
    CHECK(fails_with([] { pow(tensor({2}), -1); }, {"pow:", "-1"}));
    CHECK(fails_with([] { where(ones({1}), 1, 2); }, {"where:", "f32"}));
    CHECK(fails_with([&] { masked_fill(ones({2}), flag, ones({2})); }, {"masked_fill:", "[2]"}));
    CHECK(fails_with([] { clamp(ones({2}), std::nullopt); }, {"clamp:"}));
    CHECK(fails_with([] { broadcast_to(ones({2}), {3}); }, {"broadcast_to:", "[2]", "[3]"}));
    CHECK(fails_with([] { Parameter(ones({2})) -= 1; }, {"sub:", "NoGrad"}));
}
