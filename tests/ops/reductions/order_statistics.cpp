#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

TEST_CASE("derivatives of order statistics") {
    const Tensor x = sample({3, 4});
    check_ops({
        {"median", {x}, [](In in) { return median(in[0]); }},
        {"median along", {x}, [](In in) { return median(in[0], -1, keepdim).values; }},
        {"unique", {x}, [](In in) { return unique(in[0]); }},
        {"unique_all", {x}, [](In in) { return unique_all(in[0]).values; }},
        {"max and min of all", {x}, [](In in) { return max(in[0]) * min(in[0]); }},
    });
}

TEST_CASE("the median is the lower middle element, or NaN") {
    const Tensor x = variable(tensor({{4.0, 1.0, 3.0, 2.0}, {2.0, 9.0, 0.0, 7.0}}));
    CHECK(equal(median(x, 1).values, tensor({2, 2})));
    CHECK(equal(median(x, 1).indices, tensor({3, 0})));
    CHECK(equal(grad(median(x), x), (x == 2) * 0.5));
    CHECK(median(tensor({3, 1, 2})).item() == 2);
    CHECK(equal(median(scalar(5), 0, keepdim).values, scalar(5)));
    const Tensor gap = tensor({1.0, not_a_number, 2.0});
    CHECK(std::isnan(median(gap).item()));
    CHECK(median(gap, 0).indices.item() == 1);
    CHECK(fails_with([] { median(zeros({2, 0}), 1); }, {"median", "empty"}));
    CHECK(max(x).item() - min(x).item() == 9);
}

TEST_CASE("the median is where a sort puts it, among equal elements too") {
    manual_seed(3);
    for (const Tensor& x : {randn({600, 3}), randn({2, 3}, DType::f64), randint(-4, 4, {77, 3})})
        CHECK(equal(median(x, 0).indices, argsort(x, 0)[(x.size(0) - 1) / 2]));
}

TEST_CASE("unique finds each value, with where and how often it occurs") {
    const auto [values, indices, inverse, counts] = unique_all(tensor({{7, 2, 7}, {-1, 2, 7}}));
    CHECK(equal(values, tensor({-1, 2, 7})));
    CHECK(equal(indices, tensor({3, 1, 0})));
    CHECK(equal(inverse, tensor({{2, 1, 2}, {0, 1, 2}})));
    CHECK(equal(counts, tensor({1, 2, 3})));
    CHECK(unique(tensor({0.0, not_a_number, -0.0, not_a_number})).numel() == 3);
    CHECK(equal(unique(scalar(true)), tensor({true})));
    CHECK(unique_all(zeros({0, 2})).inverse_indices.shape() == Shape{0, 2});
}
