// Extremes, spreads, norms, scans and sorting.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

constexpr double inf = std::numeric_limits<double>::infinity();

Tensor slope_of(const Tensor& values, const std::function<Tensor(const Tensor&)>& function) {
    const Tensor x = variable(values);
    return grad(sum(function(x)), x);
}

/// The stable order of each row of a matrix, with NaN as the greatest.
Tensor plain_order(const Tensor& x, bool descending) {
    std::vector<std::int64_t> all_rows;
    for (const Tensor& row : unbind(x)) {
        const std::vector<double> values = row.to_vector<double>();
        std::vector<std::size_t> order(values.size());
        std::iota(order.begin(), order.end(), 0);
        const auto precedes = [&](std::size_t i, std::size_t j) {
            if (descending) std::swap(i, j);
            return values[i] < values[j] || (!std::isnan(values[i]) && std::isnan(values[j]));
        };
        std::ranges::sort(order,
                          [&](std::size_t i, std::size_t j) { return precedes(i, j) || (!precedes(j, i) && i < j); });
        all_rows.insert(all_rows.end(), order.begin(), order.end());
    }
    return tensor(all_rows, x.shape());
}

}  // namespace

TEST_CASE("derivatives of reductions, scans and sorting") {
    const Tensors cube{sample({2, 3, 2})};
    const Tensors with_zeros{tensor({2., 0., 3., -1., 0., 1.5, 0., 2., 1., 2., 3., 0.}, {3, 4})};
    check_ops({
        {"amax", cube, [](In in) { return amax(in[0], {0, 2}); }},
        {"amin", cube, [](In in) { return amin(in[0], 1, keepdim); }},
        {"max", cube, [](In in) { return max(in[0], 1).values; }},
        {"min", cube, [](In in) { return min(in[0], -1, keepdim).values; }},
        {"var", cube, [](In in) { return var(in[0], {0, 1}); }},
        {"stddev", cube, [](In in) { return stddev(in[0], 1, {.correction = 0, .keepdim = true}); }},
        {"logsumexp", cube, [](In in) { return logsumexp(in[0], {1, 2}); }},
        {"prod", cube, [](In in) { return prod(in[0], {0, 2}); }},
        {"prod at zeros", with_zeros, [](In in) { return joined({prod(in[0], 1), prod(in[0])}); }},
        {"cumsum", cube, [](In in) { return cumsum(in[0], 1); }},
        {"cumprod", cube, [](In in) { return cumprod(in[0], 1); }},
        {"cumprod at zeros", with_zeros, [](In in) { return cumprod(in[0], -1); }},
        {"sort", cube, [](In in) { return sort(in[0], 1, true).values; }},
        {"topk", cube, [](In in) { return topk(in[0], 2, 1).values; }},
    });
    for (const double ord : {0., 0.9, 1., 2., 3., -2., inf, -inf}) {
        CAPTURE(ord);
        check_ops({{"vector_norm", {sample({2, 3}, 0.5, 2) * tensor({1., -1., 1.})}, [ord](In in) {
                        return vector_norm(in[0], ord, 1);
                    }}});
    }
}

TEST_CASE("the third derivative of a running product is right at zeros") {
    const Tensor x = variable(tensor({0., 2., 0., -1.}));
    const Tensor first = grad(sum(square(cumprod(x, 0))), x, {.create_graph = true});
    const Tensor second = grad(select(first, 0, 0), x, {.create_graph = true});
    // d2/da2 = 2 + 2 b^2 (1 + c^2 (1 + d^2)), whose gradient here is 4 b along b.
    CHECK(close(grad(select(second, 0, 0), x), tensor({0., 8., 0., 0.})));
}

TEST_CASE("values of reductions and scans") {
    const Tensor x = tensor({1., -4., 2., 3., 0., 3.}, {2, 3});
    CHECK(equal(amax(x, 0), tensor({3., 0., 3.})));
    CHECK(amin(x).item() == -4);
    CHECK(argmax(x).item() == 3);
    CHECK(equal(argmin(x, 1, keepdim), tensor({1, 1}, {2, 1})));
    CHECK(equal(max(x, 1).values, tensor({2., 3.})));
    CHECK(equal(max(x, 1).indices, tensor({2, 0})));
    CHECK(equal(all(x, 1), tensor({true, false})));
    CHECK(equal(any(x > 2, 0), tensor({true, false, true})));
    CHECK(close(var(x, 1), tensor({31. / 3, 3.})));
    CHECK(close(stddev(x, 0, {.correction = 0}), tensor({1., 2., 0.5})));
    CHECK(close(logsumexp(x, 0), log(sum(exp(x), 0))));
    CHECK(close(vector_norm(x, 2, 1), sqrt(tensor({21., 18.}))));
    CHECK(close(vector_norm(x, 3), scalar(std::cbrt(127.))));
    CHECK(vector_norm(x, 0).item() == 5);
    CHECK(equal(prod(x, 1), tensor({-8., 0.})));
    CHECK(equal(cumsum(x, 1), tensor({1., -3., -1., 3., 3., 6.}, {2, 3})));
    CHECK(equal(cumprod(x, 0), tensor({1., -4., 2., 3., 0., 6.}, {2, 3})));
    CHECK(cumsum(x > 0, 1).dtype() == DType::i64);
    CHECK(prod(tensor<std::uint8_t>({200, 200})).item() == 40000);
}

TEST_CASE("reductions of scalars and of nothing") {
    const Tensor none = zeros({2, 0});
    CHECK(equal(prod(none, 1), ones({2})));
    CHECK(equal(logsumexp(none, 1), full({2}, -inf)));
    CHECK(equal(vector_norm(none, 3, 1), zeros({2})));
    CHECK(all(isnan(var(none, 1))).item<bool>());
    CHECK(all(none).item<bool>());
    CHECK_FALSE(any(none).item<bool>());
    CHECK(amax(none, 0).shape() == Shape{0});
    CHECK(sort(none).indices.shape() == none.shape());
    CHECK(cumprod(zeros({1LL << 40, 0}), 0).empty());
    CHECK(max(scalar(3.), -1).values.item() == 3);
    CHECK(topk(scalar(3.), 1).indices.item() == 0);
    CHECK(equal(slope_of(scalar(3.), [](const Tensor& x) { return cumprod(x, 0); }), scalar(1.)));
}

TEST_CASE("ties, zeros and infinities have finite gradients") {
    const Tensor tied = tensor({2., 2., 1.});
    CHECK(equal(slope_of(tied, [](const Tensor& x) { return amax(x); }), tensor({0.5, 0.5, 0.})));
    CHECK(equal(slope_of(tied, [](const Tensor& x) { return max(x, 0).values; }), tensor({1., 0., 0.})));
    CHECK(equal(slope_of(full({3}, 0.1, DType::f64), [](const Tensor& x) { return stddev(x); }), zeros({3})));
    CHECK(equal(slope_of(full({3}, -inf), [](const Tensor& x) { return logsumexp(x); }), zeros({3})));
    for (const double ord : {0.5, 2., 3., -1.}) {
        CHECK(equal(slope_of(zeros({3}), [ord](const Tensor& x) { return vector_norm(x, ord); }), zeros({3})));
    }
}

TEST_CASE("an infinite element drops out of a norm of negative order") {
    check_ops({{"vector_norm", {sample({3}, 1, 2)}, [](In in) {
                    return vector_norm(pad(in[0], {0, 1}, {.value = inf}), -2);
                }}});
}

TEST_CASE("f32 reductions keep their digits at extreme scales") {
    CHECK(vector_norm(tensor({3e19F, 4e19F})).item() / 5e19 == doctest::Approx(1));
    CHECK(vector_norm(tensor({3e-30F, 4e-30F})).item() / 5e-30 == doctest::Approx(1));
    CHECK(var(tensor({1e7F, 1e7F + 1, 1e7F + 1})).item() == doctest::Approx(1. / 3));
    CHECK(close(slope_of(full({3}, 1e6), [](const Tensor& x) { return logsumexp(x); }), full({3}, 1. / 3), 1e-6));
    CHECK(logsumexp(tensor({inf, 1.})).item() == inf);
    CHECK(cumsum(full({1000000}, 0.1), 0).at({-1}) == doctest::Approx(100000).epsilon(1e-6));
}

TEST_CASE("sorting and extremes agree with a plain stable sort") {
    for (const std::int64_t size : {1, 3, 8, 15, 16, 17, 33, 63, 64, 100, 1030}) {
        for (const DType dtype : {DType::f32, DType::f64, DType::i64, DType::u8}) {
            CAPTURE(size);
            CAPTURE(dtype);
            Tensor x =
                (dtype == DType::u8 ? sample({5, size}, 0, 255) : round(sample({5, size}, -30, 30)) * 1.1).to(dtype);
            if (is_floating(dtype)) {
                x.set({0, size / 2}, not_a_number);
                x.set({0, -1}, not_a_number);
                x.set({1, -1}, inf);
            }
            const Tensor ascending = plain_order(x, false);
            const Tensor descending = plain_order(x, true);
            CHECK(equal(argsort(x), ascending));
            CHECK(equal(sort(transpose(x), 0, true).indices, transpose(descending)));
            CHECK(equal(topk(x, size / 16).indices, slice(descending, 1, 0, size / 16)));
            CHECK(equal(topk(x, size / 2, 1, false).indices, slice(ascending, 1, 0, size / 2)));
            on_each_instruction_set([&] {
                CHECK(equal(argmax(x, 1), select(descending, 1, 0)));
                CHECK(equal(argmax(transpose(x), 0), select(descending, 1, 0)));
                CHECK(equal(argmin(slice(x, 0, 1), 1), select(slice(ascending, 0, 1), 1, 0)));
                CHECK(close(amax(x, 1, keepdim), gather(x, 1, slice(descending, 1, 0, 1))));
                CHECK(close(amin(x, 1), amin(transpose(x), 0)));
            });
        }
    }
    const Tensor close_together = 1 + sample({2, 300}) * where(sample({2, 300}) > 1.5, 1, 1e-9);
    CHECK(equal(argsort(close_together), plain_order(close_together, false)));
    CHECK(equal(argsort(tensor({0., -0., -1.})), tensor({2, 0, 1})));
}

TEST_CASE("reductions give the same bits on any thread count") {
    const Tensor x = sample({70, 1100}, 0.5, 1.5).to(DType::f32);
    check_reproducible([&] {
        return joined({amax(x, 0), argmin(x, 1), amin(x), var(x, 0), logsumexp(x, 1), vector_norm(x), prod(x, 0),
                       cumsum(x, 0), cumprod(x, 1), topk(x, 3).values});
    });
}

TEST_CASE("reductions name what is wrong") {
    const Tensor x = zeros({2, 0});
    CHECK(fails_with([&] { amax(x, 1); }, {"amax", "empty", "[2, 0]"}));
    CHECK(fails_with([&] { argmin(x); }, {"argmin", "empty"}));
    CHECK(fails_with([&] { max(x, 2); }, {"max", "dimension 2", "[2, 0]"}));
    CHECK(fails_with([&] { prod(x, {0, -2}); }, {"prod", "twice"}));
    CHECK(fails_with([&] { vector_norm(x, inf); }, {"vector_norm", "inf"}));
    CHECK(fails_with([&] { topk(x, 3, 0); }, {"topk", "3", "[2, 0]"}));
    CHECK(fails_with([] { stddev(arange(3)); }, {"std", "i64"}));
}
