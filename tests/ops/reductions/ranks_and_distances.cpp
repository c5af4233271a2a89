#include <spool/io/safetensors.hpp>

#include "support/checks.hpp"

namespace spool::testing {

TEST_CASE("derivatives of ranks and distances") {
    const Tensor x = sample({3, 4}), gaps = tensor({0.0, infinity, not_a_number, -infinity});
    check_ops({
        {"quantile", {x}, [](In in) { return quantile(in[0], 0.3); }},
        {"quantile by q", {x, tensor({0.2, 0.9})}, [](In in) { return quantile(in[0], sigmoid(in[1]), {.dim = 1}); }},
        {"searchsorted", {x}, [](In in) { return in[0] * searchsorted(tensor({-1.0, 0.0, 1.0}), in[0]); }},
        {"searchsorted in rows",
         {x, sample({3, 2})},
         [](In in) { return in[1] * searchsorted(sort(in[0]).values, in[1], true); }},
        {"bincount", {sample({4})}, [](In in) { return bincount(tensor({2, 0, 2, 3}), in[0]); }},
        {"cdist", {x, sample({2, 2, 4})}, [](In in) { return cdist(in[0], in[1], 3); }},
        {"cdist of order 1", {sample({2, 2}), sample({2, 8, 2})}, [](In in) { return cdist(in[0], in[1], 1); }},
        {"cdist by a product", {sample({26, 2}, 3, 4), sample({2, 2})}, [](In in) { return cdist(in[0], in[1]); }},
        {"nan_to_num", {x}, [=](In in) { return nan_to_num(in[0] + gaps.to(in[0].dtype()), 1, 2, 3); }},
    });
}

TEST_CASE("ranks and distances are those of data/make_torch_values.py") {
    const NamedTensors torch = io::load_safetensors("data/torch_values.safetensors").under("op");
    const Tensor x = torch.at("x"), steps = round(2 * x);
    CHECK(equal(searchsorted(sort(steps[0]).values, steps[1]), torch.at("left")));
    CHECK(equal(searchsorted(sort(steps[0][0][0]).values, steps[1], true), torch.at("right")));
    CHECK(close(bincount(tensor({3, 0, 3, 1, 3, 0}), x[0][0][0], 6), torch.at("bincount")));
    CHECK(close(quantile(x, 0.3, {.keepdim = true}), torch.at("quantile_of_all")));
    for (int i = 0; i < 5; ++i) {
        const QuantileOptions options{.dim = 1, .interpolation = static_cast<QuantileMode>(i)};
        CHECK(close(quantile(x[0], tensor({0.0, 0.125, 0.375, 0.7, 1.0}), options),
                    torch.at("quantile." + std::to_string(i))));
    }
    for (int i = 0; const double p : {0.0, 0.5, 1.0, 2.0, 3.0, infinity})
        CHECK(close(cdist(slice(x, 0, 0, 1), torch.at("y"), p), torch.at("cdist." + std::to_string(i++))));
}

TEST_CASE("cdist keeps its digits far from the origin, and equal points have no distance and no gradient") {
    manual_seed(2);
    for (const DType dtype : {DType::f32, DType::f64}) {
        const Tensor points = variable(randn({300, 7}, dtype) + (dtype == DType::f32 ? 1e4 : 1e9));
        const Tensor fast = cdist(points, points), exact = cdist(points, points, 2, true);
        CHECK(equal(diagonal(fast), zeros({300})));
        CHECK(close(fast, exact, dtype == DType::f32 ? 1e-6 : 1e-12));
        CHECK(close(grad(sum(fast), points), grad(sum(exact), points), dtype == DType::f32 ? 1e-5 : 1e-12));
    }
    const Tensor holed = cat({full({1, 2}, not_a_number), ones({30, 2})});
    CHECK(sum(isnan(cdist(ones({3, 2}), holed))).item() == 3);
    CHECK(cdist(ones({0, 2}), ones({3, 2})).shape() == Shape{0, 3});
    CHECK(cdist(ones({30, 2}), ones({0, 2})).shape() == Shape{30, 0});
}

TEST_CASE("cdist of order 1 agrees with the sum of all differences") {
    manual_seed(3);
    const Tensor a = variable(round(4 * sample({2, 1, 21, 11}))), b = variable(round(4 * sample({3, 19, 11})));
    const auto with_gradients = [&](const Tensor& y) {
        const Tensors g = grad(sum(sin(y)), {a, b});
        return joined({y, g[0], g[1]});
    };
    const Tensor expected = with_gradients(sum(abs(unsqueeze(a, -2) - unsqueeze(b, -3)), -1));
    on_each_instruction_set([&] { CHECK(close(with_gradients(cdist(a, b, 1)), expected, 1e-13)); });
    check_reproducible([] { return cdist(sample({300, 20}), sample({70, 20}), 1); });
    CHECK(equal(cdist(ones({2, 0}), ones({9, 0}), 1), zeros({2, 9})));
    CHECK(cdist(ones({0, 2}), ones({9, 2}), 1).shape() == Shape{0, 9});
}

TEST_CASE("ranks of values that are not finite") {
    const Tensor line = tensor({-infinity, 1.0, infinity, not_a_number});
    CHECK(equal(searchsorted(line, line), tensor({0, 1, 2, 3})));
    CHECK(equal(searchsorted(line, line, true), tensor({1, 2, 3, 4})));
    CHECK(std::isnan(quantile(line, 0.1).item()));
    CHECK(equal(quantile(slice(line, 0, 0, 3), tensor({0.2, 0.5, 0.7, 1.0})),
                tensor({-infinity, 1.0, infinity, infinity})));
    const float most = std::numeric_limits<float>::max();
    CHECK(equal(nan_to_num(line.to(DType::f32)), tensor({-most, 1.F, most, 0.F})));
    CHECK(equal(nan_to_num(line, 5, 6, 7), tensor({7, 1, 6, 5})));
    CHECK(equal(nan_to_num(line.to(DType::bf16), 5, 6, 7), tensor({7, 1, 6, 5})));
}

TEST_CASE("edges and errors of ranks and distances") {
    const Tensor x = ones({2, 3});
    CHECK(equal(searchsorted(tensor({1, 2, 3}), 2.5), scalar(2)));
    CHECK(equal(searchsorted(zeros({0}), x), zeros({2, 3})));
    CHECK(equal(bincount(tensor({2, 2, 0})), tensor({1, 0, 2})));
    CHECK(equal(bincount(zeros({0}, DType::u8), {}, 2), tensor({0, 0})));
    CHECK(equal(quantile(tensor({1, 2}), 0.5), scalar(1.5)));
    CHECK(quantile(x, tensor({0.5}), {.dim = 0, .keepdim = true}).shape() == Shape{1, 1, 3});
    CHECK(fails_with([&] { searchsorted(x, ones({3, 2})); }, {"searchsorted", "[2, 3]", "[3, 2]"}));
    CHECK(fails_with([] { bincount(tensor({1, -4})); }, {"bincount", "-4"}));
    CHECK(fails_with([] { bincount(ones({2})); }, {"bincount", "f32"}));
    CHECK(fails_with([] { bincount(tensor({1, 2}), ones({3})); }, {"bincount", "[3]"}));
    CHECK(fails_with([&] { quantile(x, 50); }, {"quantile", "50"}));
    CHECK(fails_with([] { quantile(zeros({0}), 0.5); }, {"quantile", "empty"}));
    CHECK(fails_with([&] { cdist(x, ones({2, 2})); }, {"cdist", "[2, 3]", "[2, 2]"}));
    CHECK(fails_with([&] { cdist(x, x, -1); }, {"cdist", "-1"}));
}

}  // namespace spool::testing
